"""Changes to pydantic's schemas, and a check, so that a stored value reads back as it was written."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, NoReturn

import msgspec
from pydantic import BaseModel
from pydantic_core import core_schema

# By default pydantic refuses bytes that aren't UTF-8, and writes NaN as null.
CONFIG: core_schema.CoreConfig = {"ser_json_bytes": "base64", "val_json_bytes": "base64", "ser_json_inf_nan": "strings"}


class StableSet(set[Any]):
    """Iterates in the same order in every process, which a set of texts doesn't. A replay depends on that."""

    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__(), key=repr))

    def __repr__(self) -> str:
        return repr(set(super().__iter__()))


class StableFrozenSet(frozenset[Any]):
    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__(), key=repr))

    def __repr__(self) -> str:
        return repr(frozenset(super().__iter__()))


_STABLE = {"set": StableSet, "frozenset": StableFrozenSet}


def _refuse_secret(value: object) -> NoReturn:
    raise ValueError(f"a {type(value).__name__} would be readable in topics; let the action look the secret up")


def rewritten(node: Any, change: Callable[[dict[str, Any]], Any]) -> Any:
    """A copy of a core schema with `change` applied to each schema in it, inside users' models too."""
    if type(node) in (list, tuple):
        return type(node)(rewritten(part, change) for part in node)
    if type(node) is not dict:
        return node
    if not isinstance(node.get("type"), str):
        return {name: rewritten(part, change) for name, part in node.items()}
    opaque = ("default", "metadata")
    return change({name: part if name in opaque else rewritten(part, change) for name, part in node.items()})


def lossless(schema: dict[str, Any]) -> Any:
    """So that every value reads back as it was written."""
    if getattr(schema.get("function"), "__name__", "").startswith("_serialize_secret"):
        return core_schema.plain_serializer_function_ser_schema(_refuse_secret, when_used="unless-none")
    schema.pop("serialization_exclude", None)
    if schema["type"] in ("model", "dataclass", "typed-dict"):
        schema["config"] = {**schema.get("config", {}), **CONFIG}
    return schema


def stable(schema: dict[str, Any]) -> Any:
    kind = _STABLE.get(schema["type"])
    return core_schema.no_info_after_validator_function(kind, schema, ref=schema.pop("ref", None)) if kind else schema


def exact(schema: dict[str, Any]) -> Any:
    """pydantic reads a bare JSON fraction as a float, even for a `Decimal`. This gives it the digits back."""
    if schema["type"] != "decimal":
        return schema
    return core_schema.with_info_before_validator_function(_as_written, schema, ref=schema.pop("ref", None))


def _as_written(value: Any, info: core_schema.ValidationInfo) -> Any:
    if type(value) is not float:
        return value
    written = {Decimal(text) for text in (info.context or {}).get(value, ())}
    if len(written) > 1:
        raise ValueError("write this decimal as a string, since it differs from another only past the 15th digit")
    return written.pop() if written else value


def fractions(data: bytes) -> dict[float, set[str]]:
    """The ways in which each float is written in a document."""
    written: dict[float, set[str]] = {}
    with contextlib.suppress(ValueError, RecursionError):  # the validator explains what is wrong
        msgspec.json.Decoder(float_hook=lambda text: written.setdefault(float(text), set()).add(text)).decode(data)
    return written


def may_change_values(schema: dict[str, Any]) -> bool:
    """JSON doesn't say which member of a union it was written from, and users' validators run at every read."""
    kinds = ("union", "function-before", "function-after", "function-wrap")
    return schema["type"] in kinds or bool(schema.get("custom_init"))


def difference(written: Any, read: Any, path: str = "") -> str | None:
    """Where a value came back as another. A change of form, such as a tuple's under `Any`, doesn't count."""
    members: list[tuple[Any, Any, Any]] = []
    if isinstance(read, BaseModel) or dataclasses.is_dataclass(read):
        if not isinstance(written, type(read)):
            return f"{path or 'it'} is a {type(written).__name__} but reads back as a {type(read).__name__}"
        fields = type(read).model_fields if isinstance(read, BaseModel) else [f.name for f in dataclasses.fields(read)]
        members = [(name, getattr(written, name, None), getattr(read, name, None)) for name in fields]
    elif isinstance(read, dict) and isinstance(written, dict):
        members = [(key, written[key], read[key]) for key in read if key in written]
    elif isinstance(read, list | tuple) and isinstance(written, list | tuple):
        members = [(index, *pair) for index, pair in enumerate(zip(written, read, strict=False))]
    elif type(written) is type(read) or bytes in (type(written), type(read)):
        comparable = read == copy.copy(read)  # not NaN, and not something that is equal only to itself
        return f"{path or 'it'} reads back as another value" if comparable and written != read else None
    found = (difference(was, now, f"{path}.{name}".lstrip(".")) for name, was, now in members)
    return next(filter(None, found), None)
