"""Whether a value came back as it was written: equal, and with the same types throughout."""

import contextlib
import dataclasses
import enum
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from datetime import datetime, time, timezone
from typing import Any, NamedTuple

from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic_core import TzInfo

from sagastream.schemas.values.sets import StableFrozenSet, StableSet

SECRETS = (Secret, SecretStr, SecretBytes)

KEY = object()  # in a path, one of a mapping's keys
_ABSENT = object()
_SCALARS = frozenset({type(None), bool, int, str, bytes})
_CONVERTIBLE = (type(None), int, float, str, list, dict)  # not bool, which is an int already
_STANDS_FOR: dict[type, type] = {StableSet: set, StableFrozenSet: frozenset}

Path = tuple[tuple[Any, Any], ...]  # each container on the way, and the name, index or key that leads on from it


class Change(NamedTuple):
    path: Path
    what: str
    written: Any = None
    read: Any = None
    converted: bool = False  # from JSON that may stand for another type

    def __str__(self) -> str:
        names = [(container, key) for container, key in self.path if not isinstance(container, RootModel)]
        return f"{'.'.join(_shown(*each) for each in names) or 'it'} {self.what}"


def _shown(container: Any, key: Any) -> str:
    if key is KEY:
        return "(a key)"
    return str(container._fields[key] if isinstance(container, tuple) and hasattr(container, "_fields") else key)[:100]


def why_no_secret(value: object) -> str:
    return f"a {type(value).__name__} would be readable in topics; let the action look the secret up"


def same(written: Any, read: Any) -> bool:
    return next(_changes(written, read, (), converting=False), None) is None


def changes(written: Any, read: Any, *, converting: bool = False) -> Iterator[Change]:
    """`converting` allows for validators, which may give another value of the same type."""
    return _changes(written, read, (), converting=converting)


def may_hold_more(given: Any, converted: Any) -> bool:
    """Whether a conversion may have ignored keys that are worth storing. What an object has besides is left behind."""
    found = list(changes(given, converted, converting=True))
    return not same(given, converted) and not any(_read_off(each.written, each.read) for each in found)


def _read_off(given: Any, made: Any) -> bool:
    """Whether a model was made from another object's attributes, as `from_attributes` asks."""
    asks = isinstance(made, BaseModel) and made.model_config.get("from_attributes", False)
    return asks and not isinstance(given, (dict, _class(made)))


def members(value: Any) -> dict[Any, Any] | None:
    """What a container holds, by name, index or key."""
    if type(value) is dict:
        return value
    if type(value) is list:
        return dict(enumerate(value))
    if isinstance(value, BaseModel):
        fields = type(value).__pydantic_fields__
        held = {name: each for name, each in vars(value).items() if name in fields}
        return held | (value.model_extra or {}) | (value.__pydantic_private__ or {})
    if dataclasses.is_dataclass(value) and not isinstance(value, type | enum.Enum):
        return {
            it.name: each
            for it in dataclasses.fields(value)
            if (each := getattr(value, it.name, _ABSENT)) is not _ABSENT
        }
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | deque | set | frozenset) and not isinstance(value, enum.Enum):
        return dict(enumerate(value))
    return None


def unstorable_in(value: Any, path: Path = ()) -> Change | None:
    """A secret, or an iterator, which is empty once it has been looked at."""
    if isinstance(value, SECRETS):
        return Change(path, f"is secret: {why_no_secret(value)}")
    if (held := members(value)) is None:
        return Change(path, "is an iterator: make it a list") if isinstance(value, Iterator) else None
    for key, each in held.items():
        if type(key) not in _SCALARS and (found := unstorable_in(key, (*path, (value, KEY)))):
            return found
        if type(each) not in _SCALARS and (found := unstorable_in(each, (*path, (value, key)))):
            return found
    return None


def listed(value: Any) -> Any:
    """With a list for each iterator in plain containers, so that the value can be looked at more than once."""
    if type(value) is dict:
        return {key: each if type(each) in _SCALARS else listed(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)([each if type(each) in _SCALARS else listed(each) for each in value])
    return list(map(listed, value)) if hasattr(type(value), "__next__") else value


def _class(value: Any) -> type:
    """`Box[int]` and `Box` are one class, as they are to `==`."""
    kind = type(value)
    generic = getattr(kind, "__pydantic_generic_metadata__", None)
    return (generic and generic["origin"]) or _STANDS_FOR.get(kind, kind)


def _changes(written: Any, read: Any, path: Path, *, converting: bool) -> Iterator[Change]:
    if written is read:
        return
    if type(written) is int and type(read) is float:
        if written != read:
            yield Change(path, "is an int that a float can't hold", written, read)
    elif (kind := _class(written)) is not _class(read):
        converted = converting and (kind in _CONVERTIBLE or _read_off(written, read))
        yield Change(
            path, f"is a {kind.__name__} but reads back as a {_class(read).__name__}", written, read, converted
        )
        if converted and not isinstance(read, set | frozenset) and (held := members(written)):
            within = _changes_within(written, held, members(read) or {}, path, converting=True)
            yield from (each for each in within if not (isinstance(read, BaseModel) and _as_a_model_takes_it(each)))
    elif (held := None if kind in _SCALARS else members(written)) is not None:
        yield from _container_changes(written, read, held, path, converting=converting)
    elif not converting and (what := _leaf_change(written, read)):
        yield Change(path, what, written, read)


def _as_a_model_takes_it(change: Change) -> bool:
    """A model's own constructor turns a `StrEnum` into a `str` too, and a tuple into a list."""
    given, kind = change.written, type(change.read)
    if type(given) is tuple:
        return kind is list
    return type(given) is not kind and isinstance(given, kind) and given == change.read


def _container_changes(
    written: Any, read: Any, held: dict[Any, Any], path: Path, *, converting: bool
) -> Iterator[Change]:
    arrived = members(read) or {}
    if isinstance(written, set | frozenset):
        held, arrived = _paired(written, read)
    elif isinstance(written, Mapping) and not (held.keys() == arrived.keys() and _all_text(held, arrived)):
        keys, now = _paired(written, read)
        for at in keys.keys() & now.keys():
            yield from _changes(keys[at], now[at], (*path, (written, KEY)), converting=converting)
        renamed = {now[at]: keys[at] for at in keys.keys() & now.keys()}
        arrived = {renamed.get(key, key): each for key, each in arrived.items()}
    elif dataclasses.is_dataclass(written):  # such as a lock, which `__post_init__` makes anew and `==` ignores
        for field in dataclasses.fields(written):
            if not field.init and not field.compare and not _has_equality(held.get(field.name)):
                held.pop(field.name, None)
                arrived.pop(field.name, None)
    yield from _changes_within(written, held, arrived, path, converting=converting)
    if converting and not isinstance(written, Mapping):
        return
    for name in [name for name in held if name not in arrived]:
        yield Change(path, f"loses {name!r:.100} once stored", written, read)
    if converting:
        return
    for name in [name for name in arrived if name not in held]:
        yield Change(path, f"gains {name!r:.100} once stored", written, read)
    if isinstance(written, BaseModel) and not isinstance(written, RootModel):
        for name in sorted(written.model_fields_set ^ read.model_fields_set):
            yield Change(path, f"doesn't keep whether {name} was set", written, read)
    elif isinstance(written, defaultdict) and written.default_factory is not read.default_factory:
        yield Change(path, "reads back with another default_factory", written, read)
    elif isinstance(written, deque) and written.maxlen != read.maxlen:
        yield Change(path, "reads back with another maxlen", written, read)


def _has_equality(value: object) -> bool:
    return value is None or any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])


def _all_text(*mappings: dict[Any, Any]) -> bool:
    return all(type(key) is str for each in mappings for key in each)


def _changes_within(
    container: Any, held: dict[Any, Any], arrived: dict[Any, Any], path: Path, *, converting: bool
) -> Iterator[Change]:
    for name, each in held.items():
        now = arrived.get(name, _ABSENT)
        if now is not _ABSENT and not (type(each) in _SCALARS and type(each) is type(now) and each == now):
            yield from _changes(each, now, (*path, (container, name)), converting=converting)


def _paired(written: Any, read: Any) -> tuple[dict[int, Any], dict[int, Any]]:
    """The members of two sets or the keys of two mappings, numbered so that equal ones have the same number."""
    numbers = {each: number for number, each in enumerate(written)}
    arrived = {numbers[each]: each for each in read if each in numbers}
    spare = [number for number in numbers.values() if number not in arrived]
    held = {number: each for each, number in numbers.items()}
    others = [each for each in read if each not in numbers]
    if isinstance(written, set | frozenset):  # what holds NaN is equal to nothing, so its text has to do
        spare.sort(key=lambda number: repr(held[number]))
        others.sort(key=repr)
    spare += range(len(held), len(held) + len(others))
    return held, arrived | dict(zip(spare, others, strict=False))


def _leaf_change(written: Any, read: Any) -> str | None:
    if isinstance(written, datetime | time):
        if _zone(written) != _zone(read):
            return "loses its time zone: only an offset is kept, or the ZoneInfo of a datetime that isn't a key"
        # By the clock's face, since `==` is never true across zones in the hour that a clock change repeats.
        return None if _face(written) == _face(read) else "reads back as another value"
    with contextlib.suppress(Exception):  # `==` may raise, or give no single answer
        if written is read or written == read or (type(written) is float and written != written and read != read):
            return None
    if type(written) not in (*_SCALARS, float):
        with contextlib.suppress(Exception):  # it has no `==` of its own, or holds NaN: compare what pickle would keep
            if same(*(_state(each) for each in (written, read))):
                return None
    return "reads back as another value"


def _state(value: Any) -> list[Any]:
    return [list(part) if isinstance(part, Iterator) else part for part in value.__reduce_ex__(4)[1:]]


def _zone(moment: datetime | time) -> Any:
    """Nothing for a fixed offset, whichever class holds it."""
    zone = moment.tzinfo
    fixed = (
        zone is None
        or type(zone) in (timezone, TzInfo)
        or (not hasattr(zone, "key") and zone.utcoffset(None) is not None)
    )
    return None if fixed else getattr(zone, "key", None) or id(zone)


def _face(moment: datetime | time) -> tuple[Any, ...]:
    fold = moment.fold if isinstance(moment, datetime) and moment.tzinfo is None else 0
    return moment.replace(tzinfo=None), moment.utcoffset(), fold
