"""Declares sagas, and lowers each of their steps to a rule."""

from dataclasses import dataclass
from typing import Any

from sagastream.processors.entities.language import writes
from sagastream.processors.entities.language.actions import read_when
from sagastream.processors.entities.language.declarations import declare_field, read_path
from sagastream.processors.entities.language.fields import Keys
from sagastream.processors.entities.language.nodes import Node, claim
from sagastream.processors.entities.language.outputs import emitted_event
from sagastream.processors.entities.language.program import Program, Scope
from sagastream.processors.entities.language.reading import AS_TEXT, read_object
from sagastream.processors.entities.language.syntax import Expression, Literal, Object
from sagastream.processors.entities.model import State
from sagastream.processors.entities.rules import Frame, Getter, Op, in_order
from sagastream.processors.entities.sagas import Saga, Step
from sagastream.processors.entities.types import Misfit, Type, clone
from sagastream.schemas.durations import millis
from sagastream.schemas.errors import InvalidInput, Rejected


@dataclass
class _WrittenStep:
    step: Step
    keys: dict[str, Node]
    values: Object


def compile_saga(program: Program, name: str, node: Node) -> None:
    keys = node.fields(f"saga `{name}`", "state steps", "state_path reenter")
    state = program.state(keys["state"])
    scope = Scope(program, state)
    taken: dict[str, Node] = {}
    written = [_read_step(item, scope, taken) for item in keys["steps"].items("steps")]
    idle = _idle_step(name, [each for each in written if each.keys["on"].absent])
    path = ("_tmp", name) if keys["state_path"].absent else read_path(keys["state_path"]) or ("_tmp", name)
    saga = Saga(name, path, idle, {idle.name: idle} | {each.step.name: each.step for each in written})
    if state.name:
        _declare_path(program, state, saga, keys["state"] if keys["state_path"].absent else keys["state_path"])
    state.sagas[name] = saga
    for each in written:
        if not each.keys["on"].absent:
            _lower(saga, each, scope, reenter=keys["reenter"].flag())


def _read_step(node: Node, scope: Scope, taken: dict[str, Node]) -> _WrittenStep:
    keys = node.fields("the step", "name", "on set when from end timeout")
    name = keys["name"].text("the step's name")
    if name:
        claim(taken, name, keys["name"], "step")
    values = read_object(keys["set"], scope, "`set`")
    constants = {key: _constant(value) for key, value in values.fields.items() if _is_constant(value)}
    after, emit = 0, ""
    if keys["timeout"].given:
        timeout = keys["timeout"].fields("`timeout`", "after emit")
        after, emit = _duration(timeout["after"]), emitted_event(timeout["emit"], scope)
    return _WrittenStep(Step(name, constants, keys["end"].flag(), after, emit), keys, values)


def _is_constant(tree: Expression) -> bool:
    return isinstance(tree, Literal) or (isinstance(tree, Object) and all(map(_is_constant, tree.fields.values())))


def _constant(tree: Any) -> Any:
    return tree.value if isinstance(tree, Literal) else {name: _constant(inner) for name, inner in tree.fields.items()}


def _duration(node: Node) -> int:
    try:
        return max(millis(node.plain()), 1)
    except InvalidInput:
        node.error(f"`{node.source}` is not a duration", "write seconds, or text such as 90s, 15m, 2h or 7d")
        return 0


def _idle_step(saga: str, idle: list[_WrittenStep]) -> Step:
    if not idle:
        return Step(None)
    first, *others = idle
    for each in others:
        message = f"saga `{saga}` has two idle steps, `{first.step.name}` and `{each.step.name}`"
        each.keys["name"].error(message, "give all but one step an `on`")
    for key in ("when", "from", "end"):
        if first.keys[key].value:
            first.keys[key].error(f"the idle step makes no rule, so it can't have `{key}`", "give the step an `on`")
    for key in first.values.fields.keys() - first.step.constants.keys():
        message = "the idle step's `set` is a default, so it can't hold an expression"
        first.keys["set"].value[key].error(message, f"move it to a step with `on` ({AS_TEXT})")
    return first.step


def _declare_path(program: Program, state: State, saga: Saga, node: Node) -> None:
    path: Keys = saga.path
    for other in state.sagas.values():
        if other.overlaps(path):
            message = f"the paths of sagas `{other.name}` and `{saga.name}` overlap, at `{'/'.join(other.path)}`"
            node.error(message, f"give each its own, such as `_tmp/{saga.name}`")
            return
    declared = state.type.at(path)
    if declared is not None and declared.name != "object" and not declared.untyped:
        node.error(f"`{'/'.join(path)}` is declared as {declared.name}", "choose another path, or make it an object")
        return
    earlier = state.defaults.get(path)
    default = (earlier if isinstance(earlier, dict) else {}) | saga.idle.constants
    try:
        default = (declared or Type("object")).fit(clone(default))
    except Misfit as misfit:
        node.error(f"in the idle step, {misfit}", "change the step's `set`, or the field's type")
    declare_field(program, state, path, node, Type("object", default=default))
    # Fields that are declared within it get their defaults after it has its own.
    for inner in [each for each in state.defaults if each[: len(path)] == path and each != path]:
        state.defaults[inner] = state.defaults.pop(inner)


def _lower(saga: Saga, written: _WrittenStep, scope: Scope, *, reenter: bool) -> None:
    program, step, keys = scope.program, written.step, written.keys
    name = f"saga_{saga.name}_{step.name}"
    if not keys["on"].one_or_more():
        keys["on"].error(f"step `{step.name}` has an empty `on`", "name an event, or remove `on` from the idle step")
    steps = [each for each in saga.steps if each]
    sources = [source for each in keys["from"].one_or_more() if (source := each.choice("step", steps))]
    condition, _ = read_when(keys["when"], scope)
    ops = [_enter(saga, step, writes.merge(saga.path, written.values, scope))]
    if sources:
        ops.insert(0, _only_from(saga, step, sources))
    may_end = not reenter and any(each.end for each in saga.steps.values())
    when = _while_open(saga.name, condition) if may_end else condition
    stated = keys["when"].plain() or {}
    then = [{"op": "merge", "path": "/" + "/".join(saga.path), "value": keys["set"].plain() or {}}]
    events = program.awaited(keys["on"])
    program.payloads.assign(events)
    program.usage.aim(scope.state, saga.path, keys["name"], keys["set"])
    for event in events:
        program.react(scope.state, event, (f"rule {name}", when, in_order(ops)))
        described = {"event_type": event} | (stated if isinstance(stated, dict) else {"expr": stated})
        program.describe(name, scope.state, "core", None, described, then)


def _while_open(saga: str, condition: Getter | None) -> Getter:
    if condition is None:
        return lambda frame: not frame.record.sagas[saga].ended
    return lambda frame: not frame.record.sagas[saga].ended and condition(frame)


def _only_from(saga: Saga, step: Step, sources: list[str]) -> Op:
    def op(frame: Frame) -> None:
        current = frame.record.sagas[saga.name].step
        if current not in sources:
            place = f"is in step {current}" if current else "hasn't begun"
            raise Rejected("WRONG_SAGA_STATE", f"saga {saga.name} {place}; {step.name} follows {' or '.join(sources)}")

    return op


def _enter(saga: Saga, step: Step, merge: Op) -> Op:
    def op(frame: Frame) -> None:
        merge(frame)
        mark = frame.record.sagas[saga.name]
        if mark.step != step.name or mark.ended != step.end or (step.after and not mark.deadline):
            saga.enter(frame, step, ended=step.end)

    return op
