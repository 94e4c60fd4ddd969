"""The life of an action, an intent or a compensation: deliveries, tries, deadlines and claims."""

import msgspec

from sagastream.processors import quarantine
from sagastream.processors.catalog import Action
from sagastream.processors.runs.records import (
    BLOCKED,
    CANCELLED,
    COMPENSATION,
    COMPLETED,
    EXPIRED,
    FAILED,
    INTENT,
    RUNNING,
    WAITING,
    Step,
)
from sagastream.processors.runs.run import Run
from sagastream.schemas.errors import Failure, decode_failure
from sagastream.schemas.messages import ORDERLY_HEADER, Asker, Claim, Grant, Intent, Outcome, Task

_STEP_TRIES = 1
_COMPENSATION_TRIES = 5
_LONGEST_BACKOFF = 60_000
_UNFIT_BACKOFF = 5_000
_LONGEST_UNFIT_BACKOFF = 300_000
_SUSPECT_BACKOFF = 250

_NOT_STARTED = ("stale", "unfit")
_STILL_UNKNOWN = ("timeout", "cut", "unknown")


def begin(run: Run, step: Step) -> None:
    step.attempt = 1
    if 0 < step.deadline <= run.head.clock:
        _expire(run, step)
    else:
        deliver(run, step)


def deliver(run: Run, step: Step, *, by_topic: bool = False) -> None:
    """Sends the current try, for the first time or again."""
    head, tx = run.head, run.tx
    action = run.catalog.actions.get(step.name)
    if action is None:
        _block(run, step, Failure("NotDeployed", f"this code has no action {step.name!r}"), 0)
        return
    # Its last failure came to a pod that lacked the action, and so couldn't tell that no try was left.
    if step.error is not None and step.attempt > _tries(action, step):
        step.attempt -= 1
        run.end(step, FAILED, step.error)
        return
    crowd = step.lost and quarantine.crowd(step.lost, tx.settings.max_deliveries)
    if crowd and not tx.slots.admits_suspect(crowd):
        _wait(run, step, _SUSPECT_BACKOFF)
        return

    if step.delivery or step.state != RUNNING or step.deadline:
        _set_state(run, step, RUNNING, 0)
    step.delivery = step.sent = step.delivery + 1
    step.unreported += (step.delivery,)
    assert step.args is not None
    args = msgspec.Raw(step.args)
    if action.intent:
        asker = Asker(run.id, head.incarnation, step.number, step.delivery)
        tx.send(Intent(step.name, args, tenant=head.tenant, trace=head.trace, asker=asker))
        return

    task = Task(
        run.id,
        head.incarnation,
        step.number,
        step.delivery,
        step.name,
        args,
        run.key_of(step),
        step.attempt,
        action.timeout,
        tx.now,
        head.tenant,
        None,
        None,
        head.trace,
    )
    if step.kind == COMPENSATION:
        undone = run.step(step.of)
        assert undone.undo is not None
        task.step_key = f"{head.incarnation}-{undone.number}"
        task.blank = list(undone.undo.result_as) if undone.undo.blind else None
    direct = not by_topic and (action.connection or head.connection) == "direct"
    step.direct = tx.dispatch(task, action.queue or head.queue, direct=direct)
    if crowd and step.direct:
        tx.slots.suspects.add((head.incarnation, step.number, step.delivery), crowd)


def report(run: Run, step: Step, outcome: Outcome) -> None:
    """Any delivery's success settles the step. Only the latest delivery's failure counts against it."""
    if outcome.delivery not in step.unreported:
        return
    run.change(step)
    status = outcome.status
    if status == "completed":
        run.keep_result(step, bytes(outcome.value))
        if not step.ended:
            run.end(step, COMPLETED)
        return

    failure = decode_failure(outcome.value)
    if status not in _STILL_UNKNOWN:
        _strike_off(step, outcome.delivery)
        step.ran = step.ran or status not in _NOT_STARTED
    if step.state != RUNNING or outcome.delivery != step.delivery:
        return
    if step.stopping:
        run.end(step, CANCELLED if status in _NOT_STARTED else FAILED, failure)
    elif status == "stale":
        deliver(run, step, by_topic=True)
    elif status == "unfit":
        step.unfit += 1
        _block(run, step, failure, _doubled(_UNFIT_BACKOFF, step.unfit, _LONGEST_UNFIT_BACKOFF))
    else:
        _try_again(run, step, failure, final=status in ("permanent", "unknown"))


def _try_again(run: Run, step: Step, failure: Failure, *, final: bool) -> None:
    action = run.catalog.actions.get(step.name)
    if final or (action is not None and step.attempt >= _tries(action, step)):
        run.end(step, FAILED, failure)
        return
    step.error = failure
    _wait(run, step, _doubled(action.backoff, step.attempt, _LONGEST_BACKOFF) if action else 0)
    step.attempt += 1


def _tries(action: Action, step: Step) -> int:
    return action.tries or (_COMPENSATION_TRIES if step.kind == COMPENSATION else _STEP_TRIES)


def _doubled(first: int, times: int, longest: int) -> int:
    return max(first, min(longest, first << min(times - 1, 20)))


def claim(run: Run, step: Step, request: Claim) -> Grant:
    """Tells a worker whether the run still wants a task, and counts the delivery that may have died before it."""
    current = step.sent if request.redelivery else step.delivery
    wanted = step.state == RUNNING and not step.direct and request.delivery in (current, step.delivery)
    run.change(step)
    if not wanted or step.stopping:
        if not request.redelivery:
            _strike_off(step, request.delivery)
        if wanted:
            run.end(step, CANCELLED, _stopped())
        return Grant("drop")
    if request.redelivery:
        source = run.tx.source
        died = source is None or ORDERLY_HEADER not in (source.headers or ())
        crowd = quarantine.crowd(step.lost + died, run.tx.settings.max_deliveries)
        if crowd and not request.alone:
            return Grant("alone", crowd=crowd)
        if died and not _survives_loss(run, step):
            return Grant("drop")
        step.delivery += 1
        step.unreported += (step.delivery,)
    return Grant("run", step.delivery)


def recover(run: Run, step: Step) -> None:
    """Under a new owner, and perhaps new code."""
    if step.state == BLOCKED:
        deliver(run, step)
    elif step.direct and not run.tx.slots.holds((run.head.incarnation, step.number, step.delivery)):
        run.change(step)
        bound = step.wake
        if run.tx.orderly or _survives_loss(run, step):
            deliver(run, step)
            if step.stopping and not step.ended:  # the try goes on, since only its outcome can say whether to undo it
                step.wake = bound
                stop(run, step, wait=True)


def _survives_loss(run: Run, step: Step) -> bool:
    step.lost += 1
    if step.lost < run.tx.settings.max_deliveries:
        return True
    message = f"{step.name} was delivered {step.lost} times, and each time its process died before it reported"
    run.end(step, FAILED, Failure("DeliveriesExhausted", f"{message} (SAGASTREAM_MAX_DELIVERIES)"))
    return False


def stop(run: Run, step: Step, *, wait: bool) -> None:
    """Allows no further try. With `wait`, the one in flight may settle, for as long as its timeout."""
    step.stopping = True
    run.change(step)
    if not wait or step.state != RUNNING:
        run.end(step, FAILED if step.error else CANCELLED, step.error or _stopped())
    elif step.kind != INTENT:
        action = run.catalog.actions.get(step.name)
        bound = run.tx.now + (action.timeout if action else 0)
        step.wake = min(step.wake or bound, bound)


def wake(run: Run, step: Step) -> None:
    if 0 < step.deadline <= step.wake:
        _expire(run, step)
    elif step.stopping:
        run.end(step, FAILED, Failure.of(TimeoutError(f"{step.name} didn't report within its timeout")))
    else:
        deliver(run, step)


def _expire(run: Run, step: Step) -> None:
    last = f"; its last try failed with {step.error}" if step.error else ""
    run.end(step, EXPIRED, Failure("ActionExpired", f"{step.name} expired: its deadline passed{last}"))


def _stopped() -> Failure:
    return Failure("Stopped", "the run no longer wanted this step")


def _strike_off(step: Step, delivery: int) -> None:
    step.unreported = tuple(each for each in step.unreported if each != delivery)


def _wait(run: Run, step: Step, backoff: int) -> None:
    _set_state(run, step, WAITING, run.tx.now + backoff)


def _block(run: Run, step: Step, why: Failure, backoff: int) -> None:
    """Spends no try. A takeover or `resume` tries again; so does the timer, since workers are deployed apart."""
    message = f"step {step.number} ({step.kind} {step.name}) can't run: {why.message}"
    run.head.step_blocker = Failure(why.type, message, step=step.name)
    _set_state(run, step, BLOCKED, backoff and run.tx.now + backoff)


def _set_state(run: Run, step: Step, state: str, wake: int) -> None:
    run.head.blocked_steps += (state == BLOCKED) - (step.state == BLOCKED)
    step.state, step.direct = state, False
    step.wake = min(wake, step.deadline) if wake and step.deadline else wake or step.deadline
    run.change(step)
