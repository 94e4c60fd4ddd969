"""Waiting for a run, reading it and steering it."""

import contextlib
from collections.abc import Callable
from typing import Any

import msgspec

from sagastream.operations.effects import Await, Deadline, Operation, Send, ask
from sagastream.operations.fields import optional_name, payload, remark
from sagastream.processors.catalog import Version
from sagastream.schemas.durations import Duration
from sagastream.schemas.errors import (
    InvalidInput,
    Refusal,
    ResultTimeout,
    RunCancelled,
    RunExpired,
    RunFailed,
    decode_failure,
)
from sagastream.schemas.limits import check_name
from sagastream.schemas.messages import Cancel, ReadRun, Resolve, Resume, Signal, Watch
from sagastream.schemas.payloads import ANY, Codec
from sagastream.schemas.runs import Ending, RunInfo, RunPage
from sagastream.schemas.values.notes import ordinary
from sagastream.session import Session
from sagastream.topics.calls import Answer

_REWATCH_SECONDS = 30.0  # a run remembers only so many waiting callers
_BRIEF_SECONDS = 1.0
_PAST_THE_HISTORY = -(1 << 62)
_ENDED_AS = {"failed": RunFailed, "cancelled": RunCancelled, "expired": RunExpired}

_ending = msgspec.json.Decoder(Ending).decode
_page = msgspec.json.Decoder(RunPage).decode
_verbatim_page = msgspec.json.Decoder(RunPage, float_hook=msgspec.Raw).decode


class RunRef(msgspec.Struct):
    """What a handle knows of its run."""

    id: str
    ending: Answer | None = None


def ref(session: Session, run_id: str) -> RunRef:
    return RunRef(check_name(session.settings, "a run's id", run_id))


def ending(session: Session, run: RunRef, deadline: Deadline) -> Operation[Ending | None]:
    """None if the deadline comes first."""
    if (answer := run.ending) is None:
        answer = yield from _watch(run)
        # A run that has ended answers the watch before this, so a short timeout isn't taken for its state.
        if deadline.length < _BRIEF_SECONDS:
            yield from ask(session, run.id, ReadRun(run.id, _PAST_THE_HISTORY))
    while answer.reply is None:
        seconds = deadline.left()
        yield Await(answer, min(seconds, _REWATCH_SECONDS), lasting=True)
        if answer.reply is None:
            if seconds <= _REWATCH_SECONDS or not deadline.left():
                return None
            answer = yield from _watch(run)
    try:
        return _ending(answer.value())
    except Refusal:  # such as for a run that is yet to be started, so the next call asks again
        run.ending = None
        raise


def _watch(run: RunRef) -> Operation[Answer]:
    answers: list[Answer] = yield Send([(run.id, Watch(run.id))])
    run.ending = answers[0]
    return answers[0]


def result(session: Session, run: RunRef, timeout: Duration | None) -> Operation[Any]:
    ended = yield from ending(session, run, Deadline(timeout))
    if ended is None:
        raise ResultTimeout(f"run {run.id} hasn't ended within {timeout}; it goes on")
    if ended.status in _ENDED_AS:
        raise _ENDED_AS[ended.status](f"run {run.id} {ended.status}", decode_failure(ended.value))
    return _result_codec(session, ended.workflow, ended.version).decode(bytes(ended.value))


def _result_codec(session: Session, workflow: str, version: Version) -> Codec:
    if session.catalog is None:
        definition = session.workflows.get((workflow, version))
    else:
        definition = session.catalog.workflows.get(workflow, {}).get(version)
    return definition.signature.result if definition else ANY


def info(session: Session, run: RunRef) -> Operation[RunInfo]:
    found = yield from _read(session, run, _page)
    if found.status == "completed":
        data = bytes(found.result)
        with contextlib.suppress(InvalidInput):  # the code has changed since; a look at the run should still work
            found.result = _result_codec(session, found.workflow, found.version).decode(data)
            return found
        found.result = ANY.decode(data)
    return found


def verbatim_info(session: Session, run: RunRef) -> Operation[RunInfo]:
    """With the result and every fraction as `Raw`, for a caller that hands them on as JSON."""
    found = yield from _read(session, run, _verbatim_page)
    if found.status == "completed":
        found.result = msgspec.Raw(ordinary(bytes(found.result)))
    return found


def _read(session: Session, run: RunRef, decode: Callable[[bytes], RunPage]) -> Operation[RunInfo]:
    page = decode((yield from ask(session, run.id, ReadRun(run.id))))
    found = page.info
    if found.status == "completed":
        found.result = page.result
    while page.next is not None:
        page = decode((yield from ask(session, run.id, ReadRun(run.id, page.next))))
        found.history += page.info.history
    found.children = [entry.child for entry in found.history if entry.child is not None]
    found.unresolved = [entry.name for entry in found.history if entry.unresolved]
    return found


def signal(session: Session, run: RunRef, name: str, value: object, id: str | None) -> Operation[None]:
    settings = session.settings
    check_name(settings, "a signal's name", name)
    request = Signal(run.id, name, payload(settings, "the payload", value), optional_name(settings, "an id", id))
    yield from ask(session, run.id, request)


def cancel(session: Session, run: RunRef, reason: str | None, *, compensate: bool) -> Operation[bool]:
    request = Cancel(run.id, compensate, None if reason is None else remark(reason))
    return (yield from ask(session, run.id, request)) == b"true"


def resume(session: Session, run: RunRef) -> Operation[bool]:
    return (yield from ask(session, run.id, Resume(run.id))) == b"true"


def resolve(session: Session, run: RunRef, step: str | int, note: str, *, applied: bool) -> Operation[None]:
    if not isinstance(applied, bool):
        raise InvalidInput(f"`applied` is True or False, not {applied!r:.80}")
    request = Resolve(run.id, check_name(session.settings, "a step", str(step)), remark(note), applied=applied)
    yield from ask(session, run.id, request)
