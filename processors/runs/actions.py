"""The life of an action, an intent or a compensation: deliveries, tries and deadlines."""

import msgspec

from sagastream.processors import quarantine
from sagastream.processors.catalog import Action
from sagastream.processors.runs import executions, undo_arguments
from sagastream.processors.runs.executions import LEFT, WITHDRAWN, Execution
from sagastream.processors.runs.run import Run
from sagastream.processors.runs.steps import (
    BLOCKED,
    CANCELLED,
    COMPLETED,
    EXPIRED,
    FAILED,
    RUNNING,
    WAITING,
    ActionRecord,
    Call,
    CompensationRecord,
    IntentRecord,
    Undoable,
)
from sagastream.schemas.errors import Failure, decode_failure
from sagastream.schemas.messages import Asker, Custody, Intent, Outcome, Task

_STEP_TRIES = 1
_COMPENSATION_TRIES = 5
_LONGEST_BACKOFF = 60_000
_UNFIT_BACKOFF = 5_000
_LONGEST_UNFIT_BACKOFF = 300_000
_SUSPECT_BACKOFF = 250

STOPPED = Failure("Stopped", "the run no longer wanted this step")


def begin(run: Run, step: Call) -> None:
    step.tries.attempt = 1
    if 0 < step.deadline <= run.head.clock:
        expire(run, step)
    else:
        deliver(run, step)


def deliver(run: Run, step: Call, *, by_topic: bool = False) -> None:
    """Starts an execution of the current try, or has the step wait until it can."""
    head, tx, tries = run.head, run.tx, step.tries
    action = run.catalog.actions.get(step.name)
    if action is None:
        _block(run, step, Failure("NotDeployed", f"this code has no action {step.name!r}"), 0)
        return
    # Its last failure came to a pod that lacked the action, and so couldn't tell that no try was left.
    if step.error is not None and tries.attempt > _most_tries(action, step):
        tries.attempt -= 1
        run.end(step, FAILED, step.error)
        return
    if tx.budget.left <= 0:
        _set_state(run, step, WAITING, tx.now)
        return
    queue = action.queue or head.queue
    direct = not by_topic and (action.connection or head.connection) == "direct"
    crowd = tries.deaths and direct and quarantine.crowd(tries.deaths, tx.settings.max_deliveries)
    if crowd and not tx.slots.admit((head.incarnation, step.number, tries.delivery + 1), crowd, queue, tx.now):
        _set_state(run, step, WAITING, tx.now + _SUSPECT_BACKOFF)
        return

    if step.state != RUNNING or step.alarm:
        _set_state(run, step, RUNNING, 0)
    delivery = tries.delivery = tries.delivery + 1
    execution = Execution(delivery, tx.now + action.timeout)
    tries.executions.append(execution)
    task = _task(run, step, action)
    tx.budget.left -= len(task.args)
    if action.intent:
        execution.queued_as = delivery
        asker = Asker(run.id, head.incarnation, step.number, delivery)
        tx.send(Intent(step.name, task.args, tenant=head.tenant, trace=head.trace, asker=asker))
    elif direct and tx.slots.take(task, queue, tx.now):
        execution.holder, execution.alone = tx.slots.holder, crowd == quarantine.ALONE
    else:
        execution.queued_as = delivery
        tx.enqueue(task, queue)


def _task(run: Run, step: Call, action: Action) -> Task:
    head, tries = run.head, step.tries
    step_key = blank = None
    if isinstance(step, ActionRecord):
        assert step.args is not None
        args = step.args
    else:
        undone = run.step(step.of, Undoable)
        args, blank = undo_arguments.of(run, undone, blind=step.blind)
        step_key = run.key_of(undone) if isinstance(undone, ActionRecord) else f"{head.incarnation}-{undone.number}"
    return Task(
        run.id,
        head.incarnation,
        step.number,
        tries.delivery,
        step.name,
        msgspec.Raw(args),
        run.key_of(step),
        tries.attempt,
        action.timeout,
        run.tx.now,
        head.tenant,
        step_key,
        blank,
        head.trace,
    )


def is_current(step: Call, execution: Execution) -> bool:
    """Whether the step is waiting to hear from this very execution."""
    return step.state == RUNNING and execution.delivery == step.tries.delivery


def is_stopping(step: Call) -> bool:
    return isinstance(step, ActionRecord) and step.stopping


def move(run: Run, step: Call, execution: Execution, event: str) -> None:
    first_success = event == "completed" and step.result is None
    state = step.tries.move(execution, event)
    if step.ended:
        run.hear(step, state, first_success=first_success)


def report(run: Run, step: Call, outcome: Outcome) -> None:
    """Any execution's success completes the step. Only the current one's failure counts against it."""
    execution = step.tries.find(outcome.delivery)
    if execution is None:
        return
    status = outcome.status
    if status == "completed":
        move(run, step, execution, status)
        if step.result is None:
            run.keep_result(step, bytes(outcome.value))
        if not step.ended:
            run.end(step, COMPLETED)
        return

    failure = decode_failure(outcome.value)
    if status == "failed" and isinstance(step, IntentRecord):  # it was rejected, and changed nothing
        status = "refused"
    move(run, step, execution, status)
    if not is_current(step, execution):
        return
    if is_stopping(step):
        run.end(step, CANCELLED if execution.state == executions.UNSTARTED else FAILED, failure)
    elif status == "stale":
        deliver(run, step, by_topic=True)
    elif status == "unfit":
        step.tries.unfit += 1
        _block(run, step, failure, _doubled(_UNFIT_BACKOFF, step.tries.unfit, _LONGEST_UNFIT_BACKOFF))
    else:
        _try_again(run, step, failure, final=status in ("permanent", "unknown"))


def _try_again(run: Run, step: Call, failure: Failure, *, final: bool) -> None:
    action, tries = run.catalog.actions.get(step.name), step.tries
    if final or (action is not None and tries.attempt >= _most_tries(action, step)):
        run.end(step, FAILED, failure)
        return
    step.error = failure
    backoff = _doubled(action.backoff, tries.attempt, _LONGEST_BACKOFF) if action else 0
    _set_state(run, step, WAITING, run.tx.now + backoff)
    tries.attempt += 1


def _most_tries(action: Action, step: Call) -> int:
    return action.tries or (_COMPENSATION_TRIES if isinstance(step, CompensationRecord) else _STEP_TRIES)


def _doubled(first: int, times: int, longest: int) -> int:
    return max(first, min(longest, first << min(times - 1, 20)))


def note_custody(run: Run, step: Call, custody: Custody) -> None:
    """A pod or worker says that it has an execution, or that it won't report on it."""
    execution = step.tries.find(custody.delivery)
    if custody.state == "released":  # it may never have learnt the number that its claim was granted
        for each in step.tries.executions:
            if each.holder == custody.holder and custody.delivery in (each.delivery, each.queued_as):
                each.holder, each.alone = 0, False
        return
    if execution is None or execution.holder not in (0, custody.holder):
        return
    if custody.state == "running":
        execution.holder = custody.holder
    elif custody.state == "abandoned":
        _lose(run, step, execution, died=False)
    elif execution.holder and execution.until == custody.until:  # else that commit did abort, and this is its redo
        move(run, step, execution, WITHDRAWN)
        if is_current(step, execution) and is_stopping(step):
            run.end(step, CANCELLED, STOPPED)
        elif is_current(step, execution):
            deliver(run, step)


def recover(run: Run, step: Call) -> None:
    """Under a new owner, and perhaps new code. What a pod in the group has in hand is left to that pod."""
    if step.state == BLOCKED:
        deliver(run, step)
    for execution in list(step.tries.executions):
        if not execution.queued_as and execution.holder not in run.tx.members:
            _lose(run, step, execution, died=True)


def _lose(run: Run, step: Call, execution: Execution, *, died: bool) -> None:
    if execution.state == executions.LOST:
        return
    move(run, step, execution, LEFT)
    if is_current(step, execution) and (not died or survives_death(run, step, execution)):
        bound = step.alarm
        deliver(run, step)
        if isinstance(step, ActionRecord) and step.stopping and not step.ended:
            # The try goes on, since only its outcome can say whether to undo it.
            step.alarm = bound
            stop(run, step, wait=True)


def survives_death(run: Run, step: Call, execution: Execution) -> bool:
    """Counts a crash against the step, and fails it if it has shown itself to be the cause."""
    step.tries.deaths = deaths = step.tries.deaths + 1
    if not quarantine.convicts(deaths, run.tx.settings.max_deliveries, alone=execution.alone):
        return True
    message = f"{step.name} was delivered {deaths} times, and each time its process died before it reported"
    run.end(step, FAILED, Failure("DeliveriesExhausted", f"{message} (SAGASTREAM_MAX_DELIVERIES)"))
    return False


def stop(run: Run, step: ActionRecord, *, wait: bool) -> None:
    """Allows no further try. With `wait`, the one in flight may settle, for as long as its timeout."""
    step.stopping = True
    if not wait or step.state != RUNNING:
        run.end(step, FAILED if step.error else CANCELLED, step.error or STOPPED)
    elif not isinstance(step, IntentRecord):
        action = run.catalog.actions.get(step.name)
        bound = run.tx.now + (action.timeout if action else 0)
        step.alarm = min(step.alarm or bound, bound)


def ring(run: Run, step: Call) -> None:
    """The alarm of an open step: the end of a backoff, or of the wait for a step that is stopping."""
    if is_stopping(step):
        run.end(step, FAILED, Failure.of(TimeoutError(f"{step.name} didn't report within its timeout")))
    else:
        deliver(run, step)


def expire(run: Run, step: Call) -> None:
    last = f"; its last try failed with {step.error}" if step.error else ""
    run.end(step, EXPIRED, Failure("ActionExpired", f"{step.name} expired: its deadline passed{last}"))


def _block(run: Run, step: Call, why: Failure, backoff: int) -> None:
    """Spends no try. A takeover or `resume` tries again; so does the alarm, since workers are deployed apart."""
    message = f"step {step.number} ({step.kind} {step.name}) can't run: {why.message}"
    run.head.step_blocker = Failure(why.type, message, step=step.name)
    _set_state(run, step, BLOCKED, backoff and run.tx.now + backoff)


def _set_state(run: Run, step: Call, state: str, alarm: int) -> None:
    run.head.blocked_steps += (state == BLOCKED) - (step.state == BLOCKED)
    step.state, step.alarm = state, alarm
