"""An app's definitions as the engine sees them: its actions, workflows, listeners, entities and defaults."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, get_args

from sagastream.processors import callables
from sagastream.processors.callables import ByFunction
from sagastream.processors.entities.model import Model
from sagastream.processors.spelling import suggestion
from sagastream.schemas.errors import NotDeployed, UsageError
from sagastream.schemas.events import LIFECYCLE_TYPES, Event
from sagastream.schemas.intents import IntentSignature
from sagastream.schemas.signatures import Signature
from sagastream.schemas.tables import RUNS, SAGAS, Table

Connection = Literal["direct", "kafka"]
ClosePolicy = Literal["abandon", "cancel", "fail"]
FailurePolicy = Literal["stop", "continue"]
Version = int | str | None


def _signature(name: str, function: Callable[..., Any], skip: int, scope: Mapping[str, Any] | None) -> Signature:
    try:
        return Signature(name, function, skip=skip, scope=scope)
    except UsageError:
        # What a partial gives by keyword may be a client, which no caller could pass in its place.
        if (bare := callables.without_given_keywords(function)) is None:
            raise
        return Signature(name, bare, skip=skip, scope=scope)


@dataclass(frozen=True)
class Action:
    """Durations are milliseconds. None leaves a choice to the run, and then to the app."""

    name: str
    function: Callable[..., Any]
    tries: int | None = None
    backoff: int = 1_000
    timeout: int = 300_000
    connection: str | None = None
    queue: str | None = None
    no_effect: tuple[type[Exception], ...] = ()  # its own and its app's
    intent: bool = False  # an entity's action, which stands where a function would
    scope: Mapping[str, Any] | None = None  # the classes local to where it was registered
    decorator = "@app.action"

    @cached_property
    def signature(self) -> Signature:
        if self.intent:
            return IntentSignature(self.name, self.function)
        return _signature(self.name, self.function, 0, self.scope)

    @cached_property
    def kind(self) -> str:
        """Of the steps that run it."""
        return "intent" if self.intent else "action"

    @cached_property
    def call(self) -> str:
        return f"ctx.action({self.name}, ...)"

    @cached_property
    def is_async(self) -> bool:
        return callables.is_async(self.function)


@dataclass(frozen=True)
class Workflow:
    name: str
    function: Callable[..., Any]
    version: Version = None
    timeout: int | None = None
    tags: dict[str, str] = field(default_factory=dict)
    connection: str | None = None
    queue: str | None = None
    close_policy: str | None = None
    scope: Mapping[str, Any] | None = None
    kind = "child"
    decorator = "@app.workflow"

    @cached_property
    def call(self) -> str:
        return f"ctx.child({self.name}, ...)"

    @cached_property
    def signature(self) -> Signature:
        return _signature(self.name, self.function, 1, self.scope)


class _Registered:
    """The functions of every app in this process.

    One that is here but not in a run's app is missing from a deploy, which blocks the run; one that isn't here at all
    is a mistake in the calling code.
    """

    def __init__(self) -> None:
        self._definitions: ByFunction[Action | Workflow] = ByFunction()
        self.put = self._definitions.put

    def get(self, function: object) -> Action | Workflow | None:
        """Raises `UsageError`, with what to write, if it was given a registered function in another form."""
        found = self._definitions.get(function)
        if found is None and (advice := self._advice(function)):
            raise UsageError(advice)
        return found

    def _advice(self, function: object) -> str | None:
        if inner := next(filter(None, map(self._definitions.get, callables.wrapped_by(function))), None):
            if isinstance(function, functools.partial):
                return f"this partial of {inner.name} isn't registered: pass {inner.name} itself, and its arguments"
            return f"{inner.name} was wrapped after it was registered: put {inner.decorator} above its other decorators"
        method = getattr(function, "__func__", function)
        for each in self._definitions.values():
            if getattr(each.function, "__func__", each.function) is method:
                name = callables.name_of(method)
                return (
                    f"the method {name} wasn't registered with this instance: write "
                    f"`{each.decorator[1:]}(instance.{name})`, and pass the method of that same instance"
                )
        return None


REGISTERED = _Registered()


@dataclass
class Catalog:
    name: str
    entities: Model = field(default_factory=Model.empty)
    timeout: int | None = None
    close_policy: str = "abandon"
    on_compensation_failure: str = "stop"
    connection: str = "direct"
    queue: str = "default"
    actions: dict[str, Action] = field(default_factory=dict)
    workflows: dict[str, dict[Version, Workflow]] = field(default_factory=dict)  # versions in order of registration
    by_function: ByFunction[Action | Workflow] = field(default_factory=ByFunction)
    listeners: list[tuple[str, Callable[[Event], object]]] = field(default_factory=list)
    # In a test: each step's arguments, by incarnation and number, which its replays must repeat. A deploy may not.
    witness: dict[tuple[str, int], bytes] | None = None

    def add_action(self, action: Action) -> None:
        if action.name in self.actions:
            raise UsageError(f"app {self.name} already has an action {action.name!r}: give one of them another name=")
        self._claim_function(action)
        self.actions[action.name] = action

    def add_workflow(self, workflow: Workflow) -> None:
        if str(workflow.version) in map(str, self.workflows.get(workflow.name, ())):
            raise UsageError(f"app {self.name} already has a workflow {workflow.name!r}: give this one a new version=")
        self._claim_function(workflow)
        self.workflows.setdefault(workflow.name, {})[workflow.version] = workflow

    def _claim_function(self, definition: Action | Workflow) -> None:
        """Calls pass the function, so it can stand for only one name. It may serve several versions of a workflow."""
        first = self.by_function.get(definition.function) or definition
        if (type(first), first.name) != (type(definition), definition.name):
            raise UsageError(
                f"the function of {type(definition).__name__.lower()} {definition.name!r} is already registered as "
                f"{type(first).__name__.lower()} {first.name!r}, so a call couldn't say which it means: "
                "register a second function that calls the first"
            )
        self.by_function.put(definition.function, definition)
        REGISTERED.put(definition.function, definition)

    @property
    def definitions(self) -> list[Action | Workflow]:
        return [*self.actions.values(), *(each for versions in self.workflows.values() for each in versions.values())]

    @property
    def queues(self) -> list[str]:
        return sorted({self.queue, *(each.queue for each in self.definitions if each.queue)})

    @property
    def tables(self) -> list[Table]:
        return [RUNS, SAGAS, *self.entities.tables]

    def check_event_type(self, name: str) -> None:
        known = {*LIFECYCLE_TYPES, *self.entities.event_types}
        if name not in known:
            raise UsageError(f"app {self.name} has no event {name!r}{suggestion(name, known)}")

    def workflow(self, name: str, version: Version = None) -> Workflow:
        """The version for a new run: the one named ("" names the one without), else the one registered last."""
        versions = self.workflows.get(name)
        if versions is None:
            raise NotDeployed(f"app {self.name} has no workflow {name!r:.100}{suggestion(name, self.workflows)}")
        if version is None:
            return versions[next(reversed(versions))]
        for known, workflow in versions.items():
            if ("" if known is None else str(known)) == str(version):  # a command line can't tell 2 from "2"
                return workflow
        raise NotDeployed(f"workflow {name} has no version {version!r:.100}; it has {list(versions)}")


def one_of(option: str, value: str, choices: Any) -> str:
    """Checks a value against the `Literal` that lists an option's choices."""
    if value not in get_args(choices):
        raise UsageError(f"{option} can't be {value!r}: write {' or '.join(map(repr, get_args(choices)))}")
    return value
