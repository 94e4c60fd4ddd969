"""RocksDB: one database a process, in which each store has a key prefix of its own."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import rocksdict

from sagastream.schemas.errors import Halted

_BLOCK_CACHE_BYTES = 64 << 20
_WRITE_BUFFER_BYTES = 32 << 20


class Database:
    def __init__(self, folder: Path, *, sync: bool) -> None:
        """With `sync`, a write is on disk when it returns. The caller makes sure that nobody else has the folder."""
        table = rocksdict.BlockBasedOptions()
        table.set_block_cache(rocksdict.Cache(_BLOCK_CACHE_BYTES))
        table.set_bloom_filter(10, False)  # every start looks up an id that isn't there
        options = rocksdict.Options(raw_mode=True)
        options.create_if_missing(True)
        options.set_block_based_table_factory(table)
        options.set_write_buffer_size(_WRITE_BUFFER_BYTES)
        options.set_compression_type(rocksdict.DBCompressionType.lz4())
        options.set_keep_log_file_num(2)
        self._folder = folder
        self._write_options = rocksdict.WriteOptions()
        self._write_options.sync = sync
        try:
            self._db = rocksdict.Rdict(str(folder), options)
        except Exception as error:  # rocksdict has no exception classes
            raise Halted(f"can't open the RocksDB tables in {folder}: {error}") from error

    def store(self, prefix: bytes) -> "RocksStore":
        """No prefix may be the start of another."""
        return RocksStore(self._db, prefix)

    def write(self, parts: Iterable[tuple[bytes, Mapping[bytes, bytes | None]]]) -> None:
        """Writes the rows of each prefix, all or none."""
        batch = rocksdict.WriteBatch(raw_mode=True)
        put, delete = batch.put, batch.delete
        for prefix, rows in parts:
            for key, value in rows.items():
                if value is None:
                    delete(prefix + key)
                else:
                    put(prefix + key, value)
        self._apply(batch)

    def delete_range(self, start: bytes, stop: bytes) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        batch.delete_range(start, stop)
        self._apply(batch)

    def _apply(self, batch: rocksdict.WriteBatch) -> None:
        try:
            self._db.write(batch, self._write_options)
        except Exception as error:
            raise Halted(f"can't write to {self._folder}; is the disk full? {error}") from error

    def close(self) -> None:
        self._db.close()


class RocksStore:
    def __init__(self, db: rocksdict.Rdict, prefix: bytes) -> None:
        self._db = db
        self._prefix = prefix

    def get(self, key: bytes) -> bytes | None:
        value: bytes | None = self._db.get(self._prefix + key)
        return value

    def scan(self, start: bytes, stop: bytes) -> Iterator[tuple[bytes, bytes]]:
        stop = self._prefix + stop
        for key, value in self._db.items(from_key=self._prefix + start):
            assert isinstance(key, bytes)
            if key >= stop:
                return
            yield key[len(self._prefix) :], value
