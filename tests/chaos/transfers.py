"""The load: seeded transfers, spread over the whole run however long its faults take."""

import contextlib
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from typing import NamedTuple

from sagastream.schemas.errors import Unavailable

WALLETS = [f"wallet-{number}" for number in range(500)]
OPENING_BALANCE = Decimal(1_000_000)  # so that the order of transfers never decides which are rejected
_TICK_SECONDS = 0.05
_USUAL_FAULT_SECONDS = 7
_CLIENT_TRIES = 5


class Transfer(NamedTuple):
    source: str
    target: str
    amount: Decimal
    abroad: bool

    @property
    def rejected_at(self):
        if self.amount > OPENING_BALANCE:
            return "WITHDRAW"
        return "DEPOSIT" if self.target == "nobody" else None


def plan(seed, count):
    """By run id. One in 20 is rolled back, and one in 50 is rejected at its first step."""
    chance, transfers = random.Random(seed), {}
    for number in range(count):
        source, target = chance.sample(WALLETS, 2)
        amount = Decimal(chance.randint(1, 10_000)) / 100 if chance.random() > 0.02 else 10 * OPENING_BALANCE
        target = target if chance.random() > 0.05 else "nobody"
        transfers[f"transfer-{number}"] = Transfer(source, target, amount, abroad=chance.random() < 0.2)
    return transfers


class Load:
    """Most transfers are JSON from a plain producer. One in 100 comes from our own client, which retries by id."""

    def __init__(self, transfers, faults, sender, client):
        self.sent = []
        self.faults_left = self._faults = faults  # the rest is sent at once when this is 0
        self._transfers, self._sender, self._client = transfers, sender, client
        self._for_client = []
        self._held = threading.Lock()
        self._stop = threading.Event()
        self._threads = ThreadPoolExecutor()
        self._producing = self._threads.submit(self._produce)
        self._calling = self._threads.submit(self._call)

    def _produce(self):
        began = last = time.monotonic()
        run_ids, owed = list(self._transfers), 0.0
        while len(self.sent) < len(run_ids) and not self._stop.wait(_TICK_SECONDS):
            now = time.monotonic()
            fault_seconds = (now - began + _USUAL_FAULT_SECONDS) / (self._faults - self.faults_left + 1)
            seconds_left = max(self.faults_left * fault_seconds, _TICK_SECONDS)
            owed += (len(run_ids) - len(self.sent)) * (now - last) / seconds_left
            with self._held:
                for run_id in run_ids[len(self.sent) : len(self.sent) + int(owed)]:
                    self._send(run_id)
            owed, last = owed % 1, now
        self._sender.flush()

    def _send(self, run_id):
        self.sent.append(run_id)
        if len(self.sent) % 100:
            transfer = self._transfers[run_id]
            self._sender.start("transfer", run_id, **transfer._asdict() | {"amount": str(transfer.amount)})
        else:
            self._for_client.append(run_id)

    def _call(self):
        started = 0
        while not self._stop.wait(_TICK_SECONDS):
            finished = self._producing.done()
            if run_ids := self._for_client[started:]:
                self._start(run_ids)
                started += len(run_ids)
            if finished:
                return

    def _start(self, run_ids):
        arguments = [self._transfers[run_id] for run_id in run_ids]
        for _ in range(_CLIENT_TRIES - 1):
            with contextlib.suppress(Unavailable):
                return self._client.start_many("transfer", arguments, ids=run_ids)
        return self._client.start_many("transfer", arguments, ids=run_ids)

    def held(self):
        """Nothing new is sent inside this `with` block."""
        return self._held

    def finish(self):
        """Returns once every transfer has been acknowledged."""
        self._producing.result()
        self._calling.result()

    def close(self):
        self._stop.set()
        self._threads.shutdown(wait=False)  # after a failure, a call may be waiting for pods that are about to end
