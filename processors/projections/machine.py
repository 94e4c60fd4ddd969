"""The state machine of a partition's projection rows. A row lives on the partition of its primary key."""

from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from sagastream.processors.entities import values as numbers
from sagastream.processors.entities.rules import RowEdit, Sum
from sagastream.processors.entities.types import Misfit
from sagastream.processors.entities.values import RuleError
from sagastream.processors.projections.columns import AS_IS, FITS, addend, decimal_key
from sagastream.processors.tx import Tx, to_json
from sagastream.schemas import wire
from sagastream.schemas.entity_messages import RowChange, decode_exact, encode_exact
from sagastream.schemas.errors import Failure, InvalidInput, NotDeployed, Refusal
from sagastream.schemas.limits import check_payload, unchecked_bytes
from sagastream.schemas.messages import Message
from sagastream.schemas.tables import Table
from sagastream.state.store import Stored
from sagastream.topics.log import Record

ROW = "w"
_from_json = msgspec.json.Decoder(dict).decode


class Row(Stored):
    """It outlives a delete, so that `_version` goes on rising."""

    version: int = 0
    json: bytes = b""  # as last published; empty once deleted
    width: int = 0  # how many columns that has


class _Writer:
    """One table's rows."""

    def __init__(self, table: Table, tx: Tx) -> None:
        self.table = table
        self._tx = tx
        self._prefix = f"{ROW}{table.name}\0"
        self._small = unchecked_bytes(tx.settings)
        self._blank = dict.fromkeys(table.columns)
        self._fits = {name: FITS[kind] for name, kind in table.columns.items()}
        self._fits |= {name: decimal_key for name in table.primary_key if table.columns[name] == "DECIMAL"}
        self._as_is = {name: AS_IS.get(kind, (None, 0)) for name, kind in table.columns.items()}
        first, *others = table.primary_key
        # The column that may hold an entity's id as it is.
        self.id_column = first if not others and table.columns[first] == "TEXT" else ""

    def route(self, values: dict[str, Any]) -> str:
        """The bare value of a key of one column, so that a row keyed by an entity's id stays beside the entity."""
        columns, settings = self.table.primary_key, self._tx.settings
        key = [self._fit(name, values.get(name)) for name in columns]
        if None in key:
            raise InvalidInput(f"{self.table.name}.{columns[key.index(None)]} is in the key, so it can't be null")
        route = numbers.as_text(key if len(key) > 1 else key[0])
        if len(route.encode()) > settings.max_name_bytes * len(columns):
            raise settings.exceeded("max_name_bytes", f"bytes in a key of {self.table.name}", len(route.encode()))
        return route

    def _fit(self, column: str, value: Any) -> Any:
        try:
            return None if value is None else self._fits[column](value)
        except Misfit as misfit:
            raise InvalidInput(f"{self.table.name}.{column} ({self.table.columns[column]}) {misfit}") from None

    def apply(self, route: str, values: dict[str, Any], sums: Sequence[Sum], delete: bool) -> None:
        """Changes nothing if it raises."""
        tx, as_is, name = self._tx, self._as_is, self._prefix + route
        record = tx.get(name, Row) or Row()
        if delete and not record.json:
            return
        row = self._blank | values
        if record.json and (sums or len(values) < record.width or len(values) < len(row)):
            row = self._blank | _from_json(record.json) | values
        for column, value in values.items():
            kind, bound = as_is[column]
            if type(value) is not kind or (bound and not -bound < value < bound):
                row[column] = self._fit(column, value)
        for column, op, by, floor in sums:
            row[column] = self._fit(column, self._total(column, row[column], op, by, floor))
        row["_version"] = version = record.version + 1
        if delete:
            row["_deleted"] = True
        data = to_json(row)
        if len(data) > self._small:
            check_payload(tx.settings, "a projection's row", data)
        record.version, record.json, record.width = version, b"" if delete else data, len(row) - 1
        tx.put(name, record)
        key = (route,) if self.id_column else tuple(map(row.get, self.table.primary_key))
        tx.write_row(self.table, key, data, deleted=delete)

    def _total(self, column: str, cell: Any, op: str, by: Any, floor: Any) -> Any:
        if op == "start":
            return by if cell is None else cell
        try:
            if op != "set":
                by = (numbers.add if op == "add" else numbers.subtract)(addend(self.table.columns[column], cell), by)
            return floor if floor is not None and numbers.less(by, floor) else by
        except RuleError as error:
            raise InvalidInput(f"{self.table.name}.{column}: {error}") from None


class Rows:
    messages: Collection[type[Message]] = (RowChange,)
    prefixes = ROW

    def __init__(self, tables: Sequence[Table], tx: Tx) -> None:
        self._tx = tx
        self._writers = {table.name: _Writer(table, tx) for table in tables}

    def change(self, edit: RowEdit, entity_id: str) -> None:
        """Applies an entity's change to a row, or sends it to the row. One that doesn't fit is dead-lettered."""
        table, values, sums, delete = edit
        tx, writer, route = self._tx, self._writers[table], entity_id
        try:
            if values.get(writer.id_column) == entity_id or (route := writer.route(values)) == entity_id:
                writer.apply(route, values, sums, delete)
            else:
                tx.send(self._message(table, route, values, sums, delete))
        except Refusal as refusal:
            try:
                letter = wire.encode(self._message(table, route, values, sums, delete))
            except Refusal:
                letter = None  # too large for any topic
            record = Record(RowChange.topic, tx.partition, -1, route.encode(), letter)
            tx.dead_letter(record, Failure.of(refusal))

    def _message(self, table: str, route: str, values: dict[str, Any], sums: Sequence[Sum], delete: bool) -> RowChange:
        cells, totals = encode_exact(values), encode_exact(sums)
        check_payload(self._tx.settings, "a projection's row", cells + totals)
        return RowChange(table, route, Raw(cells), Raw(totals), delete)

    def key(self, message: RowChange) -> str:
        return message.route

    def handle(self, key: str, message: RowChange) -> None:
        writer = self._writers.get(message.table)
        if writer is None:
            raise NotDeployed(f"no projection has the table {message.table!r:.100}")
        values, sums = decode_exact(message.values), decode_exact(message.sums)
        for column in (*values, *(each[0] for each in sums)):
            if column not in writer.table.columns:
                raise NotDeployed(f"table {message.table} has no column {column!r:.100}")
        writer.apply(key, values, sums, message.delete)

    def wake(self, record_key: str) -> None:
        """No row has a timer."""

    def recover(self, record_key: str) -> None:
        """No row is `live`."""

    def close(self) -> None:
        """Rows hold nothing open."""
