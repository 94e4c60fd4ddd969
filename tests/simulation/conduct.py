"""Checks of what a run may start, and when."""

import msgspec
from simulation.interpreter import NEW_CODE

from sagastream.processors.runs.steps import ActionRecord, CompensationRecord
from sagastream.schemas.durations import millis
from sagastream.schemas.settings import Settings

_SETTLE = millis(Settings.model_fields["settle"].default)


def check_task(attempt, task):
    run, step = attempt.run, attempt.step
    if task.attempt > (NEW_CODE.actions[task.action].tries or 1):
        attempt.broke("tries", f"got try {task.attempt}")
    if step is not None and step.of and run.steps[step.of].retries.count > attempt.node.retry[0]:
        attempt.broke("tries", "is one retry too many")
    if run.frozen is not None and (task.attempt > run.frozen.get(task.step, 0) or not _was_lost(attempt)):
        attempt.broke("forward work", "was sent again after its run began to close, though no pod had lost it")


def _was_lost(attempt):
    if attempt.lost_outcome or attempt.withheld or any(each.orphaned for each in attempt.executions):
        return True
    return bool(attempt.silent - attempt.begun)


def check_failure(attempt, error):
    step = attempt.step
    by_its_own_report = type(step) is ActionRecord and not step.stopping and error["type"] == "Trouble"
    if by_its_own_report and step.tries.delivery not in attempt.holder.heard_from:
        attempt.broke("tries", f"failed while its delivery {step.tries.delivery} was running")


def check_no_bystander(attempt):
    """It is failing for the deaths of its processes."""
    for execution in attempt.executions if attempt.step is not None else ():
        if execution.had_company and execution.task.delivery == attempt.step.tries.delivery:
            attempt.broke("bystander", f"failed for a crash that may be another's, since {execution} wasn't alone")


def check_close_arrived(attempt, child, is_idle):
    if attempt.closed and child.head.closing is None and is_idle(child.id):
        attempt.broke("child close", "is a child that goes on, though its close has had time to reach it")


def check_nothing_new(run):
    for block in run.failing_blocks.values():
        members = range(block.number + 1, block.number + 1 + block.size)
        for wait in run.parked:
            # Only the workflow's code ends such a wait, so in a blocked run it stays, though no signal can retry it.
            barred = run.head.blocked is not None and run.steps[wait.of].stopping and wait.number in run.head.asking
            if (run.steps[wait.of].of or wait.of) in members and not barred:
                run.broke("fail fast", f"parks step {wait.of} for a retry, though its block has failed")
    if run.head.closing is None:
        return
    forward = {number: step for number, step in run.steps.items() if type(step) is not CompensationRecord}
    tries = {number: step.tries.attempt if isinstance(step, ActionRecord) else 0 for number, step in forward.items()}
    if run.frozen is None:
        run.frozen, run.frozen_at = tries, run.head.clock
    elif new := tries.keys() - run.frozen.keys():
        run.broke("forward work", f"began step {min(new)} after it began to close")


def check_raised_blocks(run):
    if "raised" not in (run.head.tags or {}).values():
        return
    for attempt in run.attempts.values():
        if attempt.node is None or attempt.block != "raised" or attempt.step is None:
            continue
        if not (attempt.succeeded or attempt.failed or attempt.abandoned):
            attempt.broke("block", "is in flight, though its block has raised")
        if attempt.in_time and attempt.node.undo and not attempt.was_undone and not attempt.undo_failures:
            attempt.broke("block", "wasn't undone before its block raised")


def check_undo_task(attempt, task):
    if task.step not in attempt.undos:
        _check_undo_key(attempt, task)
    if attempt.undos.setdefault(task.step, task).key != task.key:
        attempt.broke("undone twice", "has an undo whose tries have different keys")
    if attempt.step is not None and attempt.step.resolution is not None:
        attempt.broke("resolve", "is being undone, though a person was told that it wouldn't be")
    if task.blank:
        if not (attempt.node.undo_on_failure and (attempt.reported or attempt.doubtful or attempt.failed)):
            attempt.broke("undo without its step", "got a blind undo")
    elif not attempt.applied:
        attempt.broke("undo without its step", "never took effect")
    elif (attempt.child.id if attempt.child else task.step_key) not in str(msgspec.json.decode(task.args)["result"]):
        attempt.broke("undo's arguments", "got another step's result")


def _check_undo_key(attempt, task):
    """An undo keeps its key, but for the one with a result after a blind one, and a blind one after settling."""
    earlier = [each for each in attempt.undos.values() if bool(each.blank) == bool(task.blank)]
    others = [each.key for each in attempt.undos.values() if bool(each.blank) != bool(task.blank)]
    if task.key in (task.step_key, *others):
        attempt.broke("undo's key", "has an undo that a service would take for a repeat of something else")
    if not earlier:
        return
    if task.key != earlier[-1].key:
        if not task.blank or task.sent < earlier[-1].sent + _SETTLE // 2:
            attempt.broke("undone twice", "has undos under different keys")
    elif not (task.blank or attempt.run.was_asked_to("resume") or len(attempt.executions) > 1 or attempt.silent):
        attempt.broke("undone twice", "is undone again, with no `resume` and no other execution")


def check_undo_waited(attempt):
    """An undo is starting."""
    for execution in attempt.executions:
        task = execution.task
        if not execution.has_reported and attempt.run.head.clock < task.sent + task.timeout:
            attempt.broke("undo too soon", f"is being undone while {execution} may be running, within its timeout")


def check_undo_order(attempt):
    """An undo is starting. Those of late successes and failed blocks start at once, and the rest as a stack."""
    run, node = attempt.run, attempt.node
    blind_in_rollback = not attempt.succeeded and run.frozen is not None and run.head.rolled_back
    if node is None or attempt.block not in ("", "returned") or not attempt.current:
        return
    if attempt.undos and attempt.undo != "failed":  # it has had its place in the order, and now runs again
        return
    if not (attempt.in_time or blind_in_rollback):
        return
    if blind_in_rollback and run.was_asked_to("resume") and run.steps[attempt.step.undo.step].started < run.frozen_at:
        return  # `resume` asked for it before the rollback, and it has only waited for an execution since
    if not run.head.rolled_back:
        attempt.broke("needless undo", "is being undone, though it succeeded and its run isn't rolling back")
    for other in run.attempts.values():
        if not other.current:
            continue
        if not (other.succeeded or other.failed or other.abandoned):
            attempt.broke("undo order", f"is being undone while step {other.number} is in flight")
        later = other.in_time and other.node.undo and other.place > attempt.place
        if not later or (node.level and other.node.level == node.level) or other.resolved:
            continue
        if not other.was_undone and not (other.undo_failures and not other.node.halts):
            attempt.broke("undo order", f"is being undone before the later step {other.number}")
