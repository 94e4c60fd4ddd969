"""A client's own DuckDB, for when no warehouse is configured. It holds nothing that the topics don't."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sagastream.processors.downstream.warehouses.catalog import Mismatch, prepare
from sagastream.processors.downstream.warehouses.catch_up import check_start, load_until
from sagastream.processors.downstream.warehouses.duck import DuckDB, Unreadable
from sagastream.processors.downstream.warehouses.loader import Loader
from sagastream.processors.downstream.warehouses.warehouse import Warehouse
from sagastream.schemas.errors import Halted, Unavailable
from sagastream.schemas.tables import Table
from sagastream.topics.log import Log


class Cache:
    def __init__(self, log: Log, app: str, folder: Path | None) -> None:
        self._log = log
        self._app = app
        self._folder = folder
        self._memory = DuckDB(None)

    @contextmanager
    def current(self, table: Table) -> Iterator[Warehouse]:
        """Catches one table up, and keeps other clients off it until the caller has read it."""
        with ExitStack() as stack:
            warehouse = self._open(table.name, stack)
            # Indexes would slow loading far more than they speed DuckDB's reads.
            plain = Table(table.name, table.columns, table.primary_key)
            try:
                self._catch_up(warehouse, plain)
            except (Mismatch, Halted):
                warehouse.run(f"DROP TABLE IF EXISTS {warehouse.quote(table.name)}")
                self._catch_up(warehouse, plain)
            yield warehouse

    def _open(self, table: str, stack: ExitStack) -> Warehouse:
        if self._folder is None:
            stack.enter_context(self._memory.session(write=True))
            return self._memory
        # A file for each table, so that a long first load of one holds up no reader of another.
        path = self._folder / f"{hashlib.sha256(repr((self._app, table)).encode()).hexdigest()[:16]}.duckdb"
        warehouse = DuckDB(path)
        try:
            stack.enter_context(warehouse.session(write=True))
        except Unreadable:
            try:
                for file in (path.with_suffix(".duckdb.wal"), path):
                    file.unlink(missing_ok=True)
            except OSError as error:
                raise Unavailable(f"the query cache in {self._folder} can't be written: {error}") from None
            stack.enter_context(warehouse.session(write=True))
        return warehouse

    def _catch_up(self, warehouse: Warehouse, table: Table) -> None:
        bookmark = prepare(warehouse, self._app, self._log.identity, table)
        if bookmark.unfilled or bookmark.table != table:
            raise Mismatch(f"the cached table {table.name!r} has another shape")
        loader = Loader(self._log, warehouse, bookmark, dead_letters=False)
        ends = self._log.ends([loader.topic])
        check_start(warehouse, loader, ends)
        load_until(self._log, [loader], ends)

    def close(self) -> None:
        self._memory.close()
