"""Declared types, and fitting a value to one. Null fits every type."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from sagastream.processors.entities import values
from sagastream.processors.entities.values import NUMBERS, RuleError
from sagastream.schemas.durations import moment
from sagastream.schemas.entity_messages import decode_exact, encode_exact

_DECIMAL = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,4})?")
_YEAR_1, _YEAR_10000 = -62_135_596_800_000, 253_402_300_800_000


class Misfit(RuleError):
    """A value isn't of its type. `where` grows as the error leaves each enclosing value."""

    def __init__(self, complaint: str, where: str = "") -> None:
        self.complaint = complaint
        self.where = where

    @classmethod
    def of(cls, expected: str, value: object) -> "Misfit":
        return cls(f"must be {expected}, not {values.show(value)}")

    def within(self, outer: str) -> "Misfit":
        self.where = f"{outer}/{self.where}" if self.where else outer
        return self

    def __str__(self) -> str:
        return f"{self.where} {self.complaint}".lstrip()


def clone(value: Any) -> Any:
    return decode_exact(encode_exact(value)) if type(value) in values.CONTAINERS else value


def _only(kind: type, expected: str) -> Callable[[Any], Any]:
    def fit(value: Any) -> Any:
        if type(value) is not kind:
            raise Misfit.of(expected, value)
        return value

    return fit


def fit_integer(value: Any) -> int:
    if type(value) not in NUMBERS or value != int(value):
        raise Misfit.of("an integer", value)
    return int(values.as_decimal(value))


def _as_written(value: Any) -> Any:
    """A decimal that has no point is the integer that it looks like."""
    return int(value) if type(value) is Decimal and value.as_tuple().exponent == 0 else value


def fit_number(value: Any) -> Any:
    number = _as_written(value)
    if type(number) is Decimal:
        number = float(number)
    if type(number) is not int and not (type(number) is float and math.isfinite(number)):
        raise Misfit.of("a number", value)
    return number


def fit_decimal(value: Any) -> Decimal:
    if type(value) is Decimal:
        number = value
    elif type(value) in NUMBERS:
        number = values.as_decimal(value)
    elif type(value) is str and _DECIMAL.fullmatch(value):
        number = Decimal(value)
    else:
        raise Misfit.of("a decimal", value)
    # Its text is far cheaper to get than its digits.
    too_long = len(str(number)) > values.DIGITS and len(number.as_tuple().digits) > values.DIGITS
    if too_long or abs(number.adjusted()) > values.LARGEST_EXPONENT:
        raise Misfit.of(f"a decimal of up to {values.DIGITS} digits, from 1e-400 to 1e400", value)
    return number


def timestamp_millis(value: Any) -> int:
    millis = values.as_millis(value)
    if millis is None or not _YEAR_1 <= millis < _YEAR_10000:
        raise Misfit.of("a timestamp (epoch milliseconds or ISO 8601)", value)
    return millis


def timestamp_moment(value: Any) -> datetime:
    """In UTC, to the microsecond."""
    millis = timestamp_millis(value)
    return (values.read_moment(value) or moment(millis)).astimezone(UTC)


def _fit_timestamp(value: Any) -> Any:
    value = _as_written(value)
    timestamp_millis(value)
    return value


fit_boolean = _only(bool, "true or false")

# For each type: the Python type that fits as it is, and what fits the rest.
_KINDS: dict[str, tuple[type | None, Callable[[Any], Any]]] = {
    "string": (str, _only(str, "text")),
    "int": (int, fit_integer),
    "integer": (int, fit_integer),
    "number": (float, fit_number),
    "decimal": (None, fit_decimal),
    "boolean": (bool, fit_boolean),
    "timestamp": (None, _fit_timestamp),
    "array": (None, _only(list, "a list")),
    "object": (None, _only(dict, "an object")),
    "json": (None, lambda value: value),
    "any": (None, lambda value: value),
}
TYPE_NAMES = tuple(_KINDS)


@dataclass
class Type:
    name: str
    fields: dict[str, "Type"] = field(default_factory=dict)  # of an object, which may hold others too
    item: "Type | None" = None
    required: bool = False
    default: Any = None

    @property
    def plain(self) -> type | None:
        """A value of this Python type needs no `fit`."""
        return _KINDS[self.name][0]

    @property
    def untyped(self) -> bool:
        return self.name in ("json", "any")

    @property
    def has_decimals(self) -> bool:
        inner = (*self.fields.values(), self.item)
        return self.name == "decimal" or any(each.has_decimals for each in inner if each)

    def fit(self, value: Any) -> Any:
        """The value as this type holds it. A list or object is changed in place."""
        if value is None:
            return None
        value = _KINDS[self.name][1](value)
        if self.item is not None:
            for position, item in enumerate(value):
                value[position] = self.item.fit_at(position, item)
        if type(value) is dict:
            for name, inner in self.fields.items():
                if (fitted := inner.fit_field(name, value.get(name))) is not None:
                    value[name] = fitted
        return value

    def fit_at(self, where: object, value: Any) -> Any:
        try:
            return self.fit(value)
        except Misfit as misfit:
            raise misfit.within(str(where)) from None

    def fit_field(self, name: str, value: Any) -> Any:
        """As `fit`, for a field that may have been left out."""
        if value is not None:
            return self.fit_at(name, value)
        if self.required and self.default is None:
            raise Misfit("is required", name)
        return clone(self.default)

    def at(self, path: Sequence[str]) -> "Type | None":
        """The type at a path beneath this one. None if this type has no room for that path."""
        if not path:
            return self
        if path[0] in self.fields:
            return self.fields[path[0]].at(path[1:])
        if self.name == "array" and path[0].isdecimal():
            return (self.item or ANY).at(path[1:])
        return ANY if self.untyped or self.name == "object" else None


ANY = Type("any")
