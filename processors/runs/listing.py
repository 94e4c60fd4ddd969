"""Which steps a run names in `unresolved`, and why.

The promise: when a rollback ends, every step that has an undo and may have taken effect was undone, or is listed.
"""

from collections.abc import Iterator
from enum import Enum, auto

from sagastream.processors.runs import executions
from sagastream.processors.runs.run import Run
from sagastream.processors.runs.steps import (
    COMPLETED,
    FAILED,
    RUNNING,
    SETTLING,
    UNLISTED,
    UNRESOLVED,
    UNTRIED,
    WAITING,
    ActionRecord,
    ChildRecord,
    IntentRecord,
    Undoable,
)


class Reason(Enum):
    UNDO_FAILED = auto()
    UNDO_OWED = auto()  # the rollback halted before it, or it is running now
    SETTLING = auto()
    STRAGGLER = auto()  # it was undone, but one of its executions may still take effect
    UNKNOWN = auto()
    CHILD_RUNNING = auto()
    CHILD_COMPLETED = auto()  # after its parent had given it up, and with no undo


def is_doubtful(step: Undoable) -> bool:
    return isinstance(step, ActionRecord) and step.tries.doubtful


def is_undoable(step: Undoable) -> bool:
    """Whether it has, or may have, an effect that its undo is meant for and that no person has dealt with."""
    undo = step.undo
    if undo is None or step.resolution is not None:
        return False
    if step.result is not None:
        return True
    return undo.on_failure and isinstance(step, ActionRecord) and not isinstance(step, IntentRecord) and step.tries.ran


def reason(step: Undoable) -> Reason | None:
    """Why the step itself is listed. A child is also listed for its own unresolved steps."""
    undo = step.undo
    if step.resolution is not None:
        return None
    if undo is not None and is_undoable(step):
        if undo.state == FAILED:
            return Reason.UNDO_FAILED
        if undo.state == COMPLETED:
            return Reason.STRAGGLER if _has_straggler(step) else None
        if undo.owed:
            return Reason.UNDO_OWED
        if undo.state in (WAITING, RUNNING, SETTLING) and is_doubtful(step):
            return Reason.SETTLING
    if not step.disowned:
        return None
    if isinstance(step, ActionRecord):
        silent = step.tries.outcome == executions.UNKNOWN or bool(step.tries.executions)
        unknown = step.tries.doubtful and (silent or undo is not None)
        return Reason.UNKNOWN if unknown or _may_be_doubled(step) else None
    assert isinstance(step, ChildRecord)
    if step.in_flight and (step.awaited or (undo is not None and undo.state == UNTRIED)):
        return Reason.CHILD_RUNNING
    return Reason.CHILD_COMPLETED if step.result is not None and step.awaited and undo is None else None


def _may_be_doubled(step: ActionRecord) -> bool:
    """It has reported since a person undid it, and its retry has another key."""
    replaced = step.retries is not None and step.retries.replaced
    return replaced and step.tries.outcome in executions.MAY_HAVE_ACTED


def _has_straggler(step: Undoable) -> bool:
    """A success speaks for an execution whose pod is gone. A blind undo has had its settling run instead."""
    if not isinstance(step, ActionRecord) or step.result is None:
        return False
    return any(execution.state != executions.LOST for execution in step.tries.executions)


def relist(run: Run, step: Undoable) -> None:
    """Brings `unresolved` up to date for one step."""
    why = reason(step)
    own = UNLISTED if why is None else SETTLING if why == Reason.SETTLING else UNRESOLVED
    below = step.below if isinstance(step, ChildRecord) else UNLISTED
    set_listed(run, step, UNRESOLVED if UNRESOLVED in (own, below) else own or below)


def set_listed(run: Run, step: Undoable, listed: str) -> None:
    head, before = run.head, step.listed
    if listed == before:
        return
    step.listed, run.republish = listed, True
    head.settling += (listed == SETTLING) - (before == SETTLING)
    counts = head.unresolved or {}
    counts[step.name] = counts.get(step.name, 0) + bool(listed) - bool(before)
    if not counts[step.name]:
        del counts[step.name]
    head.unresolved = counts or None


def listed(run: Run) -> Iterator[Undoable]:
    """Latest first."""
    steps = run.steps() if run.head.unresolved else ()
    return (step for step in steps if isinstance(step, Undoable) and step.listed)
