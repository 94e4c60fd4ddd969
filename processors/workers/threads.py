"""The threads of plain actions, and the bound on those that are stuck.

A thread can't be stopped. One whose action has timed out is *stuck* until the action returns, and another takes its
place in the pool. An action with a stuck thread is *hanging*: its next executions will probably get stuck too.
"""

import logging
import os
import queue
import threading
from collections import Counter, deque
from collections.abc import Callable

from sagastream.processors.catalog import Action
from sagastream.processors.workers.attempt import Attempt
from sagastream.schemas.durations import NEVER
from sagastream.schemas.settings import Settings

logger = logging.getLogger("sagastream.actions")

_CROWDED_MILLIS = 500  # the pool takes no more once a task has waited this long for a thread


class _Stuck:
    """The stuck threads of the whole process, which has several pools. Actions are told apart by `id`."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._attempts: set[Attempt] = set()
        self.hanging: Counter[int] = Counter()  # replaced whole, so that reading needs no lock

    def __len__(self) -> int:
        return len(self._attempts)

    def add(self, attempt: Attempt) -> None:
        with self._lock:
            if not attempt.ended:
                self._attempts.add(attempt)
                self.hanging = self.hanging + Counter([id(attempt.action)])

    def discard(self, attempt: Attempt) -> None:
        with self._lock:
            if attempt in self._attempts:
                self._attempts.remove(attempt)
                self.hanging = self.hanging - Counter([id(attempt.action)])

    def by_action(self) -> Counter[str]:
        with self._lock:
            return Counter(attempt.action.name for attempt in self._attempts)


STUCK = _Stuck()
os.register_at_fork(after_in_child=STUCK.reset)


def why_too_many_stuck(settings: Settings) -> str | None:
    if (count := len(STUCK)) < settings.max_stuck_threads:
        return None
    actions = ", ".join(f"{each} in {name}" for name, each in STUCK.by_action().most_common(5))
    return f"{count} threads are stuck in actions that timed out (SAGASTREAM_MAX_STUCK_THREADS): {actions}"


class Pool:
    """Driven by its executor's thread."""

    def __init__(self, settings: Settings, perform: Callable[[Attempt], None]) -> None:
        self._settings = settings
        self._perform = perform
        self._backlog: queue.SimpleQueue[Attempt | None] = queue.SimpleQueue()
        self._queued: deque[int] = deque()  # when each attempt of the backlog was added
        self._in_hand: Counter[int] = Counter()  # attempts without an outcome, by their action's id
        self._threads = 0  # not counting the stuck
        self._stuck = 0

    def room(self, action: Action, now: int) -> int:
        try:
            if now - self._queued[0] > _CROWDED_MILLIS:
                return 0
        except IndexError:
            pass
        return self.allowance(action)

    def allowance(self, action: Action) -> int:
        """How many more attempts of the action it may have in hand, given the stuck threads. Negative if too many."""
        if not (hanging := STUCK.hanging):
            return NEVER
        threads, spare = self._settings.threads, self._settings.max_stuck_threads - len(STUCK)
        if id(action) in hanging:  # together these leave half of the pool to the others, and stop at the bound
            return min(threads // 2 or 1, spare) - sum(self._in_hand[each] for each in hanging)
        # At the bound the others go on, but only a few at a time, in case they hang too.
        return NEVER if spare > 0 else (threads // 8 or 1) - self._in_hand[id(action)]

    def add(self, attempt: Attempt, now: int) -> None:
        self._in_hand[id(attempt.action)] += 1
        self._queued.append(now)
        self._backlog.put(attempt)

    def remove(self, attempt: Attempt) -> None:
        self._in_hand[id(attempt.action)] -= 1

    def write_off(self, attempt: Attempt) -> None:
        """Takes the thread of an attempt that timed out from the pool."""
        self._threads -= 1
        self._stuck += 1
        STUCK.add(attempt)
        if len(STUCK) == self._settings.max_stuck_threads and (why := why_too_many_stuck(self._settings)):
            logger.error("%s. No more of those start here until some end; give their calls timeouts of their own", why)

    def take_back(self) -> None:
        """Once a thread that was written off has ended its attempt."""
        self._stuck -= 1
        if self._threads < self._settings.threads:
            self._threads += 1
        else:
            self._backlog.put(None)

    def add_threads(self) -> None:
        while self._threads < self._settings.threads and self._threads < self._in_hand.total():
            self._threads += 1
            threading.Thread(target=self._serve, name="sagastream-action", daemon=True).start()

    def _serve(self) -> None:
        while (attempt := self._backlog.get()) is not None:
            self._queued.popleft()
            self._perform(attempt)

    def close(self) -> None:
        for _ in range(self._threads + self._stuck):
            self._backlog.put(None)
