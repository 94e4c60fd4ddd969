"""Everyday subclasses, such as a `StrEnum` under `str`, and a tuple under `list`. A note brings each back as it was.

A note can't make its reader import a module, or build any class but an enum, a named tuple or a standard dictionary. A
reader that lacks the class gets the equal value of the annotated type.
"""

import contextlib
import enum
import functools
import sys
from collections import Counter, OrderedDict, defaultdict
from decimal import Decimal
from typing import Any

KINDS = frozenset({"str", "int", "float", "list", "tuple", "dict"})  # of the schemas that they may stand under
TUPLE = {"name": "tuple"}

_FACTORIES = {kind.__name__: kind for kind in (list, dict, set, int, float, str, bool, Decimal)}
_DICTIONARIES: dict[str, Any] = {"dict": dict, "OrderedDict": OrderedDict, "Counter": Counter}


def describe(value: Any) -> dict[str, str]:
    """What `restore` needs to make this value from its equal of the annotated type. Empty for any other value."""
    kind = type(value)
    if _is_enum(kind) or _is_named_tuple(kind):
        return {"name": _name(kind)}
    if kind is defaultdict and value.default_factory in _FACTORIES.values():
        description = {"factory": value.default_factory.__name__}
    elif kind in _DICTIONARIES.values():
        description = {} if kind is dict else {"name": kind.__name__}
    else:
        return {}
    keys = set(map(type, value))
    return description | {"keys": _name(*keys)} if len(keys) == 1 and _is_enum(*keys) else description


def restore(value: Any, description: dict[str, str]) -> Any:
    name = description.get("name", "")
    if type(value) is list and description == TUPLE:
        return tuple(value)
    if type(value) is dict:
        if keys := description.get("keys"):
            value = {restore(key, {"name": keys}): each for key, each in value.items()}
        if factory := _FACTORIES.get(description.get("factory", "")):
            return defaultdict(factory, value)
        return _DICTIONARIES.get(name, dict)(value)
    with contextlib.suppress(LookupError, TypeError, ValueError):  # the class isn't here, or has changed since
        kind = _defined(name)
        restored = kind(value) if _is_enum(kind) else kind._make(value) if _is_named_tuple(kind) else value
        if restored == value:
            return restored
    return value


def kept(given: Any, converted: Any) -> Any:
    """A value that pydantic has converted, with the subclasses back that it took off on the way."""
    if type(given) is bool and type(converted) is int:
        return given
    if isinstance(given, dict) and type(converted) is dict and given.keys() == converted.keys():
        converted = {key: kept(given[key], each) for key, each in converted.items()}
    elif isinstance(given, list | tuple) and type(converted) in (list, tuple) and len(given) == len(converted):
        converted = (tuple if type(given) is tuple else type(converted))(map(kept, given, converted))
    return restore(converted, description) if (description := describe(given)) else converted


def _is_enum(kind: type) -> bool:
    return issubclass(kind, enum.Enum) and issubclass(kind, str | int | float)


def _is_named_tuple(kind: type) -> bool:
    return tuple in kind.__bases__ and "_make" in vars(kind)


def _name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _defined(name: str) -> Any:
    module, path = name.split(":")
    return functools.reduce(lambda owner, part: vars(owner)[part], path.split("."), sys.modules[module])
