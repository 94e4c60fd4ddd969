"""Says in words why a step is unresolved or held up, for `show` and the console alike."""

from sagastream.processors.runs import executions, undos
from sagastream.processors.runs.listing import Reason, reason
from sagastream.processors.runs.run import Run
from sagastream.processors.runs.steps import (
    FAILED,
    SETTLING,
    UNTRIED,
    ActionRecord,
    ChildRecord,
    CompensationRecord,
    Step,
    Undoable,
)
from sagastream.schemas.durations import moment
from sagastream.schemas.errors import PermanentError

_LOOK = "look in the system that it calls to see whether it took effect"
_DECLARE = "If {0} always means that nothing was done, declare @app.action(no_effect=[{0}]), or raise PermanentError"


def why(run: Run, step: Step) -> str | None:
    """The rest of a sentence that starts with the step's name."""
    if isinstance(step, CompensationRecord) and not step.ended and not step.tries.attempt:
        return f"waits until {_time(step.alarm)} for an execution of step #{step.of} that may still be running"
    if not isinstance(step, Undoable) or not step.listed:
        return None
    undo = step.undo.action if step.undo else None
    match reason(step):
        case Reason.UNDO_FAILED:
            return _undo_failed(run, step)
        case Reason.UNDO_OWED if step.undo and step.undo.state == UNTRIED:
            return f"{_applied(step)}, because the rollback halted before its undo {undo}"
        case Reason.SETTLING if step.undo and step.undo.state == SETTLING:
            return (
                f"was undone without knowing its outcome. In case a request lands late, {undo} runs once more at "
                f"{_time(step.alarm)}, and the step then clears by itself"
            )
        case Reason.UNDO_OWED | Reason.SETTLING:
            return f"is being undone by {undo}"
        case Reason.STRAGGLER if step.undo and undos.is_intent(run, step.undo):
            return "was undone, but one of its executions hasn't reported"
        case Reason.STRAGGLER:
            return f"was undone, but one of its executions hasn't reported. If that one does, {undo} runs again"
        case Reason.UNKNOWN:
            return _unknown(run, step)
        case Reason.CHILD_RUNNING:
            return "is a child that was left running" + (f": {undo} runs if it completes" if undo else ", with no undo")
        case Reason.CHILD_COMPLETED:
            return "is a child that completed after it was given up, and it has no undo"
    assert isinstance(step, ChildRecord)
    return "is a child with " + (
        "steps that will clear by themselves" if step.below == SETTLING else "unresolved steps"
    )


def _undo_failed(run: Run, step: Undoable) -> str:
    assert step.undo is not None
    compensation = run.step(step.undo.step, CompensationRecord)
    if compensation.error is None:
        return f"succeeded after {compensation.name} had run without its result, so it must be undone again"
    return f"{_applied(step)}, because its undo {compensation.name} failed: {compensation.error}"


def _applied(step: Undoable) -> str:
    return "may be applied" if step.result is None else "is still applied"


def _unknown(run: Run, step: Undoable) -> str:
    assert isinstance(step, ActionRecord)
    tries, error = step.tries, step.error
    if tries.outcome != executions.RAISED or tries.executions or error is None:
        return f"has an unknown outcome: {_LOOK}"
    action = run.catalog.actions.get(step.name)
    refusals: tuple[type, ...] = (PermanentError, *(action.no_effect if action else ()))
    if step.state == FAILED and not any(f"{it.__module__}.{it.__qualname__}" in error.classes for it in refusals):
        return f"raised {error.type}, so its outcome is unknown: {_LOOK}. {_DECLARE.format(error.type)}"
    return f"raised an exception on some try, so its outcome is unknown: {_LOOK}. {_DECLARE.format('SomeError')}"


def why_held(run: Run) -> str | None:
    """If a sleep or deadline of the run has fallen due, and hasn't fired."""
    head, tx = run.head, run.tx
    if tx.holdup is None or head.ended:
        return None
    deadlines = [step.deadline for step in run.open_steps() if not (head.stopped and step.expires)]
    due = min(filter(None, [*deadlines, 0 if head.stopped else head.deadline]), default=0)
    if not 0 < due <= tx.now:
        return None
    topic, partition = tx.holdup
    return (
        f"a deadline fell due at {_time(due)}, and waits until the pods have read partition {partition} of "
        f"{tx.app}.{topic}, since a message that was written in time may be there"
    )


def _time(at: int) -> str:
    return f"{moment(at):%Y-%m-%d %H:%M:%S} UTC"
