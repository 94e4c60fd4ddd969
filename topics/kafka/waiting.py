"""How a polling thread waits: for records, for a `wake`, and for calls that would block it."""

import atexit
import contextlib
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from sagastream.schemas.errors import Unavailable
from sagastream.topics.kafka.clients import logger

T = TypeVar("T")

_EXIT_SECONDS = 5.0
_SHORTEST_NAP, _LONGEST_LISTENING_NAP, _LONGEST_NAP = 0.0003, 0.005, 0.05  # seconds


class Bell:
    """A consumer can't be woken from another thread, so a poll waits on it and on this by turns."""

    def __init__(self) -> None:
        self._silent = threading.Lock()  # cheaper than an Event, and safe in a signal handler
        self._silent.acquire()
        self._last_activity = time.monotonic()

    def ring(self) -> None:
        with contextlib.suppress(RuntimeError):  # it has rung already
            self._silent.release()

    def active(self) -> None:
        """Says that something happened, so more is likely to."""
        self._last_activity = time.monotonic()

    def turns(self, timeout: float, *, alert: bool, reading: bool) -> Iterator[float]:
        """How long each try of the consumer may block. Ends when the bell rings or the time is up.

        An alert poll listens for the bell, and tries the consumer between naps. The naps grow with the silence, and
        once it has lasted the poll blocks on the consumer instead: a slow action can wait a little, new input needn't.
        """
        now = time.monotonic()
        deadline = now + timeout
        while now < deadline and not self._silent.acquire(blocking=False):
            nap = max((now - self._last_activity) / 10, _SHORTEST_NAP) if alert else _LONGEST_NAP
            listening = nap < _LONGEST_LISTENING_NAP or not reading
            nap = min(nap, _LONGEST_NAP, deadline - now)
            yield 0 if listening else max(nap, 0.001)  # the consumer counts whole milliseconds
            if listening and self._silent.acquire(timeout=nap):
                self.active()
                return
            now = time.monotonic()
        if now < deadline:
            self.active()
        yield 0


class Errand(Generic[T]):
    """Blocking calls on a thread of their own, tried again for as long as Kafka is unavailable."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._result: T | None = None
        self._error: Exception | None = None
        self._cancelled = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(work,), name="sagastream-kafka", daemon=True)
        _errands.add(self)
        self._thread.start()

    def _run(self, work: Callable[[], T]) -> None:
        while not self._cancelled.is_set():
            try:
                self._result = work()
                return
            except Unavailable as error:
                if not self._cancelled.is_set():
                    logger.warning("Still trying: %s", error)
                self._cancelled.wait(0.5)
            except Exception as error:
                self._error = error
                return

    def result(self, timeout: float = 0) -> T | None:
        """None until it is done."""
        if timeout and self._result is None:
            self._thread.join(timeout)
        if self._error is not None:
            raise self._error
        return self._result

    def cancel(self, wait: float = 0) -> None:
        self._cancelled.set()
        if wait > 0:
            self._thread.join(wait)


_errands: weakref.WeakSet[Errand[Any]] = weakref.WeakSet()


@atexit.register
def _end_errands() -> None:
    """An answer that reaches librdkafka while Python shuts down calls back into it, and the process segfaults."""
    errands, deadline = list(_errands), time.monotonic() + _EXIT_SECONDS
    for errand in errands:
        errand.cancel()
    for errand in errands:
        errand.cancel(deadline - time.monotonic())


class Deputy:
    """Makes calls that may never return on a thread of its own, which is left behind if one doesn't."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[Callable[[], object] | None] | None = None
        self._errors: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def call(self, work: Callable[[], object], timeout: float) -> None:
        if self._calls is None:
            self._calls, self._errors = queue.SimpleQueue(), queue.SimpleQueue()
            queues = (self._calls, self._errors)
            threading.Thread(target=self._serve, args=queues, name="sagastream-kafka", daemon=True).start()
        self._calls.put(work)
        try:
            error = self._errors.get(timeout=timeout)
        except queue.Empty:
            self.close()
            raise Unavailable(f"Kafka didn't answer within {timeout:.0f} s") from None
        if error is not None:
            raise error

    @staticmethod
    def _serve(
        calls: queue.SimpleQueue[Callable[[], object] | None], errors: queue.SimpleQueue[Exception | None]
    ) -> None:
        while (work := calls.get()) is not None:
            try:
                work()
            except Exception as error:
                errors.put(error)
            else:
                errors.put(None)
            del work  # or it would keep a replaced producer alive

    def close(self) -> None:
        if self._calls is not None:
            self._calls.put(None)
            self._calls = None
