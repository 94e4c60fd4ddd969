"""The life of one step's undo. Each time that it runs is a compensation step.

From       When                                                    To
untried    a rollback reaches it, or its step succeeds too late    waiting
waiting    the step's executions have reported, or timed out       running
running    it fails                                                failed, until `resume`
running    it succeeds, but the step has reported since it began   waiting, for the same key
running    it succeeds blind, and the step's outcome is unknown    settling
running    it succeeds                                             completed
settling   `SAGASTREAM_SETTLE` has passed                          waiting, for a new key
settling   the step turns out to have had no effect                completed
settling,
completed  an execution that may have had an effect reports        waiting, for the same key
completed  an execution is lost, and another had succeeded         waiting, for the same key

A blind undo and one with a result never share a key, since a service would take the second for a repeat.
An intent has no key, and each one is applied. So it doesn't settle, and runs again only to get a result that it lacked.
"""

from sagastream.processors.runs import actions, executions
from sagastream.processors.runs.listing import is_doubtful, is_undoable, relist
from sagastream.processors.runs.run import Run, brief
from sagastream.processors.runs.steps import (
    CANCELLED,
    COMPLETED,
    FAILED,
    RUNNING,
    SETTLING,
    UNTRIED,
    WAITING,
    ActionRecord,
    CompensationRecord,
    Undo,
    Undoable,
)
from sagastream.schemas.errors import Failure

_NEEDLESS = Failure("NotNeeded", "the step turned out to need no undo")


def is_needed(step: Undoable) -> bool:
    return step.undo is not None and step.undo.state == UNTRIED and is_undoable(step)


def _undo_of(step: Undoable) -> Undo:
    assert step.undo is not None
    return step.undo


def start(run: Run, step: Undoable) -> CompensationRecord:
    undo = _undo_of(step)
    compensation = run.add(CompensationRecord, undo.action)
    compensation.of, compensation.state = step.number, WAITING
    undo.state, undo.step, step.alarm = WAITING, compensation.number, 0
    review(run, step)
    return compensation


def review(run: Run, step: Undoable) -> None:
    """Goes on with an undo that was waiting to know more of its step."""
    undo = step.undo
    if undo is not None and undo.state == WAITING:
        _run_when_quiet(run, step, run.step(undo.step, CompensationRecord))
    elif undo is not None and undo.state == SETTLING and (step.resolution is not None or not is_doubtful(step)):
        undo.state, step.alarm = COMPLETED, 0
    relist(run, step)


def _run_when_quiet(run: Run, step: Undoable, compensation: CompensationRecord) -> None:
    undo = _undo_of(step)
    if not is_undoable(step):
        undo.state = UNTRIED
        run.end(compensation, CANCELLED, _NEEDLESS)
        return
    if isinstance(step, ActionRecord) and step.tries.executions:
        compensation.alarm = step.tries.awaited_until
        if compensation.alarm > run.head.clock:
            return
        for execution in step.tries.executions:
            step.tries.move(execution, executions.SILENCE)
    undo.state, compensation.blind = RUNNING, step.result is None
    name = "undo" if not compensation.blind else f"blind-undo-{undo.rounds + 1}" if undo.rounds else "blind-undo"
    compensation.tries.key = f"{run.head.incarnation}-{step.number}-{name}"
    run.emit("compensation.started", _about(step))
    actions.begin(run, compensation)


def _about(step: Undoable) -> dict[str, object]:
    return {"step": step.number, "action": _undo_of(step).action, "undoes": step.name}


def ended(run: Run, compensation: CompensationRecord) -> CompensationRecord | None:
    """A compensation has ended, or has succeeded after all. Gives the one that follows it at once, if any."""
    step = run.find(compensation.of)
    if not isinstance(step, Undoable) or not compensation.tries.attempt:
        return None
    undo, latest = _undo_of(step), compensation.number == _undo_of(step).step
    if undo.state not in (RUNNING, FAILED):
        return None
    if compensation.result is None:
        if latest:
            undo.state, undo.owed = FAILED, True
            run.emit("compensation.failed", _about(step) | {"error": brief(compensation.error)})
    elif compensation.number >= undo.since or _would_apply_twice(run, step, compensation):
        run.emit("compensation.completed", _about(step))
        undo.state, undo.owed = COMPLETED, False
        if is_doubtful(step) and not undo.settled and step.resolution is None and not is_intent(run, undo):
            undo.state, step.alarm = SETTLING, run.head.clock + run.tx.settings.settle
    elif latest:
        run.emit("compensation.completed", _about(step))
        return start(run, step)
    relist(run, step)
    return None


def is_intent(run: Run, undo: Undo) -> bool:
    return undo.action in run.catalog.entities.actions


def _would_apply_twice(run: Run, step: Undoable, done: CompensationRecord) -> bool:
    undo = _undo_of(step)
    return is_intent(run, undo) and not (done.blind and step.result is not None and undo.result_as)


def settle(run: Run, step: Undoable) -> None:
    """Requests that were on their way have had time to land."""
    undo = _undo_of(step)
    undo.rounds, undo.settled, undo.since = undo.rounds + 1, True, run.head.count
    start(run, step)


def step_acted(run: Run, step: Undoable, news: str) -> None:
    """An execution or child that may have had an effect has reported, after its step had ended."""
    undo = step.undo
    if step.resolution is not None and step.resolution.applied:
        return
    step.resolution = None  # whoever undid it by hand may have come too early
    if undo is None or undo.state == WAITING:
        return
    if undo.state == UNTRIED:
        plain_cancel = run.head.closing == CANCELLED and not run.head.rolled_back
        if step.disowned and step.result is not None and (undo.owed or not plain_cancel):
            undo.owed = True
            start(run, step)
        return
    if undo.state == COMPLETED and _would_apply_twice(run, step, run.step(undo.step, CompensationRecord)):
        return
    # An action that is cancelled at its timeout ends a moment later, which is what the settling run is for.
    if news == executions.UNKNOWN and step.result is None and not undo.settled and undo.state != COMPLETED:
        if undo.state == SETTLING:
            step.alarm = run.head.clock + run.tx.settings.settle
        return
    undo.since, undo.settled, undo.owed = run.head.count, False, undo.owed or step.result is not None
    if undo.state in (SETTLING, COMPLETED):
        start(run, step)
