"""The language's functions of plain values. `map`, `isnull` and `coalesce` are compiled with the expressions."""

import functools
import hashlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from sagastream.processors.entities import values
from sagastream.processors.entities.dates import format_moment
from sagastream.processors.entities.types import timestamp_moment
from sagastream.processors.entities.values import NUMBERS, RuleError, as_text, show

_LONGEST_JOIN = 64 << 20


def items_of(what: str, value: Any) -> list[Any]:
    """A list, for which null stands as an empty one."""
    if type(value) is list:
        return value
    if value is None:
        return []
    raise RuleError(f"{what} needs a list, not {show(value)}")


def _candidates(arguments: tuple[Any, ...]) -> Any:
    return arguments[0] if len(arguments) == 1 and type(arguments[0]) is list else arguments


def _min(*arguments: Any) -> Any:
    return functools.reduce(lambda low, it: it if values.less(it, low) else low, _candidates(arguments) or [None])


def _max(*arguments: Any) -> Any:
    return functools.reduce(lambda top, it: it if values.less(top, it) else top, _candidates(arguments) or [None])


def _floor(number: Any) -> int:
    if type(number) not in NUMBERS:
        raise RuleError(f"floor needs a number, not {show(number)}")
    return int(math.floor(number))  # noqa: RUF046 (for the type checker)


def _size(value: Any) -> int:
    if value is not None and type(value) not in (list, dict, str):
        raise RuleError(f"size needs a list, an object or text, not {show(value)}")
    return len(value or ())


def _sum(items: Any) -> Any:
    return functools.reduce(values.add, items_of("sum", items), 0)


def _concat(*parts: Any) -> str:
    return "".join(map(as_text, parts))


def _join(items: Any, separator: Any = ",") -> str:
    parts, between = items_of("join", items), as_text(separator)
    if len(parts) * len(between) > _LONGEST_JOIN:
        raise RuleError(f"join would make over {_LONGEST_JOIN} characters")
    return between.join(map(as_text, parts))


def _hash(*parts: Any) -> str:
    return hashlib.sha256("\0".join(map(as_text, parts)).encode()).hexdigest()


def _shard(value: Any, count: Any) -> int:
    if type(count) is not int or count < 1:
        raise RuleError(f"shard needs a positive whole number of shards, not {show(count)}")
    return int(_hash(value)[:16], 16) % count


def _format_date(timestamp: Any, pattern: Any = "yyyy-MM-dd") -> str:
    if values.as_millis(timestamp) is None or type(pattern) is not str:
        raise RuleError(f"format_date needs a timestamp and a pattern, not {show(timestamp)} and {show(pattern)}")
    return format_moment(timestamp_moment(timestamp), pattern)


class Function(NamedTuple):
    apply: Callable[..., Any]
    fewest: int
    most: float
    usage: str


FUNCTIONS = {
    "min": Function(_min, 1, math.inf, "min(a, b, ...) or min(list)"),
    "max": Function(_max, 1, math.inf, "max(a, b, ...) or max(list)"),
    "floor": Function(_floor, 1, 1, "floor(number)"),
    "size": Function(_size, 1, 1, "size(list)"),
    "sum": Function(_sum, 1, 1, "sum(list)"),
    "contains": Function(values.contains, 2, 2, "contains(list, value)"),
    "concat": Function(_concat, 1, math.inf, "concat(a, b, ...)"),
    "join": Function(_join, 1, 2, "join(list, separator)"),
    "hash": Function(_hash, 1, math.inf, "hash(value)"),
    "shard": Function(_shard, 2, 2, "shard(value, count)"),
    "format_date": Function(_format_date, 1, 2, "format_date(timestamp, 'yyyy-MM-dd')"),
}
