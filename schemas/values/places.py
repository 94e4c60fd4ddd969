"""Which part of an annotation a part of a value stands under, and so whether a change to it counts."""

import contextlib
from typing import Any

from pydantic import BaseModel

from sagastream.schemas import fidelity
from sagastream.schemas.fidelity import KEY, Change
from sagastream.schemas.values.trees import Schema, Tree, fields_of, members_of

_HOLDS = {"str": str, "int": int, "float": float, "list": list, "dict": dict, "typed-dict": dict}


def difference(tree: Tree, part: Schema, written: Any, read: Any, *, converting: bool = False) -> Change | None:
    """The first change to anything annotated. `converting` allows for validators, and for JSON that stands for more."""
    for change in fidelity.changes(written, read, converting=converting):
        if change.converted and "union" not in tree.kinds:
            continue
        schema, as_it_is = _place(tree, part, change)
        unannotated = schema is not None and schema["type"] == "any" and "serialization" not in schema
        if unannotated and (converting or _is_plain_form(tree, change)):
            continue
        if as_it_is or not change.converted:
            return change
    return None


def _is_plain_form(tree: Tree, change: Change) -> bool:
    """Under `Any` a value may turn into its plain JSON, but into nothing else."""
    if any(key is KEY or isinstance(container, set | frozenset) for container, key in change.path):
        return True  # these are paired by guess, and a loss shows in their number
    return fidelity.same(tree.as_plain(change.written), change.read)


def member_for(tree: Tree, choices: dict[str, Schema], value: Any) -> str | None:
    """The member of a union that takes a value as it is. One without `Any` comes first, since it keeps the types."""
    taken = []
    for name, member in choices.items():
        with contextlib.suppress(Exception):
            if fidelity.same(value, tree.strictly(member, value)):
                if not tree.holds_any(member):
                    return name
                taken.append(name)
    return min(taken, key=lambda name: name == "any", default=None)


def _place(tree: Tree, schema: Schema | None, change: Change) -> tuple[Schema | None, bool]:
    """The schema at the change, or the `Any` on the way to it; and whether a union takes that value as it is."""
    path, as_it_is = change.path, False
    while schema is not None and (kind := (schema := tree.resolved(schema))["type"]) != "any":
        if kind in ("union", "tagged-union"):
            choices = members_of(schema) or {str(tag): each for tag, each in schema["choices"].items()}
            name = member_for(tree, choices, path[0][0] if path else change.written)
            # A text that is too long for the union's `str` is still a text, and must not become its `bytes`.
            as_it_is = name is not None or (
                not path and any(_holds(tree, it, change.written) for it in choices.values())
            )
            # A value that no member takes, since it breaks a constraint, still stands under its own class.
            own = (it for it in choices.values() if path and tree.resolved(it).get("cls") is type(path[0][0]))
            schema = choices.get(name or "") or next(own, None)
        elif kind == "model" and schema.get("root_model") and path:
            schema, path = schema["schema"] if path[0][1] == "root" else None, path[1:]
        elif kind == "lax-or-strict" and not path:  # one type, such as `Path`, whatever unions it is built from
            break
        elif kind not in ("model", "dataclass") and (inner := schema.get("schema") or schema.get("lax_schema")):
            schema = inner
        elif path:
            schema, path = _member_schema(schema, *path[0]), path[1:]
        else:
            break
    return schema, as_it_is


def _holds(tree: Tree, schema: Schema, value: Any) -> bool:
    """Whether the value is of this member's type, whatever its constraints say."""
    schema = tree.resolved(schema)
    inside = [schema["schema"]] if "schema" in schema and "cls" not in schema else members_of(schema).values()
    return _HOLDS.get(schema["type"]) is type(value) or any(_holds(tree, each, value) for each in inside)


def _member_schema(schema: Schema, container: Any, key: Any) -> Schema | None:
    if "keys_schema" in schema:
        return schema.get("keys_schema" if key is KEY else "values_schema")
    if "items_schema" in schema:
        items, rest = schema["items_schema"], schema.get("variadic_item_index")
        if not isinstance(items, list):
            return items  # type: ignore[no-any-return]
        at = key if rest is None or type(key) is not int else min(key, rest)
        return items[at] if type(at) is int and at < len(items) else None
    fields = fields_of(schema)
    if schema["type"] == "named-tuple" and type(key) is int:
        key = dict(enumerate(fields)).get(key)
    if key in fields:
        return fields[key]["schema"]  # type: ignore[no-any-return]
    if key is KEY or (isinstance(container, BaseModel) and key not in (container.model_extra or ())):
        return None
    while "schema" in schema:
        schema = schema["schema"]
    return schema.get("extras_schema")
