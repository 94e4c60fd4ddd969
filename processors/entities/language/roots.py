"""Compiles a path, such as `entity.fees.total`, to a closure that reads it."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from sagastream.processors.entities.language.fields import ITEM, Origin, misread, no_field
from sagastream.processors.entities.language.nodes import Node
from sagastream.processors.entities.language.program import ENVELOPE, ROOTS, Scope
from sagastream.processors.entities.language.syntax import Call, Expression, Literal, Operation, Path, Placed, paths
from sagastream.processors.entities.rules import Frame, Getter
from sagastream.processors.entities.types import Type
from sagastream.processors.entities.values import refuse_length
from sagastream.processors.spelling import advice, nearest

_ENVELOPE_TYPES = dict.fromkeys(ENVELOPE, "string") | {"ts": "timestamp", "seq": "int"}


def constant(value: Any) -> Getter:
    return lambda frame: value


def payload_keys(path: Path) -> tuple[str, ...] | None:
    """The keys within the event's payload, for a path that reads that."""
    if path.root != "event" or _envelope_keys(path):
        return None
    return path.keys[1:] if path.keys[:1] == ("payload",) else path.keys


def _envelope_keys(path: Path) -> tuple[str, ...]:
    keys = path.keys[1:] if path.keys[:1] == ("envelope",) else path.keys
    return keys if keys and keys[0] in ENVELOPE else ()


def _input_keys(path: Path, scope: Scope) -> tuple[str, ...]:
    wrapped = path.keys[:1] == ("payload",) and scope.action is not None and "payload" not in scope.action.inputs.fields
    return path.keys[1:] if wrapped else path.keys


def origin_of(tree: Expression, scope: Scope) -> Origin | None:
    """None for a value that is computed, or comes from the envelope."""
    if isinstance(tree, Placed):
        return origin_of(tree.inner, scope)
    if isinstance(tree, Operation) and tree.symbol == "[]":
        of, key = origin_of(tree.operands[0], scope), tree.operands[1]
        if of is not None and isinstance(key, Literal) and isinstance(key.value, str):
            return of.beneath(key.value)
        kind = of and declared_type(of, scope)
        return of.beneath(ITEM) if of and kind and kind.name == "array" else None
    if not isinstance(tree, Path):
        return None
    root = ROOTS.get(tree.root)
    if root not in scope.roots or root == "it":
        item = scope.item if root in scope.roots else scope.found.get(tree.root)
        return item and item.beneath(*tree.keys)
    if root != "event":
        return Origin(root, _input_keys(tree, scope) if root == "intent" else tree.keys)
    keys = payload_keys(tree)
    return None if keys is None else Origin("event" if scope.action is None else "intent", keys)


def declared_type(origin: Origin, scope: Scope) -> Type | None:
    """Of what an entity or an action's input holds. A payload's types aren't enforced."""
    if origin.root == "entity":
        return scope.state.type.at(origin.keys)
    if origin.root == "intent" and scope.action is not None:
        return Type("object", scope.action.inputs.fields).at(origin.keys)
    return None


def known_type(tree: Expression, scope: Scope) -> tuple[str, str] | None:
    """What to call a value, and the name of its type, if that is sure."""
    if isinstance(tree, Call) and tree.name in ("size", "floor", "shard"):
        return f"{tree.name}(...)", "int"
    if isinstance(tree, Path) and tree.root == "event" and len(keys := _envelope_keys(tree)) == 1:
        return f"event.{keys[0]}", _ENVELOPE_TYPES[keys[0]]
    origin = origin_of(tree, scope)
    kind = origin and declared_type(origin, scope)
    return (str(origin), kind.name) if kind else None


def note_read(tree: Expression, node: Node, scope: Scope) -> None:
    """Has a read checked against what is declared, now or once all is known."""
    origin, offset = origin_of(tree, scope), next(paths(tree), Path("", (), 0)).offset
    if origin is None or not origin.keys:
        return
    if origin.root == "entity":
        scope.program.usage.read(scope.state, origin.keys, node, offset)
    elif origin.root == "event":
        scope.program.payloads.read(origin.keys, node, offset)
    elif scope.action is not None:
        if mistake := misread(Type("object", scope.action.inputs.fields), origin):
            node.error(*mistake, offset)
    elif "event" in scope.roots:
        scope.program.inputs.append((origin.keys[0], node, offset))


def reads_scalar(path: Path, scope: Scope) -> bool:
    """Whether it reads the envelope, or an input that has been checked to be no list or object."""
    if path.root == "event" and payload_keys(path) is None:
        return True
    if scope.action is None or ROOTS.get(path.root) != "intent" or len(path.keys) != 1:
        return False
    kind = scope.action.inputs.fields.get(path.keys[0])
    return kind is not None and not kind.untyped and kind.name not in ("array", "object")


def compile_path(path: Path, node: Node, scope: Scope) -> Getter:
    root, keys = ROOTS.get(path.root), path.keys
    if keys:
        note_read(path, node, scope)
    if root not in scope.roots and path.root in scope.found:  # within a list op, `item` is that op's own
        return _descend(attrgetter("found"), (path.root, *keys))
    if root not in scope.roots:
        _refuse_root(path, node, scope)
        return constant(None)
    if root == "it":
        return _descend(attrgetter("item"), keys)
    if root == "entity":
        return _entity(path, scope)
    if root == "event":
        if (within := payload_keys(path)) is None:
            return _envelope(path, node, scope)
        keys = within
    else:
        keys = _input_keys(path, scope)
    if keys and (root == "intent" or scope.action is not None):
        scope.inputs.append((keys[0], node, path.offset))
    if len(keys) != 1:
        return _descend(attrgetter("input" if root == "intent" else "payload"), keys)
    key = keys[0]
    return (lambda frame: frame.input.get(key)) if root == "intent" else (lambda frame: frame.payload.get(key))


def _entity(path: Path, scope: Scope) -> Getter:
    if len(path.keys) != 1:
        return _nested_field(*path.keys) if 1 < len(path.keys) < 4 else _descend(attrgetter("state"), path.keys)
    key = path.keys[0]
    if key == scope.state.entity_key:
        return lambda frame: frame.state.get(key, frame.entity_id)
    return lambda frame: frame.state.get(key)


def _nested_field(first: str, second: str, third: str | None = None) -> Getter:
    """`_descend` without its loop, for the depths at which sagas keep their values."""
    general = _descend(attrgetter("state"), (first, second) if third is None else (first, second, third))

    def read(frame: Frame) -> Any:
        try:
            value = frame.state[first][second]
            return value if third is None else value[third]
        except KeyError:
            return None
        except TypeError:
            return general(frame)

    return read


def _envelope(path: Path, node: Node, scope: Scope) -> Getter:
    (name, *beneath), action = _envelope_keys(path), scope.action
    if name not in scope.envelope:
        node.error(f"`event.{name}` isn't known here", "an entity's id comes from the input alone", path.offset)
    elif beneath:
        mistake = no_field(Origin("event", (name,)), _ENVELOPE_TYPES[name], beneath[0])
        node.error(mistake.message, f"{mistake.suggestion}; the payload's is `event.payload.{name}`", path.offset)
    elif action is None:
        scope.program.payloads.read(path.keys, node, path.offset, envelope=True)
    else:
        action.reads_id |= name == "id"
        if path.keys[0] == name and name in action.inputs.fields:
            scope.hidden.append((name, node, path.offset))
    return attrgetter(name)


def _descend(root: Getter, keys: Sequence[str]) -> Getter:
    if not keys:
        return root

    def read(frame: Frame) -> Any:
        value = root(frame)
        try:
            for key in keys:
                value = value[key]
        except (KeyError, TypeError):
            refuse_length(value, key)
            return None
        return value

    return read


def _refuse_root(path: Path, node: Node, scope: Scope) -> None:
    usable = [*(name for name, root in ROOTS.items() if root in scope.roots), *sorted(scope.found)]
    if path.root in ROOTS:
        message, suggestion = f"`{path.root}` can't be read here", f"use one of: {', '.join(usable)}"
    elif path.keys or nearest(path.root, usable):
        message, suggestion = f"unknown root `{path.root}`", advice(path.root, usable)
    else:
        message = f"unknown name `{path.root}`"
        suggestion = f"write '{path.root}' for text, or put a root before it: {', '.join(usable)}"
    node.error(message, suggestion, path.offset)
