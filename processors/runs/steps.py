"""A run's history: one record for each kind of step. Times are epoch ms, with 0 for none, and users' values are JSON.

Each call of `ctx` records a step. The engine adds compensations, retries on signals, and the waits for those signals.
"""

from typing import ClassVar, Final

from msgspec import Struct, field

from sagastream.processors.runs.executions import Tries
from sagastream.schemas.errors import Failure

# States of a step. It is open in the first three.
RUNNING: Final = "running"
WAITING: Final = "waiting"
BLOCKED: Final = "blocked"
COMPLETED: Final = "completed"
FAILED: Final = "failed"
EXPIRED: Final = "expired"
CANCELLED: Final = "cancelled"
ABANDONED: Final = "abandoned"

# States of an undo: also WAITING (for its step's executions), RUNNING, COMPLETED and FAILED. See `undos.py`.
UNTRIED: Final = ""
SETTLING: Final = "settling"  # it ran blind, and runs once more when late requests have had time to land

# How a step stands in its run's `unresolved`: also SETTLING, which clears by itself. See `listing.py`.
UNLISTED: Final = ""
UNRESOLVED: Final = "unresolved"

UNLIMITED: Final = -1
ELSEWHERE: Final = b""  # stands for a large value that has a record of its own. `Run` reads it


class Undo(Struct, array_like=True, omit_defaults=True, gc=False):
    """A step's compensation, as data."""

    action: str
    args: bytes
    result_as: tuple[str, ...]  # the parameters that get the step's result
    halts: bool  # whether its failure stops a rollback
    on_failure: bool  # whether it also runs if the step didn't succeed
    level: int  # neighbours with the same level, other than 0, are undone together
    state: str = UNTRIED
    step: int = 0  # its latest compensation
    owed: bool = False  # it should have run by now, so its step is unresolved until it has
    since: int = 0  # compensations below this number began before the step's last effect, and so don't count
    rounds: int = 0  # how often it has run again after settling
    settled: bool = False  # nothing has been heard of the step since the last of those began


class Resolution(Struct, array_like=True, gc=False):
    """What a person said of a step."""

    note: str
    applied: bool  # it stays applied, instead of having been undone by hand


class Step(Struct, array_like=True, omit_defaults=True, gc=False):
    kind: ClassVar[str]

    number: int
    name: str
    started: int
    state: str = RUNNING
    ended: int = 0
    result: bytes | None = None  # on a step that didn't end COMPLETED, a late success
    error: Failure | None = None
    of: int = 0  # on a step that the engine added: the one that it undoes, retries or parks
    deadline: int = 0  # fires once every message that was written before it has been applied
    alarm: int = 0  # fires by the clock alone

    @property
    def expires(self) -> bool:
        """Whether its deadline fails it. Such a deadline stops with its run's clock."""
        return False

    @property
    def live(self) -> bool:
        """Whether a new owner of its partition must look at it."""
        return False


class StartRecord(Step, tag=1):
    kind = "start"
    args: bytes = b"{}"


class ValueRecord(Step, tag=2):
    kind = "value"
    class_name: str | None = None  # of a value whose function has no annotation


class BlockRecord(Step, tag=3):
    """A `ctx.parallel`. Its members are the `size` steps that follow it."""

    kind = "parallel"
    size: int = 0
    fail_fast: bool = True
    pending: int = 0  # members that haven't settled; after a failure, compensations that haven't
    failed: int = 0  # the member whose failure it raises


class WaitRecord(Step):
    """A wait for the first of some signals, timers and children."""

    choice: int = 0  # the alternative that won; until then, the one that the deadline belongs to
    times_out: bool = False  # whether that one is a signal's timeout, and not a sleep
    fired: int = 0  # when the deadline passed, on the run's own count, to tell what was first
    behind: int = 0  # if it parks a failed step: the next wait in the queue for its signal

    @property
    def expires(self) -> bool:
        return self.times_out


class SignalRecord(WaitRecord, tag=4):
    kind = "signal"


class SleepRecord(WaitRecord, tag=5):
    kind = "sleep"


class JoinRecord(WaitRecord, tag=6):
    kind = "join"


class FirstRecord(WaitRecord, tag=7):
    kind = "first"


class Retries(Struct, array_like=True, omit_defaults=True, gc=False):
    """A step's part in `retry_on_signal`. The step that the code declared and each of its retries is an *attempt*."""

    left: int
    count: int = 0  # on the declared step: how many it has had
    latest: int = 0  # on the declared step: the last of them
    previous: int = 0  # on a retry: the attempt before it
    gate: int = 0  # the signal wait that parks this attempt
    heir: int = 0  # the retry that took over this attempt's key, and with it whatever effect it had
    replaced: bool = False  # a person said that it was undone, and so its retry got a new key
    spent: bool = False  # a person once said so, which stays true of its key even if the step is listed again


class Undoable(Step):
    """A step that acts on the world, and so may have an undo."""

    args: bytes | None = None  # until the workflow has its outcome
    digest: bytes = b""  # of the arguments, for a replay to compare
    final: int = 0  # once the workflow may go on: the attempt that has the outcome
    undo: Undo | None = None
    block: int = 0  # the parallel step that it belongs to
    tolerated: bool = False  # `continue_on_failure`
    retries: Retries | None = None
    stopping: bool = False  # it may finish what is in flight, and no more
    disowned: bool = False  # the run gave up on it, so a success must be undone
    listed: str = UNLISTED
    resolution: Resolution | None = None


class ActionRecord(Undoable, tag=8):
    kind = "action"
    tries: Tries = field(default_factory=Tries)

    @property
    def expires(self) -> bool:
        return True

    @property
    def live(self) -> bool:
        return self.state == BLOCKED or self.tries.in_a_pod


class IntentRecord(ActionRecord, tag=9):
    kind = "intent"


class ChildRecord(Undoable, tag=10):
    kind = "child"
    run_id: str | None = None  # None if the child never came to be
    close_policy: str = ""
    in_flight: bool = False  # its final report has yet to come
    reported: int = 0  # when that came, on the run's own count
    awaited: bool = False  # the parent has waited for it, and not only started it
    below: str = UNLISTED  # how its own steps stand in its `unresolved`
    undoing: bool = False  # it is running an undo while it lists steps
    stalled: bool = False  # as in `Flags`
    stalls_parent: bool = False  # counted in the head's `stalled_children`
    resolution_below: Resolution | None = None  # a person resolved its own steps from here


class CompensationRecord(Step, tag=11):
    """One run of a step's undo. Its arguments are made from that step whenever it is delivered."""

    kind = "compensation"
    tries: Tries = field(default_factory=Tries)  # none while it waits for the step's executions
    blind: bool = False  # it runs without the step's result
    block: int = 0  # the parallel step that waits for it

    @property
    def live(self) -> bool:
        return self.state == BLOCKED or (not self.ended and self.tries.in_a_pod)


Call = ActionRecord | CompensationRecord
AnyStep = (
    StartRecord
    | ValueRecord
    | BlockRecord
    | SignalRecord
    | SleepRecord
    | JoinRecord
    | FirstRecord
    | ActionRecord
    | IntentRecord
    | ChildRecord
    | CompensationRecord
)
