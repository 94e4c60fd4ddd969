"""Applies changes to one table's rows.

A small row that is keyed by the id of the entity that made it *lodges* in that entity's record, so that an intent
stores one record and not two. Its own record then only names that home. It moves out for good when it grows, or when
anything else changes it.
"""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from sagastream.processors.entities import values as numbers
from sagastream.processors.entities.records import Entity, Row
from sagastream.processors.entities.rules import Frame, Sum
from sagastream.processors.entities.types import Misfit
from sagastream.processors.entities.values import RuleError
from sagastream.processors.projections.columns import BOUNDS, FITS, KEY_FITS, addend, sieve
from sagastream.processors.projections.stored_keys import has_another_key
from sagastream.processors.tx import Tx, to_json
from sagastream.schemas.errors import InvalidInput
from sagastream.schemas.limits import check_payload, unchecked_bytes
from sagastream.schemas.tables import KEY_ADVICE, Table

logger = logging.getLogger("sagastream.pod")

ROW = "w"
_LODGED_BYTES = 1_000  # a larger row isn't worth rewriting with each change to its entity
_from_json = msgspec.json.Decoder(dict).decode

Cells = dict[str, Any]  # by column
Upsert = tuple[Cells, Sequence[Sum]]


class Writer:
    _record: type[Row] = Row

    def __init__(self, table: Table, tx: Tx) -> None:
        self.table = table
        self._name = table.name
        self._width = len(table.columns)
        self._tx = tx
        self._prefix = f"{ROW}{table.name}\0"
        self._small = unchecked_bytes(tx.settings)
        self._short_id = tx.settings.max_name_bytes // 4
        self._blank = dict.fromkeys(table.columns)
        self._bounds = {name: BOUNDS.get(kind, 0) for name, kind in table.columns.items()}
        self._fits = {name: FITS[kind] for name, kind in table.columns.items()}
        self._fits |= {name: KEY_FITS[table.columns[name]] for name in table.primary_key}
        self._plain, self._unjudged = sieve(table.columns)
        first, *others = table.primary_key
        # The column that may hold an entity's id as it is.
        self.id_column = first if not others and table.columns[first] == "TEXT" else ""
        self.refusal = self._refusal()

    def _refusal(self) -> str:
        """Why the table takes no changes, if it doesn't. Under another key, its totals would start again from 0."""
        if not has_another_key(self._tx.store, self._prefix, self.table):
            return ""
        refusal = f"the table {self._name!r} has rows under another primary key than {self.table.key_text}"
        logger.error("%s, so partition %d dead-letters its changes. %s", refusal, self._tx.partition, KEY_ADVICE)
        return f"{refusal}. {KEY_ADVICE}"

    def route(self, values: Cells) -> str:
        """The bare value of a key of one column, so that a row keyed by an entity's id stays beside the entity."""
        if type(route := values.get(self.id_column)) is str and len(route) <= self._short_id:
            return route
        columns, settings = self.table.primary_key, self._tx.settings
        key = [self._fit(name, values.get(name)) for name in columns]
        if None in key:
            raise InvalidInput(f"{self._name}.{columns[key.index(None)]} is in the key, so it can't be null")
        route = numbers.as_text(key if len(key) > 1 else key[0])
        if len(route.encode()) > settings.max_name_bytes * len(columns):
            raise settings.exceeded("max_name_bytes", f"bytes in a key of {self._name}", len(route.encode()))
        return route

    def apply(self, route: str, values: Cells, sums: Sequence[Sum], delete: bool, host: Frame | None) -> None:
        """Leaves the row as it was if it raises. `host` is the change of an entity whose id is the route."""
        lodged = None if host is None else host.record.rows.get(self._name)
        record = lodged or self._moved_out(route)
        if delete and not record.json:
            return
        if not sums and record.width <= len(values) == self._width:  # nothing of the stored row would be left
            row = self._blank | values
        else:
            row = self._blank | _from_json(record.json or b"{}") | values
        data = self._update(record, row, values, sums, delete)
        if lodged is None or len(data) > _LODGED_BYTES:
            self._store(route, record, host)
        key = (route,) if self.id_column else tuple(map(row.get, self.table.primary_key))
        self._tx.write_row(self.table, key, data, deleted=delete)

    def apply_all(self, route: str, upserts: Sequence[Upsert]) -> None:
        """As `apply` for each in turn, but the row is read and stored once. If it raises, discard the changes."""
        *earlier, last = upserts
        if earlier:
            record = self._moved_out(route)
            row = self._blank | _from_json(record.json or b"{}")
            for values, sums in earlier:
                row |= values
                self._update(record, row, values, sums, False)
            self._store(route, record, None)
        self.apply(route, *last, False, None)

    def _update(self, record: Row, row: Cells, values: Cells, sums: Sequence[Sum], delete: bool) -> bytes:
        """Fits the values that were merged into the row, applies the sums, and gives the record the result."""
        unfitted: Iterable[str] = self._unjudged
        try:
            msgspec.convert(values, self._plain)
        except msgspec.ValidationError:
            unfitted = values
        for column in unfitted:
            if column in values:
                row[column] = self._fit(column, values[column])
        for column, op, by, floor in sums:
            cell, bound = row[column], self._bounds[column]
            if op == "add" and floor is None and type(cell) is int is type(by) and -bound <= cell + by < bound:
                row[column] = cell + by
            else:
                row[column] = self._fit(column, self._total(column, cell, op, by, floor))
        row["_version"] = version = record.version + 1
        if delete:
            row["_deleted"] = True
        data = to_json(row)
        if len(data) > self._small:
            check_payload(self._tx.settings, "a projection's row", data)
        record.version, record.json, record.width = version, b"" if delete else data, len(row) - 1
        return data

    def _fit(self, column: str, value: Any) -> Any:
        try:
            return None if value is None else self._fits[column](value)
        except Misfit as misfit:
            raise InvalidInput(f"{self._name}.{column} ({self.table.columns[column]}) {misfit}") from None

    def _total(self, column: str, cell: Any, op: str, by: Any, floor: Any) -> Any:
        if op == "start":
            return by if cell is None else cell
        try:
            if op != "set":
                by = (numbers.add if op == "add" else numbers.subtract)(addend(self.table.columns[column], cell), by)
            return floor if floor is not None and numbers.less(by, floor) else by
        except RuleError as error:
            raise InvalidInput(f"{self._name}.{column}: {error}") from None

    def _moved_out(self, route: str) -> Row:
        tx, key = self._tx, self._prefix + route
        record = tx.get(key, self._record) or Row()
        if home := record.home:
            entity = tx.get(home, Entity)
            assert entity is not None
            tx.put(key, record := entity.rows.pop(self._name))
            tx.put(home, entity, entity.due)
        return record

    def _store(self, route: str, record: Row, host: Frame | None) -> None:
        if host is not None:
            if record.version == 1 and len(record.json) <= _LODGED_BYTES:
                host.record.rows[self._name], record = record, Row(home=host.record_key)
            else:
                host.record.rows.pop(self._name, None)
        self._tx.put(self._prefix + route, record)
