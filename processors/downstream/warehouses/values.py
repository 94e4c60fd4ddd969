"""Values on their way into a query and out of it, the same for every warehouse."""

from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

import msgspec

from sagastream.processors.projections.columns import unpadded
from sagastream.schemas.durations import moment
from sagastream.schemas.tables import ColumnType


def _number(value: Any) -> Decimal:
    number = Decimal(str(value))
    if not number.is_finite():
        raise ValueError(value)
    return number


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float | Decimal):
        raise TypeError(value)
    return str(value).encode().decode()  # refuses a lone surrogate


def _timestamp(value: Any) -> str:
    if isinstance(value, int) and not isinstance(value, bool):
        value = moment(value)
    elif not isinstance(value, datetime):
        value = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else value)
        value = value.replace(tzinfo=value.tzinfo or UTC)
    if value.utcoffset() is None:
        raise ValueError(value)
    return str(value.astimezone(UTC))


def _json(value: Any) -> str:
    if not isinstance(value, str | int | float):
        raise TypeError(value)
    return msgspec.json.encode(value).decode()


def _numeral(value: Any) -> str:
    return str(_number(value))


# For each type: what a condition's value must be, and its text for the warehouse to cast.
BOUND: dict[ColumnType, tuple[str, Callable[[Any], str]]] = {
    "TEXT": ("text", _text),
    "INT": ("a number", _numeral),
    "BIGINT": ("a number", _numeral),
    "DOUBLE": ("a number", _numeral),
    "DECIMAL": ("a number", _numeral),
    "BOOLEAN": ("true or false", lambda value: str(msgspec.convert(value, bool, strict=False))),
    "TIMESTAMP": ("a datetime with a time zone, ISO 8601 text or epoch milliseconds", _timestamp),
    "JSON": ("text, a number or a boolean", _json),
}


# For the types that need it: the SQL that selects a column, and the step from what that gives to the Python value.
READ: dict[ColumnType, tuple[str, Callable[[Any], object]]] = {
    "DECIMAL": ("{}", lambda number: Decimal(unpadded(number))),
    "TIMESTAMP": ("timezone('UTC', {})", lambda naive: naive.replace(tzinfo=UTC)),
    "JSON": ("CAST({} AS TEXT)", msgspec.json.decode),
}
