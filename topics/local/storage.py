"""What a journal keeps in RocksDB: topics, groups' cursors, writers' receipts and the state. The journal locks it.

Every change is made in memory and then written. If the write fails, memory is ahead of the disk, so `failure` is set,
and nothing more may be read or written.
"""

import contextlib
import time
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from sagastream.schemas.durations import wall_clock
from sagastream.schemas.errors import Halted
from sagastream.state.rocks import Database
from sagastream.state.store import Changes, Rows
from sagastream.topics import names
from sagastream.topics.local.compaction import Compaction
from sagastream.topics.local.groups import Cursor, Cursors, Groups
from sagastream.topics.local.topic import Extent, Packed, Topic

REPLY_MILLIS = 600_000  # how long a reply is kept
_RECEIPT_MILLIS = 3_600_000  # far longer than a writer goes on retrying
_TIDY_BYTES = 128 << 10  # written between two rounds of dropping and compacting
_WRITE_BYTES = 1 << 10  # what a write counts as, beyond its records
_TIDY_PACE = 8  # bytes that a round may read for each byte written
_POD = ""  # the group under which the pod's input offsets are kept
_STATE, _CHUNKS, _RECEIPTS, _HEAD = b"s", b"c", b"r", b"h"

_encode = msgspec.msgpack.Encoder().encode


class _Head(Struct):
    """One small row, which is part of every write."""

    identity: str
    extents: dict[str, Extent]
    cursors: Cursors


class Storage:
    def __init__(self, folder: Path, on_failure: Callable[[], None]) -> None:
        self._database = Database(folder, sync=True)
        self.sync = self._database.sync  # needs no lock
        self.state = self._database.store(_STATE)
        self._chunks = self._database.store(_CHUNKS)
        self._receipts = self._database.store(_RECEIPTS)
        self._on_failure = on_failure
        self._untidy = 0
        self.failure: str | None = None
        self.written_at = 0
        stored = self._database.store(_HEAD).get(b"")
        fresh = _Head(uuid.uuid4().hex, {}, {topic: {_POD: Cursor()} for topic in names.INPUTS})
        self._head = msgspec.msgpack.decode(stored, type=_Head) if stored else fresh
        self.identity = self._head.identity
        self.groups = Groups(self._head.cursors, self._head.extents)
        self.topics: dict[str, Topic] = {}
        self._compactions: list[Compaction] = []
        for name in self._head.extents:
            self.topic(name)
        oldest = wall_clock() - _RECEIPT_MILLIS
        receipts = self._receipts.scan(b"", b"\xff")
        try:
            self._write({}, (_RECEIPTS, {key: None for key, value in receipts if int.from_bytes(value[8:]) < oldest}))
        except Halted:
            self.close()
            raise

    def topic(self, name: str) -> Topic:
        topic = self.topics.get(name)
        if topic is None:
            topic = self.topics[name] = Topic(name, self._head.extents.setdefault(name, Extent()), self._chunks)
            if name.startswith(names.PROJECTION):
                self._compactions.append(Compaction(topic))
        return topic

    def consumed(self) -> dict[str, int]:
        return {name: self.groups.cursor(name, _POD).offset for name in names.INPUTS}

    def append(self, packed: dict[str, Packed], writer: bytes, number: int, *, sync_later: bool) -> None:
        """Does nothing if the writer's receipt has this number already."""
        if (self._receipts.get(writer) or b"")[:8] < number.to_bytes(8):
            receipt = number.to_bytes(8) + wall_clock().to_bytes(8)
            self._write(packed, (_RECEIPTS, {writer: receipt}), sync_later=sync_later)

    def commit(self, packed: dict[str, Packed], changes: Changes | None, consumed: Mapping[str, int]) -> None:
        # An interrupt from here on would leave the offsets for another write to store without their state.
        self.failure = "a commit was interrupted; start again"
        for name, offset in consumed.items():
            self._head.cursors[name][_POD].offset = offset
        self._write(packed, *[(_STATE, rows) for rows in changes or ()])
        self.failure = None

    def save_cursors(self) -> None:
        self._write({})

    def _write(self, packed: dict[str, Packed], *parts: tuple[bytes, Rows], sync_later: bool = False) -> None:
        chunks: Rows = {}
        self.written_at = wall_clock()
        if self._untidy >= _TIDY_BYTES:
            self._tidy(self._untidy * _TIDY_PACE, chunks)
        self._untidy += _WRITE_BYTES
        for name, pieces in packed.items():
            topic = self.topic(name)
            size = topic.extent.size
            topic.add(pieces, chunks)
            self._untidy += topic.extent.size - size
        self._store(chunks, *parts, sync_later=sync_later)

    def _store(self, chunks: Rows, *parts: tuple[bytes, Rows], sync_later: bool = False) -> None:
        try:
            self._database.write(
                (*parts, (_CHUNKS, chunks), (_HEAD, {b"": _encode(self._head)})), sync_later=sync_later
            )
        except Halted as error:
            self.fail(error)
            raise

    def fail(self, error: Halted) -> None:
        self.failure = str(error)
        self._on_failure()

    def _tidy(self, budget: int, chunks: Rows) -> bool:
        """Drops what is no longer needed. Returns whether a compaction has more to do."""
        self._untidy, now = 0, wall_clock()
        for name, topic in self.topics.items():
            if name == names.REPLIES:
                topic.drop(topic.extent.end, now - REPLY_MILLIS, budget, chunks)
            elif name in names.INPUTS or name.startswith(names.TASKS):
                topic.drop(self.groups.consumed(name), None, budget, chunks)
        return sum(compaction.advance(now, budget, chunks) for compaction in self._compactions) > 0

    def close(self) -> None:
        # A folder that only short commands use would otherwise never get to the end of a compaction.
        deadline, more = time.monotonic() + 1, not self.failure
        with contextlib.suppress(Halted):  # all that was acknowledged is on disk already
            while more and time.monotonic() < deadline:
                chunks: Rows = {}
                more = self._tidy(16 << 20, chunks)
                self._store(chunks)
        with contextlib.suppress(Exception):  # RocksDB repeats a failed write's error, which has been raised
            self._database.close()
