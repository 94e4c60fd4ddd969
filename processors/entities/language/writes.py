"""The ops that change an entity."""

import operator
from typing import Any

from sagastream.processors.entities import values
from sagastream.processors.entities.functions import items_of
from sagastream.processors.entities.language.expressions import compile_owned, compile_tree
from sagastream.processors.entities.language.fields import Keys
from sagastream.processors.entities.language.places import Items, fitter, holder, look
from sagastream.processors.entities.language.program import Scope
from sagastream.processors.entities.language.syntax import Expression, Literal, Operation
from sagastream.processors.entities.rules import Frame, Getter, Op
from sagastream.processors.entities.types import ANY
from sagastream.processors.entities.values import NUMBERS, RuleError, show


def set_value(path: Keys, value: Expression, scope: Scope) -> Op:
    scope.program.usage.write(scope.state, path, value)
    get, reach, last = compile_owned(value, scope), holder(path[:-1]), path[-1]
    plain, fit = fitter(scope.state, path)

    def op(frame: Frame) -> None:
        new = get(frame)
        reach(frame)[last] = new if type(new) is plain else fit(new)

    return op


def merge(path: Keys, value: Expression, scope: Scope) -> Op:
    """Replaces the keys that the value has, and leaves the others."""
    scope.program.usage.write(scope.state, path, value)
    get, reach, (_, fit) = compile_owned(value, scope), holder(path), fitter(scope.state, path)
    kind = scope.state.type.at(path)
    free = kind is not None and (kind.untyped or kind.name == "object") and not kind.fields

    def op(frame: Frame) -> None:
        patch = get(frame)
        if type(patch) is not dict:
            if patch is None:
                return
            raise RuleError(f"merge needs an object, not {show(patch)}")
        target = reach(frame)
        if type(target) is not dict:
            raise RuleError(f"/{'/'.join(path)} holds a list, so nothing can be merged into it")
        target.update(patch)
        if not free:
            fit(target)

    return op


def push(path: Keys, value: Expression, scope: Scope) -> Op:
    scope.program.usage.write(scope.state, path, Operation(",", ()))
    get, reach, last = compile_tree(value, scope), holder(path[:-1]), path[-1]
    _, fit = fitter(scope.state, path)

    def op(frame: Frame) -> None:
        new, parent = fit([frame.own(get(frame))]), reach(frame)
        items = parent[last] = items_of("push", parent.get(last))
        items += new

    return op


def adjust(path: Keys, value: Expression, scope: Scope, sign: str, cap: tuple[Getter, Getter] | None = None) -> Op:
    """`add` and `sub`. What is missing counts as 0."""
    scope.program.usage.write(scope.state, path, Literal(0))
    get, reach, last = compile_tree(value, scope), holder(path[:-1]), path[-1]
    nested = len(path) > 1
    plain, fit = fitter(scope.state, path)
    if scope.state.type.at(path) is ANY:
        plain = int
    of_integers, general = (operator.add, values.add) if sign == "+" else (operator.sub, values.subtract)

    def op(frame: Frame) -> None:
        by = get(frame)
        frame.wrote = True
        parent = reach(frame) if nested else frame.state
        old = parent.get(last)
        new = of_integers(old, by) if type(old) is int is type(by) else general(0 if old is None else old, by)
        if cap is not None:
            new = _clamp(new, cap[0](frame), cap[1](frame))
        parent[last] = new if type(new) is plain else fit(new)

    return op


def _clamp(number: Any, low: Any, high: Any) -> Any:
    for bound in (low, high):
        if bound is not None and type(bound) not in NUMBERS:
            raise RuleError(f"a cap must be a number, not {show(bound)}")
    if high is not None and values.less(high, number):
        number = high
    return low if low is not None and values.less(number, low) else number


def remove(path: Keys, scope: Scope) -> Op:
    name = "/".join(path)
    declared = any(field[: len(path)] == path for field in scope.state.defaults)

    def op(frame: Frame) -> None:
        parent = look(frame.state, path[:-1])
        if type(parent) in values.CONTAINERS:
            frame.wrote = True
            (parent if type(parent) is dict else Items(parent)).pop(path[-1], None)
            if declared and name not in frame.record.removed:
                frame.record.removed += (name,)

    return op


def sift(path: Keys, matches: Getter, *, keep: bool) -> Op:
    """`filter` keeps the items that match, and `remove` the others."""

    def op(frame: Frame) -> None:
        items = items_of("filter" if keep else "remove", look(frame.state, path))
        kept = [item for item in frame.visit(items) if bool(matches(frame)) is keep]
        frame.wrote |= len(kept) != len(items)
        items[:] = kept

    return op
