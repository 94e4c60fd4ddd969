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

BOUNDS: dict[ColumnType, int] = {"INT": 1 << 31, "BIGINT": 1 << 63}  # each holds from -bound to bound - 1

_WHOLE = re.compile(r"-?[0-9]{1,19}")
_DECIMAL = types.Type("decimal")
_LAST_PLACE = Decimal(1).scaleb(-DECIMAL_PLACES)
_COLUMN = decimal.Context(prec=DECIMAL_WHOLE + DECIMAL_PLACES, rounding=decimal.ROUND_HALF_EVEN)


def _text(value: Any) -> str:
    if type(value) in values.CONTAINERS:
        raise Misfit.of("text", value)
    return values.as_text(value)


def _whole(bound: int) -> Callable[[Any], int]:
    def fit(value: Any) -> int:
        if type(value) is not int:
            # An entity's id is always text, so digits are taken too.
            value = int(value) if type(value) is str and _WHOLE.fullmatch(value) else types.fit_integer(value)
        if not -bound <= value < bound:
            raise Misfit.of(f"an integer of {bound.bit_length()} bits", value)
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
    "INT": _whole(BOUNDS["INT"]),
    "BIGINT": _whole(BOUNDS["BIGINT"]),
    "DOUBLE": _double,
    "DECIMAL": _decimal,
    "BOOLEAN": types.fit_boolean,
    "TIMESTAMP": _timestamp,
    "JSON": lambda value: value,
}

# The types of the values that need no fitting, as msgspec checks them.
AS_IS: dict[ColumnType, Any] = {"TEXT": str, "BOOLEAN": bool}
AS_IS |= {kind: Annotated[int, Meta(ge=-bound, le=bound - 1)] for kind, bound in BOUNDS.items()}


def sieve(columns: dict[str, ColumnType]) -> tuple[type[Struct], list[str]]:
    """A type that values convert to if they need no fitting, and the columns that it doesn't judge."""
    # msgspec doesn't take every text as a name.
    plain = {f"c{at}": name for at, name in enumerate(columns) if columns[name] in AS_IS and name.isidentifier()}
    fields = [(field, AS_IS[columns[name]] | None, None) for field, name in plain.items()]
    return defstruct("Plain", fields, rename=plain, gc=False), [name for name in columns if name not in plain.values()]


def decimal_key(value: Any) -> str:
    """1.5 and 1.50 are one key."""
    number = _held(value)
    return unpadded(number) if number else "0"


def unpadded(number: Decimal) -> str:
    text = f"{number:f}"  # `normalize` would round to the context's precision, and write 100 as 1E+2
    return text.rstrip("0").removesuffix(".") if "." in text else text


def addend(kind: ColumnType, cell: Any) -> Any:
    """What an aggregate adds to."""
    return 0 if cell is None else _DECIMAL.fit_at("its stored value", cell) if kind == "DECIMAL" else cell


def comparand(kind: ColumnType, value: Any) -> Any:
    """What a query compares a column with."""
    if value is None or (type(value) in values.NUMBERS and kind in ("INT", "BIGINT")):
        return value
    if kind == "TIMESTAMP":
        return _moment(value)
    return _held(value) if kind == "DECIMAL" else FITS[kind](value)
