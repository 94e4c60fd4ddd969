"""Telling a worker whether to run a task that is old, or that another worker may have started."""

from sagastream.processors import quarantine
from sagastream.processors.runs import actions
from sagastream.processors.runs.executions import LEFT, LOST, TIMED_OUT, WITHDRAWN, Execution
from sagastream.processors.runs.run import Run
from sagastream.processors.runs.steps import CANCELLED, Call
from sagastream.schemas.messages import Claim, Grant

DROP = Grant("drop")
WAIT = Grant("wait")


def answer(run: Run, step: Call, claim: Claim) -> Grant:
    execution = _claimed(step, claim)
    if execution is None:
        return DROP
    if execution.state == TIMED_OUT:  # its worker has finished with the record, and no longer declares the task
        if claim.redelivery and execution.holder not in (0, *claim.members):
            actions.move(run, step, execution, LEFT)
        return DROP
    if execution.holder not in (0, claim.worker):
        if not claim.redelivery:
            return DROP
        return WAIT if execution.holder in claim.members else _replace(run, step, execution, claim)
    # A worker that gives up a task's partition first names all that it has started. One that dies can't.
    if claim.redelivery and not claim.orderly and not execution.holder:
        return _replace(run, step, execution, claim)
    if _is_wanted(run, step, execution, WITHDRAWN):
        return _grant(run, step, execution, claim)
    return DROP


def _claimed(step: Call, claim: Claim) -> Execution | None:
    """A redelivered record stands for the latest execution that it gave rise to."""
    if not claim.redelivery:
        execution = step.tries.find(claim.delivery)
        return execution if execution and execution.queued_as and execution.state != LOST else None
    latest_first = reversed(step.tries.executions)
    return next((it for it in latest_first if it.queued_as == claim.delivery and it.state != LOST), None)


def _is_wanted(run: Run, step: Call, execution: Execution, event: str) -> bool:
    """If it isn't, the event befalls the execution."""
    current = actions.is_current(step, execution)
    if current and not actions.is_stopping(step):
        return True
    actions.move(run, step, execution, event)
    if current:
        run.end(step, CANCELLED, actions.STOPPED)
    return False


def _replace(run: Run, step: Call, dead: Execution, claim: Claim) -> Grant:
    """Its worker has died, perhaps of it."""
    if not _is_wanted(run, step, dead, LEFT):
        return DROP
    tries, most = step.tries, run.tx.settings.max_deliveries
    crowd = quarantine.crowd(tries.deaths + 1, most)
    if crowd and not claim.alone and not quarantine.convicts(tries.deaths + 1, most, alone=dead.alone):
        return Grant("alone", crowd=crowd)
    actions.move(run, step, dead, LEFT)
    if not actions.survives_death(run, step, dead):
        return DROP
    tries.delivery += 1
    execution = Execution(tries.delivery, 0, queued_as=dead.queued_as, alone=crowd == quarantine.ALONE)
    tries.executions.append(execution)
    return _grant(run, step, execution, claim)


def _grant(run: Run, step: Call, execution: Execution, claim: Claim) -> Grant:
    action = run.catalog.actions.get(step.name)
    execution.holder = claim.worker
    execution.until = max(execution.until, run.tx.now + (action.timeout if action else 0))
    return Grant("run", execution.delivery)
