"""Checks a topic's records against their table, and turns them into columns for the warehouse.

Left to themselves, the warehouses round 1.5 into an INT and disagree on much else, so types are checked here.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from operator import attrgetter
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw

from sagastream.processors.downstream.warehouses.catalog import VERSION
from sagastream.processors.downstream.warehouses.warehouse import Columns, Unfit, Warehouse
from sagastream.processors.entities.types import Misfit
from sagastream.processors.projections.columns import AS_IS, converted
from sagastream.schemas.tables import ColumnType, Table
from sagastream.topics.log import Record

_TYPES: dict[ColumnType, Any] = {
    **AS_IS,
    "DOUBLE": float,
    "DECIMAL": Decimal,
    "TIMESTAMP": Annotated[datetime, Meta(tz=True)],
    "JSON": Raw,
}
_NULL = Raw(b"null")
_NUL = re.compile(rb"(?<!\\)(?:\\\\)*\\u0000")
_DELETED = "_deleted"


class Decoder:
    """Reads some of a table's columns from JSON objects, into fields named by position. It skips other members."""

    def __init__(self, warehouse: Warehouse, columns: dict[str, ColumnType], required: Collection[str]) -> None:
        self._warehouse = warehouse
        self.fields = {column: f"c{position}" for position, column in enumerate(columns)}
        self._types = {self.fields[column]: kind for column, kind in columns.items()}
        fields = [_field(self.fields[column], kind, column in required) for column, kind in columns.items()]
        # msgspec takes no quote, backslash or control character in a name, so a table with one goes by way of a dict.
        plain = all(msgspec.json.encode(column) == f'"{column}"'.encode() for column in columns)
        rename = {field: column for column, field in self.fields.items()} if plain else None
        row = msgspec.defstruct("Row", [*fields, (_DELETED, bool, False)], rename=rename, kw_only=True, gc=False)
        decode = msgspec.json.Decoder(row).decode
        self._decode = decode if plain else lambda text: decode(self._renamed(text))

    def _renamed(self, text: bytes) -> bytes:
        names = {**self.fields, _DELETED: _DELETED}
        members = msgspec.json.decode(text, type=dict[str, Raw])
        return msgspec.json.encode({names[name]: value for name, value in members.items() if name in names})

    def decode(self, texts: Iterable[bytes]) -> list[Any]:
        try:
            return list(map(self._decode, texts))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Unfit(f"the row doesn't fit its table: {error}") from None

    def columns(self, rows: Sequence[Any]) -> Columns:
        values = [list(map(attrgetter(field), rows)) for field in self._types]
        for kind, column in zip(self._types.values(), values, strict=True):
            if kind == "DECIMAL":
                self._warehouse.check([number for number in column if number is not None])
        return Columns(self._types, values)


def _field(name: str, kind: ColumnType, required: bool) -> Any:
    if required:
        return name, _TYPES[kind]
    return (name, Raw, _NULL) if kind == "JSON" else (name, _TYPES[kind] | None, None)


class Changes:
    """What a run of one table's records comes to."""

    def __init__(self, warehouse: Warehouse, table: Table) -> None:
        self._warehouse = warehouse
        key = table.primary_key
        self._retypable = {
            # A DECIMAL is written as text, so a number there was a DOUBLE, and may have too many places.
            column: (kind, msgspec.json.Decoder((str if kind == "DECIMAL" else _TYPES[kind]) | None).decode)
            for column, kind in table.columns.items()
            if column not in key and kind != "JSON"
        }
        self.rows = Decoder(warehouse, {**table.columns, VERSION: "BIGINT"}, (*key, VERSION))
        self.keys = Decoder(warehouse, {column: table.columns[column] for column in key}, key)

    def of(self, records: Sequence[Record]) -> tuple[Columns, Columns]:
        """The rows to put and the keys to delete. Only the last record of each key counts. Raises `Unfit`."""
        latest: dict[Any, bytes | None] = {record.key: record.value for record in records}
        if None in latest:
            raise Unfit("the row has no key")
        deleted = [key for key, value in latest.items() if value is None]
        for key in deleted:
            del latest[key]
        values: Iterable[Any] = latest.values()
        rows = self.rows.decode(values)
        if any(map(attrgetter(_DELETED), rows)):
            deleted += [key for key, row in zip(latest, rows, strict=True) if row._deleted]
            rows = [row for row in rows if not row._deleted]
        return self.rows.columns(rows), self.keys.columns(self.keys.decode(deleted))

    def fitted(self, record: Record) -> Record:
        """Converts cells from before a change of type. Raises `Unfit` if the record is sure to be refused."""
        try:
            changes = self.of([record])
        except Unfit:
            changes = self.of([record := self._converted(record)])
        if not self._warehouse.holds_nul and _NUL.search(msgspec.json.encode([each.values for each in changes])):
            raise Unfit(f"{self._warehouse.name} can't hold NUL in text or JSON")
        return record

    def _converted(self, record: Record) -> Record:
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            cells = msgspec.json.decode(record.value or b"", type=dict[str, Raw])
            for column, (kind, decode) in self._retypable.items():
                try:
                    decode(cells.get(column, _NULL))
                except msgspec.ValidationError:
                    with suppress(Misfit):
                        cells[column] = Raw(msgspec.json.encode(converted(kind, msgspec.json.decode(cells[column]))))
            return msgspec.structs.replace(record, value=msgspec.json.encode(cells))
        return record
