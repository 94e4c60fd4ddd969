"""The ops that reach beyond an entity: events, follow-up intents, runs and signals."""

from collections.abc import Iterable
from typing import Any

from msgspec import Raw

from sagastream.processors.entities.language.expressions import compile_owned, compile_tree
from sagastream.processors.entities.language.nodes import Node
from sagastream.processors.entities.language.program import Scope
from sagastream.processors.entities.language.reading import read_value
from sagastream.processors.entities.language.syntax import Literal, Object
from sagastream.processors.entities.model import STREAM_SUFFIX, Action, as_id
from sagastream.processors.entities.outcomes import OUTCOME_FIELDS, Token, write_token
from sagastream.processors.entities.rules import Frame, Getter, Op
from sagastream.processors.entities.values import RuleError, show
from sagastream.processors.tx import to_json
from sagastream.schemas.entity_messages import MAIN, FollowUp, encode_exact
from sagastream.schemas.errors import Rejected
from sagastream.schemas.events import LIFECYCLE_TYPES
from sagastream.schemas.limits import check_name, check_payload
from sagastream.schemas.messages import Signal, Start


def emitted_event(node: Node, scope: Scope, fields: Iterable[str] | None = (), payload: Node | None = None) -> str:
    name = node.text("an event's name")
    if name in LIFECYCLE_TYPES:
        node.error(f"`{name}` is one of sagastream's own events", "choose another name")
    if name:
        scope.program.emitters[name].add(scope.state.name)
        scope.program.payloads.emit(name, fields, payload)
    return name


def _object(node: Node, scope: Scope, what: str) -> Getter:
    """A mapping, or an expression that gives one."""
    tree = read_value(node, scope) if node.given else Object({})
    get = compile_owned(tree, scope)
    if isinstance(tree, Object):
        return get
    if isinstance(tree, Literal) and not isinstance(tree.value, dict | None):
        node.error(f"`{what}` must be a mapping", "write `{ name: value }`")

    def checked(frame: Frame) -> dict[str, Any]:
        value = get(frame)
        if value is not None and type(value) is not dict:
            raise RuleError(f"{what} must be an object, not {show(value)}")
        return value or {}

    return checked


def _weighed(frame: Frame, what: str, data: bytes) -> Raw:
    frame.spend_bytes(len(check_payload(frame.settings, what, data)))
    return Raw(data)


def emit(keys: dict[str, Node], scope: Scope) -> Op:
    name = emitted_event(keys["event_type"], scope, _spelt_out(keys["payload"]), keys["payload"])
    payload = _object(keys["payload"], scope, "payload")
    return lambda frame: frame.emitted.append((name, payload(frame)))


def _spelt_out(payload: Node) -> list[str] | None:
    """A payload's fields, unless an expression gives the whole of it."""
    return list(payload.keys) if isinstance(payload.value, dict | None) and list(payload.keys) != ["literal"] else None


def submit(keys: dict[str, Node], scope: Scope) -> Op:
    assert scope.action is not None
    scope.action.submits = True
    name = keys["intent_type"].choice("action", scope.program.actions) or ""
    action = scope.program.actions.get(name)
    payload = _object(keys["payload"], scope, "payload")
    target = compile_tree(read_value(keys["target_entity"], scope), scope) if keys["target_entity"].given else None
    if action and _spelt_out(keys["payload"]) is not None:
        scope.program.submits.append((action, keys["intent_type"], keys["payload"]))
    if action and action.state.name and keys["target_stream"].given:
        stream, own = keys["target_stream"].text("a stream"), action.state.name + STREAM_SUFFIX
        if stream not in (own, action.state.name):
            keys["target_stream"].error(f"`{name}` acts on `{own}`, not `{stream}`", f"write `{own}`, or leave it out")

    def op(frame: Frame) -> None:
        data = _weighed(frame, f"the input of {name}", encode_exact(payload(frame)))
        if target is not None and action is not None:
            _check_target(action, data, as_id(target(frame)), frame)
        frame.sends.append(FollowUp(name, data, MAIN, None, None, 0))

    return op


def _check_target(action: Action, data: Raw, target: str, frame: Frame) -> None:
    try:
        own = action.identify(data, frame.settings)
    except Rejected:
        return  # the follow-up is rejected in its turn, with this cause
    if own != target:
        raise RuleError(f"target_entity is {show(target)}, but {action.name} gives the entity {show(own)}")


def _run_id(node: Node, scope: Scope) -> Getter:
    get = compile_tree(read_value(node, scope), scope)

    def run_id(frame: Frame) -> str:
        if not (text := as_id(get(frame))):
            raise RuleError("run_id is missing or empty")
        return check_name(frame.settings, "a run's id", text)

    return run_id


def start(keys: dict[str, Node], scope: Scope) -> Op:
    workflow, args = keys["workflow"].text("a workflow's name"), _object(keys["args"], scope, "args")
    missing = keys["workflow"].problem(f"the app has no workflow `{workflow}`", "register it with `@app.workflow`")
    scope.program.starts.append((workflow, missing))
    run_id = _run_id(keys["run_id"], scope) if keys["run_id"].given else None
    events = [
        emitted_event(keys[key], scope, fields) if keys[key].given else None for key, fields in OUTCOME_FIELDS.items()
    ]
    token = write_token(Token(scope.state.name, *events)) if any(events) else None

    def op(frame: Frame) -> None:
        message = Start(workflow, run_id(frame) if run_id else None, _weighed(frame, "args", to_json(args(frame))))
        if token is not None:
            message.entity, message.token = frame.entity_id, token
        frame.sends.append(message)

    return op


def signal(keys: dict[str, Node], scope: Scope) -> Op:
    name, run_id = keys["name"].text("a signal's name"), _run_id(keys["run_id"], scope)
    payload = compile_tree(read_value(keys["payload"], scope), scope)

    def op(frame: Frame) -> None:
        frame.sends.append(Signal(run_id(frame), name, _weighed(frame, "a signal's payload", to_json(payload(frame)))))

    return op
