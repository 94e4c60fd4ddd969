"""What the compiler knows as it goes: of the whole app, and of the place where an expression stands."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from sagastream.processors.entities.language.fields import Origin
from sagastream.processors.entities.language.nodes import Node, Report
from sagastream.processors.entities.language.payloads import Payloads
from sagastream.processors.entities.language.usage import Usage
from sagastream.processors.entities.model import STREAM_SUFFIX, Action, State
from sagastream.processors.entities.problems import Problem
from sagastream.processors.entities.rules import Rule
from sagastream.processors.entities.types import Type

# Each spelling of a root, and the root that it is.
ROOTS = {"entity": "entity", "state": "entity", "intent": "intent", "input": "intent", "event": "event"}
ROOTS |= {"it": "it", "item": "it"}
ENVELOPE = ("type", "entity_id", "id", "seq", "ts")


@dataclass
class Program:
    report: Report
    states: dict[str, State] = field(default_factory=dict)
    actions: dict[str, Action] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    payloads: Payloads = field(default_factory=Payloads)
    # These wait until every action's inputs are known: inputs that an event's rules read, and each `submit`'s payload.
    inputs: list[tuple[str, Node, int]] = field(default_factory=list)
    submits: list[tuple[Action, Node, Node]] = field(default_factory=list)
    emitters: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by event, the states
    owners: dict[str, str] = field(default_factory=dict)  # by event, the state that it declares
    mentions: list[tuple[str, Node]] = field(default_factory=list)  # events that something declares or waits for
    starts: list[tuple[str, Problem]] = field(default_factory=list)  # as in `Model`
    rules: list[dict[str, Any]] = field(default_factory=list)

    def state(self, node: Node) -> State:
        """The state that a node names, or a stand-in that lets the rest be checked."""
        name = node.choice("state", self.states)
        return self.states[name] if name else unknown_state()

    def awaited(self, node: Node) -> list[str]:
        """The events that a node lists."""
        named = {each.text("an event's name"): each for each in node.one_or_more()}
        named.pop("", None)
        self.mentions += named.items()
        return list(named)

    def states_of(self, event: str) -> list[State]:
        """The states that an event may belong to. For one that nothing emits that is all of them."""
        names = {*self.emitters.get(event, ()), self.owners.get(event)}
        states = [state for name, state in self.states.items() if name in names]
        return states or list(self.states.values()) or [unknown_state()]

    def react(self, state: State, event: str, rule: Rule) -> None:
        """Call it as soon as the rule is compiled, so that the payload fields that it read count as this event's."""
        self.payloads.assign([event])
        state.reactions.setdefault(event, []).append(rule)

    def describe(self, name: str, state: State, phase: str, action: str | None, when: object, then: object) -> None:
        stream = state.name + STREAM_SUFFIX
        self.rules.append(
            {"name": name, "stream": stream, "phase": phase, "action": action, "when": when, "then": then}
        )


def unknown_state() -> State:
    return State("", "", Type("any"))


@dataclass(frozen=True)
class Scope:
    program: Program
    state: State
    roots: frozenset[str] = frozenset({"entity", "intent", "event"})
    envelope: tuple[str, ...] = ENVELOPE
    action: Action | None = None  # set in an action's own rules, where `event` is the intent
    phase: str = "core"
    item: Origin | None = None  # of `it`, if that is known
    found: dict[str, Origin | None] = field(default_factory=dict)  # by the names that `find` has bound so far
    inputs: list[tuple[str, Node, int]] = field(default_factory=list)  # each input read so far, and where
    hidden: list[tuple[str, Node, int]] = field(default_factory=list)  # reads of the envelope by an input's name
