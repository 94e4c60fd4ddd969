"""A machine that runs the real pod loop, with the model world as its `Runner`."""

import functools
from random import Random

import msgspec
from simulation import deadlines
from simulation.agenda import Violation
from simulation.cluster import FaultyLease

from sagastream.processors.pod import Pod
from sagastream.processors.runs.records import Head
from sagastream.processors.slots import Slots
from sagastream.processors.tx import Budget
from sagastream.schemas.durations import NEVER
from sagastream.schemas.settings import Settings
from sagastream.topics.partitioning import partition_of

_LAST_WORD = 2_000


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


class _TinyBudget(Budget):
    """Most turns have to put work off."""

    def renew(self):
        self.left = 300


class Host:
    """One life of one pod."""

    def __init__(self, name, log, world, journal, catalog, limits, fleet):
        self._agenda = agenda = log.agenda
        self._world = world
        self._journal = journal
        self._log = log
        self._fleet = fleet
        self._slots = agenda.random.choice((1, 100, 100, 100))
        self._in_hand = {}  # executions
        self._unfinished = {}
        self._closed = False
        self._outcomes = []
        self._turn_at = NEVER
        self._alarms = set()
        self._skew = agenda.random.choice((0, 0, 0, -700, 700))
        self.catalog = catalog
        self.paused_until = 0
        self.alive = True
        self.departures = 0
        self.draining = False
        self.lease = FaultyLease(log, name, self.wake, self._landed, lambda: fleet.rebalance(self))
        chosen = _settings(agenda.random.choice((0, 30_000, 1 << 20, 1 << 20)), **limits)
        queues, random = ("default", "slow"), Random(agenda.random.random())
        self.pod = Pod(catalog, chosen, self.lease, log.partitions, self, queues, self._clock, random)
        self.pod.slots = _WatchedSlots(self, queues)
        if agenda.chance(0.05):
            agenda.count("a pod's turns were tiny")
            self.pod._budget = _TinyBudget()

    def __str__(self):
        return self.lease.name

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
        before = self._timers()
        if self.pod.turn(0) or (self.pod.wake_at <= self._clock() and self._timers() != before):
            self.wake()
            return
        if self.draining and not self.pod.slots.outcomes:
            if self._closed:
                self._fleet.end(self)
            elif not self.busy():
                self.abandon()
        if self.lease in self._log.held:
            self._check_alarms()
        # While a deadline is held, a real pod looks again every few milliseconds, and so meets its next timer.
        now = self._clock()
        delay = min((due for each in self.pod.owned.values() for due in each._next if due > now), default=NEVER) - now
        if delay < NEVER - now and agenda.now + delay not in self._alarms:
            self._alarms.add(agenda.now + delay)
            agenda.after(delay, self.wake)

    def _timers(self):
        """A turn that only finds out what is due has nothing to commit, and yet the next has work."""
        return [(partition._unrecovered, *partition._next) for partition in self.pod.owned.values()]

    def _check_alarms(self):
        self._agenda.count("a deadline was held")
        for run in self._journal.runs.values():
            number = partition_of(run.id.encode(), self._log.partitions)
            partition = self.pod.owned.get(number)
            if partition and partition.wake_at and partition.tx.store is self._log.state[number] and not self.draining:
                deadlines.check_no_alarm_waits(run, self._clock())

    def _landed(self, outputs, changes, seems_aborted):
        tasks = self.pod.slots.committing
        self._journal.commit(outputs, tasks, changes, self._log)
        for task in tasks if seems_aborted else ():
            self._world.withhold(task)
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

    def drain(self):
        self.draining = True
        self.pod.drain()
        self.wake()

    def abandon(self):
        """The drain's time is up. The pod has a moment for its last word, and its actions report no more."""
        if self.alive and not self._closed:
            if self._unfinished:
                self._agenda.fault_happened("an action outlasted a drain", self)
            self.pod.abandon()
            self._closed, self.departures = True, self.departures + 1
            self._agenda.after(_LAST_WORD, self._fleet.end, self)
            self.wake()

    def die(self):
        if self.alive:
            self._fleet.restart(self)

    def crash(self):
        self.alive = False
        for outcome in self._outcomes + self.pod.slots.outcomes:
            self._world.lose(outcome)
        self.pod.close()

    def room(self, action=None):
        return self._slots - len(self._in_hand)

    def submit(self, tasks):
        for task in tasks:
            self._unfinished[_delivery(task)] = task
            self._in_hand[_delivery(task)] = self._world.perform(task, self, direct=True)
        for execution in self._in_hand.values():
            execution.had_company |= len(self._in_hand) > 1

    def report(self, outcome):
        if self._closed:
            self._world.lose(outcome)
        else:
            self._outcomes.append(outcome)
            self.wake()

    def collect(self):
        outcomes, self._outcomes = self._outcomes, []
        for outcome in outcomes:
            self._in_hand.pop(_delivery(outcome), None)
            if outcome.status != "timeout":
                del self._unfinished[_delivery(outcome)]
        return outcomes

    def in_hand(self):
        return [execution.task for execution in self._in_hand.values()]

    def unfinished(self):
        return self._unfinished.values()

    def busy(self):
        return bool(self._in_hand or self._outcomes)


def _delivery(message):
    return message.incarnation, message.step, message.delivery
