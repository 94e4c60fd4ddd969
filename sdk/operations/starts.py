"""Starting runs."""

import inspect
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from sagastream.operations.effects import Operation, ask_all
from sagastream.operations.fields import current_trace, from_outside, mapping, optional_name
from sagastream.operations.runs import RunRef
from sagastream.processors.catalog import REGISTERED, Version, Workflow
from sagastream.schemas.durations import Duration, millis
from sagastream.schemas.errors import InvalidInput, NotDeployed, Refusal, UsageError
from sagastream.schemas.limits import TagValue, check_name, check_payload, check_tags, tag_texts
from sagastream.schemas.messages import Start
from sagastream.schemas.payloads import ANY
from sagastream.schemas.signatures import POSITIONAL
from sagastream.session import Session
from sagastream.topics.calls import Answer

Call = Sequence[Any] | Raw  # a run's positional arguments, or all its arguments as a JSON object


def start(
    session: Session,
    workflow: Callable[..., Any] | str,
    calls: Sequence[Call],
    *,
    args: Mapping[str, Any] | None = None,
    ids: Iterable[str] | None = None,
    tags: Mapping[str, TagValue] | None = None,
    tenant: str | None = None,
    timeout: Duration | None = None,
    delay: Duration | None = None,
    version: Version = None,
    **unknown: object,
) -> Operation[list[RunRef]]:
    """Starts a run for each call. If any is wrong, nothing is sent."""
    for option in unknown:
        raise UsageError(f"start has no option {option}: pass a workflow's keywords as args={{{option!r}: ...}}")
    settings = session.settings
    name, version, definition = resolve_workflow(session, workflow, version)
    shared = Start(
        name,
        version=version,
        tags={**check_tags(settings, tag_texts(mapping("tags", tags)))} if tags else None,
        tenant=optional_name(settings, "a tenant", tenant),
        timeout=None if timeout is None else millis(timeout) / 1000,
        delay=None if delay is None else millis(delay) / 1000,
        trace=current_trace(),
    )
    run_ids = [uuid.uuid4().hex for _ in calls] if ids is None else list(ids)
    if len(run_ids) != len(calls):
        raise UsageError(f"got {len(run_ids)} ids for {len(calls)} runs")
    named, starts = mapping("args", args), []
    for run_id, call in zip(run_ids, calls, strict=True):
        check_name(settings, "a run's id", run_id)
        data = check_payload(settings, "the arguments", _arguments(definition, call, named))
        # A pod checks JSON too, but none may be up, and by then the rest of a batch has started.
        if isinstance(call, Raw) and definition is not None:
            definition.signature.normalize(data)
        starts.append((run_id, replace(shared, run_id=run_id, args=Raw(data))))
    answers = yield from ask_all(session, starts)
    _raise_refusal(answers)
    return list(map(RunRef, run_ids, [answer.ending for answer in answers]))


def resolve_workflow(
    session: Session, workflow: Callable[..., Any] | str, version: Version
) -> tuple[str, Version, Workflow | None]:
    """The name and version to send, and the definition if this process has it."""
    catalog = session.catalog
    if not isinstance(workflow, str):
        found = (catalog and catalog.by_function.get(workflow)) or REGISTERED.get(workflow)
        if not isinstance(found, Workflow):
            what = getattr(workflow, "__name__", workflow)
            if inspect.iscoroutine(workflow):
                workflow.close()
            raise UsageError(f"{what} isn't an @app.workflow: write client.start(workflow, *arguments)")
        session.workflows[found.name, found.version] = found
        if version is None:
            return found.name, "" if found.version is None else found.version, found
        workflow = found.name
    check_name(session.settings, "a workflow's name", workflow)
    if isinstance(version, str):
        optional_name(session.settings, "a version", version or None)
    elif version is not None and not (type(version) is int and version.bit_length() < 64):
        raise InvalidInput("a version must be text, or a whole number that fits in 64 bits")
    try:
        return workflow, version, catalog.workflow(workflow, version) if catalog else None
    except NotDeployed:  # the pods' code decides, and may be newer
        return workflow, version, None


def _arguments(workflow: Workflow | None, call: Call, named: Mapping[str, Any]) -> bytes:
    if isinstance(call, Raw):
        return from_outside(call)
    if not isinstance(call, (tuple, list)):
        raise UsageError(f"each run's arguments are a tuple, as in [(a,), (b,)]; got a {type(call).__name__}")
    if workflow is not None:
        return workflow.signature.encode_start(workflow.signature.bind(call, named))
    return ANY.encode({**named, POSITIONAL: call} if call else dict(named))


def _raise_refusal(answers: Sequence[Answer]) -> None:
    for answer in answers:
        try:
            answer.value()
        except Refusal as refusal:
            if started := sum(not (each.reply and each.reply.refused) for each in answers):
                raise type(refusal)(f"{refusal}. {started} other runs of the batch have started") from None
            raise
