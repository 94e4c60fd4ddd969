"""An app's definitions as the engine sees them: its actions, workflows, listeners, entities and defaults."""

import difflib
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, get_args

from sagastream.processors.entities.model import Model
from sagastream.schemas.entity_messages import decode_receipt
from sagastream.schemas.errors import NotDeployed, UsageError
from sagastream.schemas.events import Event
from sagastream.schemas.payloads import Codec
from sagastream.schemas.signatures import Signature
from sagastream.schemas.tables import RUNS, SAGAS, Table

Connection = Literal["direct", "kafka"]
ClosePolicy = Literal["abandon", "cancel", "fail"]
FailurePolicy = Literal["stop", "continue"]
Version = int | str | None

# The functions of every app in this process. One that is here but not in a run's app is missing from a deploy,
# which blocks the run; one that isn't here at all is a mistake in the workflow.
REGISTERED: dict[object, "Action | Workflow"] = {}


class _ReceiptCodec(Codec):
    def decode(self, data: bytes) -> Any:
        return decode_receipt(data)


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
    intent: bool = False  # an entity's action, which stands where a function would
    scope: Mapping[str, Any] | None = None  # the classes local to where it was registered

    @cached_property
    def signature(self) -> Signature:
        signature = Signature(self.name, self.function, scope=self.scope)
        if self.intent:
            signature.result = _ReceiptCodec(Any)
        return signature

    @cached_property
    def kind(self) -> str:
        """Of the steps that run it."""
        return "intent" if self.intent else "action"

    @cached_property
    def call(self) -> str:
        return f"ctx.action({self.name}, ...)"

    @cached_property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function) or inspect.iscoroutinefunction(type(self.function).__call__)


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

    @cached_property
    def call(self) -> str:
        return f"ctx.child({self.name}, ...)"

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.name, self.function, skip=1, scope=self.scope)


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
    by_function: dict[object, Action | Workflow] = field(default_factory=dict)
    listeners: list[tuple[str, Callable[[Event], object]]] = field(default_factory=list)
    # In a test: each step's arguments, by incarnation and number, which its replays must repeat. A deploy may not.
    witness: dict[tuple[str, int], bytes] | None = None

    @property
    def queues(self) -> list[str]:
        named = [each.queue for each in self.by_function.values()] + [each.queue for each in self.actions.values()]
        return sorted({self.queue, *filter(None, named)})

    @property
    def tables(self) -> list[Table]:
        return [RUNS, SAGAS, *self.entities.tables]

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


def suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name[:100], list(known), n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


def one_of(option: str, value: str, choices: Any) -> str:
    """Checks a value against the `Literal` that lists an option's choices."""
    if value not in get_args(choices):
        raise UsageError(f"{option} can't be {value!r}: write {' or '.join(map(repr, get_args(choices)))}")
    return value
