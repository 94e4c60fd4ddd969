"""A pod's local copy of the changelog: one RocksDB, a prefix for each partition, and how far each has got."""

import fcntl
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import BinaryIO

import msgspec

from sagastream.schemas.errors import Halted
from sagastream.schemas.settings import PREFIX
from sagastream.state.rocks import Database
from sagastream.state.store import Rows, Store
from sagastream.topics.kafka.clients import logger

_CHECKPOINT = b"\x01checkpoint"


class Checkpoint(msgspec.Struct, array_like=True):
    changelog: str  # the topic's id
    position: int
    # Epoch ms. A tombstone that this copy still needs is kept for the topic's delete.retention.ms from then.
    current_at: int


_write_checkpoint = msgspec.msgpack.Encoder().encode


class Tables:
    def __init__(self, parent: Path) -> None:
        """Takes the first numbered folder under `parent` that no other pod has."""
        try:
            self._folder, self._lock = _free_folder(parent)
        except OSError as error:
            raise Halted(f"can't keep state in {parent}: {error.strerror}. Set {PREFIX}STATE.") from None
        try:
            self._database = self._open()
        except Halted as error:
            logger.warning("Rebuilding the local state from the changelog: %s", error)
            shutil.rmtree(self._folder, ignore_errors=True)
            self._database = self._open()

    def _open(self) -> Database:
        # The changelog is the journal: a crash loses the latest writes together with their checkpoint.
        return Database(self._folder, sync=False, journal=False)

    def store(self, partition: int) -> Store:
        return self._database.store(_prefix(partition))

    def checkpoint(self, partition: int) -> Checkpoint | None:
        value = self.store(partition).get(_CHECKPOINT)
        return None if value is None else msgspec.msgpack.decode(value, type=Checkpoint)

    def write(self, parts: Iterable[tuple[int, Rows]], checkpoints: Mapping[int, Checkpoint]) -> None:
        """All or none."""
        marks: list[tuple[int, Rows]] = [(it, {_CHECKPOINT: _write_checkpoint(checkpoints[it])}) for it in checkpoints]
        self._database.write((_prefix(partition), rows) for partition, rows in (*parts, *marks))

    def wipe(self, partition: int) -> None:
        self._database.delete_range(_prefix(partition), _prefix(partition + 1))

    def close(self) -> None:
        try:
            self._database.close()
        finally:
            if self._database.corrupt:
                shutil.rmtree(self._folder, ignore_errors=True)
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
