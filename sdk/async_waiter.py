"""Sends an event loop's requests and wakes its callers."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from sagastream.operations.effects import Await, Send
from sagastream.session import CHECK_SECONDS, Session
from sagastream.topics.calls import Answer


class _Wait(Struct):
    future: asyncio.Future[Any]
    answers: list[Answer] | None = None  # of a `Send`, which the future gives
    deadline: float = 0.0
    lasting: bool = False

    def end(self) -> None:
        if not self.future.done():
            self.future.set_result(self.answers)


class Waiter:
    """Does an event loop's sending and waiting in batches, since each change of thread costs more than a call.

    A timer for each wait would cost as much again, and few ever fire. So a wait gets one only when its deadline falls
    before the next periodic check.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._loop = asyncio.get_running_loop()
        self._unsent: list[tuple[Send, asyncio.Future[Any]]] = []
        self._sender: asyncio.Task[None] | None = None
        self._waiting: dict[Answer, list[_Wait]] = {}
        self._arrived: list[Answer] = []
        self._delivery_due = False
        self._next_check: float | None = None

    def send(self, effect: Send) -> asyncio.Future[list[Answer]]:
        sent = self._loop.create_future()
        self._unsent.append((effect, sent))
        if self._sender is None:
            self._sender = self._loop.create_task(self._send_all())
        return sent

    async def _send_all(self) -> None:
        try:
            while self._unsent:
                batch, self._unsent = self._unsent, []
                await self._send_batch(batch)
        finally:
            self._sender = None

    async def _send_batch(self, batch: list[tuple[Send, asyncio.Future[Any]]]) -> None:
        requests = [request for effect, _ in batch for request in effect.requests]
        try:
            answers = await asyncio.to_thread(self._session.send, requests)
        except Exception as error:
            _fail([sent for _, sent in batch], error)
            return
        now, taken = time.monotonic(), 0
        for effect, sent in batch:
            own = answers[taken : (taken := taken + len(effect.requests))]
            if own and effect.seconds is not None:
                self._add(own[0], _Wait(sent, own, now + effect.seconds))
            else:
                _Wait(sent, own).end()

    def wait(self, effect: Await) -> asyncio.Future[None]:
        future = self._loop.create_future()
        self._add(effect.answer, _Wait(future, None, time.monotonic() + effect.seconds, effect.lasting))
        return future

    def end_lasting_waits(self) -> None:
        for waits in self._waiting.values():
            for wait in waits:
                if wait.lasting:
                    wait.end()

    def _add(self, answer: Answer, wait: _Wait) -> None:
        answer.notify = functools.partial(self._notify, answer)
        if answer.reply is not None:
            answer.notify = None
            wait.end()
        else:
            self._waiting.setdefault(answer, []).append(wait)
            self._time(wait)

    def _time(self, wait: _Wait) -> None:
        if self._next_check is None:
            self._next_check = time.monotonic() + CHECK_SECONDS
            self._loop.call_later(CHECK_SECONDS, self._check)
        if wait.deadline <= self._next_check:
            self._loop.call_later(wait.deadline - time.monotonic(), wait.end)

    def _notify(self, answer: Answer) -> None:
        self._arrived.append(answer)
        if not self._delivery_due:
            self._delivery_due = True
            with contextlib.suppress(RuntimeError):  # the loop has closed, so nobody waits
                self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._delivery_due = False
        count = len(self._arrived)
        for answer in self._arrived[:count]:
            for wait in self._waiting.pop(answer, ()):
                wait.end()
        del self._arrived[:count]

    def _check(self) -> None:
        """Fails every wait if no answer can come any more, and forgets those that timed out or were cancelled."""
        self._next_check = None
        try:
            self._session.check()
        except Exception as error:
            _fail([wait.future for waits in self._waiting.values() for wait in waits], error)
        for answer, waits in list(self._waiting.items()):
            waits[:] = [wait for wait in waits if not wait.future.done()]
            for wait in waits:
                self._time(wait)
            if not waits:
                del self._waiting[answer]
                answer.notify = None


def _fail(futures: Iterable[asyncio.Future[Any]], error: Exception) -> None:
    for future in futures:
        if not future.done():
            future.set_exception(error)
