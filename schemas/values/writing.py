"""Values to JSON, with notes. Nothing here promises that the JSON reads back: `Codec` checks that."""

import contextlib
import dataclasses
import enum
import json
from collections import deque
from collections.abc import Callable
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel, RootModel
from pydantic_core import core_schema, to_jsonable_python

from sagastream.schemas import fidelity
from sagastream.schemas.errors import UsageError
from sagastream.schemas.values import places, subclasses
from sagastream.schemas.values.notes import NOTE, noted, wrapped
from sagastream.schemas.values.reading import Reader
from sagastream.schemas.values.trees import Schema, Tree, assigned_fields, fields_of, members_of, serializer

Hook = Callable[[Any, Callable[[Any], Any]], Any]

_AS_THEY_ARE = frozenset({int, str, bool, type(None), float})


class Form(enum.IntEnum):
    """Ways to write a value. Each does what the one before it does and more, and is tried only if that one fails."""

    USUAL = 0
    NAMING_MEMBERS = 1  # of unions, where the reader would pick another, and the `bool` that stands for an `int`
    OMITTING_DEFAULTS = 2  # which pydantic never validates, so that they may not fit their own field
    NAMING_EVERY_MEMBER = 3  # since what stands around a union can sway the reader's pick
    NAMING_SUBCLASSES = 4  # such as a `StrEnum` under `str`


class Writer:
    def __init__(self, tree: Tree, form: Form, codec: Callable[[Any], Any], undeclared: Callable[[Any], Any]) -> None:
        self._tree, self._form, self._codec, self._undeclared = tree, form, codec, undeclared
        self._parts: dict[int, tuple[Schema, Callable[..., bytes]]] = {}
        self._namers: dict[int, Callable[[Any], Any]] = {}
        self.to_json = self._to_json(tree.root)

    def _to_json(self, part: Schema) -> Callable[..., bytes]:
        if id(part) not in self._parts:
            self._parts[id(part)] = part, serializer(self._tree.built(part, self._with_notes)).to_json
        return self._parts[id(part)][1]

    def _with_notes(self, schema: Schema) -> Any:
        kind = schema["type"]
        if kind == "any" and "serialization" not in schema:
            return {**schema, "serialization": core_schema.plain_serializer_function_ser_schema(self._undeclared)}
        keys = schema.get("keys_schema", {})
        if keys.get("serialization", {}).get("function") in (_with_zone, _naming_subclass):  # a key can't hold a note
            schema = {**schema, "keys_schema": keys["serialization"]["schema"]}
        if kind in ("set", "frozenset"):
            return _hooked(schema, _in_order)
        if kind == "int" and self._form >= Form.NAMING_MEMBERS:  # for a `bool`
            return _hooked(schema, _naming_subclass)
        if kind in subclasses.KINDS and self._form >= Form.NAMING_SUBCLASSES and not members_of(schema):
            return _hooked(schema, _naming_tuple if kind == "list" else _naming_subclass)
        if kind == "datetime":
            return _hooked(schema, _with_zone)
        if kind == "model" and not schema.get("root_model"):
            optional = {
                name: it["schema"] for name, it in fields_of(schema).items() if it["schema"]["type"] == "default"
            }
            return _hooked(schema, self._with_unset(optional)) if optional else schema
        if kind == "dataclass" and (assigned := assigned_fields(schema["cls"])):
            return _hooked({**schema, "fields": list(fields_of(schema))}, self._with_assigned(assigned))
        if self._form >= Form.NAMING_MEMBERS and members_of(schema) and "serialization" not in schema:
            union = self._tree.original(schema)
            name_member = self._namers.setdefault(id(union), self._naming(union))
            return {**schema, "serialization": core_schema.plain_serializer_function_ser_schema(name_member)}
        return schema

    def _with_unset(self, optional: dict[str, Schema]) -> Hook:
        omitted = {}
        if self._form >= Form.OMITTING_DEFAULTS:  # but for literals, which tell the members of a union apart
            fixed = {name: it for name, it in optional.items() if "default" in it and it["schema"]["type"] != "literal"}
            omitted = {name: it["default"] for name, it in fixed.items()}

        def write(model: Any, plainly: Callable[[Any], Any]) -> Any:
            written = plainly(model)
            if not isinstance(model, BaseModel) or type(written) is not dict:
                return written
            given = model.model_fields_set
            for name, default in omitted.items():
                if name not in given and fidelity.same(getattr(model, name, None), default):
                    written.pop(name, None)
            unset = [name for name in optional if name not in given and name in written]
            return noted(written, unset=unset) if unset else written

        return write

    def _with_assigned(self, assigned: dict[str, Any]) -> Hook:
        def write(value: Any, plainly: Callable[[Any], Any]) -> Any:
            written, stored = plainly(value), {}
            if not dataclasses.is_dataclass(value) or type(written) is not dict:
                return written
            for name, annotation in assigned.items():
                with contextlib.suppress(UsageError, AttributeError):  # such as a lock that `__post_init__` makes
                    stored[name] = json.loads(self._codec(annotation).draft(getattr(value, name), self._form))
            return noted(written | stored, assigned=list(stored))

        return write

    def _naming(self, union: Schema) -> Callable[[Any], Any]:
        members = members_of(union)
        readers: list[Reader] = []

        def write(value: Any) -> Any:
            name = places.member_for(self._tree, members, value) or next(iter(members))
            data = self._to_json(members[name])(value, by_alias=False, round_trip=True, warnings=False)
            written = json.loads(data)
            if not readers:
                readers.append(Reader(self._tree, union, lambda kind, data: self._codec(kind).decode(data)))
            with contextlib.suppress(Exception):
                if self._form < Form.NAMING_EVERY_MEMBER and not places.difference(
                    self._tree, members[name], value, readers[0].read(data)
                ):
                    return written
            return with_class(value, written, name) or wrapped(written, member=name)

        return write


def with_class(value: Any, written: Any, name: str) -> dict[str, Any] | None:
    """A model or a dataclass with a note that tells a union which member it is. Nothing for any other value."""
    is_object = _has_fields(value) and not isinstance(value, RootModel) and type(written) is dict
    return noted(written, **{"class": name}) if is_object else None


def _hooked(schema: Schema, hook: Hook) -> Schema:
    plainly: Any = {key: part for key, part in schema.items() if key != "ref"}
    return {**schema, "serialization": core_schema.wrap_serializer_function_ser_schema(hook, schema=plainly)}


def _in_order(value: Any, plainly: Callable[[Any], Any]) -> Any:
    written = plainly(value)
    return sorted(written, key=_place) if isinstance(value, set | frozenset) and type(written) is list else written


def _place(written: Any) -> tuple[int, Any]:
    if type(written) in (int, float) and written == written:
        return 0, written
    return (1, written) if type(written) is str else (2, json.dumps(written, sort_keys=True))


def _naming_subclass(value: Any, plainly: Callable[[Any], Any]) -> Any:
    if type(value) is bool:
        return wrapped(plainly(int(value)), member="bool")
    if description := subclasses.describe(value):
        return wrapped(plainly(value.value if isinstance(value, enum.Enum) else value), subclass=description)
    return plainly(value)


def _naming_tuple(value: Any, plainly: Callable[[Any], Any]) -> Any:
    return wrapped(plainly(list(value)), subclass=subclasses.TUPLE) if type(value) is tuple else plainly(value)


def _with_zone(moment: Any, plainly: Callable[[Any], Any]) -> Any:
    written = plainly(moment)
    if not isinstance(moment, datetime):
        return written
    if isinstance(moment.tzinfo, ZoneInfo) and moment.tzinfo.key:
        return wrapped(written, zone=moment.tzinfo.key)
    return wrapped(written, fold=1) if moment.fold and moment.tzinfo is None else written


def _has_fields(value: object) -> bool:
    return isinstance(value, BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, type))


def undeclared(value: Any, declared: Callable[[Any], Any]) -> Any:
    """What stands under no annotation, ready for pydantic. `declared` writes what is its own annotation."""
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, dict):
        written = {key: it if type(it) in _AS_THEY_ARE else undeclared(it, declared) for key, it in value.items()}
        if NOTE in written:
            raise ValueError(f"the key {NOTE} is reserved")
        if not all(type(key) is str for key in written) and len(_jsonable(dict.fromkeys(written))) < len(written):
            raise ValueError("two of its keys are the same text in JSON")
        return written
    if isinstance(value, list | tuple | deque):
        return [each if type(each) in _AS_THEY_ARE else undeclared(each, declared) for each in value]
    if isinstance(value, set | frozenset):
        return sorted((_jsonable(undeclared(each, declared)) for each in value), key=_place)
    if isinstance(value, fidelity.SECRETS):
        raise ValueError(fidelity.why_no_secret(value))
    return declared(value) if _has_fields(value) or type(value) is datetime else value


def _jsonable(value: Any) -> Any:
    return to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="strings")
