"""Requests to pods and their replies, for clients and workers alike."""

import itertools
import logging
import threading
import uuid
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sagastream.schemas import wire
from sagastream.schemas.errors import Refusal, SagastreamError, decode_failure, refusal
from sagastream.schemas.messages import Reply, Request, Start
from sagastream.topics import names
from sagastream.topics.log import BY_KEY, Log, Output

logger = logging.getLogger("sagastream.calls")


class Answer:
    """Where a reply will land. Drop it, and the reply is ignored."""

    __slots__ = ("__weakref__", "ending", "notify", "reply")

    def __init__(self) -> None:
        self.reply: Reply | None = None
        self.notify: Callable[[], Any] | None = None  # called on the reading thread; set it, then check `reply`
        self.ending: Answer | None = None  # the second reply to a start

    def value(self) -> bytes:
        """The reply's JSON. Raises its refusal."""
        assert self.reply is not None
        if self.reply.refused:
            raise refusal(decode_failure(self.reply.value))
        return bytes(self.reply.value)


class _Expected(weakref.ref[Answer]):
    """A `WeakValueDictionary` makes the same, but in Python, and so in several times as long."""

    __slots__ = ("call",)
    call: int


class Calls:
    """One caller on `replies`. Safe to share between threads."""

    def __init__(self, log: Log, *, threaded: bool = True) -> None:
        """Without `threaded`, replies land only when `receive` is called."""
        self._log = log
        self._caller = uuid.uuid4().hex[:16]
        self._numbers = itertools.count(0, 2)
        self._answers: dict[int, _Expected] = {}
        self._forget = lambda expected: self._answers.pop(expected.call, None)
        self._arrived = threading.Condition()
        self._closed = threading.Event()
        self._reader = log.follow(names.REPLIES, self._caller.encode())
        self._thread = threading.Thread(target=self._listen, name="sagastream-replies", daemon=True)
        if threaded:
            self._thread.start()

    def send(self, requests: Iterable[tuple[str, Request]]) -> list[Answer]:
        """Appends each request under its key, and returns once they are durable."""
        return self.send_addressed([self.address(key, request) for key, request in requests])

    def address(self, key: str, request: Request) -> tuple[Output, Answer]:
        request.caller, request.call = self._caller, next(self._numbers)
        answer = self._expect(request.call)
        if type(request) is Start:
            answer.ending = self._expect(request.call + 1)
        return (request.topic, BY_KEY, key.encode(), wire.encode(request), None), answer

    def send_addressed(self, requests: Sequence[tuple[Output, Answer]]) -> list[Answer]:
        self._log.append([output for output, _ in requests])
        return [answer for _, answer in requests]

    def _expect(self, call: int) -> Answer:
        answer = Answer()
        expected = self._answers[call] = _Expected(answer, self._forget)
        expected.call = call
        return answer

    def wait(self, answer: Answer, timeout: float) -> bool:
        if answer.reply is not None:
            return True
        with self._arrived:
            return self._arrived.wait_for(lambda: answer.reply is not None, timeout)

    def receive(self, timeout: float) -> bool:
        """Hands replies to their answers, and says whether there were any."""
        records = self._reader.read(timeout, 10_000)
        for record in records:
            try:
                reply = wire.decode(record.value)
            except Refusal as error:
                logger.warning("skipped a reply that can't be read: %s", error)
                continue
            if type(reply) is Reply and (expected := self._answers.pop(reply.call, None)) and (answer := expected()):
                answer.reply = reply
                notify, answer.notify = answer.notify, None
                if notify is not None:
                    notify()
        if records:
            with self._arrived:
                self._arrived.notify_all()
        return bool(records)

    def _listen(self) -> None:
        while not self._closed.is_set():
            try:
                self.receive(0.1)
            except SagastreamError as error:
                logger.warning("can't read replies: %s", error)
                self._closed.wait(1)

    def close(self) -> None:
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join()
        self._reader.close()
