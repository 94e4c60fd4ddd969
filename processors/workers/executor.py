"""Runs actions for pods and workers: async ones on the shared event loop, plain ones in a bounded pool of threads."""

import asyncio
import inspect
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextvars import Context
from typing import Any

from sagastream.processors.catalog import Catalog
from sagastream.processors.workers.attempt import Attempt, outcome
from sagastream.processors.workers.event_loop import LONGEST_BLOCK_MILLIS, shared
from sagastream.processors.workers.threads import STUCK, Pool
from sagastream.schemas.durations import NEVER
from sagastream.schemas.errors import Failure
from sagastream.schemas.messages import FRESH_MILLIS, Outcome, Task
from sagastream.schemas.settings import Settings

_UNWINDING_MILLIS = 1_000  # how long the end of a cancelled action is expected
_STALE = Failure("Stale", "the task waited too long to start")


class Executor:
    """A `Runner`. The thread that drives it enforces timeouts, so they hold even if an action blocks the loop.

    A timeout counts from the start of the execution. A task that can't start soon is given back as "stale", unless the
    executor is `patient`.
    """

    def __init__(
        self,
        catalog: Catalog,
        settings: Settings,
        clock: Callable[[], int],
        wake: Callable[[], None],
        context: Context | None = None,
        *,
        patient: bool = False,
    ) -> None:
        self.context = context or Context()  # each action starts with a copy
        self._actions = catalog.actions
        self._settings = settings
        self._clock = clock
        self._wake = wake
        self._patient = patient
        self._fresh = NEVER if patient else FRESH_MILLIS
        self._shared = shared()
        self._loop = self._shared.loop
        self._pool = Pool(settings, self._perform_plain)
        self._attempts: set[Attempt] = set()  # without an outcome yet
        self._unstarted: dict[Attempt, bool] = {}  # whichever thread pops one decides whether it runs
        self._overdue: set[Attempt] = set()  # timed out, and not yet ended
        self._finished: deque[tuple[Attempt | None, Outcome]] = deque()
        self._woken = False
        self._closed = False
        self._next_look = NEVER  # when an attempt may next time out or go stale
        self._unwound_by = 0
        self._blocked = 0  # how much of the time that the loop was blocked has been allowed for

    def room(self, action: str | None = None) -> int:
        room = self._settings.slots - len(self._attempts)
        definition = None if action is None else self._actions.get(action)
        if definition is None:
            return room
        if definition.is_async:
            return 0 if self._shared.blocked_for() > self._fresh else room
        return max(0, min(room, self._pool.room(definition, self._clock())))

    def in_hand(self) -> Iterable[Task]:
        return [attempt.task for attempt in self._attempts]

    def unfinished(self) -> Iterable[Task]:
        return [attempt.task for attempt in (*self._attempts, *self._overdue)]

    def busy(self) -> bool:
        if self._attempts or self._finished:
            return True
        return bool(self._overdue) and self._clock() < self._unwound_by

    def submit(self, tasks: Sequence[Task]) -> None:
        now = self._clock()
        if not self._attempts:
            self._blocked = self._shared.blocked_in_all()
        batch = []
        for task in tasks:
            action = self._actions.get(task.action)
            if action is None:
                missing = Failure("NotDeployed", f"the worker's code has no action {task.action!r}")
                self._report(None, outcome(task, "unfit", missing))
                continue
            if not (action.is_async or self._patient or self._pool.allowance(action) > 0):
                self._report(None, outcome(task, "stale", _STALE))
                continue
            attempt = Attempt(task, action)
            self._attempts.add(attempt)
            self._unstarted[attempt] = True
            if now + task.timeout < self._next_look:
                self._next_look = now + task.timeout
            if action.is_async:
                batch.append(attempt)
            else:
                self._pool.add(attempt, now)
        self._next_look = min(self._next_look, now + self._fresh + 1)
        if len(batch) < len(tasks):
            self._pool.add_threads()
        if batch:
            # Both threads need the interpreter, so waiting costs nothing, and quick actions make the very next turn.
            begun = threading.Lock()
            begun.acquire()
            self._loop.call_soon_threadsafe(self._begin, batch, begun.release, context=self.context.copy())
            begun.acquire(timeout=0.001 + 0.00005 * len(batch))

    def collect(self) -> list[Outcome]:
        self._woken = False
        outcomes = []
        for _ in range(len(self._finished)):
            attempt, result = self._finished.popleft()
            outcomes.append(result)
            if attempt is not None:
                self._release(attempt)
        now = self._clock()
        if (blocked := self._shared.blocked_in_all()) > self._blocked:
            self._allow_for(blocked)
        if self._attempts and now >= self._next_look:
            outcomes += self._time_out(now) + self._give_back(now)
            self._pool.add_threads()
            self._next_look = min((self._due(attempt, now) for attempt in self._attempts), default=NEVER)
        return outcomes

    def _release(self, attempt: Attempt) -> None:
        if attempt.timed_out:
            self._overdue.remove(attempt)
            if not attempt.action.is_async:
                self._pool.take_back()
        else:
            self._attempts.remove(attempt)
            if not attempt.action.is_async:
                self._pool.remove(attempt)

    def _allow_for(self, blocked: int) -> None:
        """The time in which something else blocked the loop doesn't count against an action on it."""
        culprit, extra, self._blocked = self._shared.blame(), blocked - self._blocked, blocked
        for attempt in self._attempts:
            if attempt.future is not None and attempt.deadline and attempt.task is not culprit:
                attempt.allowed = min(attempt.allowed + extra, LONGEST_BLOCK_MILLIS)

    def _due(self, attempt: Attempt, now: int) -> int:
        if attempt.deadline:
            return attempt.deadline + attempt.allowed
        return min(now + attempt.task.timeout, attempt.task.sent + self._fresh + 1)

    def _time_out(self, now: int) -> list[Outcome]:
        overdue = [attempt for attempt in self._attempts if 0 < attempt.deadline <= now - attempt.allowed]
        for attempt in overdue:
            self._release(attempt)
            attempt.timed_out = True
            self._overdue.add(attempt)
            if attempt.future is not None:
                self._unwound_by = now + _UNWINDING_MILLIS
                self._loop.call_soon_threadsafe(self._cancel, attempt)
            if not attempt.action.is_async:
                self._pool.write_off(attempt)
        return [timed_out(attempt.task) for attempt in overdue]

    def _give_back(self, now: int) -> list[Outcome]:
        """Those that have waited too long for the loop or a thread, or that stuck threads have left no room for."""
        outcomes = []
        for attempt in () if self._patient else reversed(self._unstarted.copy()):
            excess = not attempt.action.is_async and self._pool.allowance(attempt.action) < 0
            if (excess or now - attempt.task.sent > self._fresh) and self._unstarted.pop(attempt, False):
                self._release(attempt)
                outcomes.append(outcome(attempt.task, "stale", _STALE))
        return outcomes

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

    def _start(self, attempt: Attempt) -> dict[str, Any] | Outcome:
        now = self._clock()
        if now - attempt.task.sent > self._fresh:
            return outcome(attempt.task, "stale", _STALE)
        attempt.deadline = now + attempt.task.timeout
        return attempt.arguments()

    def _begin(self, batch: list[Attempt], begun: Callable[[], None]) -> None:
        for attempt in batch:
            attempt.future = asyncio.Task(self._perform_async(attempt), loop=self._loop)
        self._loop.call_soon(begun)

    @staticmethod
    def _cancel(attempt: Attempt) -> None:
        if attempt.future is not None:
            attempt.future.cancel()

    async def _perform_async(self, attempt: Attempt) -> None:
        if not self._unstarted.pop(attempt, False):
            attempt.future = None
            return
        result = arguments = self._start(attempt)
        if isinstance(arguments, dict):
            try:
                value = await attempt.action.signature.call(attempt.action.function, arguments)
            except BaseException as error:
                result = attempt.raised(error)
            else:
                result = attempt.returned(value, self._settings)
        assert isinstance(result, Outcome)
        attempt.future = None
        self._report(attempt, result, soon=True)

    def _perform_plain(self, attempt: Attempt) -> None:
        if self._unstarted.pop(attempt, False):
            result = self.context.copy().run(self._call_plain, attempt)
            attempt.ended = True
            if attempt.timed_out:
                STUCK.discard(attempt)
            self._report(attempt, result)

    def _call_plain(self, attempt: Attempt) -> Outcome:
        arguments = self._start(attempt)
        if isinstance(arguments, Outcome):
            return arguments
        try:
            value = attempt.action.signature.call(attempt.action.function, arguments)
        except BaseException as error:
            return attempt.raised(error)
        if inspect.iscoroutine(value):  # an async function behind a plain decorator
            return asyncio.run_coroutine_threadsafe(self._adopt(attempt, value), self._loop).result()
        return attempt.returned(value, self._settings)

    async def _adopt(self, attempt: Attempt, call: Awaitable[object]) -> Outcome:
        attempt.future = asyncio.current_task()
        if attempt.timed_out or self._closed:
            self._loop.call_soon(self._cancel, attempt)
        try:
            return attempt.returned(await call, self._settings)
        except BaseException as error:
            return attempt.raised(error)
        finally:
            attempt.future = None

    def close(self) -> None:
        """Gives up on what is unfinished, and reports nothing of it. Its runs deliver it again."""
        self._closed = True
        self._unstarted.clear()
        for attempt in self._attempts:
            self._loop.call_soon_threadsafe(self._cancel, attempt)
        self._pool.close()


def timed_out(task: Task) -> Outcome:
    message = f"{task.action} timed out: it didn't finish within {task.timeout / 1000:g} s"
    return outcome(task, "timeout", Failure.of(TimeoutError(message)))
