"""What is stored for a run. Times are epoch ms, with 0 for none, and users' values are JSON.

r<id>             the `Head`, with the latest steps inside it
s<number>:<id>    an older step (`steps.py`)
v..., u...        such a step's large result, and its undo's large arguments
k<page>:<id>      the numbers of steps that `continue_as_new` carried over (`carrying.py`)
g..., i...        unread signals and seen ids (`signals.py`)
gp...             the queues of parked steps (`parking.py`)
c                 the partition's `Census`
"""

from msgspec import Struct

from sagastream.processors.runs.steps import AnyStep
from sagastream.schemas.errors import Failure
from sagastream.schemas.messages import ParentLink
from sagastream.state.store import Stored


class Flags(Struct, array_like=True, frozen=True, gc=False):
    """What the metrics and a parent know of a run."""

    blocked: bool = False
    unresolved: bool = False
    settling: bool = False  # all of its unresolved steps will clear by themselves
    undoing: bool = False  # it or a descendant is running an undo while it has such steps
    stalled: bool = False  # it waits for other code, or for a signal that fits

    @property
    def needs_a_person(self) -> bool:
        return self.unresolved and not self.settling


QUIET = Flags()


class Misfit(Struct, array_like=True, gc=False):
    """A signal that was accepted before its wait, and doesn't fit that wait's type."""

    why: Failure
    since: int


class Head(Stored, array_like=True, omit_defaults=True):
    """A run. Nothing in it grows with the length of the history."""

    workflow: str = ""
    version: int | str | None = None
    incarnation: str = ""
    fingerprint: bytes = b""  # of the arguments as they were sent
    connection: str = ""
    queue: str = ""
    started: int = 0
    steps: list[AnyStep] = []  # the latest ones, up to `count` - 1  # noqa: RUF012
    count: int = 0  # the next step's number; it goes on across `continue_as_new`
    first: int = 0  # the start of the current history
    reached: int = 0  # one past the last step that the workflow's code recorded
    open: int = 0  # how many steps are open
    weight: int = 0  # bytes of payloads in `steps`
    clock: int = 0  # never falls
    stamp: int = 0  # how often the code has been resumed, to tell whether a cached coroutine is current
    seq: int = 0  # of the last event
    status: str = ""  # as last published
    row_version: int = 0
    watchers: tuple[tuple[str, int], ...] = ()  # caller and call of each reply that is owed at the end
    closing: str | None = None  # the status that it ends with, once that is decided
    ended: int = 0
    result: bytes | None = None
    error: Failure | None = None
    rolled_back: bool = False
    cursor: int = 0  # while undos are unwinding: the step that they have come down to
    tenant: str | None = None
    tags: dict[str, str] | None = None
    trace: str | None = None
    timeout: int | None = None  # if its start set one
    deadline: int = 0
    parent: ParentLink | None = None
    pending: bool = False  # a delayed start
    waits: tuple[str, ...] | None = None  # while the code waits for time or signals: the signals' names
    tick: int = 0
    blocked: Failure | None = None  # why its code can't be resumed
    blocked_steps: int = 0
    step_blocker: Failure | None = None  # why the last of those is
    unresolved: dict[str, int] | None = None  # how many steps of each name
    published: Flags = QUIET
    signals: int = 0  # the next signal's number
    oldest_signal: int = 0  # no unread signal has a lower number
    unread: int = 0
    last_id: str | None = None  # the head of the chain of seen ids
    asking: tuple[int, ...] = ()  # failed steps and their waits, about which `retry_on_signal` must decide
    parked: str | None = None  # the first of the signal names that failed steps wait for
    carried: tuple[int, ...] = ()  # the latest of the unsettled steps from before `continue_as_new`
    entities: tuple[tuple[str, str], ...] = ()  # entity and token of each `RunEnded` that is owed
    cursor_attempt: int = 0  # which attempt of the step at `cursor` the undos have come down to
    carried_pages: int = 0
    settling: int = 0  # how many of the unresolved steps will clear by themselves
    stopped: int = 0  # since when its clock has stood still
    stalled_children: int = 0  # those that it awaits, and that are stalled
    misfit: Misfit | None = None
    reviewed_pages: int = 0  # how many carried pages were left when they were last looked through
    undoing_children: int = 0


class StoredStep(Stored, kw_only=True):
    step: AnyStep


class Value(Stored, kw_only=True):
    data: bytes


class CarriedPage(Stored):
    numbers: tuple[int, ...] = ()


class Census(Stored):
    blocked: int = 0
    unresolved: int = 0
