"""Sends an event loop's requests and wakes its callers."""

import asyncio
import contextlib
import functools
from collections.abc import Iterable
from typing import Any

from sagastream.operations import Await, Send
from sagastream.session import CHECK_SECONDS, Session
from sagastream.topics.calls import Answer


class Waiter:
    """Does an event loop's sending and waiting in batches, since each change of thread costs more than a call."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._loop = asyncio.get_running_loop()
        self._unsent: list[tuple[Send, asyncio.Future[list[Answer]]]] = []
        self._sender: asyncio.Task[None] | None = None
        self._waiting: dict[Answer, list[asyncio.Future[bool]]] = {}
        self._arrived: list[Answer] = []
        self._delivery_due = False
        self._check_due = False

    def send(self, effect: Send) -> "asyncio.Future[list[Answer]]":
        sent: asyncio.Future[list[Answer]] = self._loop.create_future()
        self._unsent.append((effect, sent))
        if self._sender is None:
            self._sender = self._loop.create_task(self._send_all())
        return sent

    async def _send_all(self) -> None:
        try:
            while self._unsent:
                batch, self._unsent = self._unsent, []
                requests = [request for effect, _ in batch for request in effect.requests]
                try:
                    answers = iter(await asyncio.to_thread(self._session.send, requests))
                except Exception as error:
                    _fail([sent for _, sent in batch], error)
                    continue
                for effect, sent in batch:
                    own = [next(answers) for _ in effect.requests]
                    if not sent.done():
                        sent.set_result(own)
        finally:
            self._sender = None

    async def wait(self, effect: Await) -> bool:
        answer = effect.answer
        answer.notify = functools.partial(self._notify, answer)
        if answer.reply is not None:
            return True
        came: asyncio.Future[bool] = self._loop.create_future()
        waiters = self._waiting.setdefault(answer, [])
        waiters.append(came)
        timer = self._loop.call_later(effect.seconds, _settle, [came], False)
        self._check_later()
        try:
            return await came
        finally:
            timer.cancel()
            waiters.remove(came)
            if not waiters:
                del self._waiting[answer]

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
            _settle(self._waiting.get(answer, ()), True)
        del self._arrived[:count]

    def _check_later(self) -> None:
        if self._waiting and not self._check_due:
            self._check_due = True
            self._loop.call_later(CHECK_SECONDS, self._check)

    def _check(self) -> None:
        self._check_due = False
        try:
            self._session.check()
        except Exception as error:
            _fail([came for waiters in self._waiting.values() for came in waiters], error)
        else:
            self._check_later()


def _settle(futures: Iterable["asyncio.Future[bool]"], came: bool) -> None:
    for future in futures:
        if not future.done():
            future.set_result(came)


def _fail(futures: Iterable["asyncio.Future[Any]"], error: Exception) -> None:
    for future in futures:
        if not future.done():
            future.set_exception(error)
