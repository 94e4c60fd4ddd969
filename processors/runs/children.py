"""The link between a parent's step and its child run: starting, closing and reporting back."""

import hashlib
from collections.abc import Mapping

import msgspec

from sagastream.processors.catalog import Workflow
from sagastream.processors.runs import clock, executions, listing
from sagastream.processors.runs.records import QUIET, Flags, Head
from sagastream.processors.runs.run import Run, brief
from sagastream.processors.runs.steps import (
    ABANDONED,
    CANCELLED,
    COMPLETED,
    FAILED,
    SETTLING,
    UNLISTED,
    UNRESOLVED,
    ChildRecord,
)
from sagastream.processors.tx import to_json
from sagastream.schemas.errors import Failure, decode_failure
from sagastream.schemas.messages import NULL, ChildReport, Close, ParentLink, Start

REFUSED = "refused"  # in a report: the child never came to be

_ENDS_AS = {"cancel": CANCELLED, "fail": FAILED}


def incarnation(parent_incarnation: str, step: int) -> str:
    return hashlib.blake2b(f"{parent_incarnation}-{step}".encode(), digest_size=12).hexdigest()


def begin(run: Run, step: ChildRecord, workflow: Workflow, tags: Mapping[str, str], deadline: int) -> None:
    """Everything that the child takes from its definition and its parent is read here, once."""
    head, catalog = run.head, run.catalog
    timeout = catalog.timeout if workflow.timeout is None else workflow.timeout
    link = ParentLink(
        run.id,
        head.incarnation,
        step.number,
        depth(run) + 1,
        deadline or (0 if timeout is None else head.clock + timeout),
        workflow.connection or head.connection,
        workflow.queue or head.queue,
    )
    step.run_id = step.run_id or f"{workflow.name}-{incarnation(head.incarnation, step.number)}"
    step.close_policy = step.close_policy or workflow.close_policy or catalog.close_policy
    step.in_flight = True
    assert step.args is not None
    run.tx.send(
        Start(
            workflow.name,
            step.run_id,
            msgspec.Raw(step.args),
            version=workflow.version,
            tags={**workflow.tags, **tags},
            tenant=head.tenant,
            trace=head.trace,
            parent=link,
        )
    )
    _emit(run, "child.started", step)


def depth(run: Run) -> int:
    return run.head.parent.depth if run.head.parent else 0


def await_(run: Run, declared: ChildRecord) -> None:
    """The parent's code waits for a child that it started earlier."""
    latest = run.step(declared.retries.latest or declared.number, ChildRecord) if declared.retries else declared
    declared.awaited = latest.awaited = True
    clock.follow_child(run, latest)


def close(run: Run, step: ChildRecord, *, wait: bool, plain_cancel: bool = False) -> None:
    """Applies the close policy. With `wait` the parent is undoing its work, so the child's must not stay either.

    A closed child's step then stays open until its report comes. Whether the close or the child's own end came first,
    there is exactly one final report, and it says which side owes the undo.
    """
    status = _ENDS_AS.get(step.close_policy)
    if status is None:
        step.disowned = wait
        run.end(step, ABANDONED, Failure("Abandoned", "the parent closed, and left the child running"))
        return
    if not step.stopping:
        step.stopping = True
        assert step.run_id is not None
        compensate = not plain_cancel or status == FAILED
        run.tx.send(Close(step.run_id, incarnation(run.head.incarnation, step.number), status, compensate))
        _emit(run, "child.closed", step, policy=step.close_policy)
    if not wait:
        run.end(step, CANCELLED, Failure("Closed", "the parent closed"))


def receive(run: Run, step: ChildRecord, report: ChildReport) -> None:
    step.below = UNLISTED if not report.unresolved else SETTLING if report.settling else UNRESOLVED
    run.head.undoing_children += report.undoing - step.undoing
    step.undoing, step.stalled = report.undoing, report.stalled
    clock.follow_child(run, step)
    if not step.in_flight or not report.status:
        listing.relist(run, step)
        return
    step.in_flight, step.reported = False, run.tick()
    error, completed = None, report.status == COMPLETED
    if completed:
        run.keep_result(step, bytes(report.value))
        _emit(run, "child.completed", step)
    else:
        error = decode_failure(report.value)
        _emit(run, "child.failed", step, status=report.status, error=brief(error))
    if report.status == REFUSED:
        step.run_id = None
    if step.ended:
        run.hear(step, executions.SUCCEEDED if completed else executions.REFUSED)
    else:
        run.end(step, FAILED if report.status == REFUSED else report.status, error)


def flags(head: Head) -> Flags:
    blocked = not head.ended and (head.blocked is not None or head.blocked_steps > 0)
    stalled = blocked or head.misfit is not None or head.stalled_children > 0
    if not head.unresolved:
        return Flags(blocked, stalled=True) if stalled else QUIET
    undoing = head.undoing_children > 0 or (head.closing is not None and head.open > head.blocked_steps)
    return Flags(blocked, True, sum(head.unresolved.values()) == head.settling, undoing, stalled)


def report(run: Run) -> None:
    """Tells the parent how the child ended, if it has, and what else bears on the parent."""
    head = run.head
    if (link := head.parent) is not None:
        status = head.closing if head.ended and head.closing else ""
        value = msgspec.Raw(head.result or to_json(head.error)) if status else NULL
        it = flags(head)
        about = link.run_id, link.incarnation, link.step
        run.tx.send(ChildReport(*about, status, it.unresolved, value, it.settling, it.undoing, it.stalled))


def _emit(run: Run, kind: str, step: ChildRecord, **more: object) -> None:
    run.emit(kind, {"step": step.number, "workflow": step.name, "child": step.run_id, **more})
