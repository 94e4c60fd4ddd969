"""Checks a topic's records against their table, and packs them as one JSON array for the warehouse.

Left to themselves, the warehouses round 1.5 into an INT and disagree on much else, so types are checked here.
Packed columns are named by position, which keeps users' identifiers out of the JSON readers.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import starmap
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Raw
from msgspec.structs import astuple

from sagastream.processors.downstream.warehouses.catalog import VERSION
from sagastream.processors.downstream.warehouses.warehouse import Unfit, Warehouse
from sagastream.schemas.tables import ColumnType, Table
from sagastream.topics.log import Record

_TYPES: dict[ColumnType, Any] = {
    "TEXT": str,
    "INT": Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)],
    "BIGINT": Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)],
    "DOUBLE": float,
    "DECIMAL": Decimal,
    "BOOLEAN": bool,
    "TIMESTAMP": Annotated[datetime, Meta(tz=True)],
    "JSON": Raw,
}
_NULL = Raw(b"null")
_NUL = re.compile(rb"(?<!\\)(?:\\\\)*\\u0000")
_DELETED = "_deleted"


class Packed(NamedTuple):
    json: bytes
    size: int


class Packer:
    """Turns JSON objects into packed rows of some of a table's columns. It skips members that it doesn't know."""

    def __init__(self, warehouse: Warehouse, columns: dict[str, ColumnType], required: Collection[str]) -> None:
        self._warehouse = warehouse
        self.fields = {column: f"c{position}" for position, column in enumerate(columns)}
        self.types = {self.fields[column]: kind for column, kind in columns.items()}
        fields = [_field(self.fields[column], kind, column in required) for column, kind in columns.items()]
        # msgspec takes no quote, backslash or control character in a name, so a table with one goes by way of a dict.
        self._plain = all(msgspec.json.encode(column) == f'"{column}"'.encode() for column in columns)
        rename = {field: column for column, field in self.fields.items()} if self._plain else None
        row = msgspec.defstruct("Row", [*fields, (_DELETED, bool, False)], rename=rename, kw_only=True, gc=False)
        decode = msgspec.json.Decoder(row).decode
        self._decode = decode if self._plain else lambda text: decode(self._renamed(text))
        self._packed = msgspec.defstruct("Packed", [*self.types, (_DELETED, bool, False)], omit_defaults=True, gc=False)
        self._decimals = [attrgetter(field) for field, kind in self.types.items() if kind == "DECIMAL"]

    def _renamed(self, text: bytes) -> bytes:
        names = {**self.fields, _DELETED: _DELETED}
        members = msgspec.json.decode(text, type=dict[str, Raw])
        return msgspec.json.encode({names[name]: value for name, value in members.items() if name in names})

    def decode(self, texts: Iterable[bytes]) -> list[Any]:
        try:
            return list(map(self._decode, texts))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Unfit(f"the row doesn't fit its table: {error}") from None

    def pack(self, rows: Sequence[Any]) -> Packed:
        check = self._warehouse.check
        for column in self._decimals:
            for number in filter(None, map(column, rows)):
                check(number)
        packed = msgspec.json.encode(list(starmap(self._packed, map(astuple, rows))))
        if not self._warehouse.holds_nul and b"\\u0000" in packed and _NUL.search(packed):
            raise Unfit(f"{self._warehouse.name} can't hold NUL in text or JSON")
        return Packed(packed, len(rows))


def _field(name: str, kind: ColumnType, required: bool) -> Any:
    if required:
        return name, _TYPES[kind]
    return (name, Raw, _NULL) if kind == "JSON" else (name, _TYPES[kind] | None, None)


class Changes:
    """What a run of one table's records comes to."""

    def __init__(self, warehouse: Warehouse, table: Table) -> None:
        key = table.primary_key
        self.rows = Packer(warehouse, {**table.columns, VERSION: "BIGINT"}, (*key, VERSION))
        self.keys = Packer(warehouse, {column: table.columns[column] for column in key}, key)

    def of(self, records: Sequence[Record]) -> tuple[Packed, Packed]:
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
        return self.rows.pack(rows), self.keys.pack(self.keys.decode(deleted))
