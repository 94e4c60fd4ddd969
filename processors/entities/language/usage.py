"""Finds reads of entity fields that nothing declares or writes."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from sagastream.processors.entities.language.nodes import Node
from sagastream.processors.entities.language.syntax import Expression, Literal, Object, Placed
from sagastream.processors.entities.model import State
from sagastream.processors.spelling import advice

Keys = tuple[str, ...]


class _Verdict(IntEnum):
    FINE = 0
    UNWRITTEN = 1
    UNKNOWN = 2


@dataclass
class Usage:
    _known: dict[str, set[Keys]] = field(default_factory=lambda: defaultdict(set))  # by state, parents too
    _open: dict[str, set[Keys]] = field(default_factory=lambda: defaultdict(set))  # anything may lie beneath these
    _objects: dict[str, set[Keys]] = field(default_factory=lambda: defaultdict(set))
    # A listener or projection is compiled for each state that its event may belong to, and one must have the field.
    _reads: dict[tuple[Node, int | None, Keys], list[State]] = field(default_factory=lambda: defaultdict(list))

    def declare(self, state: State, path: Keys, kind: str, default: Any) -> None:
        self._hold(state, path, default)
        if kind == "object":
            self._objects[state.name].add(path)
        elif kind in ("json", "any", "array"):
            self._open[state.name].add(path)

    def _hold(self, state: State, path: Keys, value: Any) -> None:
        self._known[state.name].update(path[:length] for length in range(len(path) + 1))
        if isinstance(value, list):
            self._open[state.name].add(path)
        elif isinstance(value, dict):
            self._objects[state.name].add(path)
            for name, inner in value.items():
                self._hold(state, (*path, name), inner)

    def write(self, state: State, path: Keys, value: Expression) -> None:
        if isinstance(value, Placed):
            self.write(state, path, value.inner)
        elif isinstance(value, Literal):
            self._hold(state, path, value.value)
        elif isinstance(value, Object):
            self._hold(state, path, {} if path else None)
            for name, inner in value.fields.items():
                self.write(state, (*path, name), inner)
        else:
            self._hold(state, path, [])

    def read(self, state: State, path: Keys, node: Node, offset: int | None = None) -> None:
        self._reads[node, offset, path].append(state)

    def check(self) -> None:
        for (node, offset, path), states in self._reads.items():
            verdict, state = min(((self._judge(state, path), state) for state in states), key=lambda each: each[0])
            if verdict is _Verdict.FINE:
                continue
            name = ".".join(path)
            known = sorted(".".join(each) for each in self._known[state.name] if each)
            if verdict is _Verdict.UNWRITTEN:
                node.warn(f"nothing writes `entity.{name}`, so it is always null", advice(name, known), offset)
            else:
                hint = advice(name, known) if known else f"declare it in the fields of `{state.name}`"
                node.error(f"nothing declares or writes `entity.{name}` in state `{state.name}`", hint, offset)

    def _judge(self, state: State, path: Keys) -> _Verdict:
        if not state.name or path in self._known[state.name] or path in ((), ("_tmp",), (state.entity_key,)):
            return _Verdict.FINE
        parents = [path[:length] for length in range(len(path))]
        for parent in parents:
            kind = state.type.at(parent)
            if parent in self._open[state.name] and kind and (kind.untyped or kind.name in ("object", "array")):
                return _Verdict.FINE
        return _Verdict.UNWRITTEN if self._objects[state.name].intersection(parents) else _Verdict.UNKNOWN
