"""A pod's local copy of the changelog: one RocksDB, a prefix for each partition, and how far each has got."""

import contextlib
import fcntl
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import msgspec

from sagastream.schemas.errors import Halted
from sagastream.schemas.settings import PREFIX
from sagastream.state.rocks import Database
from sagastream.state.store import Rows, Store
from sagastream.topics.kafka.changelog import FORMAT
from sagastream.topics.kafka.clients import logger

_CHECKPOINT = b"\x01checkpoint"
_UNWRITTEN_BYTES, _UNWRITTEN_SECONDS = 32 << 20, 2.0
_ROW_BYTES = 150  # what a row takes in memory beside its value, roughly


class Checkpoint(msgspec.Struct, array_like=True):
    changelog: str  # the topic's id
    position: int
    # Epoch ms. A tombstone that this copy still needs is kept for the topic's delete.retention.ms from then.
    current_at: int
    start: int = 0  # the offset from which this copy was built
    history: int | None = 0  # that of the bookmarks which this copy follows; None until it has been checked against one


_encode = msgspec.msgpack.Encoder().encode


def _write_checkpoint(checkpoint: Checkpoint) -> bytes:
    """The format goes into the topic's id, since every release rebuilds a copy that it takes for another topic's."""
    changelog, *rest = msgspec.structs.astuple(checkpoint)
    return _encode((f"{FORMAT}:{changelog}", *rest))


def _read_checkpoint(stored: bytes) -> Checkpoint:
    changelog, *rest = msgspec.msgpack.decode(stored)
    written_in, _, topic_id = changelog.rpartition(":")
    return Checkpoint(topic_id, *rest) if int(written_in or 1) <= FORMAT else Checkpoint(changelog, 0, 0)


class _Table:
    """A partition's store. Its latest rows wait in memory, so that RocksDB gets only the last of a key's values."""

    def __init__(self, database: Database, partition: int) -> None:
        self.unwritten: Rows = {}
        self._database = database
        self._prefix = _prefix(partition)
        self._written = database.store(self._prefix)

    def get(self, key: bytes) -> bytes | None:
        return self.unwritten[key] if key in self.unwritten else self._written.get(key)

    def scan(self, start: bytes, stop: bytes) -> Iterator[tuple[bytes, bytes]]:
        self.flush()
        return self._written.scan(start, stop)

    def flush(self) -> None:
        """All or none, so the checkpoint among the rows is true of the others."""
        if self.unwritten:
            self._database.write([(self._prefix, self.unwritten)])
            self.unwritten = {}


class Tables:
    def __init__(self, parent: Path) -> None:
        """Takes the first numbered folder under `parent` that no other pod has."""
        self._tables: dict[int, _Table] = {}
        self._room, self._flush_due = _UNWRITTEN_BYTES, 0.0
        try:
            self.folder, self._lock = _free_folder(parent)
        except OSError as error:
            raise Halted(f"can't keep state in {parent}: {error.strerror}. Set {PREFIX}STATE.") from None
        try:
            self._database = self._open()
        except Halted as error:
            logger.warning("Rebuilding the local state from the changelog: %s", error)
            shutil.rmtree(self.folder, ignore_errors=True)
            self._database = self._open()

    def _open(self) -> Database:
        # The changelog is the journal: a crash loses the latest writes together with their checkpoint.
        return Database(self.folder, sync=False, journal=False)

    def store(self, partition: int) -> Store:
        return self._table(partition)

    def _table(self, partition: int) -> _Table:
        if partition not in self._tables:
            self._tables[partition] = _Table(self._database, partition)
        return self._tables[partition]

    def checkpoint(self, partition: int) -> Checkpoint | None:
        value = self.store(partition).get(_CHECKPOINT)
        return None if value is None else _read_checkpoint(value)

    def write(self, parts: Iterable[tuple[int, Rows]], checkpoints: Mapping[int, Checkpoint]) -> None:
        """A crash keeps all or none of it, for each partition."""
        for partition, rows in parts:
            self._table(partition).unwritten.update(rows)
            self._room -= _ROW_BYTES * len(rows) + sum(map(len, filter(None, rows.values())))
        for partition, checkpoint in checkpoints.items():
            self._table(partition).unwritten[_CHECKPOINT] = _write_checkpoint(checkpoint)
        if self._room < 0 or time.monotonic() >= self._flush_due:
            self._flush()

    def _flush(self) -> None:
        for table in self._tables.values():
            table.flush()
        self._room, self._flush_due = _UNWRITTEN_BYTES, time.monotonic() + _UNWRITTEN_SECONDS

    def wipe(self, partition: int) -> None:
        self._table(partition).unwritten.clear()
        self._database.delete_range(_prefix(partition), _prefix(partition + 1))

    def close(self) -> None:
        try:
            with contextlib.closing(self._database):
                self._flush()
        finally:
            if self._database.corrupt:
                shutil.rmtree(self.folder, ignore_errors=True)
            self._lock.close()


def _prefix(partition: int) -> bytes:
    return partition.to_bytes(3)


def _free_folder(parent: Path) -> tuple[Path, BinaryIO]:
    parent.mkdir(parents=True, exist_ok=True)
    number = 0
    while True:
        lock = (parent / f"{number}.lock").open("wb")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            number += 1
        else:
            return parent / str(number), lock
