"""Compiles a path, such as `entity.fees.total`, to a closure that reads it."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from sagastream.processors.entities.language.nodes import Node
from sagastream.processors.entities.language.program import ENVELOPE, ROOTS, Scope
from sagastream.processors.entities.language.syntax import Path
from sagastream.processors.entities.rules import Frame, Getter
from sagastream.processors.spelling import advice, nearest


def constant(value: Any) -> Getter:
    return lambda frame: value


def payload_keys(path: Path) -> tuple[str, ...] | None:
    """The keys within the event's payload, for a path that reads that."""
    if path.root != "event" or path.keys[:1] in [(name,) for name in ENVELOPE]:
        return None
    return path.keys[1:] if path.keys[:1] == ("payload",) else path.keys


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
    if root not in scope.roots and path.root in scope.found:  # within a list op, `item` is that op's own
        return _descend(attrgetter("found"), (path.root, *keys))
    if root not in scope.roots:
        _refuse_root(path, node, scope)
        return constant(None)
    if root == "it":
        return _descend(attrgetter("item"), keys)
    if root == "entity":
        return _entity(path, node, scope)
    if root == "event":
        if (within := payload_keys(path)) is None:
            return _envelope(path, node, scope)
        keys = within
    elif keys[:1] == ("payload",) and scope.action is not None and "payload" not in scope.action.inputs.fields:
        keys = keys[1:]
    if keys and (root == "intent" or scope.action is not None):
        scope.inputs.append((keys[0], node, path.offset))
    if len(keys) != 1:
        return _descend(attrgetter("input" if root == "intent" else "payload"), keys)
    key = keys[0]
    return (lambda frame: frame.input.get(key)) if root == "intent" else (lambda frame: frame.payload.get(key))


def _entity(path: Path, node: Node, scope: Scope) -> Getter:
    scope.program.usage.read(scope.state, path.keys, node, path.offset)
    if len(path.keys) != 1:
        return _nested_field(*path.keys) if 1 < len(path.keys) < 4 else _descend(attrgetter("state"), path.keys)
    key = path.keys[0]
    if key == scope.state.entity_key:
        return lambda frame: frame.state.get(key, frame.entity_id)
    return lambda frame: frame.state.get(key)


def _nested_field(first: str, second: str, third: str | None = None) -> Getter:
    """`_descend` without its loop, for the depths at which sagas keep their values."""

    def read(frame: Frame) -> Any:
        try:
            value = frame.state[first][second]
            return value if third is None else value[third]
        except (KeyError, TypeError):
            return None

    return read


def _envelope(path: Path, node: Node, scope: Scope) -> Getter:
    name, action = path.keys[0], scope.action
    if name not in scope.envelope:
        node.error(f"`event.{name}` isn't known here", "an entity's id comes from the input alone", path.offset)
    elif action is not None:
        action.reads_id |= name == "id"
        if name in action.inputs.fields:
            message = f"`event.{name}` is the intent's own {name}, not its input `{name}`"
            node.warn(message, f"write `intent.{name}` for the input", path.offset)
    return _descend(attrgetter(name), path.keys[1:])


def _descend(root: Getter, keys: Sequence[str]) -> Getter:
    if not keys:
        return root

    def read(frame: Frame) -> Any:
        value = root(frame)
        try:
            for key in keys:
                value = value[key]
        except (KeyError, TypeError):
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
