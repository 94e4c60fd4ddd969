"""DuckDB. A process that writes a file locks out all others, so the file is open only during a session."""

import decimal
import functools
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from itertools import repeat
from pathlib import Path
from typing import Any

import duckdb
import msgspec

from sagastream.processors.downstream.warehouses.warehouse import PATIENCE, Columns, Unfit, Warehouse
from sagastream.schemas.errors import SagastreamError, Unavailable, UsageError
from sagastream.schemas.tables import DECIMAL_PLACES, DECIMAL_WHOLE, ColumnType

_DIGITS = DECIMAL_WHOLE + DECIMAL_PLACES
_SMALLEST = Decimal(1).scaleb(-DECIMAL_PLACES)
_EXACT = decimal.Context(prec=_DIGITS, traps=[decimal.Inexact, decimal.InvalidOperation])
_TYPES: dict[ColumnType, str] = {
    "TEXT": "TEXT",
    "INT": "INTEGER",
    "BIGINT": "BIGINT",
    "DOUBLE": "DOUBLE",
    "DECIMAL": f"DECIMAL({_DIGITS}, {DECIMAL_PLACES})",
    "BOOLEAN": "BOOLEAN",
    "TIMESTAMP": "TIMESTAMPTZ",
    "JSON": "JSON",
}
_ASCII_LOWER = {code: code + 32 for code in range(ord("A"), ord("Z") + 1)}
# DuckDB has no classes of its own for these: another process holds the file, or another connection in this one does.
_BUSY = ("Could not set lock", "different configuration", "Unique file handle conflict")
_RETRY_SECONDS = 0.01
_CREATION_SECONDS = 1

# The operating system's lock on a file doesn't tell the threads of one process apart.
_turns: dict[Path, threading.RLock] = {}


@functools.cache
def _row_type(*fields: str) -> type:
    return msgspec.defstruct("Row", fields, gc=False)


def _stamps(path: Path) -> list[tuple[int, int, int]]:
    """They change with any commit to the database."""
    stamps = []
    for file in (path, Path(f"{path}.wal")):
        with suppress(OSError):
            facts = file.stat()
            stamps.append((facts.st_ino, facts.st_size, facts.st_mtime_ns))
    return stamps


class Unreadable(UsageError):
    """The file can't be opened as a DuckDB database, and waiting won't help."""


class DuckDB(Warehouse):
    types = _TYPES
    holds_nul = True
    # Deleting or replacing an indexed row fetches it singly, and DICT_FSST unpacks a whole segment for each fetch.
    begin = "SET disabled_compression_methods = 'dict_fsst'; BEGIN"
    exists = "FROM duckdb_tables() WHERE lower(table_name) = lower($1) AND schema_name = current_schema()"
    contains = "json_contains({column}, {value})"
    ilike = "ILIKE"

    def __init__(self, path: Path | None) -> None:
        """In memory if `path` is None."""
        self._path = path and path.resolve()
        self.name = f"DuckDB at {self._path or 'memory'}"
        self._turn = _turns.setdefault(self._path, threading.RLock()) if self._path else threading.RLock()
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._left: object = None  # the files as the last session left them
        self._changed = False  # by others, between two sessions

    @contextmanager
    def session(self, *, write: bool) -> Iterator[None]:
        with self._turn:
            if self._connection:
                yield
            elif self._path is None:
                self._connection = duckdb.connect(config={"threads": 1})
                yield
            else:
                self._connection = self._open(self._path, write, PATIENCE)
                self._changed |= self._left not in (None, _stamps(self._path))
                try:
                    yield
                finally:
                    self.close()
                    self._left = _stamps(self._path)

    def may_have_changed(self) -> bool:
        """Opening the file would lock users out for a moment, so its time of change is asked first."""
        with self._turn:
            if self._path and self._path.exists():
                if not self._changed and self._left == _stamps(self._path):
                    return False
                try:
                    self._open(self._path, False, 0).close()
                except Unavailable:
                    return False  # whoever holds it isn't done yet
            self._changed, self._left = False, None
            return True

    def _open(self, path: Path, write: bool, patience: float) -> duckdb.DuckDBPyConnection:
        if not write and not path.exists():
            raise Unavailable(f"{self.name} doesn't exist yet. `sagastream sink` or `sagastream serve` creates it.")
        began, read_only = time.monotonic(), not write
        while True:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                return duckdb.connect(path, read_only=read_only)
            except (duckdb.Error, OSError) as error:
                waited = time.monotonic() - began
                if any(sign in str(error) for sign in _BUSY):
                    if waited > patience:
                        raise Unavailable(f"{self.name} is held open. Close the other connection: {error}") from None
                    # If the user's own code has it open for writing in this process, a reader can only join that.
                    read_only = not write and not (read_only and isinstance(error, duckdb.ConnectionException))
                elif waited > _CREATION_SECONDS:  # until then, another process may be writing its header
                    if not (write and path.is_file() and path.stat().st_size == 0):
                        raise Unreadable(f"{self.name} can't be opened: {error}") from None
                    path.unlink(missing_ok=True)  # DuckDB refuses to start from an empty file
            time.sleep(_RETRY_SECONDS)

    def run(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        assert self._connection
        try:
            return self._connection.execute(sql, values).fetchall()
        except duckdb.Error as error:
            raise self._translated(error) from None

    def _translated(self, error: duckdb.Error) -> SagastreamError:
        text = f"{self.name}: {str(error).splitlines()[0]}"
        if isinstance(error, duckdb.DataError | duckdb.IntegrityError | duckdb.InvalidInputException):
            return Unfit(text)
        # A table that was dropped is a passing trouble, since the sink creates it again.
        passing = duckdb.OperationalError | duckdb.FatalException | duckdb.CatalogException
        return Unavailable(text) if isinstance(error, passing) else UsageError(text)

    @contextmanager
    def staged(self, rows: Columns) -> Iterator[tuple[str, Sequence[object]]]:
        # The JSON reader is built in, and takes a file several times as fast as it takes a bound text.
        types = ", ".join(f"{name}: '{self.types[kind]}'" for name, kind in rows.types.items())
        options = f"format = 'array', records = true, hive_partitioning = false, columns = {{{types}}}"
        try:
            with tempfile.NamedTemporaryFile(prefix="sagastream-", suffix=".json") as file:
                file.write(msgspec.json.encode(list(map(_row_type(*rows.types), *rows.values))))
                file.flush()
                yield f"read_json($1, {options})", [file.name]
        except OSError as error:
            raise Unavailable(f"rows for {self.name} can't be put in a temporary file: {error}") from None

    def check(self, numbers: Sequence[Decimal]) -> None:
        super().check(numbers)
        try:
            list(map(_EXACT.quantize, numbers, repeat(_SMALLEST)))
        except decimal.DecimalException:
            limits = f"{DECIMAL_WHOLE} digits before the point and {DECIMAL_PLACES} after"
            raise Unfit(f"DuckDB keeps {limits}: got {', '.join(map(str, numbers)):.80}") from None

    def stored(self, identifier: str) -> str:
        return identifier.translate(_ASCII_LOWER)

    def close(self) -> None:
        with self._turn:
            connection, self._connection = self._connection, None
            if connection:
                connection.close()
