"""A path that a rule writes: how to reach it in an entity, and what may be put there."""

from collections.abc import Callable
from typing import Any

from sagastream.processors.entities.language.fields import Keys
from sagastream.processors.entities.model import State
from sagastream.processors.entities.rules import Frame
from sagastream.processors.entities.types import Misfit
from sagastream.processors.entities.values import RuleError, show


class Items:
    """A list, reached with a path's keys as an object is."""

    def __init__(self, items: list[Any]) -> None:
        self._items = items

    def _has(self, key: str) -> bool:
        return key.isdecimal() and len(key) < 10 and int(key) < len(self._items)

    def get(self, key: str) -> Any:
        return self._items[int(key)] if self._has(key) else None

    def pop(self, key: str, default: None) -> Any:
        return self._items.pop(int(key)) if self._has(key) else default

    def __setitem__(self, key: str, value: Any) -> None:
        if not self._has(key):
            raise RuleError(f"a list of {len(self._items)} has no item `{key}`")
        self._items[int(key)] = value


def look(values: Any, keys: Keys) -> Any:
    """What is at a path, or null. It creates nothing."""
    for key in keys:
        values = values.get(key) if type(values) is dict else Items(values).get(key) if type(values) is list else None
    return values


def holder(keys: Keys) -> Callable[[Frame], Any]:
    """Reaches the object or list at a path in order to write in it, and creates the objects that are missing."""

    def reach(frame: Frame) -> Any:
        frame.wrote = True
        values: Any = frame.state
        for key in keys:
            inner = values.get(key)
            if type(inner) is not dict:
                if inner is None:
                    inner = values[key] = {}
                elif type(inner) is list:
                    inner = Items(inner)
                else:
                    raise RuleError(f"`{key}` holds {show(inner)}, so nothing can be written beneath it")
            values = inner
        return values

    if len(keys) != 2:
        return reach
    first, second = keys

    def reach_existing(frame: Frame) -> Any:
        """Without the loop, for the depth at which sagas keep their objects."""
        try:
            inner = frame.state[first][second]
        except (KeyError, TypeError):
            inner = None
        frame.wrote = True
        return inner if type(inner) is dict else reach(frame)

    return reach_existing


def fitter(state: State, keys: Keys) -> tuple[type | None, Callable[[Any], Any]]:
    """The Python type that fits a path as it is, and what fits the rest."""
    kind, name = state.type.at(keys), "/" + "/".join(keys)

    def fit(value: Any) -> Any:
        if kind is None:
            raise Misfit("lies beneath a field that is declared to hold no such thing", name)
        return kind.fit_at(name, value)

    return kind.plain if kind else None, fit
