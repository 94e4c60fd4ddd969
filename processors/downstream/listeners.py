"""Calls `@app.on` listeners: at least once for each event, one call at a time, and in order for each key.

An event whose listener raises is tried again later, unless the error is permanent. Its key waits behind it meanwhile,
and other keys go on.
"""

import asyncio
import concurrent.futures
import heapq
import inspect
import logging
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextvars import Context
from typing import Any

from msgspec import Struct

from sagastream.processors.callables import is_async
from sagastream.processors.catalog import Catalog
from sagastream.processors.downstream.final_errors import is_final
from sagastream.processors.inbox import Inbox, Ticket
from sagastream.schemas.durations import wall_clock
from sagastream.schemas.errors import Failure, InvalidInput, is_permanent
from sagastream.schemas.events import Event, decode_event
from sagastream.schemas.settings import Settings
from sagastream.topics import names
from sagastream.topics.dead_letters import dead_letter
from sagastream.topics.log import Log, Record

logger = logging.getLogger("sagastream.listeners")

GROUP = "listeners"
BACKOFF_SECONDS = (0.5, 1.0, 2.0, 4.0)  # before each further try
_SHIFT_SECONDS = 0.2  # of calling listeners, between two polls
_IDLE_SECONDS = 1.0

Listener = Callable[[Event], object]


class Audience:
    """Who listens to what."""

    def __init__(self, catalog: Catalog) -> None:
        self._listeners = {
            kind: [listener for wanted, listener in catalog.listeners if wanted in (kind, "*")]
            for kind in {"*", *(kind for kind, _ in catalog.listeners)}
        }
        self._everyone = self._listeners["*"]
        self._types = {kind.encode() for kind in self._listeners}

    def wants(self, record: Record) -> bool:
        """Judged by the headers alone, so that an event that nobody listens to is never decoded."""
        for name, value in record.headers or ():
            if name == "ce_type":
                return bool(self._everyone) or value in self._types
        return True

    def of(self, event: Event) -> list[Listener]:
        return self._listeners.get(event.type, self._everyone)

    def deliver(self, records: Iterable[Record], wait: Callable[[Coroutine[Any, Any, None]], object]) -> None:
        """Calls the listeners here and now, and lets their errors out. `wait` runs a coroutine, as `asyncio.run`."""
        for event in map(_event, filter(self.wants, records)):
            for listener in self.of(event):
                if inspect.isawaitable(result := listener(event)):
                    wait(_finish(result))


async def _finish(result: Awaitable[object]) -> None:
    await result


def _event(record: Record) -> Event:
    try:
        return decode_event(record.value or b"")
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"not a valid event: {error!s:.500}") from None


class _Delivery(Struct):
    ticket: Ticket
    event: Event
    listeners: list[Listener]
    done: int = 0  # listeners that are through with it
    tries: int = 0  # of the next one
    failure: Failure | None = None


class Listeners:
    def __init__(
        self,
        log: Log,
        catalog: Catalog,
        settings: Settings,
        loop: asyncio.AbstractEventLoop,
        context: Context | None = None,
    ) -> None:
        self._catalog = catalog
        self._settings = settings
        self._loop = loop
        self._context = context or Context()
        self._audience = Audience(catalog)
        self._async = {id(listener) for _, listener in catalog.listeners if is_async(listener)}
        self._inbox = Inbox(log, GROUP, [names.EVENTS], settings.cache_bytes)
        self._ready: deque[_Delivery] = deque()
        self._parked: dict[str, list[_Delivery]] = {}  # by key: the one that failed, and those behind it
        self._retries: list[tuple[float, str]] = []  # a heap of when each parked key is due
        self._shift_ends = 0.0
        self._abandoned = False

    def idle(self) -> bool:
        """Whether every event appended to its partitions is handled or dead-lettered. Any thread may ask."""
        return not self._catalog.listeners or self._inbox.idle()

    def run(self, stop: threading.Event) -> None:
        if not self._catalog.listeners:  # it would take partitions from pods that have some
            stop.wait()
            return
        with self._inbox.open(stop):
            while not stop.is_set():
                self._poll()
                self._shift_ends = time.monotonic() + _SHIFT_SECONDS
                while (delivery := self._next()) and not stop.is_set():
                    self._context.copy().run(self._call, delivery, stop)
                self._inbox.flush()

    def _poll(self) -> None:
        timeout = min(_IDLE_SECONDS, self._retries[0][0] - time.monotonic()) if self._retries else _IDLE_SECONDS
        busy, backlog = bool(self._ready or self._parked), bool(self._ready)
        wanted = self._audience.wants
        for ticket in self._inbox.poll(0 if backlog else max(0, timeout), busy=busy, take=not backlog, wanted=wanted):
            try:
                event = _event(ticket.record)
            except InvalidInput as error:
                self._give_up(ticket, Failure.of(error))
            else:
                self._ready.append(_Delivery(ticket, event, self._audience.of(event)))
        while self._retries and self._retries[0][0] <= time.monotonic():
            self._ready.extendleft(reversed(self._parked.pop(heapq.heappop(self._retries)[1])))

    def _next(self) -> _Delivery | None:
        """The delivery whose next listener is to be called now. It stays at the head of `_ready`."""
        while self._ready:
            delivery = self._ready[0]
            if delivery.ticket.void:
                pass
            elif delivery.done == len(delivery.listeners):
                if delivery.failure is None:
                    self._inbox.finish(delivery.ticket)
                else:
                    self._give_up(delivery.ticket, delivery.failure)
            elif delivery.event.key in self._parked:
                self._parked[delivery.event.key].append(delivery)
            else:
                return delivery if time.monotonic() < self._shift_ends else None
            self._ready.popleft()
        return None

    def _call(self, delivery: _Delivery, stop: threading.Event) -> None:
        listener = delivery.listeners[delivery.done]
        delivery.ticket.start()
        if id(listener) in self._async:
            self._on_loop(self._call_async(delivery, None), stop)
            return
        try:
            result = listener(delivery.event)
        except BaseException as error:
            self._settle(delivery, error)
            return
        if inspect.isawaitable(result):  # an async function behind a plain one
            self._on_loop(self._call_async(delivery, result), stop)
        else:
            self._settle(delivery, None)

    async def _call_async(self, first: _Delivery, begun: Awaitable[object] | None) -> None:
        """Goes on through the async calls that follow, since each change of thread can wait 5 ms for the GIL."""
        delivery: _Delivery | None = first
        while delivery is not None and (begun or id(delivery.listeners[delivery.done]) in self._async):
            delivery.ticket.start()
            failure = None
            try:
                await (begun or delivery.listeners[delivery.done](delivery.event))  # type: ignore[misc]
            except BaseException as error:
                failure = error
            if self._abandoned:
                return
            self._settle(delivery, failure)
            delivery, begun = self._next(), None

    def _on_loop(self, calls: Coroutine[Any, Any, None], stop: threading.Event) -> None:
        """This thread touches nothing until the calls are over."""
        future = asyncio.run_coroutine_threadsafe(calls, self._loop)
        stopping_for = 0.0
        while not concurrent.futures.wait([future], _SHIFT_SECONDS).done:
            stopping_for += _SHIFT_SECONDS * stop.is_set()
            if stopping_for > self._settings.drain_timeout / 1000:
                self._abandoned = True
                future.cancel()
                return
        future.result()

    def _settle(self, delivery: _Delivery, error: BaseException | None) -> None:
        if error is not None:
            if delivery.tries < len(BACKOFF_SECONDS) and not (is_permanent(error) or is_final(error)):
                logger.warning("a listener failed on event %s, and will be tried again: %r", delivery.event.id, error)
                self._parked[delivery.event.key] = []
                heapq.heappush(self._retries, (time.monotonic() + BACKOFF_SECONDS[delivery.tries], delivery.event.key))
                delivery.tries += 1
                return
            delivery.failure = Failure.of(error)
        delivery.done, delivery.tries = delivery.done + 1, 0

    def _give_up(self, ticket: Ticket, failure: Failure) -> None:
        logger.error("dead-lettered an event: %s\n%s", failure, failure.traceback)
        self._inbox.send(dead_letter(self._catalog.name, ticket.record, failure, wall_clock()), ticket)
