"""After a message has changed a run: acts on what has happened to its steps, and takes the run as far as it can go."""

from sagastream.processors.runs import clock, lifecycle, listing, parallel, reports, retries, rollback, undos
from sagastream.processors.runs.coroutines import Coroutines
from sagastream.processors.runs.executions import LOST, MAY_HAVE_ACTED
from sagastream.processors.runs.invocation import Blocked, Continued, Raised, Returned, Verdict
from sagastream.processors.runs.run import Run, brief
from sagastream.processors.runs.steps import (
    COMPLETED,
    FAILED,
    ActionRecord,
    ChildRecord,
    CompensationRecord,
    Step,
    Undoable,
)


def advance(run: Run, coroutines: Coroutines) -> None:
    head = run.head
    while True:
        if run.just_ended:
            _take_endings(run)
        if run.late_news:
            _reconsider(run, *run.late_news.pop(0))
        elif head.closing is None:
            if not run.can_resume or head.blocked is not None or head.reached <= head.first:
                break
            run.can_resume = False
            if (verdict := coroutines.resume(run)) is not None:
                _obey(run, verdict)
        elif not head.cursor or head.open or not rollback.unwind(run):
            break
    clock.keep_time(run)
    if head.closing is not None and not head.ended:
        coroutines.evict(run.id)
        if not head.cursor:
            lifecycle.finish(run)
    reports.publish(run)
    run.save()


def _obey(run: Run, verdict: Verdict) -> None:
    match verdict:
        case Returned(result):
            lifecycle.complete(run, result)
        case Raised(error):
            rollback.begin(run, FAILED, error)
        case Blocked(why):
            run.head.blocked, run.republish = why, True
        case Continued(workflow, args):
            rollback.stop_all(run, wait=False)
            _take_endings(run, leaving=True)
            lifecycle.continue_as_new(run, workflow, args)


def _take_endings(run: Run, leaving: bool = False) -> None:
    for step in run.just_ended:  # which may grow meanwhile
        if isinstance(step, Undoable):
            _step_ended(run, step, run.head.closing is None and not leaving)
        elif isinstance(step, CompensationRecord):
            if (again := undos.ended(run, step)) is not None:
                again.block = step.block
            elif step.block:
                parallel.undo_ended(run, step)
    run.just_ended.clear()


def _step_ended(run: Run, step: Undoable, goes_on: bool) -> None:
    if isinstance(step, ActionRecord):
        payload = {"step": step.number, "action": step.name, "attempt": step.tries.attempt}
        if step.state == COMPLETED:
            run.emit("action.completed", payload)
        else:
            step.disowned = True
            run.emit("action.failed", payload | {"error": brief(step.error)})
            listing.relist(run, step)
    elif isinstance(step, ChildRecord):
        clock.follow_child(run, step)
        listing.relist(run, step)
    if not goes_on:
        step.args = None
    elif step.retries is not None and retries.may_retry(step):
        run.head.asking += (step.number,)
        run.can_resume = True
    else:
        parallel.settle(run, step)


def _reconsider(run: Run, step: Step, news: str, first_success: bool) -> None:
    """News has come of a step that had already ended."""
    if isinstance(step, CompensationRecord):
        if first_success:
            undos.ended(run, step)
    elif isinstance(step, Undoable):
        if first_success:
            run.emit("action.completed", {"step": step.number, "action": step.name, "late": True})
        # An execution that is lost now will never say whether it acted after the undo, so that is assumed.
        if news in MAY_HAVE_ACTED or (news == LOST and step.result is not None and step.resolution is None):
            undos.step_acted(run, step, news)
        undos.review(run, step)
