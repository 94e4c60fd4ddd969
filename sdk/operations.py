"""Each client call, written once. An operation yields what it needs done; the sync and async clients do it."""

import inspect
import sys
import time
import uuid
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import msgspec

from sagastream.processors.catalog import REGISTERED, Version, Workflow
from sagastream.schemas.durations import Duration, millis
from sagastream.schemas.entity_messages import BindQuery, ReadEntity, Receipt, decode_receipt, decode_snapshot
from sagastream.schemas.errors import (
    Failure,
    InvalidInput,
    NotDeployed,
    Refusal,
    ResultTimeout,
    RunCancelled,
    RunExpired,
    RunFailed,
    Unavailable,
    UsageError,
)
from sagastream.schemas.events import Event
from sagastream.schemas.limits import TagValue, check_name, check_payload, check_tags, tag_texts
from sagastream.schemas.messages import (
    Cancel,
    Describe,
    Intent,
    ReadRun,
    Request,
    Resolve,
    Resume,
    Signal,
    Start,
    Watch,
)
from sagastream.schemas.payloads import ANY, Codec
from sagastream.schemas.runs import Ending, RunInfo, RunPage, RunSummary
from sagastream.schemas.signatures import POSITIONAL
from sagastream.schemas.tables import RUNS, SAGAS, Select, Table
from sagastream.session import Session
from sagastream.topics.calls import Answer

if TYPE_CHECKING:
    from sagastream.processors.downstream.warehouses.queries import Queries

T = TypeVar("T")


class Send(NamedTuple):
    """Gives the requests' answers, once the requests are durable."""

    requests: Sequence[tuple[str, Request]]


class Await(NamedTuple):
    """Gives whether the reply came in time."""

    answer: Answer
    seconds: float


Effect = Send | Await | Callable[[], Any]  # a function is work that blocks, and gives its result
Operation = Generator[Effect, Any, T]

_REWATCH_SECONDS = 30.0  # a run remembers only so many waiting callers
_BRIEF_SECONDS = 1.0
_PAST_THE_HISTORY = -(1 << 62)
_ENDED_AS = {"failed": RunFailed, "cancelled": RunCancelled, "expired": RunExpired}
_ending = msgspec.json.Decoder(Ending).decode


class RunRef:
    """What a handle knows of its run."""

    __slots__ = ("ending", "id")

    def __init__(self, run_id: str, ending: Answer | None = None) -> None:
        self.id = run_id
        self.ending = ending


class Operations:
    _page = staticmethod(msgspec.json.Decoder(RunPage).decode)

    def __init__(self, session: Session) -> None:
        self.session = session
        self._settings = session.settings
        self._given: dict[tuple[str, Version], Workflow] = {}  # functions passed to a client that has no app

    def ask(self, requests: Sequence[tuple[str, Request]]) -> Operation[list[Answer]]:
        """Sends requests and waits for every reply, for as long as replies keep coming."""
        answers: list[Answer] = yield Send(requests)
        seconds = self._settings.call_timeout / 1000
        for (key, request), answer in zip(requests, answers, strict=True):
            if answer.reply is None and not (yield Await(answer, seconds)):
                raise Unavailable(
                    f"no processor of app {self.session.name} answered within {seconds:g} s (SAGASTREAM_CALL_TIMEOUT); "
                    f"is `sagastream serve` running? The {type(request).__name__.lower()} for {key!r} is stored, "
                    "and is applied once one is"
                )
        return answers

    def _ask(self, key: str, request: Request) -> Operation[bytes]:
        (answer,) = yield from self.ask([(key, request)])
        return answer.value()

    def ref(self, run_id: str) -> RunRef:
        return RunRef(check_name(self._settings, "a run's id", run_id))

    def start(
        self,
        workflow: Callable[..., Any] | str,
        calls: Iterable[Sequence[Any]],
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
        """Starts a run for each tuple of positional arguments. If any is wrong, nothing is sent."""
        for option in unknown:
            raise UsageError(f"start has no option {option}: pass a workflow's keywords as args={{{option!r}: ...}}")
        name, version, definition = self._resolve(workflow, version)
        shared = Start(name, version=version, tenant=tenant, trace=_current_trace())
        if tags:
            shared.tags = {**check_tags(self._settings, tag_texts(tags))}
        if tenant is not None:
            check_name(self._settings, "a tenant", tenant)
        shared.timeout, shared.delay = (None if each is None else millis(each) / 1000 for each in (timeout, delay))
        payloads = [self._arguments(definition, call, args or {}) for call in calls]
        run_ids = [uuid.uuid4().hex for _ in payloads] if ids is None else [self.ref(each).id for each in ids]
        if len(run_ids) != len(payloads):
            raise UsageError(f"got {len(run_ids)} ids for {len(payloads)} runs")
        starts = [
            (run_id, msgspec.structs.replace(shared, run_id=run_id, args=payload))
            for run_id, payload in zip(run_ids, payloads, strict=True)
        ]
        answers = yield from self.ask(starts)
        for answer in answers:
            try:
                answer.value()
            except Refusal as refusal:
                if started := sum(not (each.reply and each.reply.refused) for each in answers):
                    raise type(refusal)(f"{refusal}. {started} other runs of the batch have started") from None
                raise
        return [RunRef(run_id, answer.ending) for run_id, answer in zip(run_ids, answers, strict=True)]

    def _resolve(self, workflow: Callable[..., Any] | str, version: Version) -> tuple[str, Version, Workflow | None]:
        catalog = self.session.catalog
        if not isinstance(workflow, str):
            found = (catalog and catalog.by_function.get(workflow)) or REGISTERED.get(workflow)
            if not isinstance(found, Workflow):
                what = getattr(workflow, "__name__", workflow)
                if inspect.iscoroutine(workflow):
                    workflow.close()
                raise UsageError(f"{what} isn't an @app.workflow: write client.start(workflow, *arguments)")
            self._given[found.name, found.version] = found
            if version is None:
                return found.name, "" if found.version is None else found.version, found
            workflow = found.name
        check_name(self._settings, "a workflow's name", workflow)
        try:
            return workflow, version, catalog.workflow(workflow, version) if catalog else None
        except NotDeployed:  # the pods' code decides, and may be newer
            return workflow, version, None

    def _arguments(self, workflow: Workflow | None, call: Sequence[Any], named: Mapping[str, Any]) -> msgspec.Raw:
        if not isinstance(call, tuple | list):
            raise UsageError(f"each run's arguments are a tuple, as in [(a,), (b,)]; got a {type(call).__name__}")
        if workflow is not None:
            data = workflow.signature.encode(workflow.signature.bind(call, named))
        else:
            data = ANY.encode({**named, POSITIONAL: call} if call else dict(named))
        return msgspec.Raw(check_payload(self._settings, "the arguments", data))

    def _payload(self, what: str, value: object) -> msgspec.Raw:
        try:
            return msgspec.Raw(check_payload(self._settings, what, ANY.encode(value)))
        except InvalidInput as error:
            raise InvalidInput(f"{what} can't be written as JSON: {error}") from None

    def result(self, run: RunRef, timeout: Duration | None) -> Operation[Any]:
        deadline = float("inf") if timeout is None else time.monotonic() + millis(timeout) / 1000
        while run.ending is None or run.ending.reply is None:
            if run.ending is None:
                (run.ending,) = yield Send([(run.id, Watch(run.id))])
                if deadline - time.monotonic() < _BRIEF_SECONDS:
                    # A run that has ended answers the watch before this, so a short timeout isn't taken for its state.
                    yield from self._ask(run.id, ReadRun(run.id, _PAST_THE_HISTORY))
            if not (yield Await(run.ending, max(0, min(_REWATCH_SECONDS, deadline - time.monotonic())))):
                if time.monotonic() >= deadline:
                    raise ResultTimeout(f"run {run.id} hasn't ended within {timeout}; it goes on")
                run.ending = None
        try:
            ending = _ending(run.ending.value())
        except Refusal:
            run.ending = None
            raise
        if ending.status in _ENDED_AS:
            failure = msgspec.json.decode(ending.value, type=Failure)
            raise _ENDED_AS[ending.status](f"run {run.id} {ending.status}", failure)
        return self._result_codec(ending.workflow, ending.version).decode(bytes(ending.value))

    def _result_codec(self, workflow: str, version: Version) -> Codec:
        catalog = self.session.catalog
        definition = (
            catalog.workflows.get(workflow, {}).get(version) if catalog else self._given.get((workflow, version))
        )
        return definition.signature.result if definition else ANY

    def info(self, run: RunRef) -> Operation[RunInfo]:
        page = self._page((yield from self._ask(run.id, ReadRun(run.id))))
        info = page.info
        if info.status == "completed":
            try:
                info.result = self._result_codec(info.workflow, info.version).decode(bytes(page.result))
            except InvalidInput:  # the code has changed since; a look at the run should still work
                info.result = ANY.decode(bytes(page.result))
        while page.next is not None:
            page = self._page((yield from self._ask(run.id, ReadRun(run.id, page.next))))
            info.history += page.info.history
        info.children = [entry.child for entry in info.history if entry.child is not None]
        info.unresolved = [entry.name for entry in info.history if entry.unresolved]
        return info

    def signal(self, run: RunRef, name: str, payload: object, id: str | None) -> Operation[None]:
        check_name(self._settings, "a signal's name", name)
        yield from self._ask(run.id, Signal(run.id, name, self._payload("the payload", payload), self._id(id)))

    def _id(self, request_id: str | None) -> str | None:
        return None if request_id is None else check_name(self._settings, "an id", request_id)

    def cancel(self, run: RunRef, reason: str | None, *, compensate: bool) -> Operation[bool]:
        return (yield from self._ask(run.id, Cancel(run.id, compensate, reason and _remark(reason)))) == b"true"

    def resume(self, run: RunRef) -> Operation[bool]:
        return (yield from self._ask(run.id, Resume(run.id))) == b"true"

    def resolve(self, run: RunRef, step: str | int, note: str) -> Operation[None]:
        yield from self._ask(run.id, Resolve(run.id, check_name(self._settings, "a step", str(step)), _remark(note)))

    def runs(
        self,
        *,
        workflow: Callable[..., Any] | str | None = None,
        tags: Mapping[str, TagValue] | None = None,
        **filters: str | bool | int | datetime | None,
    ) -> Operation[list[RunSummary]]:
        given: dict[str, Any] = {**filters, "tags": tag_texts(tags) if tags else None}
        given["workflow"] = None if workflow is None else self._resolve(workflow, None)[0]
        return (yield from self.read(lambda queries: queries.runs(**given)))

    def read(self, read: Callable[["Queries"], T], table: str = RUNS.name) -> Operation[T]:
        """Reads the warehouse. A client without the app's code first asks a pod what a declared table looks like."""
        catalog = self.session.catalog
        tables = catalog.tables if catalog else [RUNS, SAGAS]
        if catalog is None and table not in (RUNS.name, SAGAS.name):
            tables = msgspec.json.decode((yield from self._ask(table, Describe())), type=list[Table])
        result: T = yield lambda: read(self.session.queries(tables))
        return result

    def rows(self, table: str, limit: int | None) -> Operation[list[dict[str, Any]]]:
        return (yield from self.read(lambda queries: queries.select(Select(table, limit=limit)), table))

    def query(self, name: str, params: Mapping[str, object]) -> Operation[list[dict[str, Any]]]:
        if self.session.catalog is not None:
            select = self.session.catalog.entities.select(name, params)
        else:
            bound = yield from self._ask(name, BindQuery(name, self._payload("the parameters", params)))
            select = msgspec.json.decode(bound, type=Select)
        return (yield from self.read(lambda queries: queries.select(select), select.table))

    def intent(self, action: str, input: object, id: str | None, fork: str, tenant: str | None) -> Operation[Receipt]:
        for what, name in (("an action's name", action), ("a fork", fork), ("a tenant", tenant or "-")):
            check_name(self._settings, what, name)
        payload = self._payload("the input", {} if input is None else input)
        request = Intent(action, payload, self._id(id), fork, tenant, _current_trace())
        try:
            key = self.session.catalog.entities.entity_id(action, bytes(payload)) if self.session.catalog else action
        except Refusal:  # a pod rejects it, so that the rejection is published too
            key = action
        return decode_receipt((yield from self._ask(key, request)))

    def entity(self, stream: str, entity_id: str | int, fork: str) -> Operation[dict[str, Any] | None]:
        key = check_name(self._settings, "an entity's id", str(entity_id))
        return decode_snapshot((yield from self._ask(key, ReadEntity(stream, key, fork))))

    def timeline(self, stream: str, entity_id: str | int) -> Operation[list[Event]]:
        from sagastream.processors.entities.timeline import timeline

        events: list[Event] = yield lambda: timeline(self.session.log, stream, str(entity_id))
        return events


def _remark(text: str) -> str:
    return str(text)[:4_000].encode(errors="backslashreplace").decode()


def _current_trace() -> str | None:
    """The caller's span, if the program uses OpenTelemetry."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import propagate

    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    return carrier.get("traceparent")
