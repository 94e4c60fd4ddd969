"""PostgreSQL. Nothing outlasts a transaction on the server's side, so a pooler may sit in between."""

import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import starmap
from typing import Any

import psycopg
from msgspec import Raw
from psycopg.adapt import Dumper
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from sagastream.processors.downstream.warehouses.postgres_errors import connection_error, statement_error
from sagastream.processors.downstream.warehouses.postgres_options import set_locally
from sagastream.processors.downstream.warehouses.warehouse import PATIENCE, Columns, Warehouse
from sagastream.schemas.errors import UsageError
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
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED;"
# The timeouts keep a sink that freezes while it holds the lock from stopping the others for good.
# A table last seen empty would be scanned once for each row that goes into it, hence no `enable_seqscan`.
_LOCK = (
    f"SET LOCAL lock_timeout = '{PATIENCE}s'; SET LOCAL idle_in_transaction_session_timeout = '{PATIENCE}s';"
    "SET LOCAL work_mem = '64MB'; SET LOCAL jit = off; SET LOCAL enable_seqscan = off;"
    "SELECT pg_advisory_xact_lock(hashtext('sagastream'), hashtext(current_schema()))"
)
_NO_OPTIONS = re.compile("unsupported startup parameter(: options| in options)")
_BAD_URL = (
    "the warehouse URL isn't of the form postgresql://user:password@host:port/database. "
    "Percent-encode any @, / or % in the password."
)

_Connection = psycopg.Connection[tuple[Any, ...]]


class _JsonDumper(Dumper):
    def dump(self, obj: Raw) -> bytes | None:
        return None if (text := bytes(obj)) == b"null" else text


class PostgreSQL(Warehouse):
    types = _TYPES
    collation = ' COLLATE "C"'
    holds_nul = False
    begin = _BEGIN + _LOCK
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
        self._options = str(given.get("options", os.environ.get("PGOPTIONS", "")))
        self._parameters: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "utf8"}
        self._withheld = False  # whether `options` was refused, and is no longer sent
        self._settings = ""  # SQL that starts each transaction
        self._turn = threading.RLock()
        self._in_session = False
        self._connection: _Connection | None = None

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
            self._connection = connection = self._open()
            if connection.info.server_version < _OLDEST_RELEASE * 10_000:
                raise UsageError(f"{self.name} is too old. Use PostgreSQL {_OLDEST_RELEASE} or later.")
            connection.adapters.register_dumper(Raw, _JsonDumper)
            self._carry_options(connection)
        except BaseException as error:
            self.close()
            if isinstance(error, psycopg.Error):
                raise connection_error(self.name, error) from None
            raise

    def _open(self) -> _Connection:
        try:
            return psycopg.connect(
                autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor, **self._parameters
            )
        except psycopg.OperationalError as error:
            if self._withheld or not (self._options and _NO_OPTIONS.search(str(error))):
                raise
        self._parameters["options"], self._withheld = "", True
        return self._open()

    def _carry_options(self, connection: _Connection) -> None:
        """Where `options` may not have reached the server, each transaction makes its settings itself."""
        self._settings = ""
        if self._options:
            # A pooler makes up the process id that it gives its client.
            direct = connection.execute("SELECT pg_backend_pid()").fetchone() == (connection.info.backend_pid,)
            if self._withheld or not direct:
                self._settings = set_locally(self._options)
                try:
                    connection.execute(self._settings or "SELECT")
                except psycopg.DataError as error:  # it would be taken for a row that doesn't fit
                    raise UsageError(f"{self.name} refuses the URL's `options`: {error}") from None
        self.begin = _BEGIN + self._settings + _LOCK

    def run(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        connection = self._connection
        assert connection
        try:
            with ExitStack() as stack:
                idle = connection.info.transaction_status == TransactionStatus.IDLE
                if self._settings and idle and sql not in (self.begin, "ROLLBACK"):
                    stack.enter_context(connection.transaction())
                    connection.execute(self._settings)
                cursor = connection.execute(sql, values or None)
                return cursor.fetchall() if cursor.description else []
        except psycopg.Error as error:
            raise statement_error(self.name, error) from None

    @contextmanager
    def staged(self, rows: Columns) -> Iterator[tuple[str, Sequence[object]]]:
        assert self._connection
        self.run(f"CREATE TABLE {_STAGE} ({', '.join(starmap(self.definition, rows.types.items()))})")
        try:
            with self._connection.cursor().copy(f"COPY {_STAGE} FROM STDIN") as copy:
                for row in zip(*rows.values, strict=True):
                    copy.write_row(row)
        except psycopg.Error as error:
            raise statement_error(self.name, error) from None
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
