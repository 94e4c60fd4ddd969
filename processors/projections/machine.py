"""The state machine of a partition's projection rows. A row lives on the partition of its primary key.

A small row that is keyed by the id of the entity that made it *lodges* in that entity's record, so that an intent
stores one record and not two. Its own record then only names that home. It moves out for good when it grows, or when
anything else changes it.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from sagastream.processors.entities import values as numbers
from sagastream.processors.entities.records import Entity, Row
from sagastream.processors.entities.rules import Frame, RowEdit, Sum
from sagastream.processors.entities.types import Misfit
from sagastream.processors.entities.values import RuleError
from sagastream.processors.projections.columns import FITS, addend, decimal_key, sieve
from sagastream.processors.tx import Tx, to_json
from sagastream.schemas import wire
from sagastream.schemas.entity_messages import RowChange, decode_exact, encode_exact
from sagastream.schemas.errors import Failure, InvalidInput, NotDeployed, Refusal
from sagastream.schemas.limits import check_payload, unchecked_bytes
from sagastream.schemas.messages import Message
from sagastream.schemas.tables import Table
from sagastream.topics.log import Record

ROW = "w"
_LODGED_BYTES = 1_000  # a larger row isn't worth rewriting with each change to its entity
_from_json = msgspec.json.Decoder(dict).decode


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
        self._plain, self._unjudged = sieve(table.columns)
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

    def apply(self, route: str, values: dict[str, Any], sums: Sequence[Sum], delete: bool, host: Frame | None) -> None:
        """Leaves the row as it was if it raises. `host` is the change of an entity whose id is the route."""
        lodged = None if host is None else host.record.rows.get(self.table.name)
        record = lodged or self._moved_out(route)
        if delete and not record.json:
            return
        row = self._blank | values
        if record.json and (sums or len(values) < record.width or len(values) < len(row)):
            row = self._blank | _from_json(record.json) | values
        unfitted: Iterable[str] = self._unjudged
        try:
            msgspec.convert(values, self._plain)
        except msgspec.ValidationError:
            unfitted = values
        for column in unfitted:
            if column in values:
                row[column] = self._fit(column, values[column])
        for column, op, by, floor in sums:
            row[column] = self._fit(column, self._total(column, row[column], op, by, floor))
        row["_version"] = version = record.version + 1
        if delete:
            row["_deleted"] = True
        data = to_json(row)
        if len(data) > self._small:
            check_payload(self._tx.settings, "a projection's row", data)
        record.version, record.json, record.width = version, b"" if delete else data, len(row) - 1
        if lodged is None or len(data) > _LODGED_BYTES:
            self._store(route, record, host)
        key = (route,) if self.id_column else tuple(map(row.get, self.table.primary_key))
        self._tx.write_row(self.table, key, data, deleted=delete)

    def _moved_out(self, route: str) -> Row:
        tx, key = self._tx, self._prefix + route
        record = tx.get(key, Row) or Row()
        if home := record.home:
            entity = tx.get(home, Entity)
            assert entity is not None
            tx.put(key, record := entity.rows.pop(self.table.name))
            tx.put(home, entity, entity.due)
        return record

    def _store(self, route: str, record: Row, host: Frame | None) -> None:
        if host is not None:
            if record.version == 1 and len(record.json) <= _LODGED_BYTES:
                host.record.rows[self.table.name], record = record, Row(home=host.record_key)
            else:
                host.record.rows.pop(self.table.name, None)
        self._tx.put(self._prefix + route, record)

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

    def change(self, edit: RowEdit, frame: Frame) -> int:
        """Applies an entity's change to a row, or sends it to the row. One that doesn't fit is dead-lettered.

        Returns how many bytes it sent.
        """
        table, values, sums, delete = edit
        tx, writer, route = self._tx, self._writers[table], frame.entity_id
        try:
            if values.get(writer.id_column) == route or (route := writer.route(values)) == frame.entity_id:
                writer.apply(route, values, sums, delete, frame)
                return 0
            tx.send(message := self._message(table, route, values, sums, delete))
            return len(message.values) + len(message.sums)
        except Refusal as refusal:
            try:
                letter = wire.encode(self._message(table, route, values, sums, delete))
            except Refusal:
                letter = None  # too large for any topic
            record = Record(RowChange.topic, tx.partition, -1, route.encode(), letter)
            tx.dead_letter(record, Failure.of(refusal))
            return tx.settings.max_payload_bytes if letter is None else len(letter)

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
        writer.apply(key, values, sums, message.delete, None)

    def wake(self, record_key: str) -> None:
        """No row has a timer."""

    def recover(self, record_key: str) -> None:
        """No row is `live`."""

    def close(self) -> None:
        """Rows hold nothing open."""
