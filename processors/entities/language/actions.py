"""Compiles actions and their rules."""

from collections.abc import Collection
from dataclasses import replace

from sagastream.processors.entities.inputs import Inputs
from sagastream.processors.entities.language.declarations import read_types
from sagastream.processors.entities.language.expressions import compile_expression, compile_tree
from sagastream.processors.entities.language.nodes import Node, claim
from sagastream.processors.entities.language.ops import compile_ops
from sagastream.processors.entities.language.program import Program, Scope
from sagastream.processors.entities.language.roots import constant
from sagastream.processors.entities.language.slips import misspelt
from sagastream.processors.entities.language.syntax import Path
from sagastream.processors.entities.model import Action
from sagastream.processors.entities.rules import Getter, in_order
from sagastream.processors.entities.types import ANY
from sagastream.processors.spelling import advice

PHASES = ("preflight", "core", "side_effects")


def declare_action(program: Program, name: str, node: Node) -> dict[str, Node]:
    """Every action is declared before any is compiled, since one may submit another."""
    keys = node.fields(f"action `{name}`", "state", f"entity_id_expr input {' '.join(PHASES)}")
    state, inputs = program.state(keys["state"]), Inputs(read_types(keys["input"], "input"))
    if keys["entity_id_expr"].absent and state.name and not state.entity_key:
        node.error(f"action `{name}` has no `entity_id_expr`", "add one, or give its state an `entity_key`")
    expression = keys["entity_id_expr"].source or f"intent.{state.entity_key}"
    program.actions[name] = Action(name, state, inputs, expression, constant(None))
    return keys


def compile_action(program: Program, action: Action, keys: dict[str, Node]) -> None:
    scope = Scope(program, action.state, action=action)
    before_opening = replace(scope, roots=frozenset({"intent", "event"}), envelope=("type", "id"))
    if not keys["entity_id_expr"].absent:
        action.id_getter = compile_expression(keys["entity_id_expr"], before_opening)
    elif action.state.entity_key:
        action.id_getter = compile_tree(Path("intent", (action.state.entity_key,), 0), before_opening, keys["state"])
    taken: dict[str, Node] = {}
    for phase in PHASES:
        for rule in keys[phase].fields(f"`{phase}`", optional="rules")["rules"].items("rules"):
            _compile_rule(rule, action, replace(scope, phase=phase), taken)
    if keys["input"].absent:
        action.inputs = Inputs({name: ANY for name, _, _ in scope.inputs})
    for name, node, offset in scope.inputs:
        if name not in action.inputs.fields:
            _no_such_input(name, f"`{action.name}`", action.inputs.fields, node, offset)
    # An action that reads the input by its own name as well may know the difference.
    named = {name for name, node, _ in scope.inputs if node is not keys["state"]}
    for name, node, offset in scope.hidden:
        message = f"`event.{name}` is the intent's own {name}, not its input `{name}`"
        complain = node.warn if name in named else node.error
        complain(message, f"write `intent.{name}` for the input, or `event.envelope.{name}` for its own", offset)


def check_inputs(program: Program) -> None:
    """Checks what an event's rules read of the intent, and what each `submit` sends."""
    known = sorted({name for action in program.actions.values() for name in action.inputs.fields})
    for name, node, offset in program.inputs:
        if name not in known:
            _no_such_input(name, "any action", known, node, offset)
    for action, named, payload in program.submits:
        fields = action.inputs.fields
        unknown = payload.keys.keys() - fields.keys()
        for name in unknown:
            payload.keys[name].error(f"`{name}` isn't an input of `{action.name}`", advice(name, fields))
        for name, kind in fields.items():
            if kind.required and kind.default is None and name not in payload.keys and not unknown:
                named.error(f"`{action.name}` requires the input `{name}`", "add it to `payload`")


def _no_such_input(name: str, owner: str, known: Collection[str], node: Node, offset: int) -> None:
    message = f"`{name}` isn't an input of {owner}, so it is always null"
    if meant := misspelt(name, known):
        node.error(message, f"did you mean `{meant}`?", offset)
    else:
        node.warn(message, advice(name, known), offset)


def _compile_rule(node: Node, action: Action, scope: Scope, taken: dict[str, Node]) -> None:
    keys = node.fields("the rule", "then", "name when")
    name = keys["name"].text("the rule's name")
    if name:
        claim(taken, name, keys["name"], "rule")
    name = name or f"{scope.phase}_{len(action.rules) + 1}"
    when, event_type = read_when(keys["when"], scope, "expr event_type")
    if event_type is not None and event_type.given:
        types = [each.text("an event's name") for each in event_type.one_or_more()]
        if action.name not in types:
            message = f"rule `{name}` never runs: in an action the event is the intent, `{action.name}`"
            event_type.warn(message, "use a saga step or a listener to act on an emitted event")
            when = constant(False)
    action.rules.append((f"rule {name} of {action.name}", when, in_order(compile_ops(keys["then"], scope))))
    scope.program.describe(
        name, action.state, scope.phase, action.name, keys["when"].plain() or {}, keys["then"].plain()
    )


def read_when(node: Node, scope: Scope, allowed: str = "expr") -> tuple[Getter | None, Node | None]:
    """Its condition, if it has one, and its `event_type`. A bare expression stands for `{ expr: ... }`."""
    if isinstance(node.value, str | bool):
        return compile_expression(node, scope), None
    keys = node.fields("`when`", optional=allowed)
    return None if keys["expr"].absent else compile_expression(keys["expr"], scope), keys.get("event_type")
