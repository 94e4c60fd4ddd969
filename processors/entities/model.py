"""An app's entity files, compiled. Nothing here needs the parser."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from sagastream.processors.entities.inputs import Inputs, invalid
from sagastream.processors.entities.problems import Problem
from sagastream.processors.entities.queries import Query
from sagastream.processors.entities.records import Entity
from sagastream.processors.entities.rules import FAULTS, Frame, Getter, Rule
from sagastream.processors.entities.sagas import Saga
from sagastream.processors.entities.types import Misfit, Type, clone
from sagastream.processors.entities.values import NUMBERS, RuleError, as_text, show
from sagastream.processors.spelling import advice
from sagastream.schemas.entity_messages import decode_exact
from sagastream.schemas.errors import InvalidInput, NotDeployed
from sagastream.schemas.settings import Settings
from sagastream.schemas.tables import Select, Table

STREAM_SUFFIX = "_stream"


@dataclass
class State:
    name: str
    entity_key: str
    type: Type
    defaults: dict[tuple[str, ...], Any] = field(default_factory=dict)  # of each declared field
    shape: int = 0  # changes with the fields and the sagas' names
    sagas: dict[str, Saga] = field(default_factory=dict)
    reactions: dict[str, list[Rule]] = field(default_factory=dict)  # by event: saga steps, listeners, projections
    homes: dict[str, tuple[str, Getter]] = field(default_factory=dict)  # by event: its state and its `entity_expr`

    def snapshot(self, record: Entity) -> dict[str, Any]:
        """The entity's values, with the defaults of fields that were declared since it last changed."""
        values: dict[str, Any] = decode_exact(record.snapshot)
        if record.shape != self.shape:
            for path, default in self.defaults.items():
                names = ["/".join(path[:depth]) for depth in range(1, len(path) + 1)]
                self._supply(values, path, default, removed=any(name in record.removed for name in names))
        return values

    def _supply(self, values: Any, path: tuple[str, ...], default: Any, *, removed: bool) -> None:
        """A field that a rule `removed` gets no default, but may have been written again since."""
        for name in path[:-1]:
            values = values.get(name) if removed else values.setdefault(name, {})
            if type(values) is not dict:
                return
        if path[-1] not in values:
            if not removed:
                values[path[-1]] = clone(default)
        elif kind := self.type.at(path):
            with contextlib.suppress(Misfit):  # a value from before its type changed stays until a rule replaces it
                values[path[-1]] = kind.fit(values[path[-1]])


def as_id(value: Any) -> str:
    """The text of an id, which is empty for null."""
    if type(value) is not str and value is not None and type(value) not in NUMBERS:
        raise RuleError(f"an id must be text or a number, not {show(value)}")
    return as_text(value)


@dataclass
class Action:
    name: str
    state: State
    inputs: Inputs
    id_expression: str
    id_getter: Getter
    rules: list[Rule] = field(default_factory=list)
    submits: bool = False
    reads_id: bool = False

    def entity_id(self, frame: Frame) -> str:
        try:
            entity_id = self.id_getter(frame)
            if type(entity_id) is not str:
                entity_id = as_id(entity_id)
        except FAULTS as error:
            raise invalid(f"{self.id_expression} gives no entity id: {error}") from None
        if not entity_id:
            raise invalid(f"{self.id_expression} is the entity's id, so it can't be missing or empty")
        return entity_id

    def identify(self, data: bytes | Raw, settings: Settings) -> str:
        given = self.inputs.read(data)
        return self.entity_id(Frame(settings, given, given, self.name))


@dataclass
class Model:
    app: str | None = None
    states: Mapping[str, State] = field(default_factory=dict)
    actions: Mapping[str, Action] = field(default_factory=dict)
    tables: Sequence[Table] = ()
    queries: Mapping[str, Query] = field(default_factory=dict)
    event_types: Collection[str] = ()
    warnings: Sequence[Problem] = ()
    rules: Sequence[dict[str, Any]] = ()
    starts: Sequence[tuple[str, Problem]] = ()  # each workflow that a rule starts, and the warning if there is none

    @classmethod
    def empty(cls) -> "Model":
        return cls()

    def warnings_with(self, workflows: Collection[str]) -> list[Problem]:
        """The files' warnings in an app that has these workflows."""
        unknown = {
            replace(problem, suggestion=advice(name, workflows)) if workflows else problem
            for name, problem in self.starts
            if name not in workflows
        }
        return sorted({*self.warnings, *unknown})

    def describe_rules(self) -> list[dict[str, Any]]:
        """Every rule as a file would write it, with its `stream`, `phase` and `action` (None for a lowered one)."""
        return list(self.rules)

    def action(self, name: str) -> Action:
        if name not in self.actions:
            raise NotDeployed(f"no action is named {name!r:.100}; {advice(name, self.actions)}")
        return self.actions[name]

    def state(self, stream: str) -> State:
        state = self.states.get(stream) or self.states.get(stream.removesuffix(STREAM_SUFFIX))
        if state is None:
            raise NotDeployed(f"no state is named {stream!r:.100}; {advice(stream, self.states)}")
        return state

    def entity_id(self, action: str, input: bytes | Raw) -> str:
        """The id of the entity that an intent is for. Raises a `Refusal`."""
        return self.action(action).identify(input, _default_limits())

    def select(self, query: str, params: Mapping[str, object]) -> Select:
        """A declared query with its input bound. Text is converted to the input's declared type."""
        if query not in self.queries:
            raise InvalidInput(f"no query is named {query!r:.100}; {advice(query, self.queries)}")
        return self.queries[query].bind(params, _default_limits())


@cache
def _default_limits() -> Settings:
    return Settings.model_construct()
