"""After a message has changed a run: acts on each step that ended, and takes the run as far as it can go."""

from sagastream.processors.runs import lifecycle, parallel, reports, retries, rollback
from sagastream.processors.runs.coroutines import Coroutines
from sagastream.processors.runs.execution import Blocked, Continued, Raised, Returned, Verdict
from sagastream.processors.runs.records import ACTION, CHILD, COMPENSATION, COMPLETED, FAILED, INTENT, Step
from sagastream.processors.runs.run import Run, brief


def advance(run: Run, coroutines: Coroutines) -> None:
    head = run.head
    while True:
        if run.just_ended:
            _take_endings(run)
        if head.closing is None:
            if not run.stirred or head.blocked is not None or head.reached <= head.first:
                break
            run.stirred = False
            if (verdict := coroutines.resume(run)) is not None:
                _obey(run, verdict)
        elif not head.cursor or head.open or not rollback.unwind(run):
            break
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
        if step.kind in (ACTION, INTENT, CHILD):
            _step_ended(run, step, run.head.closing is None and not leaving)
        elif step.kind == COMPENSATION:
            step.args = None
            rollback.undo_ended(run, step)
            if step.block:
                parallel.undo_ended(run, step)
    run.just_ended.clear()


def _step_ended(run: Run, step: Step, goes_on: bool) -> None:
    if step.kind != CHILD:
        payload = {"step": step.number, "action": step.name, "attempt": step.attempt}
        if step.state == COMPLETED:
            run.emit("action.completed", payload)
        else:
            step.disowned = True
            run.emit("action.failed", payload | {"error": brief(step.error)})
    if step.state != COMPLETED or step.child_unresolved or step.listed:
        rollback.relist(run, step)
    if not goes_on:
        step.args = None
    elif step.retries_left and retries.may_retry(step):
        run.head.asking += (step.number,)
        run.stirred = True
    else:
        parallel.settle(run, step)


def reconsider(run: Run, step: Step, *, had_result: bool) -> None:
    """News has come of a step that had already ended."""
    succeeded = step.result is not None and not had_result
    if step.kind == COMPENSATION:
        if succeeded:
            rollback.undo_ended(run, step)
        return
    if succeeded:
        if step.kind != CHILD:
            run.emit("action.completed", {"step": step.number, "action": step.name, "late": True})
        rollback.late_success(run, step)
    rollback.relist(run, step)
