"""The executions of a step, and the table that moves them. Each try, and each redelivery of a try, is one execution.

They overlap: a thread outlives its timeout, and a pod that has left the group may only be paused. So each is followed
until it ends, whatever became of the others.
"""

from typing import Final

from msgspec import Struct

# It may still take effect. These stay in `Tries.executions`.
RUNNING: Final = "running"  # in a queue, or within its timeout
OVERDUE: Final = "overdue"  # its timeout has passed in silence, so it may never have begun
TIMED_OUT: Final = "timed out"  # it has said so, and runs on
LOST: Final = "lost"  # its pod or worker has left the group

# It has ended.
UNSTARTED: Final = ""
REFUSED: Final = "refused"  # it ran, and had no effect
RAISED: Final = "raised"  # it may have had its effect before the exception
UNKNOWN: Final = "unknown"  # it was cut short, or its result was lost
SUCCEEDED: Final = "succeeded"

# Events are the statuses of an `Outcome`, and these.
SILENCE: Final = "silence"  # an undo has waited out its timeout
LEFT: Final = "left"  # its pod or worker has left the group
WITHDRAWN: Final = "withdrawn"  # whoever had it never started it

_REPORTS = {
    "completed": SUCCEEDED,
    "failed": RAISED,
    "refused": REFUSED,
    "permanent": REFUSED,
    "cut": UNKNOWN,
    "unknown": UNKNOWN,
    "unfit": UNSTARTED,
    "stale": UNSTARTED,
}

TRANSITIONS = {
    RUNNING: _REPORTS | {"timeout": TIMED_OUT, SILENCE: OVERDUE, LEFT: LOST, WITHDRAWN: UNSTARTED},
    OVERDUE: _REPORTS | {"timeout": TIMED_OUT, SILENCE: OVERDUE, LEFT: LOST, WITHDRAWN: UNSTARTED},
    TIMED_OUT: _REPORTS | {"timeout": TIMED_OUT, SILENCE: TIMED_OUT, LEFT: LOST, WITHDRAWN: TIMED_OUT},
    LOST: _REPORTS | {"timeout": TIMED_OUT, SILENCE: LOST, LEFT: LOST, WITHDRAWN: UNSTARTED},
}

# A refusal speaks only for its own execution, and a success for all that have ended: the later in this list stands.
_PRECEDENCE = {end: rank for rank, end in enumerate((UNSTARTED, REFUSED, RAISED, UNKNOWN, SUCCEEDED))}
MAY_HAVE_ACTED: Final = (RAISED, UNKNOWN, SUCCEEDED)


class Execution(Struct, array_like=True, omit_defaults=True, gc=False):
    delivery: int
    until: int  # an undo waits for it up to this time; 0 once it has timed out
    holder: int = 0  # the pod or worker that has it, where that is known
    queued_as: int = 0  # the delivery that its task topic's record has; 0 if a pod took it directly
    state: str = RUNNING
    alone: bool = False  # nothing else runs in its process, so a crash is its own doing


class Tries(Struct, array_like=True, omit_defaults=True, gc=False):
    """All that has been done under one idempotency key."""

    attempt: int = 0  # 0 if it never began
    delivery: int = 0  # of the latest execution
    executions: list[Execution] = []
    outcome: str = UNSTARTED  # of those that have ended, taken together
    key: str | None = None  # unless it follows from the step's number
    deaths: int = 0  # executions that died with their process
    unfit: int = 0  # executions that met code that couldn't run them

    def find(self, delivery: int) -> Execution | None:
        for execution in self.executions:
            if execution.delivery == delivery:
                return execution
        return None

    def move(self, execution: Execution, event: str) -> str:
        """Gives the execution's new state."""
        state = execution.state = TRANSITIONS[execution.state][event]
        if state in _PRECEDENCE:
            self.executions.remove(execution)
            if _PRECEDENCE[state] > _PRECEDENCE[self.outcome]:
                self.outcome = state
        elif state == TIMED_OUT:
            execution.until = 0
        return state

    @property
    def in_a_pod(self) -> bool:
        for execution in self.executions:  # noqa: SIM110 (each save asks, and a generator costs several times as much)
            if not execution.queued_as and execution.state != LOST:
                return True
        return False

    @property
    def awaited_until(self) -> int:
        """Up to when an undo must wait, unless these executions report before."""
        return max((execution.until for execution in self.executions), default=0)

    @property
    def ran(self) -> bool:
        return self.outcome != UNSTARTED or bool(self.executions)

    @property
    def doubtful(self) -> bool:
        """Nothing succeeded, and yet there may be an effect."""
        return self.outcome != SUCCEEDED and (self.outcome in MAY_HAVE_ACTED or bool(self.executions))
