"""The client that blocks. `async_client.py` has the same methods."""

import logging
import os
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, Generic, Self, TypedDict, TypeVar, TypeVarTuple, Unpack, overload

from sagastream.app import App
from sagastream.operations import entities, lists, runs, starts
from sagastream.operations.effects import Await, Operation, Send
from sagastream.operations.runs import RunRef
from sagastream.processors.catalog import Version
from sagastream.processors.runs.context import Context
from sagastream.processors.workers.attempt import running
from sagastream.processors.workers.event_loop import on_shared_loop
from sagastream.schemas.durations import Duration, millis
from sagastream.schemas.entity_messages import Receipt
from sagastream.schemas.events import Event
from sagastream.schemas.limits import TagValue
from sagastream.schemas.runs import RunInfo, RunSummary
from sagastream.schemas.tables import Select
from sagastream.session import CHECK_SECONDS, Session, inside_engine, refuse_in_workflow, refuse_on_loop
from sagastream.topics.calls import Answer

logger = logging.getLogger("sagastream.client")

R = TypeVar("R")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class StartOptions(TypedDict, total=False):
    tags: Mapping[str, TagValue] | None
    tenant: str | None
    timeout: Duration | None
    delay: Duration | None
    version: Version


class RunFilters(TypedDict, total=False):
    status: str | None
    workflow: Callable[..., Any] | str | None
    tags: Mapping[str, TagValue] | None
    tenant: str | None
    awaiting: str | bool | None  # a signal's name, or True for any
    unresolved: bool | None
    before: datetime | None  # these two compare with when the run was started
    after: datetime | None
    limit: int | None


def connect(app: App | str, url: str | os.PathLike[str] | None = None) -> "Client":
    """`url` is `kafka://host:9092` or a folder; by default `SAGASTREAM_URL`, else `.sagastream`.

    With a folder and an `App`, the engine runs in this process until the client is closed.
    """
    refuse_in_workflow()
    return Client(Session.open(app, url, nested=inside_engine()))


class Client:
    """Safe to share between threads."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._warned = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """On the embedded host, waits for running actions, but not for future timers."""
        self.session.close()

    def perform(self, operation: Operation[T]) -> T:
        refuse_in_workflow()
        self.session.check()
        given: Any = None
        while True:
            try:
                effect = operation.send(given)
            except StopIteration as stop:
                result: T = stop.value
                return result
            if on_shared_loop():
                self._check_loop(effect)
            if isinstance(effect, Send):
                given = self.session.send(effect.requests)
                if given and effect.seconds is not None:
                    self._wait(given[0], effect.seconds)
            elif isinstance(effect, Await):
                self._wait(effect.answer, effect.seconds)
            else:
                given = effect()

    def _check_loop(self, effect: object) -> None:
        """A call that waits only for a pod's answer holds the loop up, but does end."""
        if isinstance(effect, Send):
            self.session.refuse_in_own_lifespan()
        if not self._warned:
            self._warned = True
            task = running.get()
            logger.warning(
                "%s uses the blocking client, and every async action waits for each call: use connect_async there",
                f"async action {task.action}" if task else "an async listener or a lifespan",
            )

    def _wait(self, answer: Answer, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while answer.reply is None:
            if not self.session.calls.wait(answer, min(CHECK_SECONDS, deadline - time.monotonic())):
                self.session.check()
                if time.monotonic() >= deadline:
                    return

    @overload
    def start(
        self,
        workflow: Callable[[Context, *Ts], Awaitable[R]],
        /,
        *arguments: *Ts,
        id: str | None = None,
        **options: Unpack[StartOptions],
    ) -> "RunHandle[R]": ...
    @overload
    def start(
        self,
        workflow: Callable[..., Awaitable[R]],
        /,
        *arguments: Any,
        args: Mapping[str, Any],
        id: str | None = None,
        **options: Unpack[StartOptions],
    ) -> "RunHandle[R]": ...
    @overload
    def start(
        self,
        workflow: str,
        /,
        *arguments: Any,
        args: Mapping[str, Any] | None = None,
        id: str | None = None,
        **options: Unpack[StartOptions],
    ) -> "RunHandle[Any]": ...
    def start(self, workflow: Any, /, *arguments: Any, **options: Any) -> "RunHandle[Any]":  # type: ignore[misc]
        """Returns once the run is durable. `args` has the keyword arguments. A repeated `id` gives the existing run."""
        ids = None if (id := options.pop("id", None)) is None else [id]
        (run,) = self.perform(starts.start(self.session, workflow, [arguments], ids=ids, **options))
        return self._handle(run)

    def start_many(
        self,
        workflow: Callable[..., Awaitable[R]] | str,
        argument_tuples: Iterable[tuple[Any, ...]],
        *,
        ids: Iterable[str] | None = None,
        **options: Unpack[StartOptions],
    ) -> "list[RunHandle[R]]":
        """Starts a run for each tuple, in one batch."""
        started = self.perform(starts.start(self.session, workflow, list(argument_tuples), ids=ids, **options))
        return [self._handle(run) for run in started]

    def run(self, id: str) -> "RunHandle[Any]":
        """The handle of any run. Its calls raise `RunNotFound` if there is none."""
        return self._handle(runs.ref(self.session, id))

    def _handle(self, run: RunRef) -> "RunHandle[Any]":
        return RunHandle(self, run)

    def runs(self, **filters: Unpack[RunFilters]) -> list[RunSummary]:
        """Runs that match every filter, newest first. On Kafka this trails the engine slightly."""
        return self.perform(lists.runs(self.session, **filters))

    def intent(
        self, action: str, input: object = None, *, id: str | None = None, fork: str = "main", tenant: str | None = None
    ) -> Receipt:
        """Applies an entity's action. Raises `Rejected`. A repeated `id` gets its first answer again."""
        return self.perform(entities.intent(self.session, action, input, id, fork, tenant))

    def entity(self, stream: str, id: str | int, fork: str = "main") -> dict[str, Any] | None:
        """An entity's snapshot, or None if no intent has changed it."""
        return self.perform(entities.entity(self.session, stream, id, fork))

    def timeline(self, stream: str, id: str | int) -> list[Event]:
        """An entity's events, oldest first."""
        return self.perform(entities.timeline(self.session, stream, id))

    def rows(self, table: str, *, limit: int | None = None) -> list[dict[str, Any]]:
        """A projection's rows, in the order of their primary key."""
        return self.perform(lists.select(self.session, Select(table, limit=limit)))

    def query(self, name: str, /, **params: object) -> list[dict[str, Any]]:
        """Runs a declared query."""
        return self.perform(lists.query(self.session, name, params))


class RunHandle(Generic[R]):
    def __init__(self, client: Client, run: RunRef) -> None:
        self.id = run.id
        self._run = run
        self._client = client

    def __repr__(self) -> str:
        return f"<run {self.id}>"

    def result(self, timeout: Duration | None = None) -> R:
        """Waits for the end. Raises `RunFailed`, `RunCancelled`, `RunExpired`, or `ResultTimeout` if it goes on."""
        if timeout is None or millis(timeout):
            refuse_on_loop("result()")
        result: R = self._client.perform(runs.result(self._client.session, self._run, timeout))
        return result

    def info(self) -> RunInfo:
        return self._client.perform(runs.info(self._client.session, self._run))

    def signal(self, name: str, payload: object = None, id: str | None = None) -> None:
        """Raises `RunClosed` if the run has ended or is rolling back. A repeated `id` is delivered once."""
        self._client.perform(runs.signal(self._client.session, self._run, name, payload, id))

    def cancel(self, reason: str | None = None) -> bool:
        """Stops the run without undoing anything. False if it had already ended or was rolling back."""
        return self._client.perform(runs.cancel(self._client.session, self._run, reason, compensate=False))

    def compensate(self, reason: str | None = None) -> bool:
        """Rolls the run back, to end as `cancelled`. False if it had already ended or was rolling back."""
        return self._client.perform(runs.cancel(self._client.session, self._run, reason, compensate=True))

    def resume(self) -> bool:
        """Retries unresolved undos, or a blocked run. False if there was nothing to retry."""
        return self._client.perform(runs.resume(self._client.session, self._run))

    def resolve(self, step: str | int, note: str = "", *, applied: bool = False) -> None:
        """Clears an unresolved step, by name or number, that a person has undone, or with `applied` lets stand."""
        self._client.perform(runs.resolve(self._client.session, self._run, step, note, applied=applied))
