"""Loads one table: each batch of rows goes in with the offsets that follow it, in one transaction."""

import logging
import time
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from sagastream.processors.downstream.warehouses.batches import batches_until
from sagastream.processors.downstream.warehouses.catalog import VERSION, Bookmark, read_bookmark, write_bookmark
from sagastream.processors.downstream.warehouses.rows import Changes, Packed, Packer
from sagastream.processors.downstream.warehouses.warehouse import Unfit, Warehouse
from sagastream.schemas.errors import Failure, InvalidInput
from sagastream.topics import names
from sagastream.topics.dead_letters import dead_letter
from sagastream.topics.log import Log, Offsets, Record

logger = logging.getLogger("sagastream.sink")

Refused = Sequence[tuple[Record, str]]  # with the cause


class Overtaken(Exception):
    """Another sink has moved the table's bookmark, so what this one has read may be stale."""


class Loader:
    def __init__(self, log: Log, warehouse: Warehouse, bookmark: Bookmark, *, dead_letters: bool) -> None:
        self._log = log
        self._warehouse = warehouse
        self._dead_letters = dead_letters
        self._table = bookmark.table
        self._changes = Changes(warehouse, bookmark.table)
        self.bookmark = bookmark
        self.name = bookmark.table.name
        self.topic = names.projection(self.name)
        self.loaded = 0  # rows put or deleted

    @property
    def offsets(self) -> Offsets:
        return {(self.topic, partition): offset for partition, offset in self.bookmark.offsets.items()}

    def load(self, records: Sequence[Record], positions: Offsets) -> None:
        """Applies the records that lie between the bookmark and `positions`. Raises `Overtaken`."""
        reached = {partition: offset for (topic, partition), offset in positions.items() if topic == self.topic}
        try:
            self._commit(records, reached, ())
        except Unfit:
            fit, refused = [], []
            for record in records:
                try:
                    self._changes.of([record])
                    fit.append(record)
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
            self._move(filled := replace(self.bookmark, unfilled=()))
        self.bookmark = filled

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
        bookmark = self.bookmark if refilling else replace(self.bookmark, offsets=self.bookmark.offsets | reached)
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

    def _put(self, rows: Packed) -> None:
        warehouse, packer, key = self._warehouse, self._changes.rows, self._table.primary_key
        others = [warehouse.quote(column) for column in packer.fields if column not in key]
        self._apply(
            packer,
            rows,
            f"INSERT INTO {self._target} ({warehouse.listed(list(packer.fields))}) SELECT * FROM",
            f"ON CONFLICT ({warehouse.listed(key)}) DO UPDATE SET "
            + ", ".join(f"{column} = excluded.{column}" for column in others),
        )

    def _delete(self, keys: Packed) -> None:
        packer = self._changes.keys
        self._apply(packer, keys, f"DELETE FROM {self._target} USING", self._where(packer, self._table.primary_key))

    def _update(self, rows: Packed) -> None:
        """Touches only the very version that was loaded, so reading old records again turns no row back."""
        packer, quote = self._changes.rows, self._warehouse.quote
        sets = ", ".join(f"{quote(column)} = staged.{packer.fields[column]}" for column in self.bookmark.unfilled)
        where = self._where(packer, (*self._table.primary_key, VERSION))
        self._apply(packer, rows, f"UPDATE {self._target} SET {sets} FROM", where)

    @property
    def _target(self) -> str:
        return f"{self._warehouse.quote(self.name)} AS held"

    def _where(self, packer: Packer, columns: Sequence[str]) -> str:
        quote = self._warehouse.quote
        return "WHERE " + " AND ".join(f"held.{quote(column)} = staged.{packer.fields[column]}" for column in columns)

    def _apply(self, packer: Packer, packed: Packed, before: str, after: str) -> None:
        if packed.size:
            with self._warehouse.staged(packed.json, packer.types) as (source, value):
                self._warehouse.run(f"{before} {source} {after}", value)

    def _report(self, refused: Refused) -> None:
        if not refused:
            return
        if self._dead_letters:
            app, now = self.bookmark.app, time.time_ns() // 1_000_000
            kind = InvalidInput.__name__
            self._log.append([dead_letter(app, record, Failure(kind, cause), now) for record, cause in refused])
        fate = "dead-lettered" if self._dead_letters else "left out"
        logger.warning("%d row(s) of %r were %s. The first: %s", len(refused), self.name, fate, refused[0][1])
