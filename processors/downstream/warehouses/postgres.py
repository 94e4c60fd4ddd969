"""PostgreSQL. Nothing outlasts a transaction on the server's side, so a pooler may sit in between."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import starmap
from typing import Any

import psycopg
from msgspec import Raw
from psycopg.adapt import Dumper
from psycopg.conninfo import conninfo_to_dict

from sagastream.processors.downstream.warehouses.warehouse import PATIENCE, Columns, Unfit, Warehouse
from sagastream.schemas.errors import SagastreamError, Unavailable, UsageError
from sagastream.schemas.tables import ColumnType

_TYPES: dict[ColumnType, str] = {
    "TEXT": "TEXT",
    "INT": "INTEGER",
    "BIGINT": "BIGINT",
    "DOUBLE": "DOUBLE PRECISION",
    "DECIMAL": "NUMERIC",
    "BOOLEAN": "BOOLEAN",
    "TIMESTAMP": "TIMESTAMPTZ",
    "JSON": "JSONB",
}
_OLDEST_RELEASE = 15  # for MERGE, which inserts twice as fast as ON CONFLICT
_STAGE = "pg_temp._sagastream_staged"
_NAME_BYTES = 63
_SYSTEM_COLUMNS = frozenset({"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"})
_DEFAULTS = {
    "application_name": "sagastream",
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "tcp_user_timeout": PATIENCE * 1000,
}
# Beginnings of SQLSTATE codes. A dropped table (42P01) is a passing trouble, since the sink creates it again.
_UNFIT = ("21", "22", "23", "54", "P0001")
_PASSING = ("08", "25", "40", "42P01", "53", "55", "57", "58")
# libpq gives no SQLSTATE for a connection that is refused.
_DENIED = re.compile("authentication failed|does not exist|no pg_hba.conf entry|no password supplied|invalid .* value")
_BAD_URL = (
    "the warehouse URL isn't of the form postgresql://user:password@host:port/database. "
    "Percent-encode any @, / or % in the password."
)


class _JsonDumper(Dumper):
    def dump(self, obj: Raw) -> bytes | None:
        return None if (text := bytes(obj)) == b"null" else text


class PostgreSQL(Warehouse):
    types = _TYPES
    collation = ' COLLATE "C"'
    holds_nul = False
    # The timeouts keep a sink that freezes while it holds the lock from stopping the others for good.
    # A table last seen empty would be scanned once for each row that goes into it, hence no `enable_seqscan`.
    begin = (
        "BEGIN ISOLATION LEVEL READ COMMITTED;"
        f"SET LOCAL lock_timeout = '{PATIENCE}s'; SET LOCAL idle_in_transaction_session_timeout = '{PATIENCE}s';"
        "SET LOCAL work_mem = '64MB'; SET LOCAL jit = off; SET LOCAL enable_seqscan = off;"
        "SELECT pg_advisory_xact_lock(hashtext('sagastream'), hashtext(current_schema()))"
    )
    exists = "SELECT 1 WHERE to_regclass(quote_ident($1)) IS NOT NULL"
    contains = "{column} @> {value}"
    ilike = 'COLLATE "default" ILIKE'  # "C" knows the case of ASCII letters only

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:
            raise UsageError(_BAD_URL) from None
        host, port, database = (str(given.get(part, "")) for part in ("host", "port", "dbname"))
        # Part of a password has then been taken for the address, which messages show.
        if "@" in host + database or not re.fullmatch(r"[\d,]*", port):
            raise UsageError(_BAD_URL)
        self.name = f"PostgreSQL at {host}{port and ':'}{port}/{database}"
        self._options: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "utf8"}
        self._turn = threading.RLock()
        self._in_session = False
        self._connection: psycopg.Connection[tuple[Any, ...]] | None = None

    @contextmanager
    def session(self, *, write: bool) -> Iterator[None]:
        with self._turn:
            if self._in_session:
                yield
                return
            self._connect(write)
            self._in_session = True
            try:
                yield
            finally:
                self._in_session = False

    def _connect(self, write: bool) -> None:
        if self._connection:
            # Since the last session the server may have restarted, or another may have taken over its address.
            with suppress(psycopg.Error):
                if self._connection.execute("SHOW transaction_read_only").fetchone() == ("off",) or not write:
                    return
            self.close()
        try:
            self._connection = psycopg.connect(
                autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor, **self._options
            )
        except psycopg.Error as error:
            cause = " ".join(str(error).split())
            if _DENIED.search(cause) or isinstance(error, psycopg.ProgrammingError):
                raise UsageError(f"{self.name} turned us away. Check the warehouse URL: {cause}") from None
            raise Unavailable(f"{self.name} can't be reached: {cause}") from None
        if self._connection.info.server_version < _OLDEST_RELEASE * 10_000:
            self.close()
            raise UsageError(f"{self.name} is too old. Use PostgreSQL {_OLDEST_RELEASE} or later.")
        self._connection.adapters.register_dumper(Raw, _JsonDumper)

    def run(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        assert self._connection
        try:
            cursor = self._connection.execute(sql, values or None)
            return cursor.fetchall() if cursor.description else []
        except psycopg.Error as error:
            raise self._translated(error) from None

    def _translated(self, error: psycopg.Error) -> SagastreamError:
        text = f"{self.name}: {error.diag.message_primary or ' '.join(str(error).split())}"
        if error.sqlstate is None:
            return Unfit(text) if isinstance(error, psycopg.DataError) else Unavailable(text)
        if error.sqlstate.startswith(_UNFIT):
            return Unfit(text)
        return Unavailable(text) if error.sqlstate.startswith(_PASSING) else UsageError(text)

    @contextmanager
    def staged(self, rows: Columns) -> Iterator[tuple[str, Sequence[object]]]:
        assert self._connection
        self.run(f"CREATE TABLE {_STAGE} ({', '.join(starmap(self.definition, rows.types.items()))})")
        try:
            with self._connection.cursor().copy(f"COPY {_STAGE} FROM STDIN") as copy:
                for row in zip(*rows.values, strict=True):
                    copy.write_row(row)
        except psycopg.Error as error:
            raise self._translated(error) from None
        yield _STAGE, ()
        self.run(f"DROP TABLE {_STAGE}")  # after an error, the rollback does it

    def stored(self, identifier: str) -> str:
        if identifier in _SYSTEM_COLUMNS:
            return identifier + "_"
        return identifier.encode()[:_NAME_BYTES].decode(errors="ignore")

    def quote(self, identifier: str) -> str:
        return super().quote(self.stored(identifier))

    def close(self) -> None:
        with self._turn:
            connection, self._connection = self._connection, None
            if connection:
                connection.close()
