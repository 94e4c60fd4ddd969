"""The load on the outside service: a steady stream of seeded sagas, and a burst of them before each round of faults."""

import heapq
import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from chaos.service import KINDS

SETTLE_SECONDS = 8  # no request takes longer than this to land
WAIT_SECONDS = 4  # of a sleep or a deadline that a message races
_LONG_SECONDS = (3, 6)
_WAYS = [f"{style}_{connection}" for style in ("async", "plain") for connection in ("direct", "kafka")]
_BURST = {"long": 20, "trip": 12, "cooling_off": 12, "reminder": 12}
_TICK_SECONDS = 0.02


class Saga(NamedTuple):
    workflow: str
    args: dict
    message: str | None = None  # "cancel", or a signal's name. It follows the start by a second or two.

    @property
    def legs(self):
        return self.args.get("legs", [])

    @property
    def items(self):
        """What it books if it runs to its end."""
        named = [leg["item"]["name"] for leg in self.legs]
        return {"trip": named, "round_trip": ["out", "back"]}.get(self.workflow, ["fee"])

    @property
    def smooth(self):
        """Whether the service answers all its requests as it should."""
        return not any(leg["item"]["mishap"] or leg["undo_mishap"] for leg in self.legs)

    @property
    def healthy(self):
        return self.smooth and not self.args.get("regretted") and self.message != "cancel"


def plan(chance, sort):
    if sort in ("cooling_off", "reminder"):
        message = "cancel" if sort == "cooling_off" else "paid"
        return Saga(sort, {"seconds": WAIT_SECONDS}, message if chance.random() < 0.9 else None)
    # No action comes twice in a trip, so a name in `unresolved` says which leg is meant.
    legs = [_leg(chance, way, mishaps=sort == "trip") for way in chance.sample(_WAYS, chance.randint(1, 3))]
    if sort == "long":
        legs[0]["item"]["seconds"] = chance.uniform(*_LONG_SECONDS)
    args = {"legs": legs, "together": chance.random() < 0.25, "regretted": chance.random() < 0.35}
    return Saga("trip", args, "cancel" if chance.random() < 0.15 else None)


def _leg(chance, way, *, mishaps):
    mishap = chance.choice(["declined", "lost", "slow", "late"]) if mishaps and chance.random() < 0.3 else None
    retried = mishap == "slow" or (mishap and chance.random() < 0.4)  # those actions also time out sooner than `delay`
    item = {"name": way, "kind": chance.choice(KINDS), "seconds": chance.uniform(0, 0.3)}
    return {
        "item": item | {"mishap": mishap, "delay": chance.uniform(2, 5)},
        "action": f"book_{way}{'_retried' if retried else ''}",
        "undo": f"cancel_{chance.choice(_WAYS)}",
        "undo_mishap": chance.choice(["declined", "lost", "lost"]) if mishaps and chance.random() < 0.08 else None,
        "blind": chance.random() < 0.5,
    }


class Bookings:
    """`sender` has librdkafka's default partitioner, so most of what it sends has to be forwarded."""

    def __init__(self, seed, per_second, sender):
        self.sagas, self.sent_at = {}, {}  # by run id
        self._seed, self._per_second, self._sender = seed, per_second, sender
        self._numbers = itertools.count()
        self._messages = []  # a heap of when to send to which run
        self._lock, self._held = threading.Lock(), threading.Lock()
        self._stop = threading.Event()
        self._threads = ThreadPoolExecutor()
        self._ticking = self._threads.submit(self._tick)

    def burst(self):
        return [self._send(sort) for sort, count in _BURST.items() for _ in range(count)]

    def round_trips(self):
        """Runs that stop between two calls of one action, until `bring_back`."""
        return [self._start(f"round_trip-{next(self._numbers)}", Saga("round_trip", {})) for _ in range(16)]

    def bring_back(self, run_ids):
        for run_id in run_ids:
            self._sender.signal(run_id, "return", None)

    def acknowledged_at(self, run_id):
        """When Kafka had acknowledged both the run's start and its message, at the latest."""
        return self._sender.acknowledged_at[run_id]

    def _send(self, sort):
        run_id = f"{sort}-{next(self._numbers)}"
        chance = random.Random(f"{self._seed} {run_id}")
        self._start(run_id, saga := plan(chance, sort))
        if saga.message:
            with self._lock:
                heapq.heappush(self._messages, (time.monotonic() + chance.uniform(0.5, 2.5), run_id))
        return run_id

    def _start(self, run_id, saga):
        self.sent_at[run_id], self.sagas[run_id] = time.time(), saga
        self._sender.start(saga.workflow, run_id, **saga.args)
        return run_id

    def _tick(self):
        sorts = itertools.cycle(["trip", "long", "cooling_off", "trip", "reminder"])
        owed, last = 0.0, time.monotonic()
        while not self._stop.wait(_TICK_SECONDS):
            now = time.monotonic()
            owed, last = owed + (now - last) * self._per_second * (not self._held.locked()), now
            for _ in range(int(owed)):
                self._send(next(sorts))
            owed %= 1
            with self._lock:
                while self._messages and self._messages[0][0] <= now:
                    self._follow_up(heapq.heappop(self._messages)[1])
            self._sender.poll()

    def _follow_up(self, run_id):
        if (message := self.sagas[run_id].message) == "cancel":
            self._sender.cancel(run_id, compensate=True)
        else:
            self._sender.signal(run_id, message, None)

    def held(self):
        """The stream stops inside this `with` block. Messages for runs that were started still go out."""
        return self._held

    def finish(self):
        """Returns once everything has been acknowledged."""
        with self._held:
            time.sleep(2 * _TICK_SECONDS)
            while self._messages and not self._ticking.done():
                time.sleep(_TICK_SECONDS)
            self.close()
        self._ticking.result()
        self._sender.flush()

    def close(self):
        self._stop.set()
        self._threads.shutdown()
