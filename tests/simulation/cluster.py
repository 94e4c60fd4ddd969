"""The log with faults: input arrives late, partitions change hands, and commits abort, sometimes having landed."""

from math import inf

from simulation.agenda import Violation

from sagastream.state import timers
from sagastream.state.store import MemoryStore
from sagastream.topics import names
from sagastream.topics.log import BY_KEY, Aborted, Poll
from sagastream.topics.memory import MemoryLog
from sagastream.topics.partitioning import partition_of


def _inputs(partition):
    return [(topic, partition) for topic in names.INPUTS]


class FaultyLog(MemoryLog):
    def __init__(self, agenda, partitions):
        super().__init__(partitions)
        self.agenda = agenda
        self.changelog = [{} for _ in range(partitions)]  # compacted
        self.owners = [None] * partitions  # leases
        self.members = {}  # the names of the pods in the group, in order
        self.followers = {}  # by the first word of a topic's name: what to call with each record
        self.committed = {(topic, number): 0 for topic in names.INPUTS for number in range(partitions)}
        self.arrivals = {place: [] for place in self.committed}  # of each input: when it can be read, and its stamp
        self.held = {}  # the leases with a deadline that waits for input
        self._stamps = {}  # by value, so that a forwarded record keeps the time at which it was first written
        self.slowness = agenda.random.choice((0, 0.1, 0.4))

    def append(self, outputs):
        for topic, partition, key, value, headers in outputs:
            if partition == BY_KEY:
                partition = partition_of(key or b"", self.partitions)
            super().append([(topic, partition, key, value, headers)])
            if (arrivals := self.arrivals.get((topic, partition))) is not None:
                agenda = self.agenda
                arrival = agenda.now + agenda.up_to(20_000 if agenda.fault(self.slowness) else 10)
                arrival = max(arrival, arrivals[-1][0]) if arrivals else arrival
                arrivals.append((arrival, min(agenda.clock(), self._stamps.setdefault(value, agenda.clock()))))
                agenda.after(arrival - agenda.now, self._arrive, partition)
            elif follower := self.followers.get(topic.partition(".")[0]):
                follower(self.records[topic, partition][-1])

    def _arrive(self, partition):
        self.owners[partition].wake()

    def oldest_unread(self, run_id):
        """The earliest stamp among the uncommitted input of a run's partition."""
        places = _inputs(partition_of(run_id.encode(), self.partitions))
        return min((stamp for at in places for _, stamp in self.arrivals[at][self.committed[at] :]), default=inf)

    def is_idle(self, run_id):
        """Whether a run's partition has applied all of its input, including what it had to put off."""
        put_off = b"Q" in self.changelog[partition_of(run_id.encode(), self.partitions)]
        return not put_off and self.oldest_unread(run_id) == inf

    def assign(self, partition, lease):
        """The former owner keeps its own store, which it may go on reading until it learns that it is fenced."""
        store = MemoryStore()
        if self.agenda.chance(0.5):
            store.write(self.changelog[partition] | timers.index(self.changelog[partition]))
        else:
            store.write(self.state[partition].rows)
        former, self.owners[partition], self.state[partition] = self.owners[partition], lease, store
        for each in filter(None, (former, lease)):
            each.wake()

    def write(self, partition, records, index):
        store, changelog = self.state[partition], self.changelog[partition]
        store.write(records | index)
        for key, value in records.items():
            if value is None:
                changelog.pop(key, None)
            else:
                changelog[key] = value
        for entry in timers.index(records):
            if entry not in store.rows:
                raise Violation(f"timer index: it lacks the entry of {entry[9:]}")


class FaultyLease:
    def __init__(self, log, name, wake, landed, hand_over):
        self.name = name
        self.wake = wake
        self.hand_over = hand_over
        self._log = log
        self._landed = landed
        self._stores = {}  # of the partitions that it believes it owns
        self._positions = {}
        self._ends_when_gained = {}
        self._holdup = None
        self._aborted = False
        self._abort_rate = log.agenda.random.choice((0, 0, 0.03, 0.15))
        self._begins_early = log.agenda.chance(0.5)

    def _fenced(self):
        return [number for number, store in self._stores.items() if self._log.state[number] is not store]

    def poll(self, timeout, limit, *, alert):
        log, agenda = self._log, self._log.agenda
        lost, gained = list(self._stores) if self._aborted else self._fenced(), {}
        if lost and not self._aborted and agenda.fault(0.3):
            agenda.fault_happened("a pod went on as a zombie")
            self.wake()
            return Poll((), {}, self._read() if limit else ())
        self._aborted = False
        for number in lost:
            del self._stores[number]
            for topic in names.INPUTS:
                del self._positions[topic, number]
        for number, owner in enumerate(log.owners):
            if owner is self and number not in self._stores:
                if not agenda.calm and agenda.chance(0.2):  # still restoring
                    agenda.after(agenda.up_to(8_000), self.wake)
                    continue
                gained[number] = self._stores[number] = log.state[number]
                self._positions |= {place: log.committed[place] for place in _inputs(number)}
                self._ends_when_gained |= {place: len(log.arrivals[place]) for place in _inputs(number)}
        return Poll(lost, gained, self._read() if limit else (), tuple(log.members))

    def _read(self):
        """Some of what has arrived, in order within each topic's partition and in any order between them."""
        log, agenda, positions = self._log, self._log.agenda, self._positions

        def has_more(place):
            arrivals = log.arrivals[place]
            return positions[place] < len(arrivals) and arrivals[positions[place]][0] <= agenda.now

        records, places = [], list(filter(has_more, positions))
        while places and (not records or agenda.chance(0.8)):
            place = agenda.random.choice(places)
            records.append(log.records[place][positions[place]])
            positions[place] += 1
            if not has_more(place):
                places.remove(place)
        return records

    def caught_up(self, partition):
        return all(self._positions[place] >= self._ends_when_gained[place] for place in _inputs(partition))

    def horizon(self, partition, now):
        stamp, self._holdup = min(self._unapplied(partition), default=(inf, None))
        if stamp <= now:
            self._log.held[self] = None
        return min(now, stamp - 1)

    def _unapplied(self, partition):
        """Input on another partition may be meant for this one, until its owner has committed it."""
        log = self._log
        for place, arrivals in log.arrivals.items():
            for _, stamp in arrivals[self._positions[place] if place[1] == partition else log.committed[place] :]:
                yield stamp, place

    def holdup(self, partition):
        return self._holdup

    def expects(self, partition):
        return self._log.owners[partition] is self

    def begin(self, partition):
        return self._begins_early

    def commit(self, outputs, changes):
        log, agenda = self._log, self._log.agenda
        fenced = bool(self._fenced())
        self._aborted = fenced or agenda.fault(self._abort_rate)
        if self._aborted and (fenced or agenda.chance(0.5)):
            agenda.fault_happened("a commit was fenced" if fenced else "a commit aborted")
            raise Aborted
        log.committed |= self._positions
        for partition, (records, index) in changes.items():
            log.write(partition, records, index)
        self._landed(outputs, changes, self._aborted)
        log.append(outputs)
        while log.held:
            log.held.popitem()[0].wake()
        if self._aborted:
            agenda.fault_happened("a commit landed, but seemed to abort")
            raise Aborted
