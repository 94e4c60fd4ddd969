"""The reads behind `client.runs`, `client.rows`, `client.query` and the console."""

import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sagastream.processors.downstream.warehouses.catalog import check_dropped, check_fits, find
from sagastream.processors.downstream.warehouses.statement import Statement
from sagastream.processors.downstream.warehouses.urls import warehouse_at
from sagastream.processors.downstream.warehouses.warehouse import Warehouse
from sagastream.schemas.errors import InvalidInput, Unavailable, UsageError
from sagastream.schemas.limits import TagValue, tag_texts
from sagastream.schemas.runs import STATUSES, RunSummary
from sagastream.schemas.tables import RUNS, SAGAS, Condition, Select, Table
from sagastream.topics.log import Log

if TYPE_CHECKING:
    from sagastream.processors.downstream.warehouses.cache import Cache


class Queries:
    """Reads the warehouse at a URL, or else a cache of the topics: in the folder `cache`, or in memory.

    Safe to share between threads. It imports and opens nothing until its first read.
    """

    def __init__(
        self, log: Log, app: str, tables: Collection[Table], warehouse: str | None, cache: Path | None
    ) -> None:
        self._log = log
        self._app = app
        self._tables = {table.name: table for table in (RUNS, SAGAS, *tables)}
        self._url = warehouse
        self._folder = cache
        self._opening = threading.Lock()
        self._source: Warehouse | Cache | None = None

    def select(self, select: Select) -> list[dict[str, Any]]:
        with self._statement(select.table) as (statement, table):
            for condition in select.where:
                statement.where(condition)
            return statement.rows(select.columns or list(table.columns), select.order_by, select.limit)

    def runs(
        self,
        status: str | None = None,
        workflow: str | None = None,
        tags: Mapping[str, TagValue] | None = None,
        tenant: str | None = None,
        awaiting: str | bool | None = None,
        unresolved: bool | None = None,
        before: datetime | None = None,
        after: datetime | None = None,
        limit: int | None = None,
    ) -> list[RunSummary]:
        """Newest first. `awaiting` is a signal's name, or True for any. `before` and `after` bound `started_at`."""
        if status is not None and status not in STATUSES:
            raise InvalidInput(f"{status!r:.80} isn't a status. Use one of: {', '.join(STATUSES)}")
        conditions = (
            Condition("status", "eq", status),
            Condition("workflow", "eq", workflow),
            Condition("tenant", "eq", tenant),
            Condition("started_at", "lt", before),
            Condition("started_at", "gt", after),
        )
        with self._statement(RUNS.name) as (statement, _):
            for condition in conditions:
                if condition.value is not None:
                    statement.where(condition)
            if tags:
                statement.where_contains("tags", tag_texts(tags))
            if isinstance(awaiting, str):
                statement.where_contains("awaiting", [awaiting])
            elif awaiting is not None:
                statement.where_empty("awaiting", not awaiting)
            if unresolved is not None:
                statement.where_empty("unresolved", not unresolved)
            rows = statement.rows(list(RUNS.columns), [("started_at", True), ("run_id", True)], limit)
        return [RunSummary(**row) for row in rows]

    def run_counts(self) -> dict[str, int]:
        """How many runs have each status. A status that no run has is left out."""
        with self._statement(RUNS.name) as (statement, _):
            return {
                row["status"]: row["runs"] for row in statement.groups(["status"], {"runs": ("count(*)", "BIGINT")})
            }

    def saga_steps(self) -> list[dict[str, Any]]:
        """Rows of `stream`, `saga`, `step`, `ended`, `entities`, and the `oldest` and `median` of their `since`."""
        with self._statement(SAGAS.name) as (statement, _):
            since = statement.column("since")
            return statement.groups(
                ["stream", "saga", "step", "ended"],
                {
                    "entities": ("count(*)", "BIGINT"),
                    "oldest": (f"min({since})", "TIMESTAMP"),
                    "median": (f"percentile_disc(0.5) WITHIN GROUP (ORDER BY {since})", "TIMESTAMP"),
                },
            )

    def close(self) -> None:
        with self._opening:
            if self._source:
                self._source.close()

    @contextmanager
    def _statement(self, name: str) -> Iterator[tuple[Statement, Table]]:
        source = self._open()
        if isinstance(source, Warehouse):
            with source.session(write=False):
                table = self._loaded(source, name)
                yield Statement(source, table), table
        else:
            table = self._declared(name)
            with source.current(table) as warehouse:
                yield Statement(warehouse, table), table

    def _open(self) -> "Warehouse | Cache":
        with self._opening:
            if self._source is None and self._url is not None:
                self._source = warehouse_at(self._url)
            elif self._source is None:
                from sagastream.processors.downstream.warehouses.cache import Cache

                self._source = Cache(self._log, self._app, self._folder)
            return self._source

    def _declared(self, name: str) -> Table:
        if name not in self._tables:
            raise InvalidInput(f"the app has no table {name!r:.80}. It has: {', '.join(self._tables)}")
        return self._tables[name]

    def _loaded(self, warehouse: Warehouse, name: str) -> Table:
        bookmark = find(warehouse, self._app, name)
        if bookmark and name in self._tables:
            check_fits(warehouse, bookmark, self._tables[name])
        if bookmark and bookmark.refused:
            raise UsageError(bookmark.refused)
        if bookmark and name not in self._tables:
            return bookmark.table  # for a client without the app's code
        table = self._declared(name)
        if bookmark:
            missing = [column for column in table.columns if column not in bookmark.table.columns]
            if not missing:
                return table
        else:
            check_dropped(warehouse, self._app, self._log.identity, table)
        lacking = f"column {missing[0]!r} in {name!r}" if bookmark else f"table {name!r}"
        raise Unavailable(
            f"{warehouse.name} has no {lacking} yet. Run `sagastream sink` or `sagastream serve` with this app on it."
        )
