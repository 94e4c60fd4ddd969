"""The language's values and what its operators do to them.

A value is what JSON holds, or a `Decimal`. Fractions are computed in decimal, so `3 * 0.1` is 0.3. The result is a
`Decimal` if an operand was one, or was an integer too large for a float to hold. Otherwise it is a float.
"""

import decimal
import math
import operator
import re
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import msgspec

from sagastream.schemas.durations import epoch_millis

NUMBERS = frozenset({int, float, Decimal})
CONTAINERS = frozenset({dict, list})
LENGTHS = ("length", "size", "count", "len")  # what other languages call `size(list)`
DIGITS = 100
LARGEST_EXPONENT = 400

_EXACT = decimal.Context(prec=DIGITS, Emax=LARGEST_EXPONENT, Emin=-LARGEST_EXPONENT)
_QUOTIENT = decimal.Context(prec=28, Emax=LARGEST_EXPONENT, Emin=-LARGEST_EXPONENT)
_LARGEST = 10**LARGEST_EXPONENT
_LARGEST_IN_A_FLOAT = 2**53
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_plain_json = msgspec.json.Encoder(decimal_format="number").encode

Operation = Callable[[Any, Any], Any]


class RuleError(Exception):
    """A rule can't be evaluated. The engine adds the rule's name."""


def show(value: object) -> str:
    """A value as an error message quotes it."""
    if type(value) in CONTAINERS:
        return "a list" if type(value) is list else "an object"
    text = _plain_json(value).decode()
    return text if len(text) <= 80 else text[:77] + "..."


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else _plain_json(value).decode()


def as_decimal(number: int | float | Decimal) -> Decimal:
    """A float is taken for the digits that it prints as."""
    return Decimal(repr(number) if type(number) is float else number)


def read_moment(value: object) -> datetime | None:
    """From ISO 8601 text, which is in UTC unless it has an offset."""
    if not isinstance(value, str) or not _DATE.match(value):
        return None
    try:
        moment = datetime.fromisoformat(value)
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def as_millis(value: object) -> int | None:
    """Epoch milliseconds, from those or from ISO 8601 text."""
    if type(value) is int:
        return value
    moment = read_moment(value)
    return None if moment is None else epoch_millis(moment)


def read_number(text: str) -> int | float | Decimal:
    """A number as a file writes it. One with more digits than a float keeps is a decimal."""
    if len(text) > DIGITS:
        raise RuleError(f"a number may have {DIGITS} digits")
    if text.lstrip("+-").isdigit():
        return int(text)
    try:
        written = _EXACT.create_decimal(text)
    except ArithmeticError:
        raise RuleError(f"{text} is too large a number") from None
    rough = float(written)
    return rough if as_decimal(rough) == written else written


def equal(left: Any, right: Any) -> bool:
    kind = type(left)
    if kind is not type(right):
        return kind in NUMBERS and type(right) in NUMBERS and as_decimal(left) == as_decimal(right)
    if kind is list:
        return len(left) == len(right) and all(map(equal, left, right))
    if kind is dict:
        return left.keys() == right.keys() and all(equal(item, right[key]) for key, item in left.items())
    return bool(left == right)


def unequal(left: Any, right: Any) -> bool:
    return not equal(left, right)


def contains(collection: Any, value: Any) -> bool:
    kind = type(collection)
    if kind is list:
        return value in collection if type(value) is str else any(equal(item, value) for item in collection)
    if kind is dict or kind is str:
        return type(value) is str and value in collection
    if collection is None:
        return False
    raise RuleError(f"can't look for a value in {show(collection)}")


def _numeric(value: Any) -> Any:
    """A number, with a timestamp as its milliseconds; else None."""
    return value if type(value) in NUMBERS else as_millis(value)


def _rank(value: Any) -> Decimal | None:
    """As `_numeric`, but a timestamp keeps its microseconds, since they tell which of two is the later."""
    if type(value) in NUMBERS:
        return as_decimal(value)
    moment = read_moment(value)
    return None if moment is None else _EXACT.add(epoch_millis(moment), _EXACT.divide(moment.microsecond % 1000, 1000))


def _outgrows_floats(number: Any) -> bool:
    return type(number) is Decimal or (type(number) is int and abs(number) > _LARGEST_IN_A_FLOAT)


def _ordering(symbol: str, compare: Operation) -> Operation:
    def apply(left: Any, right: Any) -> Any:
        kind = type(left)
        if kind is type(right) and kind in NUMBERS:
            return compare(left, right)
        first, second = _rank(left), _rank(right)
        if first is not None and second is not None:
            return compare(first, second)
        if kind is str and type(right) is str:
            return compare(left, right)
        raise RuleError(f"can't compare {show(left)} {symbol} {show(right)}")

    return apply


def _arithmetic(symbol: str, whole: Operation, fractional: Operation) -> Operation:
    def apply(left: Any, right: Any) -> Any:
        first, second = _numeric(left), _numeric(right)
        if first is None or second is None:
            raise RuleError(f"can't compute {show(left)} {symbol} {show(right)}")
        if not second and symbol in "/%":
            raise RuleError("division by zero")
        try:
            if type(first) is int and type(second) is int and not (symbol == "/" and first % second):
                result = whole(first, second)
                if -_LARGEST < result < _LARGEST:
                    return result
            else:
                result = fractional(as_decimal(first), as_decimal(second))
                if _outgrows_floats(first) or _outgrows_floats(second):
                    return result
                if math.isfinite(result := float(result)):
                    return result
        except ArithmeticError:
            pass
        raise RuleError(f"{show(left)} {symbol} {show(right)} is too large a number")

    return apply


def _quotient(left: Decimal, right: Decimal) -> Decimal:
    """Exact if it ends, and otherwise short enough that sums of quotients are exact."""
    quotient = _EXACT.divide(left, right)
    return quotient if len(quotient.as_tuple().digits) < DIGITS else _QUOTIENT.divide(left, right)


def _remainder(left: Decimal, right: Decimal) -> Decimal:
    """Takes the divisor's sign, as that of integers does."""
    rest = _EXACT.remainder(left, right)
    return _EXACT.add(rest, right) if rest and (rest < 0) != (right < 0) else rest


add = _arithmetic("+", operator.add, _EXACT.add)
subtract = _arithmetic("-", operator.sub, _EXACT.subtract)
less = _ordering("<", operator.lt)

OPERATIONS: dict[str, Operation] = {
    "==": equal,
    "!=": unequal,
    "<": less,
    "<=": _ordering("<=", operator.le),
    ">": _ordering(">", operator.gt),
    ">=": _ordering(">=", operator.ge),
    "-": subtract,
    "*": _arithmetic("*", operator.mul, _EXACT.multiply),
    "/": _arithmetic("/", operator.floordiv, _quotient),
    "%": _arithmetic("%", operator.mod, _remainder),
}


def member(of: Any, key: Any) -> Any:
    """`of[key]`, or null where there is no such thing."""
    if type(of) is dict:
        return None if key is None or type(key) in CONTAINERS else of.get(as_text(key))
    if type(of) is list and type(key) in NUMBERS and 0 <= key < len(of) and key == int(key):
        return of[int(key)]
    return None


def refuse_length(of: Any, key: Any) -> None:
    """Null in its place would make `lines.length == 0` a guard that never holds."""
    if (type(of) is list and key in LENGTHS) or (type(of) is str and key == "length"):
        raise RuleError(f"{show(of)} has no field `{key}`: write size(...) around it")
