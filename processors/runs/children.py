"""The link between a parent's step and its child run: starting, closing and reporting back."""

import hashlib
from collections.abc import Mapping

import msgspec

from sagastream.processors.catalog import Workflow
from sagastream.processors.runs.records import ABANDONED, CANCELLED, COMPLETED, FAILED, Step
from sagastream.processors.runs.run import Run, brief
from sagastream.processors.tx import to_json
from sagastream.schemas.errors import Failure, decode_failure
from sagastream.schemas.messages import NULL, ChildReport, Close, ParentLink, Start

REFUSED = "refused"  # in a report: the child never came to be

_ENDS_AS = {"cancel": CANCELLED, "fail": FAILED}


def incarnation(parent_incarnation: str, step: int) -> str:
    return hashlib.blake2b(f"{parent_incarnation}-{step}".encode(), digest_size=12).hexdigest()


def begin(run: Run, step: Step, workflow: Workflow, tags: Mapping[str, str], deadline: int) -> None:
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
    step.key = step.key or f"{workflow.name}-{incarnation(head.incarnation, step.number)}"
    step.close_policy = step.close_policy or workflow.close_policy or catalog.close_policy
    step.attempt, step.unreported = 1, (1,)
    assert step.args is not None
    run.tx.send(
        Start(
            workflow.name,
            step.key,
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


def close(run: Run, step: Step, *, wait: bool, plain_cancel: bool = False) -> None:
    """Applies the close policy. With `wait` the parent is undoing its work, so the child's must not stay either.

    A closed child's step then stays open until its report comes. Whether the close or the child's own end came first,
    there is exactly one final report, and it says which side owes the undo.
    """
    run.change(step)
    status = _ENDS_AS.get(step.close_policy or "")
    if status is None:
        step.disowned = wait
        run.end(step, ABANDONED, Failure("Abandoned", "the parent closed, and left the child running"))
        return
    if not step.stopping:
        step.stopping = True
        assert step.key is not None
        compensate = not plain_cancel or status == FAILED
        run.tx.send(Close(step.key, incarnation(run.head.incarnation, step.number), status, compensate))
        _emit(run, "child.closed", step, policy=step.close_policy)
    if not wait:
        run.end(step, CANCELLED, Failure("Closed", "the parent closed"))


def receive(run: Run, step: Step, report: ChildReport) -> None:
    run.change(step)
    step.child_unresolved = report.unresolved
    if not step.unreported or not report.status:
        return
    step.unreported, step.tick = (), run.tick()
    error = None
    if report.status == COMPLETED:
        run.keep_result(step, bytes(report.value))
        _emit(run, "child.completed", step)
    else:
        error = decode_failure(report.value)
        _emit(run, "child.failed", step, status=report.status, error=brief(error))
    if report.status == REFUSED:
        step.attempt = 0
    if not step.ended:
        run.end(step, FAILED if report.status == REFUSED else report.status, error)


def report(run: Run) -> None:
    """Tells the parent how the child ended, if it has, and whether it has unresolved steps."""
    head = run.head
    if head.parent is not None:
        status = head.closing if head.ended and head.closing else ""
        value = msgspec.Raw(head.result or to_json(head.error)) if status else NULL
        link = head.parent
        run.tx.send(ChildReport(link.run_id, link.incarnation, link.step, status, bool(head.unresolved), value))


def _emit(run: Run, kind: str, step: Step, **more: object) -> None:
    run.emit(kind, {"step": step.number, "workflow": step.name, "child": step.key, **more})
