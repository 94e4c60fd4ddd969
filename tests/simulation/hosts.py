"""A machine that runs the real pod loop, with the model world as its `Runner`."""

import functools
from random import Random

import msgspec
from simulation.agenda import Violation
from simulation.cluster import FaultyLease

from sagastream.processors.pod import Pod
from sagastream.processors.runs.records import Head
from sagastream.processors.slots import Slots
from sagastream.schemas.durations import NEVER
from sagastream.schemas.settings import Settings


@functools.cache
def _settings(cache_bytes, **limits):
    """The defaults, whatever the environment says."""
    defaults = {name: field.default for name, field in Settings.model_fields.items()}
    return Settings(**defaults | limits).model_copy(update={"cache_bytes": cache_bytes})


class _WatchedSlots(Slots):
    """Shows which tasks a commit holds, since those of one that only seems to abort never reach the runner."""

    committing = ()

    def end_turn(self):
        self.committing = super().end_turn()
        return self.committing


class Host:
    """One life of one pod."""

    def __init__(self, log, world, journal, catalog, limits):
        self._agenda = agenda = log.agenda
        self._world = world
        self._journal = journal
        self._log = log
        self._slots = agenda.random.choice((1, 100, 100, 100))
        self._in_hand = {}
        self._outcomes = []
        self._turn_at = NEVER
        self._alarms = set()
        self._skew = agenda.random.choice((0, 0, 0, -700, 700))
        self.catalog = catalog
        self.paused_until = 0
        self.alive = True
        self.lease = FaultyLease(log, self.wake, self._landed)
        chosen = _settings(agenda.random.choice((0, 30_000, 1 << 20, 1 << 20)), **limits)
        queues, random = ("default", "slow"), Random(agenda.random.random())
        self.pod = Pod(catalog, chosen, self.lease, log.partitions, self, queues, self._clock, random)
        self.pod.slots = _WatchedSlots(self, queues)

    def _clock(self):
        return self._agenda.clock() + self._skew

    def wake(self):
        agenda = self._agenda
        if self._turn_at == NEVER:
            self._turn_at = max(self.paused_until, agenda.now + agenda.up_to(3_000 if agenda.fault(0.05) else 4))
            agenda.after(self._turn_at - agenda.now, self._turn)

    def _turn(self):
        agenda, self._turn_at = self._agenda, NEVER
        if not self.alive:
            return
        if self.pod.turn(0):
            self.wake()
            return
        delay = self.pod.wake_at - self._clock()
        if self.pod.wake_at != NEVER and delay > 0 and agenda.now + delay not in self._alarms:
            self._alarms.add(agenda.now + delay)
            agenda.after(delay, self.wake)

    def _landed(self, outputs, changes):
        self._journal.commit(outputs, self.pod.slots.committing, changes, self._log.oldest_unread)
        if self._agenda.chance(0.25):
            self._check_caches(changes)

    def _check_caches(self, partitions):
        """A record that was changed but not put works for as long as it is cached, and so hides from other checks."""
        for number in partitions:
            tx = self.pod.owned[number].tx
            for key, record in (tx._old | tx._young).items():
                stored = msgspec.msgpack.decode(tx.store.get(key.encode()), type=type(record))
                if isinstance(record, Head):
                    stored.clock = record.clock  # a mere read moves it on
                if record != stored:
                    raise Violation(f"cache: {key} differs from what is stored:\n{record}\n{stored}")

    def crash(self):
        self.alive = False
        for outcome in self._outcomes + self.pod.slots.outcomes:
            self._world.lose(outcome)
        self.pod.close()

    def room(self, action=None):
        return self._slots - len(self._in_hand)

    def submit(self, tasks):
        for task in tasks:
            self._in_hand[task.incarnation, task.step, task.delivery] = task
            self._world.perform(task, self, direct=True)

    def report(self, outcome):
        self._outcomes.append(outcome)
        self.wake()

    def collect(self):
        outcomes, self._outcomes = self._outcomes, []
        for outcome in outcomes:
            self._in_hand.pop((outcome.incarnation, outcome.step, outcome.delivery), None)
        return outcomes

    def in_hand(self):
        return self._in_hand.values()

    def busy(self):
        return bool(self._in_hand or self._outcomes)
