"""How a run starts, starts over, ends and is pruned."""

import hashlib

import msgspec

from sagastream.processors.catalog import Catalog, Workflow
from sagastream.processors.runs import carrying, children, rollback, signals
from sagastream.processors.runs.records import Head
from sagastream.processors.runs.run import Run, brief
from sagastream.processors.runs.steps import CANCELLED, COMPLETED, WAITING, StartRecord
from sagastream.processors.tx import Tx, to_json
from sagastream.schemas.durations import millis
from sagastream.schemas.errors import Failure, Refusal, RunConflict
from sagastream.schemas.intents import stored_as_input
from sagastream.schemas.limits import check_name, check_payload, check_tags, tag_texts
from sagastream.schemas.messages import RunEnded, Start
from sagastream.schemas.runs import Ending
from sagastream.schemas.values.notes import ordinary

_MOST_WATCHERS = 100  # a client that is pushed out asks again
_MOST_ENTITIES = 200
_PRUNED_AT_ONCE = 5_000


def create(catalog: Catalog, tx: Tx, run_id: str, start: Start) -> Run:
    settings, link = tx.settings, start.parent
    check_name(settings, "a run's id", run_id)
    if start.tenant is not None:
        check_name(settings, "a tenant", start.tenant)
    if start.trace is not None:
        check_name(settings, "a traceparent", start.trace)
    args = check_payload(settings, "the arguments", bytes(start.args))
    head = Head(workflow=start.workflow, fingerprint=_fingerprint(args), started=tx.now, parent=link)
    head.tenant, head.trace = start.tenant, start.trace
    tags = tag_texts(start.tags) if start.tags else None
    if link is None:
        workflow = catalog.workflow(start.workflow, start.version)
        args = check_payload(settings, "the arguments", workflow.signature.normalize(args))
        head.version, head.incarnation = workflow.version, tx.new_id()
        head.connection, head.queue = workflow.connection or catalog.connection, workflow.queue or catalog.queue
        if start.timeout is not None:
            head.timeout = millis(start.timeout)
        if workflow.tags:
            tags = {**workflow.tags, **(tags or {})}
    else:  # its parent has read its definition, so a pod that lacks that can still create it, blocked
        head.version, head.incarnation = start.version, children.incarnation(link.incarnation, link.step)
        head.connection, head.queue = link.connection, link.queue
        head.timeout = max(link.deadline - tx.now, 0) if link.deadline else None
    head.tags = tags and check_tags(settings, tags)

    run = Run(catalog, tx, run_id, head)
    step = _add_start(run, args)
    if start.delay is not None and (delay := millis(start.delay)):
        step.state, step.deadline, head.pending = WAITING, tx.now + delay, True
    else:
        begin(run, step)
    return run


def _add_start(run: Run, args: bytes) -> StartRecord:
    step = run.add(StartRecord, run.head.workflow, len(args))
    step.args = args
    return step


def _fingerprint(args: bytes) -> bytes:
    return hashlib.sha256(args).digest()[:12]


def check_repeat(run: Run, start: Start) -> None:
    """Refuses a start whose id is taken, unless it asks for the same thing."""
    head = run.head
    if start.parent is not None:
        raise RunConflict(f"the id {run.id} is taken by another run")
    if start.workflow != head.workflow:
        raise RunConflict(f"run {run.id} exists, and is a run of {head.workflow}, not of {start.workflow:.100}")
    args = check_payload(run.tx.settings, "the arguments", bytes(start.args))
    if _fingerprint(args) != head.fingerprint:
        signature = run.catalog.workflow(head.workflow, head.version).signature
        if signature.decode(signature.normalize(args)) != signature.decode(run.step(0, StartRecord).args):
            raise RunConflict(f"run {run.id} exists with other arguments; use another id for another run")


def begin(run: Run, step: StartRecord) -> None:
    """The start's time has come."""
    head = run.head
    timeout = head.timeout
    if timeout is None and head.parent is None:
        workflow = run.catalog.workflows.get(head.workflow, {}).get(head.version)
        timeout = run.catalog.timeout if workflow is None or workflow.timeout is None else workflow.timeout
    head.deadline = 0 if timeout is None else run.tx.now + timeout
    # Not `head.count`: the undo of a late success may have been added since, and that is no step of the code's.
    head.pending, head.reached, run.can_resume = False, step.number + 1, True
    run.end(step, COMPLETED)
    if not head.first:
        parent = head.parent and head.parent.run_id
        run.emit(
            "run.started",
            {"workflow": head.workflow, "version": head.version, "parent": parent, "tags": head.tags or {}},
        )


def continue_as_new(run: Run, workflow: Workflow, args: bytes) -> None:
    """Called once the old history's open steps have been stopped. Step numbers go on, so keys stay distinct."""
    head = run.head
    carrying.carry_over(run)
    head.first, head.version = head.count, workflow.version
    # By way of an alarm, so that a workflow that does nothing else can't keep a turn from ending.
    step = _add_start(run, args)
    step.state, step.alarm = WAITING, run.tx.now


def complete(run: Run, result: bytes) -> None:
    run.head.closing, run.head.result = COMPLETED, result
    rollback.stop_all(run, wait=False)


def cancel(run: Run, status: str, error: Failure, *, compensate: bool) -> bool:
    """Says whether it took effect. Nothing interrupts a rollback."""
    if run.head.closing:
        return False
    if compensate:
        rollback.begin(run, status, error)
    else:
        run.head.closing, run.head.error = CANCELLED, error
        rollback.stop_all(run, wait=False, plain_cancel=True)
    return True


def finish(run: Run) -> None:
    """Tells everyone who is owed the run's end."""
    head, tx = run.head, run.tx
    assert head.closing is not None
    head.ended, run.republish = head.clock, True
    payload: dict[str, object] = {"workflow": head.workflow, "unresolved": list(head.unresolved or ())}
    if head.result is not None:
        payload["result"] = msgspec.Raw(ordinary(head.result))
    else:
        payload["error"] = brief(head.error)
    run.emit(f"run.{head.closing}", payload)
    tx.stats.runs_ended[head.closing] += 1
    if head.parent is not None:
        children.report(run)
    if head.watchers or head.entities:
        _notify(run)


def watch(run: Run, caller: str, call: int) -> None:
    run.head.watchers = (*run.head.watchers[1 - _MOST_WATCHERS :], (caller, call))
    if run.head.ended:
        _notify(run)


def watch_for_entity(run: Run, entity: str, token: str) -> None:
    head = run.head
    if (entity, token) not in head.entities:
        if len(head.entities) >= _MOST_ENTITIES:
            raise Refusal(f"run {run.id} is already awaited by {_MOST_ENTITIES} entities, which is the most")
        head.entities += ((entity, token),)
    if head.ended:
        _notify(run)


def _notify(run: Run) -> None:
    head, tx = run.head, run.tx
    assert head.closing is not None
    ending = Ending(head.workflow, head.version, head.closing, msgspec.Raw(head.result or to_json(head.error)))
    for caller, call in head.watchers:
        tx.tell(caller, call, ending)
    for entity, token in head.entities:
        tx.send(RunEnded(entity, token, run.id, ending.status, _for_rules(run, ending.value)))
    head.watchers = head.entities = ()


def _for_rules(run: Run, value: msgspec.Raw) -> msgspec.Raw:
    """A decimal is stored as text, and only the workflow's return type tells it from other text."""
    workflow = run.catalog.workflows.get(run.head.workflow, {}).get(run.head.version)
    if workflow is None or not run.head.result:
        return msgspec.Raw(ordinary(bytes(value)))
    return msgspec.Raw(stored_as_input(run.head.result, workflow.signature.result))


def prune(run: Run) -> None:
    """Deletes a run that has been finished for the retention time. Its row stays."""
    head, tx = run.head, run.tx
    if not signals.forget(run, _PRUNED_AT_ONCE):
        tx.put(f"r{run.id}", head, tx.now)
        return
    for number in {0, *run.carried(), *range(head.first, head.count)}:
        if head.count - number > len(head.steps):
            run.drop_step(number)
    for page in range(head.carried_pages):
        tx.delete(run.page_key(page))
    tx.delete(f"r{run.id}")
