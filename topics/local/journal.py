"""The log and the state of one app in one RocksDB, as the process that holds the folder has them.

Every change is made in memory and then written, synced, under one lock. If the write fails, memory is ahead of the
disk, so the journal refuses everything from then on. No method waits for records.
"""

import contextlib
import threading
import time
import uuid
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from sagastream.schemas.errors import Halted
from sagastream.state.rocks import Database
from sagastream.state.store import Changes, Rows
from sagastream.topics import names
from sagastream.topics.local.bell import Bell
from sagastream.topics.local.compaction import Compaction
from sagastream.topics.local.groups import Cursor, Cursors, Groups
from sagastream.topics.local.topic import Extent, Packed, Topic, pack
from sagastream.topics.log import Output, Record

Positions = dict[str, int]  # by topic

REPLY_MILLIS = 600_000  # how long a reply is kept
_RECEIPT_MILLIS = 3_600_000  # far longer than a writer goes on retrying
_TIDY_BYTES = 128 << 10  # written between two rounds of dropping and compacting
_WRITE_BYTES = 1 << 10  # what a write counts as, beyond its records
_TIDY_PACE = 8  # bytes that a round may read for each byte written
_PAGE_BYTES = 1 << 20
_POD = ""  # the group under which the pod's input offsets are kept
_STATE, _CHUNKS, _RECEIPTS, _HEAD = b"s", b"c", b"r", b"h"

_encode = msgspec.msgpack.Encoder().encode


class Moved(Exception):
    """The folder has changed hands. Ask its new holder."""


class _Head(Struct):
    """One small row, which is part of every write."""

    identity: str
    extents: dict[str, Extent]
    cursors: Cursors


class Batch(Struct, gc=False):
    records: list[Record]
    positions: Positions
    gained: Positions  # as `Share.gained`
    more: bool  # whether a position is short of its topic's end


def _now() -> int:
    return time.time_ns() // 1_000_000


class Journal:
    def __init__(self, folder: Path, bell: Bell) -> None:
        self._database = Database(folder, sync=True)
        self.state = self._database.store(_STATE)
        self._chunks = self._database.store(_CHUNKS)
        self._receipts = self._database.store(_RECEIPTS)
        self._bell = bell
        self._lock = threading.Lock()
        self._failure: str | None = None
        self._closed = False
        self._untidy = 0
        self._written_at = 0
        self._departures = 0
        stored = self._database.store(_HEAD).get(b"")
        fresh = _Head(uuid.uuid4().hex, {}, {topic: {_POD: Cursor()} for topic in names.INPUTS})
        self._head = msgspec.msgpack.decode(stored, type=_Head) if stored else fresh
        self._groups = Groups(self._head.cursors, self._head.extents)
        self._topics: dict[str, Topic] = {}
        self._compactions: list[Compaction] = []
        for name in self._head.extents:
            self._topic(name)
        receipts = self._receipts.scan(b"", b"\xff")
        expired: Rows = {key: None for key, value in receipts if int.from_bytes(value[8:]) < _now() - _RECEIPT_MILLIS}
        try:
            self._write({}, (_RECEIPTS, expired))
        except Halted:
            self.close()
            raise

    def _topic(self, name: str) -> Topic:
        topic = self._topics.get(name)
        if topic is None:
            topic = self._topics[name] = Topic(name, self._head.extents.setdefault(name, Extent()), self._chunks)
            if name.startswith(names.PROJECTION):
                self._compactions.append(Compaction(topic))
        return topic

    def _check(self) -> None:
        if self._closed:
            raise Moved
        if self._failure:
            raise Halted(self._failure)

    def identity(self) -> str:
        return self._head.identity

    def ends(self, topics: Sequence[str]) -> Positions:
        with self._lock:
            self._check()
            return {name: self._topic(name).extent.end for name in topics}

    def marks(self) -> tuple[int, Positions]:
        """How often members have left, and every topic's end: all that a waiting guest could be waiting for."""
        with self._lock:
            self._check()
            return self._departures, {name: extent.end for name, extent in self._head.extents.items()}

    def append(self, outputs: Sequence[Output], writer: str, number: int) -> None:
        """A writer numbers its appends, so that one whose answer was lost with the holder can be sent again."""
        packed, key = _by_topic(outputs), writer.encode()
        with self._lock:
            self._check()
            if (self._receipts.get(key) or b"")[:8] < number.to_bytes(8):
                self._write(packed, (_RECEIPTS, {key: number.to_bytes(8) + _now().to_bytes(8)}))
        self._bell.ring(packed)

    def consumed(self) -> Positions:
        """The pod's committed input offsets."""
        with self._lock:
            return {name: self._groups.cursor(name, _POD).offset for name in names.INPUTS}

    def commit(self, outputs: Sequence[Output], changes: Changes | None, consumed: Positions) -> None:
        packed = _by_topic(outputs)
        with self._lock:
            self._check()
            # An interrupt from here on would leave the offsets for another write to store without their state.
            self._failure = "a commit was interrupted; start again"
            for name, offset in consumed.items():
                self._head.cursors[name][_POD].offset = offset
            self._write(packed, *[(_STATE, rows) for rows in changes or ()])
            self._failure = None
        self._bell.ring(packed)

    def _write(self, packed: dict[str, Packed], *parts: tuple[bytes, Rows]) -> None:
        chunks: Rows = {}
        self._written_at = _now()
        if self._untidy >= _TIDY_BYTES:
            self._tidy(self._untidy * _TIDY_PACE, chunks)
        self._untidy += _WRITE_BYTES
        for name, pieces in packed.items():
            topic = self._topic(name)
            size = topic.extent.size
            topic.add(pieces, chunks)
            self._untidy += topic.extent.size - size
        self._store(chunks, *parts)

    def _store(self, chunks: Rows, *parts: tuple[bytes, Rows]) -> None:
        try:
            self._database.write((*parts, (_CHUNKS, chunks), (_HEAD, {b"": _encode(self._head)})))
        except Halted as error:
            self._failure = str(error)
            self._bell.ring()
            raise

    def _tidy(self, budget: int, chunks: Rows) -> bool:
        """Drops what is no longer needed. Returns whether a compaction has more to do."""
        self._untidy, now = 0, _now()
        for name, topic in self._topics.items():
            if name == names.REPLIES:
                topic.drop(topic.extent.end, now - REPLY_MILLIS, budget, chunks)
            elif name in names.INPUTS or name.startswith(names.TASKS):
                topic.drop(self._groups.consumed(name), None, budget, chunks)
        return sum(compaction.advance(now, budget, chunks) for compaction in self._compactions) > 0

    def starts(self, topics: Sequence[str]) -> Positions:
        with self._lock:
            self._check()
            return {name: self._topic(name).extent.floor for name in topics}

    def fetch(self, positions: Positions, limit: int, key: bytes | None) -> Batch:
        with self._lock:
            self._check()
            for name, offset in positions.items():
                floor = self._topic(name).extent.floor
                if offset < floor and name != names.REPLIES:  # whoever waited for those has long given up
                    raise Halted(f"can't read {name} from offset {offset}: the oldest record kept is {floor}")
            return self._read(positions, limit, key, {})

    def _read(self, positions: Positions, limit: int, key: bytes | None, gained: Positions) -> Batch:
        batch = Batch([], dict(positions), gained, False)
        behind = [topic for name, offset in positions.items() if offset < (topic := self._topics[name]).extent.end]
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
                topic, cursor = self._topic(name), self._groups.cursor(name, group)
                if cursor.member == member and name in held:
                    positions[name] = held[name]
                elif cursor.member == member or not self._groups.occupied(name, group):
                    cursor.member = member
                    positions[name], gained[name] = max(cursor.offset, topic.extent.floor), cursor.suspect
            if gained:
                self._write({})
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
            if abs(_now() - self._written_at) > 1_000:
                self._write({})

    def leave(self, members: str, clean: bool) -> None:
        """For the members whose names start so."""
        with self._lock:
            self._check()
            if not self._groups.release(members, clean=clean):
                return
            self._departures += 1
            self._write({})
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
        with self._lock:
            self._closed = True
            # A folder that only short commands use would otherwise never get to the end of a compaction.
            deadline, more = time.monotonic() + 1, not self._failure
            with contextlib.suppress(Halted):  # all that was acknowledged is on disk already
                while more and time.monotonic() < deadline:
                    chunks: Rows = {}
                    more = self._tidy(16 << 20, chunks)
                    self._store(chunks)
            with contextlib.suppress(Exception):  # RocksDB repeats a failed write's error, which has been raised
                self._database.close()


def _by_topic(outputs: Sequence[Output]) -> dict[str, Packed]:
    topics: dict[str, list[Output]] = {}
    for output in outputs:
        try:
            topics[output[0]].append(output)
        except KeyError:
            topics[output[0]] = [output]
    now = _now()
    return {name: pack(records, now) for name, records in topics.items()}
