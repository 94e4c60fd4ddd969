"""A quick proof that a value reads back as it is, which saves reading it back to compare.

Only what is listed here is proved. A schema with any other type, option or function has no plain values.
"""

import math
from collections.abc import Callable
from datetime import date, datetime, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID

from pydantic_core import TzInfo

from sagastream.schemas.values.notes import NOTE
from sagastream.schemas.values.trees import CONFIG, Schema, Tree, aliases_of, assigned_fields, fields_of, members_of

Test = Callable[[Any], bool]

_EXACT = {"none": type(None), "bool": bool, "int": int, "str": str, "bytes": bytes, "uuid": UUID, "date": date}
_JSON = frozenset({type(None), bool, int, float, str})
_OF_JSON = ("none", "bool", "int", "str")
# Options that can refuse a value, but never change one.
_CONSTRAINTS = frozenset(
    "gt ge lt le multiple_of min_length max_length pattern regex_engine max_digits decimal_places allow_inf_nan "  # noqa: SIM905
    "tz_constraint now_op version strict".split()
)
_HARMLESS = frozenset(
    "type ref metadata schema schema_ref cls config fields name model_name dataclass_name computed_fields items_schema "  # noqa: SIM905
    "keys_schema values_schema extras_schema variadic_item_index choices expected members sub_type default required "
    "default_factory default_factory_takes_data validate_default validation_alias serialization_alias frozen slots "
    "kw_only init total generic_origin extra_behavior microseconds_precision title extra_fields_behavior "
    "validate_by_alias validate_by_name serialize_by_alias from_attributes hide_input_in_errors loc_by_alias".split()
).union(CONFIG)


def _never(value: object) -> bool:
    return False


class Plain:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._defined: dict[str, Test] = {}
        self.constrained = False  # then a plain value may still be refused by its reader
        self.test = self._test(tree.root)

    def _understood(self, *schemas: Schema) -> bool:
        options = {
            key for each in schemas for key, option in each.items() if option is not False or key in _CONSTRAINTS
        }
        self.constrained |= not options.isdisjoint(_CONSTRAINTS)
        return options - _CONSTRAINTS <= _HARMLESS

    def _class(self, schema: Schema) -> type | None:
        """The class whose every instance is plain here."""
        return _EXACT.get(schema["type"]) if self._understood(schema) else None

    def _test(self, schema: Schema) -> Test:
        if not self._understood(schema, schema.get("config", {})):
            return _never
        if kind := self._class(schema):
            return lambda value: type(value) is kind
        match schema["type"]:
            case "any":
                return lambda value: True
            case "float":
                return lambda value: math.isfinite(value) if type(value) is float else _is_small_int(value)
            case "decimal":
                return lambda value: type(value) is Decimal and value.is_finite()
            case "datetime":
                return _is_plain_moment
            case "literal" if all(type(each) is str for each in schema["expected"]):
                texts = frozenset(schema["expected"])
                return lambda value: type(value) is str and value in texts
            case "enum" if {type(each.value) for each in schema["members"]} in ({str}, {int}):
                members = frozenset(map(id, schema["members"]))
                return lambda value: id(value) in members
            case "default":
                return self._test(schema["schema"])
            case "nullable":
                inner = self._test(schema["schema"])
                return lambda value: value is None or inner(value)
            case "union" if all(each["type"] in _OF_JSON for each in members_of(schema).values()):
                kinds = {self._class(each) for each in members_of(schema).values()}
                bare = all(each.keys() == {"type"} for each in members_of(schema).values())
                return (lambda value: type(value) in kinds) if bare else _never
            case "definition-ref":
                return self._definition(schema["schema_ref"])
            case "list":
                item = self._test(schema["items_schema"])
                return lambda value: type(value) is list and all(map(item, value))
            case "tuple":
                return self._tuple(schema)
            case "dict" if schema["keys_schema"]["type"] in ("str", "int", "uuid", "any"):
                key, each = self._test(schema["keys_schema"]), self._test(schema["values_schema"])
                if schema["keys_schema"]["type"] == "any":
                    key = self._test({"type": "str"})
                return lambda value: (
                    type(value) is dict
                    and NOTE not in value
                    and all(map(key, value))
                    and all(map(each, value.values()))
                )
            case "typed-dict":
                return self._typed_dict(schema)
            case "model" | "dataclass":
                return self._object(schema)
        return _never

    def _definition(self, ref: str) -> Test:
        if ref not in self._defined:
            self._defined[ref] = lambda value: self._defined[ref](value)  # for where it holds itself
            self._defined[ref] = self._test(self._tree.definitions[ref])
        return self._defined[ref]

    def _tuple(self, schema: Schema) -> Test:
        items = list(map(self._test, schema["items_schema"]))
        if "variadic_item_index" in schema:
            return (lambda value: type(value) is tuple and all(map(items[0], value))) if len(items) == 1 else _never
        return lambda value: (
            type(value) is tuple
            and len(value) == len(items)
            and all(test(each) for test, each in zip(items, value, strict=True))
        )

    def _fields(self, schema: Schema) -> dict[str, Schema] | None:
        """Fields are written by name and read by alias first, so none's alias may be another's name."""
        fields = fields_of(schema)
        aliases = [(name, path) for name, field in fields.items() for path in aliases_of(field)]
        if any(path[0] in fields and path != [name] for name, path in aliases):
            return None
        return {name: field["schema"] for name, field in fields.items()} if self._understood(*fields.values()) else None

    def _typed_dict(self, schema: Schema) -> Test:
        fields = self._fields(schema)
        if fields is None:
            return _never
        tests = {name: self._test(each) for name, each in fields.items()}
        needed = {
            name for name, it in fields_of(schema).items() if it.get("required") or "default" in fields[name]["type"]
        }
        extra = self._test(schema["extras_schema"]) if "extras_schema" in schema else _never
        if any(map(aliases_of, fields_of(schema).values())):
            extra = _never

        def test(value: Any) -> bool:
            if type(value) is not dict or NOTE in value or (needed and not value.keys() >= needed):
                return False
            for name, each in value.items():  # noqa: SIM110 (a generator would double its cost)
                if type(name) is not str or not tests.get(name, extra)(each):
                    return False
            return True

        return test

    def _object(self, schema: Schema) -> Test:
        cls, inner = schema["cls"], schema["schema"]
        if inner["type"] not in ("model-fields", "dataclass-args") or not self._understood(inner):
            return _never
        fields = self._fields(schema)
        if fields is None or "allow" in (schema["config"].get("extra_fields_behavior"), inner.get("extra_behavior")):
            return _never
        if schema["type"] == "dataclass" and (schema.get("slots") or assigned_fields(cls)):
            return _never
        classes = [(name, kind) for name, each in fields.items() if (kind := self._class(each))]
        others = [(name, self._test(each)) for name, each in fields.items() if not self._class(each)]
        # `model_construct` and `model_copy` can make a model whose set fields aren't what its JSON would say.
        required = {name for name, each in fields.items() if each["type"] != "default"}
        names, is_model = set(fields), schema["type"] == "model"

        def test(value: Any) -> bool:
            if type(value) is not cls:
                return False
            if is_model and (given := value.__pydantic_fields_set__) != names and not required <= given <= names:
                return False
            held = value.__dict__
            if len(held) != len(names):
                return False
            for name, kind in classes:
                if type(held[name]) is not kind:
                    return False
            for name, other in others:  # noqa: SIM110
                if not other(held[name]):
                    return False
            return True

        return test


def is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and (type(each) in _JSON or is_json(each)) for key, each in value.items())
    return all(map(is_json, value)) if type(value) is list else type(value) in _JSON


def _is_small_int(value: Any) -> bool:
    return type(value) is int and abs(value) <= 2**53


def _is_plain_moment(value: Any) -> bool:
    if type(value) is not datetime:
        return False
    offset = value.utcoffset()
    return value.tzinfo is None or (type(value.tzinfo) in (timezone, TzInfo) and not offset.total_seconds() % 60)  # type: ignore[union-attr]
