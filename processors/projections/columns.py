"""Fitting a value to a column, in the form that a row has on its topic."""

import math
import re
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Any

from sagastream.processors.entities import types, values
from sagastream.processors.entities.types import Misfit
from sagastream.schemas.durations import moment
from sagastream.schemas.tables import ColumnType

_WHOLE = re.compile(r"-?[0-9]{1,19}")


def _text(value: Any) -> str:
    if type(value) in values.CONTAINERS:
        raise Misfit.of("text", value)
    return values.as_text(value)


def _whole(bits: int) -> Callable[[Any], int]:
    bound = 1 << bits - 1

    def fit(value: Any) -> int:
        if type(value) is not int:
            # An entity's id is always text, so digits are taken too.
            value = int(value) if type(value) is str and _WHOLE.fullmatch(value) else types.fit_integer(value)
        if not -bound <= value < bound:
            raise Misfit.of(f"an integer of {bits} bits", value)
        return int(value)

    return fit


def _double(value: Any) -> float:
    number = float(values.as_decimal(types.fit_number(value)))
    if not math.isfinite(number):
        raise Misfit.of("a number that a double holds", value)
    return number


def _decimal(value: Any) -> str:
    return f"{types.fit_decimal(value):f}"


def _timestamp(value: Any) -> str:
    return _moment(value).isoformat().replace("+00:00", "Z")


def _moment(value: Any) -> datetime:
    return moment(types.timestamp_millis(value))


FITS: dict[ColumnType, Callable[[Any], Any]] = {
    "TEXT": _text,
    "INT": _whole(32),
    "BIGINT": _whole(64),
    "DOUBLE": _double,
    "DECIMAL": _decimal,
    "BOOLEAN": types.fit_boolean,
    "TIMESTAMP": _timestamp,
    "JSON": lambda value: value,
}

# The Python type that needs no fitting, and the size that it must stay below, if any.
AS_IS: dict[ColumnType, tuple[Any, int]] = {
    "TEXT": (str, 0),
    "INT": (int, 1 << 31),
    "BIGINT": (int, 1 << 63),
    "DOUBLE": (float, 0),
    "BOOLEAN": (bool, 0),
}


def decimal_key(value: Any) -> str:
    """1.5 and 1.50 are one key."""
    number = types.fit_decimal(value)
    text = f"{number:f}" if number else "0"
    return text.rstrip("0").removesuffix(".") if "." in text else text


def addend(kind: ColumnType, cell: Any) -> Any:
    """What an aggregate adds to."""
    return 0 if cell is None else Decimal(cell) if kind == "DECIMAL" else cell


def comparand(kind: ColumnType, value: Any) -> Any:
    """What a query compares a column with."""
    if value is None or (type(value) in values.NUMBERS and kind in ("INT", "BIGINT")):
        return value
    if kind == "TIMESTAMP":
        return _moment(value)
    return types.fit_decimal(value) if kind == "DECIMAL" else FITS[kind](value)
