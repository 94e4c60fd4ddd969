"""Reads types, states and inputs."""

from sagastream.processors.entities.language.fields import Keys
from sagastream.processors.entities.language.nodes import Node, claim
from sagastream.processors.entities.language.program import Program
from sagastream.processors.entities.language.reading import unknown_call
from sagastream.processors.entities.model import State
from sagastream.processors.entities.types import TYPE_NAMES, Misfit, Type
from sagastream.processors.entities.values import NUMBERS

_DEEPEST_PATH = 100
_TYPE_KEYS = "type required default item_type item_fields"


def read_path(node: Node, *, root: bool = False) -> Keys | None:
    """`/a/b` or `a/b`. With `root`, also `/`."""
    text = node.text("a path")
    keys = tuple(key for key in text.split("/") if key)
    if "." in text:
        dotless = "/".join(keys).removeprefix("entity.").removeprefix("state.").replace(".", "/")
        node.error(f"`{text}` isn't a path: paths use slashes", f"write `/{dotless}`")
    elif len(keys) > _DEEPEST_PATH or (text and not keys and not root):
        node.error(f"a path has from 1 to {_DEEPEST_PATH} names", "write one such as `/status`")
    elif text:
        return keys
    return None


def read_type(node: Node, what: str) -> Type:
    """From a type's name alone, or from a mapping with `type` and the rest."""
    if isinstance(node.value, str):
        return Type(node.choice("type", TYPE_NAMES) or "any")
    return _type(node.fields(what, optional=_TYPE_KEYS))


def read_types(node: Node, what: str) -> dict[str, Type]:
    """From a mapping by name, or from a list in which each has a `name`."""
    if not isinstance(node.value, list):
        return {name: read_type(value, f"{what} `{name}`") for name, _, value in node.entries(f"each {what}")}
    types: dict[str, Type] = {}
    taken: dict[str, Node] = {}
    for item in node.value:
        keys = item.fields(f"the {what}", "name", _TYPE_KEYS)
        name, kind = keys["name"].text("a name"), _type(keys)
        if name and claim(taken, name, keys["name"], what):
            types[name] = kind
    return types


def _type(keys: dict[str, Node]) -> Type:
    kind = Type("any" if keys["type"].absent else keys["type"].choice("type", TYPE_NAMES) or "any")
    kind.required = keys["required"].flag()
    item_type, item_fields, default = keys["item_type"], keys["item_fields"], keys["default"]
    if item_type.given or item_fields.given:
        item = read_type(item_type, "`item_type`") if item_type.given else Type("object")
        item.fields |= read_types(item_fields, "item field")
        if kind.name == "array" and (item.name == "object" or not item.fields):
            kind.item = item
        else:
            wrong = item_fields if item_fields.given else item_type
            wrong.error("only an array has `item_type`, and only its objects have `item_fields`", "use `type: array`")
    if isinstance(default.value, str) and default.inset == 0 and unknown_call(default.value):
        default.error("a default is never evaluated", "set the value in a rule, or put quotes around it if it is text")
    # The digits of a decimal are kept as written: 0.00 is not 0.0.
    digits = kind.name == "decimal" and type(default.value) in NUMBERS - {int}
    try:
        kind.default = kind.fit(default.source if digits else default.plain())
    except Misfit as misfit:
        default.error(str(misfit.within("the default")), "change the default or the type; put quotes around text")
    return kind


def declare_state(program: Program, name: str, node: Node) -> None:
    keys = node.fields(f"state `{name}`", optional="entity_key fields")
    entity_key = keys["entity_key"].text("the name of the entity's key")
    state = program.states[name] = State(name, entity_key, Type("object"))
    fields: dict[Keys, tuple[Node, Type]] = {}
    taken: dict[str, Node] = {}
    for item in keys["fields"].items("fields"):
        field = item.fields("the field", "name", _TYPE_KEYS)
        path, kind = read_path(field["name"]), _type(field)
        if path and claim(taken, "/".join(path), field["name"], "field"):
            fields[path] = (field["name"], kind)
    # An object goes before the fields within it, and the rest keep their order.
    for path in sorted(fields, key=lambda path: sum(path[:length] in fields for length in range(len(path)))):
        declare_field(program, state, path, *fields[path])


def declare_field(program: Program, state: State, path: Keys, node: Node, kind: Type) -> None:
    parent = state.type
    for depth, name in enumerate(path[:-1], 1):
        parent = parent.fields.setdefault(name, Type("object"))
        if parent.name != "object" and not parent.untyped:
            outer = "/".join(path[:depth])
            node.error(f"`{outer}` is declared as {parent.name}, so nothing can lie beneath it", "make it an object")
            return
        if path[:depth] in state.defaults and state.defaults[path[:depth]] is None:
            state.defaults[path[:depth]] = {}
    state.defaults[path] = kind.default
    # A default belongs to a new entity. A later write that leaves the field out, or null, doesn't bring it back.
    within = parent.fields[path[-1]].fields if path[-1] in parent.fields else {}
    parent.fields[path[-1]] = Type(kind.name, within, kind.item)
    program.usage.declare(state, path, kind.name, kind.default)
