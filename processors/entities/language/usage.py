"""Finds reads of entity fields that nothing declares or writes, and writes that just miss a declared field."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from sagastream.processors.entities.language.fields import ITEM, Keys, Mistake, Origin, misread, no_field
from sagastream.processors.entities.language.nodes import Node
from sagastream.processors.entities.language.slips import misspelt
from sagastream.processors.entities.language.syntax import Expression, Literal, Object, Operation, Placed
from sagastream.processors.entities.model import State
from sagastream.processors.entities.types import Type
from sagastream.processors.entities.values import LENGTHS
from sagastream.processors.spelling import advice

__all__ = ["Keys", "Usage"]


class _Verdict(IntEnum):
    FINE = 0
    UNWRITTEN = 1
    UNKNOWN = 2


@dataclass
class Usage:
    _known: dict[str, set[Keys]] = field(default_factory=lambda: defaultdict(set))  # by state, parents too
    _open: dict[str, set[Keys]] = field(default_factory=lambda: defaultdict(set))  # anything may lie beneath these
    _objects: dict[str, set[Keys]] = field(default_factory=lambda: defaultdict(set))
    _lists: dict[str, set[Keys]] = field(default_factory=lambda: defaultdict(set))  # where a rule writes a list
    _declared: dict[str, set[Keys]] = field(default_factory=lambda: defaultdict(set))  # with what their defaults hold
    # A listener or projection is compiled for each state that its event may belong to, and one must have the field.
    _reads: dict[tuple[Node, int | None, Keys], list[State]] = field(default_factory=lambda: defaultdict(list))
    _writes: dict[tuple[Node, Keys], list[State]] = field(default_factory=lambda: defaultdict(list))

    def declare(self, state: State, path: Keys, kind: str, default: Any) -> None:
        self._hold(state, path, default)
        self._declared[state.name].update(path[:length] for length in range(len(path)))
        self._declared[state.name].update(_paths_in(path, default), _items_in(path, state.type.at(path)))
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
        if (isinstance(value, Operation) and value.symbol == ",") or (
            isinstance(value, Literal) and isinstance(value.value, list)
        ):
            self._lists[state.name].add(path)

    def aim(self, state: State, path: Keys, place: Node, value: Node | None = None) -> None:
        """Notes where a file names a path to change, and the keys of the value that it puts there."""
        self._writes[place, tuple(ITEM if key.isdecimal() else key for key in path)].append(state)
        if value is not None and isinstance(value.value, list):
            for item in value.value:
                self.aim(state, (*path, ITEM), place, item)
        elif value is not None and isinstance(value.value, dict) and list(value.value) != ["literal"]:
            for name, key, inner in value.entries("a value"):
                self.aim(state, (*path, name), key, inner)

    def read(self, state: State, path: Keys, node: Node, offset: int | None = None) -> None:
        self._reads[node, offset, path].append(state)

    def check(self) -> None:
        self._check_reads()
        self._check_writes()

    def _check_writes(self) -> None:
        read = {path[:length] for _, _, path in self._reads for length in range(len(path) + 1)}
        reported: set[Keys] = set()
        for (node, path), states in self._writes.items():
            slips = [self._slip(state, path) for state in states]
            if not all(slips) or not (slip := slips[0]):
                continue
            wrong, meant = slip
            if wrong == path or wrong not in reported:
                reported.add(wrong)
                # If a rule reads it by that name too, it may well be meant.
                complain = node.warn if wrong in read else node.error
                message = f"`/{'/'.join(wrong)}` isn't declared, but looks like a field that is"
                complain(message, f"did you mean `{meant}`? If not, declare `{wrong[-1]}` too")

    def _slip(self, state: State, path: Keys) -> tuple[Keys, str] | None:
        """The path as far as its first undeclared name, and the declared one that this just misses."""
        declared = self._declared[state.name]
        if path[:1] == ("entity",) and path[:1] not in declared and path[1:] and path[1:2] in declared:
            return path[:1], "/".join(path[1:])  # a path has no root
        for depth, name in enumerate(path):
            if path[: depth + 1] not in declared:
                meant = misspelt(name, (each[-1] for each in declared if each and each[:-1] == path[:depth]))
                return (path[: depth + 1], meant) if meant and name != state.entity_key else None
        return None

    def _check_reads(self) -> None:
        for (node, offset, path), states in self._reads.items():
            mistakes = [self._misread(state, path) for state in states]
            if all(mistakes) and mistakes[0]:
                node.error(*mistakes[0], offset)
                continue
            if ITEM in path and offset is not None:
                continue  # an expression reads an item, and the read of its list is judged instead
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

    def _misread(self, state: State, path: Keys) -> Mistake | None:
        if path and path[-1] in LENGTHS and path[:-1] in self._lists[state.name] - self._objects[state.name]:
            return no_field(Origin("entity", path[:-1]), "array", path[-1])
        return misread(state.type, Origin("entity", path))

    def _judge(self, state: State, path: Keys) -> _Verdict:
        if not state.name or path in self._known[state.name] or path in ((), ("_tmp",), (state.entity_key,)):
            return _Verdict.FINE
        parents = [path[:length] for length in range(len(path))]
        for parent in parents:
            kind = state.type.at(parent)
            if parent in self._open[state.name] and kind and (kind.untyped or kind.name in ("object", "array")):
                return _Verdict.FINE
        return _Verdict.UNWRITTEN if self._objects[state.name].intersection(parents) else _Verdict.UNKNOWN


def _paths_in(path: Keys, value: Any) -> Iterator[Keys]:
    yield path
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _paths_in((*path, name), inner)


def _items_in(path: Keys, kind: Type | None) -> Iterator[Keys]:
    yield path
    if kind is not None and kind.item is not None:
        yield (*path, ITEM)
        for name, inner in kind.item.fields.items():
            yield from _items_in((*path, ITEM, name), inner)
