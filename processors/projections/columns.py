"""Fitting a value to a column, in the form that a row has on its topic."""

import decimal
import math
import re
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any

from msgspec import Meta, Struct, defstruct, to_builtins

from sagastream.processors.entities import types, values
from sagastream.processors.entities.types import Misfit
from sagastream.schemas.durations import moment
from sagastream.schemas.tables import DECIMAL_PLACES, DECIMAL_WHOLE, ColumnType

_WHOLE = re.compile(r"-?[0-9]{1,19}")
_LAST_PLACE = Decimal(1).scaleb(-DECIMAL_PLACES)
_COLUMN = decimal.Context(prec=DECIMAL_WHOLE + DECIMAL_PLACES, rounding=decimal.ROUND_HALF_EVEN)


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
    if type(value) is float:
        return value
    number = float(values.as_decimal(types.fit_number(value)))
    if not math.isfinite(number):
        raise Misfit.of("a number that a double holds", value)
    return number


def _held(value: Any) -> Decimal:
    """As a DECIMAL column holds it. It is rounded here, so that the topic and every warehouse agree."""
    number = types.fit_decimal(value)
    try:
        rounded = _COLUMN.quantize(number, _LAST_PLACE)
    except decimal.InvalidOperation:
        raise Misfit.of(f"a decimal with up to {DECIMAL_WHOLE} digits before the point", value) from None
    return number if number == rounded else rounded  # so that 1.50 isn't padded


def _decimal(value: Any) -> str:
    return f"{_held(value):f}"


def _timestamp(value: Any) -> str:
    text: str = to_builtins(_moment(value))
    return text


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

_AS_IS: dict[ColumnType, Any] = {
    "TEXT": str,
    "INT": Annotated[int, Meta(ge=-(1 << 31), lt=1 << 31)],
    "BIGINT": Annotated[int, Meta(ge=-(1 << 63), le=(1 << 63) - 1)],
    "BOOLEAN": bool,
}


def sieve(columns: dict[str, ColumnType]) -> tuple[type[Struct], list[str]]:
    """A type that values convert to if they need no fitting, and the columns that it doesn't judge."""
    # msgspec doesn't take every text as a name.
    plain = {f"c{at}": name for at, name in enumerate(columns) if columns[name] in _AS_IS and name.isidentifier()}
    fields = [(field, _AS_IS[columns[name]] | None, None) for field, name in plain.items()]
    return defstruct("Plain", fields, rename=plain, gc=False), [name for name in columns if name not in plain.values()]


def decimal_key(value: Any) -> str:
    """1.5 and 1.50 are one key."""
    number = _held(value)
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
    return _held(value) if kind == "DECIMAL" else FITS[kind](value)
