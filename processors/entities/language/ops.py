"""Reads the ops of an action's rule. The table at the end lists them all."""

from collections.abc import Callable

from sagastream.processors.entities.functions import items_of
from sagastream.processors.entities.language import outputs, writes
from sagastream.processors.entities.language.declarations import read_path
from sagastream.processors.entities.language.expressions import compile_expression, compile_tree, over_items
from sagastream.processors.entities.language.fields import ITEM, Keys, Origin
from sagastream.processors.entities.language.nodes import Node
from sagastream.processors.entities.language.places import look
from sagastream.processors.entities.language.program import ROOTS, Scope
from sagastream.processors.entities.language.reading import is_expression, read_amount, read_expression, read_value
from sagastream.processors.entities.language.roots import origin_of
from sagastream.processors.entities.language.syntax import Object
from sagastream.processors.entities.rules import Frame, Getter, Op, in_order
from sagastream.processors.spelling import advice
from sagastream.schemas.errors import Rejected

Fields = dict[str, Node]
_NOWHERE = ("",)  # stands in for a path that has been reported


def compile_ops(node: Node, scope: Scope) -> tuple[Op, ...]:
    return tuple(op for item in node.items("ops") for op in _compile_op(item, scope))


def _compile_op(node: Node, scope: Scope) -> list[Op]:
    if not isinstance(node.value, dict) or "op" not in node.value:
        node.error("an op is a mapping with `op`", "write one such as `{ op: set, path: /status, value: open }`")
        return []
    named = node.value["op"]
    name = named.text("the name of an op")
    if name not in _OPS:
        if name:
            named.error(f"unknown or unsupported op `{name}`", advice(name, _OPS))
        return []
    if name in ("emit", "emit_each") and scope.phase == "preflight":
        named.error(f"`{name}` isn't allowed in preflight", "move it to `core` or `side_effects`")
    required, optional, compile_op = _OPS[name]
    return compile_op(node.fields(f"op `{name}`", f"op {required}", optional), scope)


def _corrections(scope: Scope, *paths: Keys) -> list[Op]:
    """An op that notes the sagas whose objects these paths reach, if there are any."""
    sagas = scope.state.sagas.values()
    names = frozenset(saga.name for saga in sagas for path in paths if saga.overlaps(path))

    def note(frame: Frame) -> None:
        frame.corrected |= names

    return [note] if names else []


def _set(keys: Fields, scope: Scope) -> list[Op]:
    path = read_path(keys["path"]) or _NOWHERE
    scope.program.usage.aim(scope.state, path, keys["path"], keys["value"])
    return [writes.set_value(path, read_value(keys["value"], scope), scope), *_corrections(scope, path)]


def _merge(keys: Fields, scope: Scope) -> list[Op]:
    path, value = read_path(keys["path"], root=True) or (), read_value(keys["value"], scope)
    scope.program.usage.aim(scope.state, path, keys["path"], keys["value"])
    # An expression's keys aren't known yet, so it counts only at or under a saga's path.
    reached = [(*path, name) for name in (value.fields if isinstance(value, Object) else _NOWHERE)]
    return [writes.merge(path, value, scope), *_corrections(scope, *reached)]


def _push(keys: Fields, scope: Scope) -> list[Op]:
    path = read_path(keys["path"]) or _NOWHERE
    scope.program.usage.aim(scope.state, (*path, ITEM), keys["path"], keys["value"])
    return [writes.push(path, read_value(keys["value"], scope), scope), *_corrections(scope, path)]


def _adjust(keys: Fields, scope: Scope) -> list[Op]:
    path, cap = read_path(keys["path"]) or _NOWHERE, None
    scope.program.usage.aim(scope.state, path, keys["path"])
    if keys["cap"].given:
        bounds = keys["cap"].fields("`cap`", optional="min max")
        low, high = (compile_tree(read_amount(bounds[name], scope), scope) for name in ("min", "max"))
        cap = (low, high)
    sign = "+" if keys["op"].value == "add" else "-"
    return [writes.adjust(path, read_value(keys["value"], scope), scope, sign, cap), *_corrections(scope, path)]


def _remove(keys: Fields, scope: Scope) -> list[Op]:
    """`filter` too."""
    path, keep = read_path(keys["path"]), keys["op"].value == "filter"
    if keys["where"].absent:
        scope.program.usage.aim(scope.state, path or (), keys["path"])
        op = writes.remove(path or _NOWHERE, scope)
    else:
        scope.program.usage.read(scope.state, path or (), keys["path"])
        matches = compile_expression(keys["where"], over_items(scope, Origin("entity", path) if path else None))
        op = writes.sift(path or _NOWHERE, matches, keep=keep)
    return [op, *_corrections(scope, path or _NOWHERE)]


def _list_at(node: Node, scope: Scope) -> tuple[Getter, Scope]:
    """From a path of the entity, or an expression such as `intent.lines`. In the scope, `it` is one of its items."""
    if isinstance(node.value, str) and not node.value.startswith("/") and is_expression(node.value, scope):
        tree = read_expression(node)
        return compile_tree(tree, scope), over_items(scope, origin_of(tree, scope))
    path = read_path(node) or ()
    scope.program.usage.read(scope.state, path, node)
    return lambda frame: look(frame.state, path), over_items(scope, Origin("entity", path) if path else None)


def _find(keys: Fields, scope: Scope) -> list[Op]:
    items, within = _list_at(keys["path"], scope)
    matches = compile_expression(keys["where"], within)
    name = keys["as"].text("a name")
    if name and (not name.isidentifier() or ROOTS.get(name, "it") != "it" or name in ("true", "false", "null")):
        keys["as"].error(f"`{name}` can't name what is found", "use a word that isn't a root, such as `line`")
    # Two branches may each bind the name, to items of different lists.
    scope.found[name] = within.item if scope.found.get(name, within.item) == within.item else None

    def op(frame: Frame) -> None:
        outer = frame.item
        found = next((item for item in frame.visit(items_of("find", items(frame))) if matches(frame)), None)
        frame.item, frame.found = outer, {**(frame.found or {}), name: frame.own(found)}

    return [op]


def _if(keys: Fields, scope: Scope) -> list[Op]:
    holds = compile_expression(keys["expr"], scope)
    then, otherwise = (in_order(compile_ops(keys[branch], scope)) for branch in ("then", "else"))
    return [lambda frame: then(frame) if holds(frame) else otherwise(frame)]


def _loop(name: str, items: Getter, body: tuple[Op, ...]) -> list[Op]:
    def op(frame: Frame) -> None:
        # Over a copy, since the body may change the list.
        for _ in frame.visit(frame.own(items_of(name, items(frame)))):
            frame.spend(len(body))
            for inner in body:
                inner(frame)

    return [op]


def _for_each(keys: Fields, scope: Scope) -> list[Op]:
    items, within = _list_at(keys["path"], scope)
    return _loop("for_each", items, compile_ops(keys["then"], within))


def _emit_each(keys: Fields, scope: Scope) -> list[Op]:
    items, within = _list_at(keys["path"], scope)
    return _loop("emit_each", items, (outputs.emit(keys, within),))


def _reject(keys: Fields, scope: Scope) -> list[Op]:
    code = keys["code"].text("a code")
    message = keys["message"].text("a message") if keys["message"].value not in (None, "") else ""

    def op(frame: Frame) -> None:
        raise Rejected(code, message)

    return [op]


def _alone(compile_op: Callable[[Fields, Scope], Op]) -> Callable[[Fields, Scope], list[Op]]:
    return lambda keys, scope: [compile_op(keys, scope)]


# Each op's required keys, its optional ones, and what compiles it.
_OPS: dict[str, tuple[str, str, Callable[[Fields, Scope], list[Op]]]] = {
    "set": ("path value", "", _set),
    "merge": ("path value", "", _merge),
    "push": ("path value", "", _push),
    "add": ("path value", "cap", _adjust),
    "sub": ("path value", "cap", _adjust),
    "remove": ("path", "where", _remove),
    "filter": ("path where", "", _remove),
    "find": ("path where as", "", _find),
    "if": ("expr", "then else", _if),
    "for_each": ("path then", "", _for_each),
    "reject": ("code", "message", _reject),
    "emit": ("event_type", "payload", _alone(outputs.emit)),
    "emit_each": ("path event_type", "payload", _emit_each),
    "submit": ("intent_type", "payload target_stream target_entity", _alone(outputs.submit)),
    "start": ("workflow", "run_id args on_completed on_failed", _alone(outputs.start)),
    "signal": ("run_id name", "payload", _alone(outputs.signal)),
}
