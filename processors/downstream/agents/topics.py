"""The events and the projections as Faust topics, read from JSON or Avro into Python's types."""

import contextlib
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Any

import faust
import msgspec
from faust.exceptions import ValueDecodeError

from sagastream.schemas.events import Event, decode_event
from sagastream.schemas.tables import Table
from sagastream.topics.registry.forms import as_json

Row = dict[str, Any]

_PARSERS: dict[str, Callable[[str], object]] = {"DECIMAL": Decimal, "TIMESTAMP": datetime.fromisoformat}
_decode_row = msgspec.json.Decoder(Row).decode


class _Schema(faust.Schema[str, Any]):
    def __init__(self, kind: Any, read: Callable[[bytes | None, bytes | None], object]) -> None:
        super().__init__(key_type=str, value_type=kind, key_serializer="raw")
        self._read = read

    def loads_value(self, app: Any, message: Any, **options: Any) -> Any:
        try:
            return self._read(message.key, as_json(message.value, message.headers)[0])
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            raise ValueDecodeError(f"not a valid event or row: {error!s:.500}") from None


def event_schema() -> faust.Schema[str, Event]:
    return _Schema(Event, lambda key, value: decode_event(value or b""))


def row_schema(table: Table) -> faust.Schema[str, Row]:
    parsers = [(name, _PARSERS[kind]) for name, kind in table.columns.items() if kind in _PARSERS]

    def read(key: bytes | None, value: bytes | None) -> Row:
        if value is not None:
            row = {"_deleted": False, **_decode_row(value)}
        else:  # after compaction a tombstone is all that is left of a delete
            row = {"_deleted": True}
            with contextlib.suppress(ValueError):  # `group_by` replaces the key
                row = _decode_row(key or b"") | row
        return row | {name: parse(cell) for name, parse in parsers if (cell := row.get(name)) is not None}

    return _Schema(dict, read)
