"""How a thread that waits for records hears of them."""

import threading
import time
from collections.abc import Collection, Iterable


class Bell:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiters: tuple[Waiter, ...] = ()  # replaced whole, so that ringing needs no lock

    def add(self, waiter: "Waiter") -> None:
        with self._lock:
            self._waiters = (*self._waiters, waiter)

    def remove(self, waiter: "Waiter") -> None:
        with self._lock:
            self._waiters = tuple(each for each in self._waiters if each is not waiter)

    def ring(self, topics: Iterable[str] | None = None) -> None:
        """None is for every topic."""
        for waiter in self._waiters:
            if topics is None or waiter.topics is None or not waiter.topics.isdisjoint(topics):
                waiter.ring()


class Waiter:
    """One thread looks for records, waits, and looks again. A ring between the look and the wait isn't lost."""

    def __init__(self, bell: Bell, topics: Collection[str] | None) -> None:
        self.topics = None if topics is None else frozenset(topics)
        self._bell = bell
        self._woken = False
        self._silence = threading.Lock()  # a bare lock is several times cheaper than an Event
        self._silence.acquire()
        bell.add(self)

    def ring(self) -> None:
        if self._silence.locked():
            try:  # noqa: SIM105 (on every commit's path)
                self._silence.release()
            except RuntimeError:  # another thread rang first
                pass

    def wake(self) -> None:
        """Makes the wait in progress, or else the next, give up."""
        self._woken = True
        self.ring()

    def wait(self, deadline: float, *, more: bool = False) -> bool:
        """Whether to look again: at once if the last look stopped short of `more`. The clock is `time.monotonic`."""
        remaining = deadline - time.monotonic()
        rung = remaining > 0 and not self._woken and (more or self._silence.acquire(True, remaining))
        if self._woken:
            self._woken = False
            return False
        return rung

    def close(self) -> None:
        self._bell.remove(self)
