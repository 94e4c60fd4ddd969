"""Fitting a value to a column, in the form that a row has on its topic."""

import decimal
import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any

from msgspec import Meta, Struct, defstruct, to_builtins

from sagastream.processors.entities import types, values
from sagastream.processors.entities.types import Misfit
from sagastream.schemas.tables import DECIMAL_PLACES, DECIMAL_WHOLE, ColumnType

BOUNDS: dict[ColumnType, int] = {"INT": 1 << 31, "BIGINT": 1 << 63}  # each holds from -bound to bound - 1

_WHOLE = re.compile(r"-?[0-9]{1,19}")
_NANOSECONDS = re.compile(r"[.,][0-9]{6}0*[1-9]")
_NUMERIC = ("INT", "BIGINT", "DOUBLE", "DECIMAL")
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
    text: str = to_builtins(types.timestamp_moment(value))
    return text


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


def _decimal_key(value: Any) -> str:
    number = _held(value)
    if number != types.fit_decimal(value):
        raise _rounded(f"a decimal with up to {DECIMAL_PLACES} places", value)
    return unpadded(number) if number else "0"


def _double_key(value: Any) -> float:
    number = _double(value)
    if number != value and not values.equal(number, value):
        raise _rounded("a number that a double holds exactly", value)
    return number or 0.0  # a warehouse takes -0.0 for the same key


def _timestamp_key(value: Any) -> str:
    text = _timestamp(value)
    if type(value) is str and _NANOSECONDS.search(value):
        raise _rounded("a timestamp in whole microseconds", value)
    return text


def _rounded(expected: str, value: Any) -> Misfit:
    return Misfit(f"must be {expected}, not {values.show(value)}: rounding a key could make two rows one")


# Equal values are one key however they are written, as 1.5 and 1.50 are. Unequal ones never are.
KEY_FITS = FITS | {"DECIMAL": _decimal_key, "DOUBLE": _double_key, "TIMESTAMP": _timestamp_key}


def unpadded(number: Decimal) -> str:
    text = f"{number:f}"  # `normalize` would round to the context's precision, and write 100 as 1E+2
    return text.rstrip("0").removesuffix(".") if "." in text else text


def addend(kind: ColumnType, cell: Any) -> Any:
    """What an aggregate adds to. Text is a DECIMAL, or is from before the column's type changed."""
    if cell is None:
        return 0
    return _DECIMAL.fit_at("its stored value", cell) if kind == "DECIMAL" or type(cell) is str else cell


def converted(kind: ColumnType, cell: Any) -> Any:
    """A cell from before its column's type changed, in the new type. Raises `Misfit`."""
    return FITS[kind](types.fit_decimal(cell) if kind in _NUMERIC and type(cell) is str else cell)


def comparand(kind: ColumnType, value: Any) -> Any:
    """What a query compares a column with."""
    if value is None or (type(value) in values.NUMBERS and kind in ("INT", "BIGINT")):
        return value
    if kind == "TIMESTAMP":
        return types.timestamp_moment(value)
    return _held(value) if kind == "DECIMAL" else FITS[kind](value)
