"""An annotation's core schema, which is the tree that pydantic builds its validators and serializers from."""

import contextlib
import dataclasses
import typing
from collections.abc import Callable, Sequence
from typing import Any

import pydantic
from pydantic_core import SchemaSerializer, SchemaValidator, core_schema

Schema = dict[str, Any]

# By default pydantic refuses bytes that aren't UTF-8, and writes NaN as null.
CONFIG: core_schema.CoreConfig = {"ser_json_bytes": "base64", "val_json_bytes": "base64", "ser_json_inf_nan": "strings"}
ANY_SEQUENCE = "sagastream.sequence"  # in the metadata of a list that stands for a tuple too


def rewritten(node: Any, change: Callable[[Schema], Any]) -> Any:
    """A copy of a schema with `change` applied to each schema in it, innermost first, inside users' models too."""
    if type(node) in (list, tuple):
        return type(node)(rewritten(part, change) for part in node)
    if type(node) is not dict:
        return node
    if not isinstance(node.get("type"), str):
        return {name: rewritten(part, change) for name, part in node.items()}
    opaque = ("default", "metadata", "config", "expected", "members", "custom_error_context")
    return change({name: part if name in opaque else rewritten(part, change) for name, part in node.items()})


# Without `_use_prebuilt=False`, pydantic would use a model's own validator and serializer and ignore our changes to
# its schema. The argument is private, so pyproject.toml caps pydantic's version.
def validator(schema: Any) -> SchemaValidator:
    return SchemaValidator(schema, CONFIG, _use_prebuilt=False)


def serializer(schema: Any) -> SchemaSerializer:
    return SchemaSerializer(schema, CONFIG, _use_prebuilt=False)


def fields_of(schema: Schema) -> dict[str, Schema]:
    """Of a model, dataclass, TypedDict or NamedTuple, by name."""
    while "schema" in schema and schema["type"] not in ("model-fields", "dataclass-args"):
        schema = schema["schema"]
    fields = schema.get("fields", {})
    return fields if isinstance(fields, dict) else {each["name"]: each for each in fields}


def aliases_of(field: Schema) -> list[list[Any]]:
    """The paths at which a field may be sent, besides its name."""
    alias = field.get("validation_alias")
    if not alias:
        return []
    return [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]


def members_of(schema: Schema) -> dict[str, Schema]:
    """A union's members by the name that a note gives them, or nothing if this is no union."""
    if ANY_SEQUENCE in schema.get("metadata", ()):
        listed = {key: part for key, part in schema.items() if key not in ("metadata", "ref", "serialization")}
        return {
            "list": listed,
            "tuple": {**listed, "type": "tuple", "items_schema": [listed["items_schema"]], **_VARIADIC},
        }
    return dict(zip(schema.get("metadata", {}).get(_NAMES, ()), _choices(schema), strict=False))


_VARIADIC = {"variadic_item_index": 0}
_NAMES = "sagastream.members"
_ORIGINAL = "sagastream.union"


def _choices(schema: Schema) -> list[Schema]:
    return [each[0] if isinstance(each, tuple) else each for each in schema["choices"]] if _is_union(schema) else []


def _is_union(schema: Schema) -> bool:
    return bool(schema["type"] == "union")


def assigned_fields(cls: type) -> dict[str, Any]:
    """The annotations of a dataclass's `init=False` fields, which pydantic doesn't read."""
    fields = {each.name: each.type for each in dataclasses.fields(cls) if not each.init}
    hints = {}
    if fields:
        with contextlib.suppress(NameError):
            hints = typing.get_type_hints(cls, include_extras=True)
    return {name: hints.get(name, Any if isinstance(kind, str) else kind) for name, kind in fields.items()}


class Tree:
    """A schema with every field stored, and its definitions at hand, so that any part of it can be built alone."""

    def __init__(self, annotation: Any, as_plain: Callable[[Any], Any]) -> None:
        self.as_plain = as_plain  # what a value becomes under `Any`
        whole = typing.cast(Schema, pydantic.TypeAdapter(annotation).core_schema)
        self.definitions: dict[str, Schema] = {each["ref"]: each for each in whole.get("definitions", ())}
        self._unions: list[Schema] = []
        self.strict = False  # anywhere in it
        self.generates = False  # whether it has a `default_factory`
        self.kinds: set[str] = set()
        self.aliases: dict[str, list[str]] = {}
        self._checkers: dict[int, tuple[Schema, SchemaValidator]] = {}
        whole = rewritten(whole, self._prepare)
        self.definitions = {each["ref"]: each for each in whole.get("definitions", ())}
        self.root: Schema = whole["schema"] if whole["type"] == "definitions" else whole

    def _prepare(self, schema: Schema) -> Schema:
        kind = schema["type"]
        schema.pop("serialization_exclude", None)
        schema.pop("serialization_exclude_if", None)
        if schema.get("serialization") == {"type": "any"}:  # `SerializeAsAny`, which would pass our notes by
            del schema["serialization"]
        if kind in ("model", "dataclass", "typed-dict"):
            schema["config"] = {**schema.get("config", {}), **CONFIG}
            for name, field in fields_of(schema).items():
                self.aliases.setdefault(name, []).extend(path[0] for path in aliases_of(field) if len(path) == 1)
        if kind == "model" and schema["config"].get("extra_fields_behavior") == "allow":
            inner = schema
            while "schema" in inner:
                inner = inner["schema"]
            if inner["type"] == "model-fields":
                inner.setdefault("extras_schema", {"type": "any"})
        if kind == "typed-dict" and schema.get("extra_behavior") == "allow":
            schema.setdefault("extras_schema", {"type": "any"})
        if kind == "generator" or (kind == "json-or-python" and _is_sequence(schema["python_schema"])):
            items = schema.get("json_schema", schema).get("items_schema", {"type": "any"})
            kept: Schema = {key: schema[key] for key in ("ref", "min_length", "max_length") if key in schema}
            schema = {"type": "list", "items_schema": items, "metadata": {ANY_SEQUENCE: True}, **kept}
            self.kinds.add("union")
        if _is_union(schema):
            names = list(map(self._name, _choices(schema)))
            unique = [
                f"{name} {seen + 1}" if (seen := names[:at].count(name)) else name for at, name in enumerate(names)
            ]
            schema["metadata"] = {_NAMES: unique}
        self.kinds.add(kind)
        self.generates |= "default_factory" in schema
        self.strict |= bool(schema.get("strict") or schema.get("config", {}).get("strict"))
        if members_of(schema):
            schema["metadata"][_ORIGINAL] = len(self._unions)
            self._unions.append(schema)
        return schema

    def original(self, union: Schema) -> Schema:
        """A union as it was before `built` changed its members."""
        return self._unions[int(union["metadata"][_ORIGINAL])]

    def holds_any(self, part: Schema) -> bool:
        """Outside the classes that it names, since a value of one of those is no other member's."""
        part = self.resolved(part)
        keys = () if "cls" in part else ("schema", "items_schema", "keys_schema", "values_schema")
        inside: list[Any] = [part.get(key) for key in keys] + _choices(part)
        inside = [it for each in inside if each for it in (each if isinstance(each, list) else [each])]
        return part["type"] == "any" or any(self.holds_any(it) for it in inside if it["type"] != "definition-ref")

    def _name(self, schema: Schema) -> str:
        """Stored in notes, so it mustn't depend on the process, nor on a member's place in its union."""
        schema = self.resolved(schema)
        if "cls" in schema:
            return str(getattr(schema["cls"], "__name__", schema["type"]))
        for key in ("schema", "strict_schema", "python_schema"):
            if key in schema:
                return self._name(schema[key])
        items: Any = schema.get("items_schema", schema.get("values_schema", []))
        inside = [each for each in (items if isinstance(items, list) else [items]) if each["type"] != "definition-ref"]
        return f"{schema['type']}[{', '.join(map(self._name, inside))}]" if inside else str(schema["type"])

    def resolved(self, schema: Schema) -> Schema:
        return self.definitions.get(schema["schema_ref"], schema) if schema["type"] == "definition-ref" else schema

    def built(self, part: Schema, *changes: Callable[[Schema], Any]) -> Any:
        whole: Any = part
        if self.definitions:
            whole = {"type": "definitions", "schema": part, "definitions": list(self.definitions.values())}
        for change in changes:
            whole = rewritten(whole, change)
        return whole

    def strictly(self, part: Schema, value: object) -> Any:
        """The value as that part of the schema takes it without conversion, or else an error."""
        if id(part) not in self._checkers:
            self._checkers[id(part)] = part, validator(self.built(part, spelled_out))
        return self._checkers[id(part)][1].validate_python(value, strict=True, by_alias=True, by_name=True)


def spelled_out(schema: Schema) -> Schema:
    """A `Sequence` as the union that it stands for."""
    if ANY_SEQUENCE not in schema.get("metadata", ()):
        return schema
    union = core_schema.union_schema(list(members_of(schema).values()), ref=schema.get("ref"))
    return dict(union)


def _is_sequence(schema: Schema) -> bool:
    return bool(schema.get("steps", [schema])[0].get("cls") in (Sequence, typing.Sequence))
