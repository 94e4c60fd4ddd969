"""Loads one table: each batch of rows goes in with the offsets that follow it, in one transaction."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from sagastream.processors.downstream.warehouses.batches import batches_until
from sagastream.processors.downstream.warehouses.catalog import (
    VERSION,
    Bookmark,
    Rekeyed,
    read_bookmark,
    write_bookmark,
)
from sagastream.processors.downstream.warehouses.keys import KeyCheck
from sagastream.processors.downstream.warehouses.rows import Changes, Decoder
from sagastream.processors.downstream.warehouses.warehouse import Columns, Unfit, Warehouse
from sagastream.schemas.durations import wall_clock
from sagastream.schemas.errors import Failure, InvalidInput, SagastreamError, UsageError
from sagastream.topics import names
from sagastream.topics.dead_letters import dead_letter
from sagastream.topics.log import Log, Offsets, Record

logger = logging.getLogger("sagastream.sink")

Refused = Sequence[tuple[Record, str]]  # with the cause


class Overtaken(Exception):
    """Another sink has moved the table's bookmark, so what this one has read may be stale."""


class Stopped(UsageError):
    """One table can't be loaded until a person acts. Others may be."""

    def __init__(self, table: str, why: str) -> None:
        super().__init__(table, why)
        self.table, self.why = table, why

    def __str__(self) -> str:
        return self.why


class Loader:
    def __init__(self, log: Log, warehouse: Warehouse, bookmark: Bookmark, *, dead_letters: bool) -> None:
        """Without `dead_letters`, a row that doesn't fit stops the load, so that it can't go missing unseen."""
        self._log = log
        self._warehouse = warehouse
        self._dead_letters = dead_letters
        self._table = bookmark.table
        self._changes = Changes(warehouse, bookmark.table)
        self._check_keys = KeyCheck(bookmark.table)
        self.bookmark = bookmark
        self.name = bookmark.table.name
        self.topic = names.projection(self.name)
        self.loaded = 0  # rows put or deleted

    @property
    def offsets(self) -> Offsets:
        return {(self.topic, partition): offset for partition, offset in self.bookmark.offsets.items()}

    def load(self, records: Sequence[Record], positions: Offsets) -> None:
        """Applies the records that lie between the bookmark and `positions`. Raises `Overtaken` or `Stopped`."""
        reached = {partition: offset for (topic, partition), offset in positions.items() if topic == self.topic}
        try:
            self._check_keys(records)
            self._load(records, reached)
        except UsageError as error:
            why = str(error) if isinstance(error, Rekeyed) else f"the table {self.name!r} can't be loaded: {error}"
            # Its readers must not take it for current. A cache needs no note, since each read loads first.
            if self._dead_letters:
                with suppress(SagastreamError), self._warehouse.transaction():
                    self._move(replace(self.bookmark, refused=why))
            raise Stopped(self.name, why) from None

    def _load(self, records: Sequence[Record], reached: dict[int, int]) -> None:
        try:
            self._commit(records, reached, ())
        except Unfit:
            if not self._dead_letters:
                latest = {record.key: record for record in records}  # a later row mends a bad one
                records = [record for record in records if latest[record.key] is record]
            fit, refused = [], []
            for record in records:
                try:
                    fit.append(self._changes.fitted(record))
                except Unfit as error:
                    refused.append((record, str(error)))
            self._halve(fit, reached, refused)

    def refill(self) -> Iterator[None]:
        """Fills new columns in rows that were loaded before any sink knew them. Yields between batches."""
        if not self.bookmark.unfilled:
            return
        wanted = [msgspec.json.encode(column) for column in self.bookmark.unfilled]
        for batch, _ in batches_until(self._log, [self.topic], {}, self.offsets):
            records = [each for each in batch if each.value and any(name in each.value for name in wanted)]
            if records:
                self.load(records, {})
            yield
        with self._warehouse.transaction():
            self._move(filled := replace(self.bookmark, unfilled=(), refused=""))
        self.bookmark = filled

    def start_over(self) -> None:
        """Empties the table, so that it is loaded from the start of its topic. Raises `Overtaken`."""
        with self._warehouse.transaction():
            self._move(emptied := replace(self.bookmark, offsets={}, unfilled=(), refused=""))
            self._warehouse.run(f"DELETE FROM {self._warehouse.quote(self.name)}")
        self.bookmark = emptied

    def _halve(self, records: Sequence[Record], reached: dict[int, int], refused: Refused) -> None:
        """Finds the rows that only the warehouse can judge, such as a key too long for its index."""
        try:
            self._commit(records, reached, refused)
        except Unfit as error:
            if len(records) <= 1:
                self._commit((), reached, [*refused, *((record, str(error)) for record in records)])
                return
            first, second = records[: len(records) // 2], records[len(records) // 2 :]
            self._halve(first, {record.partition: record.offset + 1 for record in first}, refused)
            self._halve(second, reached, ())

    def _commit(self, records: Sequence[Record], reached: dict[int, int], refused: Refused) -> None:
        rows, keys = self._changes.of(records)
        refilling = bool(self.bookmark.unfilled)
        bookmark = replace(self.bookmark, refused="")
        if not refilling:
            bookmark = replace(bookmark, offsets=bookmark.offsets | reached, loaded_at=wall_clock() // 1000)
        with self._warehouse.transaction():
            self._move(bookmark)
            if refilling:
                self._update(rows)
            else:
                self._delete(keys)
                self._put(rows)
            # Before the commit, so that a crash can repeat a letter but not lose one.
            self._report(refused)
        self.bookmark = bookmark
        self.loaded += rows.size + keys.size

    def _move(self, bookmark: Bookmark) -> None:
        if read_bookmark(self._warehouse, self.name) != self.bookmark:
            raise Overtaken
        write_bookmark(self._warehouse, bookmark)

    def _put(self, rows: Columns) -> None:
        decoder, key = self._changes.rows, self._table.primary_key
        others = [column for column in decoder.fields if column not in key]
        values = ", ".join(f"staged.{field}" for field in decoder.fields.values())
        insert = f"INSERT ({self._warehouse.listed(list(decoder.fields))}) VALUES ({values})"
        cases = f"WHEN MATCHED THEN {self._set(others)} WHEN NOT MATCHED THEN {insert}"
        # DuckDB replaces the whole row when an indexed column is set, even to the value that it has.
        if indexed := [column for column in others if any(column in index.columns for index in self._table.indexes)]:
            rest = self._set([column for column in others if column not in indexed])
            cases = f"WHEN MATCHED AND {self._same(decoder, indexed, 'IS NOT DISTINCT FROM')} THEN {rest} {cases}"
        self._merge(decoder, rows, key, cases)

    def _delete(self, keys: Columns) -> None:
        self._merge(self._changes.keys, keys, self._table.primary_key, "WHEN MATCHED THEN DELETE")

    def _update(self, rows: Columns) -> None:
        """Touches only the very version that was loaded, so reading old records again turns no row back."""
        case = f"WHEN MATCHED THEN {self._set(self.bookmark.unfilled)}"
        self._merge(self._changes.rows, rows, (*self._table.primary_key, VERSION), case)

    def _set(self, columns: Sequence[str]) -> str:
        quote, fields = self._warehouse.quote, self._changes.rows.fields
        return "UPDATE SET " + ", ".join(f"{quote(column)} = staged.{fields[column]}" for column in columns)

    def _same(self, decoder: Decoder, columns: Sequence[str], test: str) -> str:
        quote = self._warehouse.quote
        return " AND ".join(f"held.{quote(column)} {test} staged.{decoder.fields[column]}" for column in columns)

    def _merge(self, decoder: Decoder, rows: Columns, by: Sequence[str], cases: str) -> None:
        if rows.size:
            target, same = self._warehouse.quote(self.name), self._same(decoder, by, "=")
            with self._warehouse.staged(rows) as (source, values):
                self._warehouse.run(f"MERGE INTO {target} AS held USING {source} AS staged ON {same} {cases}", *values)

    def _report(self, refused: Refused) -> None:
        if not refused:
            return
        first, why = refused[0]
        if not self._dead_letters:
            key = (first.key or b"null").decode(errors="replace")
            raise InvalidInput(
                f"the table {self.name!r} can't be read, because of its row {key:.200}: {why}. Replace or delete "
                "that row, or set SAGASTREAM_WAREHOUSE, whose sink dead-letters such rows."
            )
        app, now = self.bookmark.app, wall_clock()
        kind = InvalidInput.__name__
        self._log.append([dead_letter(app, record, Failure(kind, cause), now) for record, cause in refused])
        logger.warning("%d row(s) of %r were dead-lettered. The first: %s", len(refused), self.name, why)
