"""The log in memory, for `Sandbox` and the simulator. It has one pod, and one member in each group."""

import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from sagastream.state.store import Changes, MemoryStore, Store
from sagastream.topics import names
from sagastream.topics.log import BY_KEY, Lag, Offsets, Output, Place, Poll, Record, Share
from sagastream.topics.partitioning import partition_of


class MemoryLog:
    def __init__(self, partitions: int = 1) -> None:
        self.partitions = partitions
        self.identity = uuid.uuid4().hex
        self.records: defaultdict[Place, list[Record]] = defaultdict(list)
        self.state = [MemoryStore() for _ in range(partitions)]
        self.groups: defaultdict[str, Offsets] = defaultdict(dict)
        self.changed = threading.Condition()

    def append(self, outputs: Sequence[Output]) -> None:
        with self.changed:
            for topic, partition, key, value, headers in outputs:
                if partition == BY_KEY:
                    partition = partition_of(key or b"", self.partitions)
                records = self.records[topic, partition]
                records.append(Record(topic, partition, len(records), key, value, headers))
            self.changed.notify_all()

    def ends(self, topics: Collection[str]) -> Offsets:
        places = [(topic, partition) for topic in topics for partition in range(self.partitions)]
        return {place: len(self.records[place]) for place in places}

    def read(self, topics: Collection[str], start: Offsets | None = None, *, key: bytes | None = None) -> "Cursor":
        return Cursor(self, {place: (start or {}).get(place, 0) for place in self.ends(topics)}, key)

    def follow(self, topic: str, key: bytes) -> "Cursor":
        return self.read([topic], self.ends([topic]), key=key)

    def join(self, group: str, topics: Collection[str]) -> "MemoryMember":
        return MemoryMember(self.read(topics, self.groups[group]), self.groups[group])

    def lease(self) -> "MemoryLease":
        return MemoryLease(self)

    def stores(self) -> Iterator[Store]:
        return iter(self.state)

    def require_pod(self) -> None:
        pass

    def close(self) -> None:
        pass


class Cursor:
    def __init__(self, log: MemoryLog, positions: Offsets, key: bytes | None) -> None:
        self._log = log
        self._positions = positions
        self._key = key
        self._woken = False

    def read(self, timeout: float, limit: int) -> list[Record]:
        records: list[Record] = []
        with self._log.changed:
            if timeout:
                self._log.changed.wait_for(lambda: self._woken or (limit and self.behind()), timeout)
            self._woken = False
            for place, position in self._positions.items():
                if batch := self._log.records[place][position : position + limit - len(records)]:
                    self._positions[place] += len(batch)
                    records += batch
        return records if self._key is None else [record for record in records if record.key == self._key]

    def behind(self, partition: int | None = None) -> int:
        return sum(
            len(self._log.records[place]) - position
            for place, position in self._positions.items()
            if partition in (None, place[1])
        )

    def wake(self) -> None:
        with self._log.changed:
            self._woken = True
            self._log.changed.notify_all()

    def positions(self) -> Offsets:
        return dict(self._positions)

    def close(self) -> None:
        pass


class MemoryMember:
    def __init__(self, cursor: Cursor, committed: Offsets) -> None:
        self.name = uuid.uuid4().hex
        self.before_loss: Callable[[], bool] | None = None
        self._cursor = cursor
        self._committed = committed
        # Until a clean close, the group keeps how far its member read, beside how far it finished.
        self._gained = {
            (topic, partition): committed.get((f"{topic} read", partition), position)
            for (topic, partition), position in cursor.positions().items()
        }
        self._inherited = self._gained  # a clean close doesn't vouch for the member before

    def poll(self, timeout: float, limit: int, *, alert: bool = False) -> Share:
        gained, self._gained = self._gained, {}
        records = self._cursor.read(timeout, limit)
        self._mark_read(self._cursor.positions())
        return Share((), gained, records)

    def _mark_read(self, offsets: Offsets) -> None:
        for (topic, partition), at in offsets.items():
            self._committed[f"{topic} read", partition] = max(at, self._inherited[topic, partition])

    def wake(self) -> None:
        self._cursor.wake()

    def hand_over(self) -> None:
        pass

    def commit(self, offsets: Offsets) -> None:
        self._committed.update(offsets)

    def close(self, offsets: Offsets, *, clean: bool, failed: bool = False) -> None:
        self.commit(offsets)
        if clean:
            self._mark_read({place: self._committed.get(place, 0) for place in self._cursor.positions()})


class MemoryLease:
    def __init__(self, log: MemoryLog) -> None:
        self.name = uuid.uuid4().hex
        self._log = log
        self._committed = log.groups["processors"]
        self._cursor = log.read(names.INPUTS, self._committed)
        self._gained: dict[int, Store] = dict(enumerate(log.state))

    def poll(self, timeout: float, limit: int, *, alert: bool) -> Poll:
        gained, self._gained = self._gained, {}
        return Poll((), gained, self._cursor.read(0 if gained else timeout, limit), members=(self.name,))

    def wake(self) -> None:
        self._cursor.wake()

    def caught_up(self, partition: int) -> bool:
        return not self._cursor.behind(partition)

    def horizon(self, partition: int, now: int) -> int:
        return 0 if self._cursor.behind() else now

    def holdup(self, partition: int) -> Place | None:
        return None

    def expects(self, partition: int) -> bool:
        return True

    def hand_over(self) -> None:
        pass

    def begin(self, partition: int) -> bool:
        return False

    def commit(self, outputs: Sequence[Output], changes: Mapping[int, Changes]) -> None:
        self._committed.update(self._cursor.positions())
        for partition, (records, timers) in changes.items():
            self._log.state[partition].write(records | timers)
        self._log.append(outputs)

    def lag(self) -> Lag:
        return Lag(self._cursor.behind(), 0, True)

    def close(self) -> None:
        pass
