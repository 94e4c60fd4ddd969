"""What is stored for a run. Times are epoch ms, with 0 for none, and users' values are JSON.

r<id>             the `Head`, with the latest steps inside it
s<number>:<id>    an older `Step`
g..., i...        unread signals and seen ids (`signals.py`)
gp...             the queues of parked steps (`parking.py`)
c                 the partition's `Census`
"""

from typing import Final

from msgspec import Struct

from sagastream.schemas.errors import Failure
from sagastream.schemas.messages import ParentLink
from sagastream.state.store import Stored

# Kinds of step. Each call of `ctx` records one; the engine adds compensations, retries and their signal waits.
START: Final = "start"
ACTION: Final = "action"
INTENT: Final = "intent"
CHILD: Final = "child"
COMPENSATION: Final = "compensation"
SIGNAL: Final = "signal"
SLEEP: Final = "sleep"
JOIN: Final = "join"
FIRST: Final = "first"
PARALLEL: Final = "parallel"
VALUE: Final = "value"

# States of a step. It is open in the first three.
RUNNING: Final = "running"
WAITING: Final = "waiting"
BLOCKED: Final = "blocked"
COMPLETED: Final = "completed"
FAILED: Final = "failed"
EXPIRED: Final = "expired"
CANCELLED: Final = "cancelled"
ABANDONED: Final = "abandoned"

# States of an undo: also RUNNING, COMPLETED and FAILED.
UNTRIED: Final = ""
OUTRUN: Final = "outrun"  # it ran blind, and the step's success came after

UNLIMITED: Final = -1


class Undo(Struct, array_like=True, gc=False):
    """A step's compensation, as data."""

    action: str
    args: bytes
    result_as: tuple[str, ...]  # the parameters that get the step's result
    halts: bool  # whether its failure stops a rollback
    on_failure: bool  # whether it also runs if the step didn't succeed
    level: int  # neighbours with the same level, other than 0, are undone together
    state: str = UNTRIED
    step: int = 0  # the compensation step that last ran it
    blind: bool = False  # whether that was without a result
    overdue: bool = False  # it should have run by now, so its step is unresolved until it has


class Block(Struct, array_like=True, gc=False):
    """A `ctx.parallel`. Its members are the `size` steps that follow it."""

    size: int
    fail_fast: bool
    pending: int  # members that haven't settled; after a failure, compensations that haven't
    failed: int = 0  # the member whose failure it raises


class Step(Stored, array_like=True):
    """One history entry. An action's has one idempotency key, so a retry on a signal is a new step."""

    number: int = 0
    kind: str = ""
    name: str = ""
    started: int = 0
    state: str = RUNNING
    args: bytes | None = None
    ended: int = 0
    result: bytes | None = None  # on a step that didn't end COMPLETED, a late success
    final: int = 0  # once the workflow may go on: the step that has the outcome, this one or a retry
    attempt: int = 0  # 0 if it was refused before it began
    delivery: int = 0  # the latest; each try and redelivery has the next number
    sent: int = 0  # the delivery that the latest task was written with
    unreported: tuple[int, ...] = ()  # deliveries that may have started and haven't said what came of it
    direct: bool = False  # the latest delivery is in a pod's hands, and is lost with that pod
    undo: Undo | None = None
    error: Failure | None = None
    ran: bool = False  # a delivery ran and failed
    of: int = 0  # on a step that the engine added: the one that it undoes, retries or parks
    key: str | None = None  # a compensation's idempotency key; a child's run id
    wake: int = 0
    deadline: int = 0
    tick: int = 0  # when a child ended or a timer fired, on the run's own count, to tell which was first
    choice: int = 0  # which of a wait's alternatives won
    block: int = 0  # the parallel step that it belongs to
    members: Block | None = None
    close_policy: str | None = None
    tolerated: bool = False  # `continue_on_failure`
    stopping: bool = False  # it may finish the try that is in flight, and no more
    disowned: bool = False  # the run gave up on it, so a success must be undone
    listed: bool = False  # in `unresolved`
    child_unresolved: bool = False
    note: str | None = None  # a person resolved it
    lost: int = 0  # deliveries that died with their pod or worker
    unfit: int = 0  # deliveries that met code that couldn't run them
    retries_left: int = 0  # for `retry_on_signal`
    retries: int = 0  # how many a declared step has had
    gate: int = 0  # the signal wait that parks it
    child_note: str | None = None  # a person resolved its child's unresolved steps
    link: int = 0  # a declared step's latest retry; the attempt before a retry; the wait behind a parked wait


class Head(Stored, array_like=True):
    """A run. Nothing in it grows with the length of the history."""

    workflow: str = ""
    version: int | str | None = None
    incarnation: str = ""
    fingerprint: bytes = b""  # of the arguments as they were sent
    connection: str = ""
    queue: str = ""
    started: int = 0
    steps: list[Step] = []  # the latest ones, up to `count` - 1  # noqa: RUF012
    count: int = 0  # the next step's number; it goes on across `continue_as_new`
    first: int = 0  # the START step of the current history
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
    published: tuple[bool, bool] = (False, False)  # whether it was blocked, and whether it had unresolved steps
    signals: int = 0  # the next signal's number
    oldest_signal: int = 0  # no unread signal has a lower number
    unread: int = 0
    last_id: str | None = None  # the head of the chain of seen ids
    asking: tuple[int, ...] = ()  # failed steps and their waits, about which `retry_on_signal` must decide
    parked: str | None = None  # the first of the signal names that failed steps wait for
    carried: tuple[int, ...] = ()  # unsettled steps from before `continue_as_new`
    entities: tuple[tuple[str, str], ...] = ()  # entity and token of each `RunEnded` that is owed
    cursor_attempt: int = 0  # which attempt of the step at `cursor` the undos have come down to


class Census(Stored):
    blocked: int = 0
    unresolved: int = 0
