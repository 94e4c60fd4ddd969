"""Finds the reads that a declared type can never answer."""

from typing import NamedTuple

from sagastream.processors.entities.language.slips import misspelt
from sagastream.processors.entities.types import ANY, Type
from sagastream.processors.entities.values import LENGTHS

Keys = tuple[str, ...]
ITEM = "0"  # in keys, any item of a list


class Origin(NamedTuple):
    """Where a value comes from. That of `it.qty` may be `entity.lines[0].qty`."""

    root: str  # entity, intent or event
    keys: Keys

    def beneath(self, *keys: str) -> "Origin":
        return Origin(self.root, self.keys + keys)

    def __str__(self) -> str:
        return self.root + "".join(f"[{key}]" if key.isdecimal() else f".{key}" for key in self.keys)


class Mistake(NamedTuple):
    message: str
    suggestion: str


def misread(kind: Type, origin: Origin) -> Mistake | None:
    """`kind` is the type of the root."""
    for depth, key in enumerate(origin.keys):
        parent = Origin(origin.root, origin.keys[:depth])
        if kind.name == "array" and key.isdecimal():
            kind = kind.item or ANY
        elif key in kind.fields:
            kind = kind.fields[key]
        elif kind.name != "object" and not kind.untyped:
            return no_field(parent, kind.name, key)
        elif ITEM in parent.keys and (meant := misspelt(key, kind.fields)):
            message = f"the items of `{Origin(parent.root, parent.keys[:-1])}` declare no `{key}`"
            return Mistake(message, f"did you mean `{meant}`? If not, add it to `item_fields`")
        else:
            break
    return None


def no_field(parent: Origin, kind: str, key: str) -> Mistake:
    if key in LENGTHS and kind in ("array", "string"):
        suggestion = f"write `size({parent})`"
    elif kind == "array":
        suggestion = f"write `{parent}[0].{key}` for one item's, or `map({parent}, it.{key})` for all"
    elif kind == "timestamp":
        suggestion = f"write `format_date({parent}, 'yyyy')` or the like for a part of it"
    else:
        suggestion = f"write `{parent}`, or make it an object"
    return Mistake(f"`{parent}` is of type {kind}, which has no field `{key}`", suggestion)
