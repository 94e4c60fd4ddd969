"""Checks of what a run may start, and when."""

from math import inf

import msgspec
from simulation.interpreter import app

from sagastream.processors.runs.records import ACTION, CHILD, COMPENSATION


def check_task(attempt, task):
    run = attempt.run
    if task.attempt > (app.catalog.actions[task.action].tries or 1):
        attempt.broke("tries", f"got try {task.attempt}")
    if (step := attempt.step) is not None and step.of and run.steps[step.of].retries > attempt.node.retry[0]:
        attempt.broke("tries", "is one retry too many")
    if run.frozen is not None and (task.attempt > run.frozen.get(task.step, 0) or not step.lost):
        attempt.broke("forward work", "was sent again after its run began to close, though no pod had lost it")


def check_failure(attempt, error):
    step = attempt.step
    if step is not None and step.kind == ACTION and not step.stopping and error["type"] == "Trouble":
        latest = max(attempt.silent | attempt.heard_from)
        if latest not in attempt.heard_from:
            attempt.broke("tries", f"failed while its delivery {latest} was running")


def check_close_arrived(attempt, child, oldest_unread):
    if attempt.closed and child.head.closing is None and oldest_unread(child.id) == inf:
        attempt.broke("child close", "is a child that goes on, though its close has had time to reach it")


def check_nothing_new(run):
    for block in run.failing_blocks.values():
        members = range(block.number + 1, block.number + 1 + block.members.size)
        for wait in run.parked:
            # Only the workflow's code ends such a wait, so in a blocked run it stays, though no signal can retry it.
            barred = run.head.blocked is not None and run.steps[wait.of].stopping and wait.number in run.head.asking
            if (run.steps[wait.of].of or wait.of) in members and not barred:
                run.broke("fail fast", f"parks step {wait.of} for a retry, though its block has failed")
    if run.head.closing is None:
        return
    tries = {number: step.attempt for number, step in run.steps.items() if step.kind != COMPENSATION}
    if run.frozen is None:
        run.frozen = tries
    elif new := tries.keys() - run.frozen.keys():
        run.broke("forward work", f"began step {min(new)} after it began to close")


def check_timer(run, step, oldest_unread):
    """Given a step as it is being committed, before the run's facts have it."""
    before = run.steps.get(step.number)
    if before is not None and before.wake and step.tick and step.kind != CHILD:
        if before.wake > run.head.clock:
            run.broke("timer", f"step {step.number} woke early")
        if before.wake > oldest_unread(run.id):
            run.broke("timer", f"step {step.number} woke before input that was written in time")


def check_raised_blocks(run):
    if "raised" not in (run.head.tags or {}).values():
        return
    for attempt in run.attempts.values():
        if attempt.node is None or attempt.block != "raised" or attempt.step is None:
            continue
        if not (attempt.succeeded or attempt.failed or attempt.abandoned):
            attempt.broke("block", "is in flight, though its block has raised")
        if attempt.in_time and attempt.node.undo and attempt.undo != "completed" and not attempt.undo_failures:
            attempt.broke("block", "wasn't undone before its block raised")


def check_undo_task(attempt, task, resumed):
    manner = "blind" if task.blank else "real"
    if attempt.undo_keys.setdefault(manner, task.key) != task.key or task.key == task.step_key:
        attempt.broke("undone twice", "has undos under different keys")
    if len(attempt.undo_keys) > 1 and not (resumed and len(set(attempt.undo_keys.values())) > 1):
        attempt.broke("undone twice", "had a blind undo, and a real one without `resume` or under the same key")
    if task.blank:
        if not (attempt.node.undo_on_failure and (attempt.reported or attempt.doubtful or attempt.failed)):
            attempt.broke("undo without its step", "got a blind undo")
    elif not attempt.applied:
        attempt.broke("undo without its step", "never took effect")
    elif (attempt.child.id if attempt.child else task.step_key) not in str(msgspec.json.decode(task.args)["result"]):
        attempt.broke("undo's arguments", "got another step's result")


def check_undo_order(attempt):
    """An undo is starting. Those of late successes and failed blocks start at once, and the rest as a stack."""
    run, node = attempt.run, attempt.node
    blind_in_rollback = not attempt.succeeded and run.frozen is not None and run.head.rolled_back
    if node is None or attempt.block not in ("", "returned") or not attempt.current:
        return
    if not (attempt.in_time or blind_in_rollback):
        return
    if not run.head.rolled_back:
        attempt.broke("needless undo", "is being undone, though it succeeded and its run isn't rolling back")
    for other in run.attempts.values():
        if not other.current:
            continue
        if not (other.succeeded or other.failed or other.abandoned):
            attempt.broke("undo order", f"is being undone while step {other.number} is in flight")
        later = other.in_time and other.node.undo and other.node.id > node.id
        if not later or (node.level and other.node.level == node.level) or other.resolved:
            continue
        if other.undo != "completed" and not (other.undo == "failed" and not other.node.halts):
            attempt.broke("undo order", f"is being undone before the later step {other.number}")
