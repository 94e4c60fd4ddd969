"""Runs actions for pods and workers: async ones on the shared event loop, plain ones in a bounded pool of threads."""

import asyncio
import contextvars
import inspect
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sagastream.processors.catalog import Catalog
from sagastream.processors.workers.attempt import Attempt, outcome
from sagastream.processors.workers.event_loop import shared_loop
from sagastream.schemas.durations import NEVER
from sagastream.schemas.errors import Failure
from sagastream.schemas.messages import FRESH_MILLIS, Outcome, Task
from sagastream.schemas.settings import Settings

_CROWDED_MILLIS = 500  # the pool takes no more once a task has waited this long for a thread
_UNWINDING_MILLIS = 1_000  # how long the end of a cancelled action is expected
_STALE = Failure("Stale", "the task waited too long to start")


class Executor:
    """A `Runner`. The thread that drives it enforces timeouts, so they hold even if an action blocks the loop."""

    def __init__(
        self, catalog: Catalog, settings: Settings, clock: Callable[[], int], wake: Callable[[], None]
    ) -> None:
        self._actions = catalog.actions
        self._settings = settings
        self._clock = clock
        self._wake = wake
        self._loop = shared_loop()
        self._attempts: set[Attempt] = set()  # without an outcome yet
        self._finished: deque[tuple[Attempt | None, Outcome]] = deque()
        self._woken = False
        self._next_deadline = NEVER
        self._backlog: queue.SimpleQueue[Attempt | None] = queue.SimpleQueue()
        self._queued: deque[int] = deque()  # when each task of the backlog was submitted
        self._plain = 0  # plain attempts without an outcome
        self._threads = 0  # not counting those stuck in an attempt that timed out
        self._stuck: set[Attempt] = set()
        self._cancelled: set[Attempt] = set()  # async attempts that timed out and haven't ended
        self._unwound_by = 0
        self._closed = False

    def room(self, action: str | None = None) -> int:
        room = self._settings.slots - len(self._attempts) - len(self._stuck)
        definition = None if action is None else self._actions.get(action)
        if definition is not None and not definition.is_async:
            try:
                return 0 if self._clock() - self._queued[0] > _CROWDED_MILLIS else room
            except IndexError:
                pass
        return room

    def in_hand(self) -> Iterable[Task]:
        return [attempt.task for attempt in self._attempts]

    def unfinished(self) -> Iterable[Task]:
        return [attempt.task for attempt in (*self._attempts, *self._stuck, *self._cancelled)]

    def busy(self) -> bool:
        return bool(self._attempts or self._finished or (self._cancelled and self._clock() < self._unwound_by))

    def submit(self, tasks: Sequence[Task]) -> None:
        now = self._clock()
        batch = []
        for task in tasks:
            action = self._actions.get(task.action)
            if action is None:
                missing = Failure("NotDeployed", f"the worker's code has no action {task.action!r}")
                self._report(None, outcome(task, "unfit", missing))
                continue
            attempt = Attempt(task, action)
            self._attempts.add(attempt)
            if now + task.timeout < self._next_deadline:
                self._next_deadline = now + task.timeout
            if action.is_async:
                batch.append(attempt)
            else:
                self._plain += 1
                self._queued.append(now)
                self._backlog.put(attempt)
        self._add_threads()
        if batch:
            # Both threads need the interpreter, so waiting costs nothing, and quick actions make the very next turn.
            begun = threading.Lock()
            begun.acquire()
            self._loop.call_soon_threadsafe(self._begin, batch, begun.release, context=contextvars.Context())
            begun.acquire(timeout=0.001 + 0.00005 * len(batch))

    def collect(self) -> list[Outcome]:
        self._woken = False
        outcomes = []
        for _ in range(len(self._finished)):
            attempt, result = self._finished.popleft()
            outcomes.append(result)
            if attempt is not None:
                self._release(attempt)
        if self._attempts and (now := self._clock()) >= self._next_deadline:
            outcomes += self._time_out(now)
        return outcomes

    def _release(self, attempt: Attempt) -> None:
        if attempt.timed_out:
            self._cancelled.discard(attempt)
            if attempt in self._stuck:
                self._stuck.remove(attempt)
                self._threads += 1
                if self._threads > self._settings.threads:
                    self._threads -= 1
                    self._backlog.put(None)
        else:
            self._attempts.remove(attempt)
            if not attempt.action.is_async:
                self._plain -= 1

    def _time_out(self, now: int) -> list[Outcome]:
        overdue = [attempt for attempt in self._attempts if 0 < attempt.deadline <= now]
        for attempt in overdue:
            self._release(attempt)
            attempt.timed_out = True
            if attempt.action.is_async:
                self._cancelled.add(attempt)
                self._unwound_by = now + _UNWINDING_MILLIS
                self._loop.call_soon_threadsafe(self._cancel, attempt)
            else:  # a thread can't be stopped, so another takes its place
                self._stuck.add(attempt)
                self._threads -= 1
        self._add_threads()
        self._next_deadline = min((each.deadline or now + each.task.timeout for each in self._attempts), default=NEVER)
        return [timed_out(attempt.task) for attempt in overdue]

    def _report(self, attempt: Attempt | None, result: Outcome, *, soon: bool = False) -> None:
        if self._closed:
            return
        self._finished.append((attempt, result))
        if not self._woken:
            self._woken = True
            if soon:  # after the other actions that are ready, so that their outcomes share a turn
                self._loop.call_soon(self._wake)
            else:
                self._wake()

    def _begin(self, batch: list[Attempt], begun: Callable[[], None]) -> None:
        for attempt in batch:
            attempt.future = asyncio.Task(self._perform_async(attempt), loop=self._loop)
        self._loop.call_soon(begun)

    @staticmethod
    def _cancel(attempt: Attempt) -> None:
        if attempt.future is not None:
            attempt.future.cancel()

    async def _perform_async(self, attempt: Attempt) -> None:
        result = arguments = self._start(attempt)
        if isinstance(arguments, dict):
            try:
                value = await attempt.action.signature.call(attempt.action.function, arguments)
            except BaseException as error:
                # If we cut it short, even a refusal doesn't show that it had no effect.
                result = attempt.raised(error, "cut" if attempt.timed_out else None)
            else:
                result = attempt.returned(value, self._settings)
        assert isinstance(result, Outcome)
        attempt.future = None
        self._report(attempt, result, soon=True)

    def _add_threads(self) -> None:
        while self._threads < min(self._plain, self._settings.threads):
            self._threads += 1
            threading.Thread(target=self._serve_backlog, name="sagastream-action", daemon=True).start()

    def _serve_backlog(self) -> None:
        while (attempt := self._backlog.get()) is not None:
            self._queued.popleft()
            self._report(attempt, contextvars.Context().run(self._perform_plain, attempt))

    def _start(self, attempt: Attempt) -> dict[str, Any] | Outcome:
        now = self._clock()
        if now - attempt.task.sent > FRESH_MILLIS or self._closed:
            return outcome(attempt.task, "stale", _STALE)
        attempt.deadline = now + attempt.task.timeout
        return attempt.arguments()

    def _perform_plain(self, attempt: Attempt) -> Outcome:
        arguments = self._start(attempt)
        if isinstance(arguments, Outcome):
            return arguments
        try:
            value = attempt.action.signature.call(attempt.action.function, arguments)
            if inspect.iscoroutine(value):  # an async function behind a plain decorator
                value = asyncio.run_coroutine_threadsafe(value, self._loop).result()
        except BaseException as error:
            return attempt.raised(error)
        return attempt.returned(value, self._settings)

    def close(self) -> None:
        """Gives up on what is unfinished, and reports nothing of it. Its runs deliver it again."""
        self._closed = True
        for attempt in self._attempts:
            self._loop.call_soon_threadsafe(self._cancel, attempt)
        for _ in range(self._threads + len(self._stuck)):
            self._backlog.put(None)


def timed_out(task: Task) -> Outcome:
    message = f"{task.action} timed out: it didn't finish within {task.timeout / 1000:g} s"
    return outcome(task, "timeout", Failure.of(TimeoutError(message)))
