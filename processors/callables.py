"""What users register: functions, bound methods, partials and callable objects. And how to find one again."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_MOST_WRAPPERS = 8


class ByFunction(Generic[T]):
    """A mapping. Each `obj.method` is a new object, so keys go by equality; those that can't be hashed, by identity."""

    def __init__(self) -> None:
        self._values: dict[Hashable, T] = {}
        self._unhashable: list[tuple[object, T]] = []

    def get(self, function: object) -> T | None:
        try:
            return self._values.get(function)
        except TypeError:
            return next((value for each, value in reversed(self._unhashable) if each is function), None)

    def put(self, function: object, value: T) -> None:
        try:
            self._values[function] = value
        except TypeError:
            self._unhashable.append((function, value))

    def values(self) -> list[T]:
        return [*self._values.values(), *(value for _, value in self._unhashable)]


def _past_partials(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    return function


def name_of(function: object) -> str:
    inner = _past_partials(function)
    name = getattr(function, "__name__", None) or getattr(inner, "__name__", None)
    return name if isinstance(name, str) else type(inner).__name__


def is_async(function: Callable[..., Any]) -> bool:
    inner = _past_partials(function)
    return inspect.iscoroutinefunction(inner) or inspect.iscoroutinefunction(type(inner).__call__)


def lacks_instance(function: object) -> bool:
    """Whether it is a method as its class has it. One that annotates `self` takes that as an ordinary argument."""
    if isinstance(function, classmethod):
        return True
    if not inspect.isfunction(function) or function.__qualname__.rpartition(".")[0].rpartition(".")[2] in (
        "",
        "<locals>",
    ):
        return False
    first = next(iter(inspect.signature(function).parameters.values()), None)
    return first is not None and first.name in ("self", "cls") and first.annotation is first.empty


def without_given_keywords(function: Callable[..., Any]) -> Callable[..., Any] | None:
    """For a partial that gives keywords: one whose signature no longer offers them."""
    if not (isinstance(inner := inspect.unwrap(function), functools.partial) and inner.keywords):
        return None
    whole, bare = inspect.signature(inner), functools.partial(inner)
    rest = [each for name, each in whole.parameters.items() if name not in inner.keywords]
    bare.__signature__ = whole.replace(parameters=rest)  # type: ignore[attr-defined]
    return bare


def wrapped_by(function: object, depth: int = _MOST_WRAPPERS) -> Iterator[object]:
    """What it may be a wrapper of, outermost first, whether or not its decorators used `functools.wraps`."""
    held: dict[str, object] = {}
    if (declared := getattr(function, "__wrapped__", None)) is not None:
        held[""] = declared
    elif isinstance(function, functools.partial):
        held[""] = function.func
    elif inspect.isfunction(function):
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # the variable has no value yet
                held[name] = cell.cell_contents
    elif callable(function) and not (inspect.isroutine(function) or inspect.isclass(function)):
        held |= getattr(function, "__dict__", {})
    for name, each in held.items():
        # Ordinary code knows a function by its own name. A decorator knows it by a parameter's.
        if depth and callable(each) and name != name_of(each):
            yield each
            yield from wrapped_by(each, depth - 1)
