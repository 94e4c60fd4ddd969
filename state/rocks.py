"""RocksDB: one database a process, in which each store has a key prefix of its own."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import rocksdict

from sagastream.schemas.errors import Halted
from sagastream.state.library import library

_BLOCK_CACHE_BYTES = 64 << 20
_WRITE_BUFFER_BYTES = 32 << 20


def _write_options(rocks: Any, sync: bool, journal: bool) -> rocksdict.WriteOptions:
    options: rocksdict.WriteOptions = rocks.WriteOptions()
    options.sync = sync
    options.disable_wal = not journal  # type: ignore[assignment, method-assign]  # its stub is wrong
    return options


class Database:
    def __init__(self, folder: Path, *, sync: bool, journal: bool = True) -> None:
        """The caller makes sure that nobody else has the folder.

        With `sync`, a write is on disk when it returns. Without `journal`, a crash may lose the latest writes, whole.
        """
        self.corrupt = False
        self._rocks = rocks = library(folder)
        table = rocks.BlockBasedOptions()
        table.set_block_cache(rocks.Cache(_BLOCK_CACHE_BYTES))
        table.set_bloom_filter(10, False)  # every start looks up an id that isn't there
        options = rocks.Options(raw_mode=True)
        options.create_if_missing(True)
        options.set_block_based_table_factory(table)
        options.set_write_buffer_size(_WRITE_BUFFER_BYTES)
        options.set_compression_type(rocks.DBCompressionType.lz4())
        options.set_keep_log_file_num(2)
        self._folder = folder
        self._usual, self._unsynced = _write_options(rocks, sync, journal), _write_options(rocks, False, journal)
        try:
            self._db: rocksdict.Rdict = rocks.Rdict(str(folder), options)
        except Exception as error:  # rocksdict has no exception classes
            raise Halted(f"can't open the RocksDB tables in {folder}: {error}") from error

    def store(self, prefix: bytes) -> "RocksStore":
        """No prefix may be the start of another."""
        return RocksStore(self._rocks, self._db, prefix, self._failed)

    def write(self, parts: Iterable[tuple[bytes, Mapping[bytes, bytes | None]]], *, sync_later: bool = False) -> None:
        """Writes the rows of each prefix, all or none. With `sync_later`, `sync` or a later write puts them on disk."""
        batch = self._rocks.WriteBatch(raw_mode=True)
        put, delete = batch.put, batch.delete
        for prefix, rows in parts:
            for key, value in rows.items():
                if value is None:
                    delete(prefix + key)
                else:
                    put(prefix + key, value)
        self._apply(batch, self._unsynced if sync_later else self._usual)

    def sync(self) -> None:
        """Other threads run meanwhile, and may do anything with the database but close it."""
        try:
            self._db.flush_wal(True)
        except Exception as error:
            raise self._failed("write to", error) from error

    def delete_range(self, start: bytes, stop: bytes) -> None:
        batch = self._rocks.WriteBatch(raw_mode=True)
        batch.delete_range(start, stop)
        self._apply(batch, self._usual)

    def _apply(self, batch: rocksdict.WriteBatch, options: rocksdict.WriteOptions) -> None:
        try:
            self._db.write(batch, options)
        except Exception as error:
            raise self._failed("write to", error) from error

    def _failed(self, doing: str, error: Exception) -> Halted:
        self.corrupt |= str(error).startswith("Corruption")
        cause = "its files are damaged" if self.corrupt else "is the disk full or failing?"
        return Halted(f"can't {doing} {self._folder} ({cause}): {error}")

    def close(self) -> None:
        try:
            self._db.close()
        except Exception as error:
            raise self._failed("write to", error) from error


class RocksStore:
    """A read that fails raises `Halted`, so that it is never taken for a missing record or a bad message."""

    def __init__(
        self, rocks: Any, db: rocksdict.Rdict, prefix: bytes, failed: Callable[[str, Exception], Halted]
    ) -> None:
        self._rocks = rocks
        self._db = db
        self._prefix = prefix
        self._failed = failed

    def get(self, key: bytes) -> bytes | None:
        try:
            value: bytes | None = self._db.get(self._prefix + key)
        except Exception as error:
            raise self._failed("read", error) from error
        return value

    def scan(self, start: bytes, stop: bytes) -> Iterator[tuple[bytes, bytes]]:
        # Without a bound, the end of a scan would step over every deleted key that follows it.
        # The iterator only borrows the bound's bytes, so `options` must live as long as it does.
        options = self._rocks.ReadOptions()
        options.set_iterate_upper_bound(self._prefix + stop)
        skip = len(self._prefix)
        try:
            rows = self._db.iter(options)
            rows.seek(self._prefix + start)
            while (key := rows.key()) is not None:
                yield key[skip:], rows.value()
                rows.next()
            rows.status()  # `items` would end at a damaged block as if there were no more
        except Exception as error:
            raise self._failed("read", error) from error
