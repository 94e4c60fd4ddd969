"""Compiles the declarations of events, and lowers listeners to rules."""

from sagastream.processors.entities.language import writes
from sagastream.processors.entities.language.declarations import read_path, read_types
from sagastream.processors.entities.language.expressions import compile_expression
from sagastream.processors.entities.language.nodes import Node
from sagastream.processors.entities.language.program import Program, Scope
from sagastream.processors.entities.language.reading import read_value
from sagastream.processors.entities.language.syntax import Literal
from sagastream.processors.entities.rules import Op, in_order
from sagastream.processors.spelling import nearest


def declare_event(program: Program, name: str, key: Node, node: Node) -> None:
    keys = node.fields(f"event `{name}`", optional="state entity_expr kind payload")
    program.mentions.append((name, key))
    program.payloads.declare(name, read_types(keys["payload"], "payload field"))
    if keys["state"].given:
        program.owners[name] = program.state(keys["state"]).name
    if keys["entity_expr"].value not in (None, ""):
        for state in program.states_of(name):
            entity_expr = compile_expression(keys["entity_expr"], Scope(program, state))
            state.homes[name] = (program.owners.get(name, state.name), entity_expr)
        program.payloads.assign([name])


def compile_listeners(program: Program, nodes: list[Node]) -> None:
    listeners = [node.fields("the listener", "on mutate", "priority") for node in nodes]
    for number, keys in sorted(enumerate(listeners, 1), key=lambda each: each[1]["priority"].number()):
        mutations = [item.fields("the mutation", "op field", "value") for item in keys["mutate"].items("mutations")]
        if not keys["on"].one_or_more():
            keys["on"].error("the listener has an empty `on`", "name an event")
        for event in program.awaited(keys["on"]):
            name = f"listener_{event}_{number}"
            for state in program.states_of(event):
                ops = tuple(_mutation(mutation, Scope(program, state)) for mutation in mutations)
                program.react(state, event, (f"rule {name}", None, in_order(ops)))
                program.describe(name, state, "core", None, {"event_type": event}, list(map(_described, mutations)))


def _mutation(keys: dict[str, Node], scope: Scope) -> Op:
    op, path, value = keys["op"].choice("op", ("set", "increment")), read_path(keys["field"]) or ("",), keys["value"]
    scope.program.usage.aim(scope.state, path, keys["field"], value)
    if op == "increment":
        return writes.adjust(path, Literal(1) if value.absent else read_value(value, scope), scope, "+")
    if op and value.absent:
        keys["op"].error("`set` has no `value`", "add `value:`")
    return writes.set_value(path, read_value(value, scope), scope)


def _described(keys: dict[str, Node]) -> dict[str, object]:
    op = "add" if keys["op"].value == "increment" else "set"
    value = 1 if keys["value"].absent else keys["value"].plain()
    return {"op": op, "path": "/" + keys["field"].source.lstrip("/"), "value": value}


def warn_of_unemitted(program: Program) -> None:
    for name, node in program.mentions:
        if name not in program.emitters:
            close = nearest(name, program.emitters)
            node.warn(
                f"nothing emits `{name}`", f"did you mean `{close}`?" if close else "emit it from a rule, or remove it"
            )
