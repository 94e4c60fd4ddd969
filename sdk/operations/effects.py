"""What an operation can yield, and the request and reply that most are made of."""

import math
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

from msgspec import Struct

from sagastream.schemas.durations import Duration, millis
from sagastream.schemas.errors import Unavailable
from sagastream.schemas.messages import Request
from sagastream.session import Session
from sagastream.topics.calls import Answer

T = TypeVar("T")


class Send(Struct):
    """Gives the requests' answers, once the requests are durable."""

    requests: Sequence[tuple[str, Request]]
    seconds: float | None = None  # then awaits the first answer too, which saves waking the caller in between


class Await(Struct):
    """Ends when the reply comes or the time is up."""

    answer: Answer
    seconds: float
    lasting: bool = False  # for a run's end, which a gateway that is stopping doesn't wait for


Effect = Send | Await | Callable[[], Any]  # a function is work that blocks, and gives its result
Operation = Generator[Effect, Any, T]


class Deadline:
    __slots__ = ("_at", "length")

    def __init__(self, timeout: Duration | None) -> None:
        self.length = math.inf if timeout is None else millis(timeout) / 1000
        self._at = time.monotonic() + self.length

    def left(self) -> float:
        return max(0.0, self._at - time.monotonic())


def ask_all(session: Session, requests: Sequence[tuple[str, Request]]) -> Operation[list[Answer]]:
    """Sends requests and waits for every reply, for as long as replies keep coming."""
    seconds = session.settings.call_timeout / 1000
    answers: list[Answer] = yield Send(requests, seconds)
    for index, answer in enumerate(answers):
        if index and answer.reply is None:
            yield Await(answer, seconds)
        if answer.reply is None:
            key, request = requests[index]
            raise Unavailable(
                f"no processor of app {session.name} answered within {seconds:g} s (SAGASTREAM_CALL_TIMEOUT); "
                f"is `sagastream serve` running? The {type(request).__name__.lower()} for {key!r} is stored, "
                "and is applied once one is"
            )
    return answers


def ask(session: Session, key: str, request: Request) -> Operation[bytes]:
    """Gives the reply's JSON, or raises its refusal."""
    (answer,) = yield from ask_all(session, [(key, request)])
    return answer.value()
