"""The client for asyncio programs. Its methods are those of `client.py`, which describes them."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Generator, Iterable, Mapping
from typing import Any, Generic, Self, TypeVar, TypeVarTuple, Unpack, overload

from sagastream.app import App
from sagastream.async_waiter import Waiter
from sagastream.client import RunFilters, StartOptions
from sagastream.operations import entities, lists, runs, starts
from sagastream.operations.effects import Await, Operation, Send
from sagastream.operations.runs import RunRef
from sagastream.processors.runs.context import Context
from sagastream.schemas.durations import Duration
from sagastream.schemas.entity_messages import Receipt
from sagastream.schemas.events import Event
from sagastream.schemas.runs import RunInfo, RunSummary
from sagastream.schemas.tables import Select
from sagastream.session import Session, inside_engine, refuse_in_workflow

R = TypeVar("R")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")


def connect_async(app: App | str, url: str | os.PathLike[str] | None = None) -> "_Connecting":
    """As `connect`. Write `async with connect_async(app) as client`, or await it and close the client later."""
    refuse_in_workflow()
    return _Connecting(app, url)


class _Connecting:
    def __init__(self, app: App | str, url: str | os.PathLike[str] | None) -> None:
        self._app = app
        self._url = url

    def __await__(self) -> Generator[Any, None, "AsyncClient"]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> "AsyncClient":
        self._client = AsyncClient(await asyncio.to_thread(Session.open, self._app, self._url, nested=inside_engine()))
        return self._client

    async def __aexit__(self, *exception: object) -> None:
        await self._client.close()


class AsyncClient:
    """Belongs to the event loop that it was made on."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._waiter = Waiter(session)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        if not self.session.inherited:
            await asyncio.to_thread(self.session.close)

    async def perform(self, operation: Operation[T]) -> T:
        refuse_in_workflow()
        self.session.check()
        given: Any = None
        while True:
            try:
                effect = operation.send(given)
            except StopIteration as stop:
                result: T = stop.value
                return result
            if isinstance(effect, Send):
                self.session.refuse_in_own_lifespan()
                given = await self._waiter.send(effect)
            elif isinstance(effect, Await):
                await self._waiter.wait(effect)
            else:
                given = await asyncio.to_thread(effect)

    @overload
    async def start(
        self,
        workflow: Callable[[Context, *Ts], Awaitable[R]],
        /,
        *arguments: *Ts,
        id: str | None = None,
        **options: Unpack[StartOptions],
    ) -> "AsyncRunHandle[R]": ...
    @overload
    async def start(
        self,
        workflow: Callable[..., Awaitable[R]],
        /,
        *arguments: Any,
        args: Mapping[str, Any],
        id: str | None = None,
        **options: Unpack[StartOptions],
    ) -> "AsyncRunHandle[R]": ...
    @overload
    async def start(
        self,
        workflow: str,
        /,
        *arguments: Any,
        args: Mapping[str, Any] | None = None,
        id: str | None = None,
        **options: Unpack[StartOptions],
    ) -> "AsyncRunHandle[Any]": ...
    async def start(self, workflow: Any, /, *arguments: Any, **options: Any) -> "AsyncRunHandle[Any]":  # type: ignore[misc]
        ids = None if (id := options.pop("id", None)) is None else [id]
        (run,) = await self.perform(starts.start(self.session, workflow, [arguments], ids=ids, **options))
        return AsyncRunHandle(self, run)

    async def start_many(
        self,
        workflow: Callable[..., Awaitable[R]] | str,
        argument_tuples: Iterable[tuple[Any, ...]],
        *,
        ids: Iterable[str] | None = None,
        **options: Unpack[StartOptions],
    ) -> "list[AsyncRunHandle[R]]":
        started = await self.perform(starts.start(self.session, workflow, list(argument_tuples), ids=ids, **options))
        return [AsyncRunHandle(self, run) for run in started]

    def run(self, id: str) -> "AsyncRunHandle[Any]":
        return AsyncRunHandle(self, runs.ref(self.session, id))

    async def runs(self, **filters: Unpack[RunFilters]) -> list[RunSummary]:
        return await self.perform(lists.runs(self.session, **filters))

    async def intent(
        self, action: str, input: object = None, *, id: str | None = None, fork: str = "main", tenant: str | None = None
    ) -> Receipt:
        return await self.perform(entities.intent(self.session, action, input, id, fork, tenant))

    async def entity(self, stream: str, id: str | int, fork: str = "main") -> dict[str, Any] | None:
        return await self.perform(entities.entity(self.session, stream, id, fork))

    async def timeline(self, stream: str, id: str | int) -> list[Event]:
        return await self.perform(entities.timeline(self.session, stream, id))

    async def rows(self, table: str, *, limit: int | None = None) -> list[dict[str, Any]]:
        return await self.perform(lists.select(self.session, Select(table, limit=limit)))

    async def query(self, name: str, /, **params: object) -> list[dict[str, Any]]:
        return await self.perform(lists.query(self.session, name, params))


class AsyncRunHandle(Generic[R]):
    def __init__(self, client: AsyncClient, run: RunRef) -> None:
        self.id = run.id
        self._run = run
        self._client = client

    def __repr__(self) -> str:
        return f"<run {self.id}>"

    async def result(self, timeout: Duration | None = None) -> R:
        result: R = await self._client.perform(runs.result(self._client.session, self._run, timeout))
        return result

    async def info(self) -> RunInfo:
        return await self._client.perform(runs.info(self._client.session, self._run))

    async def signal(self, name: str, payload: object = None, id: str | None = None) -> None:
        await self._client.perform(runs.signal(self._client.session, self._run, name, payload, id))

    async def cancel(self, reason: str | None = None) -> bool:
        return await self._client.perform(runs.cancel(self._client.session, self._run, reason, compensate=False))

    async def compensate(self, reason: str | None = None) -> bool:
        return await self._client.perform(runs.cancel(self._client.session, self._run, reason, compensate=True))

    async def resume(self) -> bool:
        return await self._client.perform(runs.resume(self._client.session, self._run))

    async def resolve(self, step: str | int, note: str = "", *, applied: bool = False) -> None:
        await self._client.perform(runs.resolve(self._client.session, self._run, step, note, applied=applied))
