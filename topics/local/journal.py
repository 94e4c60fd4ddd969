"""The log and the state of one app, as the process that holds the folder serves them to its threads and guests.

Each method works on the storage under one lock. None waits for records.
"""

import threading
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from sagastream.schemas.durations import wall_clock
from sagastream.schemas.errors import Halted
from sagastream.state.store import Changes
from sagastream.topics import names
from sagastream.topics.local.bell import Bell
from sagastream.topics.local.storage import Storage
from sagastream.topics.local.topic import pack_by_topic
from sagastream.topics.log import Output, Record

Positions = dict[str, int]  # by topic

_PAGE_BYTES = 1 << 20
_INPUTS = frozenset(names.INPUTS)


class Moved(Exception):
    """The folder has changed hands. Ask its new holder."""


class Batch(Struct, gc=False):
    records: list[Record]
    positions: Positions
    gained: Positions  # as `Share.gained`
    more: bool  # whether a position is short of its topic's end


class Journal:
    def __init__(self, folder: Path, bell: Bell) -> None:
        self._storage = Storage(folder, bell.ring)
        self.state = self._storage.state
        self._groups = self._storage.groups
        self._bell = bell
        self._lock = threading.Lock()
        self._syncing = threading.Lock()  # taken first; keeps the storage open for a sync outside the other
        self._closed = False
        self._departures = 0

    def _check(self) -> None:
        if self._closed:
            raise Moved
        if self._storage.failure:
            raise Halted(self._storage.failure)

    def identity(self) -> str:
        return self._storage.identity

    def ends(self, topics: Sequence[str]) -> Positions:
        with self._lock:
            self._check()
            return {name: self._storage.topic(name).extent.end for name in topics}

    def marks(self) -> tuple[int, Positions]:
        """How often members have left, and every topic's end: all that a waiting guest could be waiting for."""
        with self._lock:
            self._check()
            return self._departures, {name: topic.extent.end for name, topic in self._storage.topics.items()}

    def append(self, outputs: Sequence[Output], writer: str, number: int) -> None:
        """A writer numbers its appends, so that one whose answer was lost with the holder can be sent again."""
        packed = pack_by_topic(outputs)
        # The pod may start on its input while the disk works: nothing comes of that before a later, synced write.
        # But a daemon that comes back from rocksdict's sync while the interpreter exits would abort the process.
        sync_later = packed.keys() <= _INPUTS and not threading.current_thread().daemon
        with self._syncing:
            with self._lock:
                self._check()
                self._storage.append(packed, writer.encode(), number, sync_later=sync_later)
            self._bell.ring(packed)
            if sync_later:
                self._sync()

    def _sync(self) -> None:
        try:
            self._storage.sync()
        except Halted as error:
            with self._lock:
                self._storage.fail(error)
            raise

    def consumed(self) -> Positions:
        """The pod's committed input offsets."""
        with self._lock:
            return self._storage.consumed()

    def commit(self, outputs: Sequence[Output], changes: Changes | None, consumed: Positions) -> None:
        packed = pack_by_topic(outputs)
        with self._lock:
            self._check()
            self._storage.commit(packed, changes, consumed)
        self._bell.ring(packed)

    def starts(self, topics: Sequence[str]) -> Positions:
        with self._lock:
            self._check()
            return {name: self._storage.topic(name).extent.floor for name in topics}

    def fetch(self, positions: Positions, limit: int, key: bytes | None) -> Batch:
        with self._lock:
            self._check()
            for name, offset in positions.items():
                floor = self._storage.topic(name).extent.floor
                if offset < floor and name != names.REPLIES:  # whoever waited for those has long given up
                    raise Halted(f"can't read {name} from offset {offset}: the oldest record kept is {floor}")
            return self._read(positions, limit, key, {})

    def _read(self, positions: Positions, limit: int, key: bytes | None, gained: Positions) -> Batch:
        batch = Batch([], dict(positions), gained, False)
        topics = self._storage.topics
        behind = [topic for name, offset in positions.items() if offset < (topic := topics[name]).extent.end]
        for index, topic in enumerate(behind):
            offset = positions[topic.name]
            share = -((len(batch.records) - limit) // (len(behind) - index))  # so that no backlog starves the others
            if share > 0:
                offset = batch.positions[topic.name] = topic.read(offset, share, key, batch.records)
            batch.more |= offset < topic.extent.end
        return batch

    def take(self, group: str, member: str, topics: Sequence[str], held: Positions, limit: int) -> Batch:
        """Reads for a member, from the topics that it has or can have now. `held` is where it has got to."""
        with self._lock:
            self._check()
            positions, gained = {}, {}
            for name in topics:
                topic, cursor = self._storage.topic(name), self._groups.cursor(name, group)
                if cursor.member == member and name in held:
                    positions[name] = held[name]
                elif cursor.member == member or not self._groups.occupied(name, group):
                    cursor.member = member
                    positions[name], gained[name] = max(cursor.offset, topic.extent.floor), cursor.suspect
            if gained:
                self._storage.save_cursors()
            batch = self._read(positions, limit, None, gained)
            for name, position in batch.positions.items():
                self._groups.hand(name, group, position)
            return batch

    def progress(self, group: str, member: str, offsets: Positions) -> None:
        """The offsets go to disk with the next write, which this makes itself at most once a second."""
        with self._lock:
            self._check()
            for name, offset in offsets.items():
                cursor = self._groups.cursor(name, group)
                if cursor.member == member:
                    cursor.offset = offset
            if abs(wall_clock() - self._storage.written_at) > 1_000:
                self._storage.save_cursors()

    def leave(self, members: str, clean: bool) -> None:
        """For the members whose names start so."""
        with self._lock:
            self._check()
            if not self._groups.release(members, clean=clean):
                return
            self._departures += 1
            self._storage.save_cursors()
        self._bell.ring()

    def page(self, start: bytes, stop: bytes) -> list[tuple[bytes, bytes]]:
        """The first rows of the state from `start` up to `stop`."""
        with self._lock:
            self._check()
            rows, size = [], 0
            for row in self.state.scan(start, stop):
                rows.append(row)
                size += len(row[0]) + len(row[1])
                if size >= _PAGE_BYTES:
                    break
            return rows

    def close(self) -> None:
        with self._syncing, self._lock:
            self._closed = True
            self._storage.close()
