"""Where a `Sandbox` runs actions: the real executor, with mocks, a record of calls, and outcomes that can be held."""

import asyncio
import contextlib
import dataclasses
import functools
import inspect
import threading
import unittest
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextvars import Context
from typing import Any, NamedTuple

from sagastream.processors.catalog import Action, Catalog
from sagastream.processors.workers.executor import Executor, timed_out
from sagastream.schemas.durations import NEVER, wall_clock
from sagastream.schemas.errors import InvalidInput
from sagastream.schemas.messages import Outcome, Task
from sagastream.schemas.settings import Settings
from sagastream.schemas.tracebacks import leaves


class Call(NamedTuple):
    """One execution of an action."""

    action: str
    args: dict[str, Any]  # by parameter name
    run_id: str
    idempotency_key: str
    attempt: int


@dataclasses.dataclass
class _Flight:
    task: Task
    deadline: int  # on the virtual clock; NEVER once it has timed out, or its pod has been restarted
    outcomes: list[Outcome] = dataclasses.field(default_factory=list)
    finished: bool = False


class Stage:
    """A `Runner`. It gives outcomes in the order of their tasks, however the threads happened to run."""

    def __init__(self, settings: Settings, clock: Callable[[], int]) -> None:
        self.calls: list[Call] = []
        self.held: set[str] = set()
        self._clock = clock
        self._mocks: dict[str, Callable[..., Any]] = {}
        self._verdicts: list[BaseException] = []  # what mocks raised to fail the test
        self._originals: dict[str, Action] = {}
        self._catalog = Catalog("stage")
        self._flights: dict[tuple[str, int, int], _Flight] = {}
        self._progress = threading.Event()
        self._executor = Executor(self._catalog, settings, wall_clock, self._progress.set, patient=True)

    def deploy(self, catalog: Catalog, context: Context) -> None:
        """The pod is new, so it has nothing in hand. Held outcomes are still on their way."""
        self._originals = catalog.actions
        self._executor.context = context
        self._catalog.actions.clear()
        for flight in self._flights.values():
            flight.deadline = NEVER

    def mock(self, name: str, replacement: Callable[..., Any]) -> None:
        self._mocks[name] = replacement
        self._catalog.actions.pop(name, None)

    def _mocked(self, action: Action) -> Action:
        """A mock keeps the action's annotations, and gets its arguments by position, so its own names don't matter."""
        if (replacement := self._mocks.get(action.name)) is None:
            return action
        signature = inspect.signature(action.function)

        async def finish(result: Awaitable[object]) -> object:
            with self._keeping_verdicts():
                return await result

        @functools.wraps(action.function, updated=())
        def call(*args: Any, **kwargs: Any) -> object:
            bound = signature.bind(*args, **kwargs)
            with self._keeping_verdicts():
                result = replacement(*bound.args, **bound.kwargs)
            return finish(result) if inspect.iscoroutine(result) else result

        return dataclasses.replace(action, function=call)

    @contextlib.contextmanager
    def _keeping_verdicts(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._verdicts += filter(_is_verdict, leaves(error))
            raise

    def raise_verdict(self) -> None:
        """Raises, on the test's own thread, the first check that has failed in a mock since the last call."""
        verdicts, self._verdicts = self._verdicts, []
        if verdicts:
            raise verdicts[0]

    def room(self, action: str | None = None) -> int:
        return NEVER

    def submit(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            self._flights[task.incarnation, task.step, task.delivery] = _Flight(task, self._clock() + task.timeout)
            if (action := self._originals.get(task.action)) is None:
                continue
            if action.name not in self._catalog.actions:
                self._catalog.actions[action.name] = self._mocked(action)
            try:
                args = action.signature.decode(bytes(task.args), task.blank or ())
            except InvalidInput:
                continue
            self.calls.append(Call(task.action, args, task.run_id, task.key, task.attempt))
        self._executor.submit(tasks)

    def wait(self) -> None:
        """Until every action has finished, or has timed out in real time."""
        while self._executor.busy():
            self._progress.wait(0.01)
            self._progress.clear()
            self._gather()

    def _gather(self) -> None:
        for outcome in self._executor.collect():
            if (flight := self._flights.get((outcome.incarnation, outcome.step, outcome.delivery))) is not None:
                flight.outcomes.append(outcome)
                flight.finished = outcome.status != "timeout"
                if not flight.finished:
                    flight.deadline = NEVER

    def collect(self) -> list[Outcome]:
        if self._executor.busy():
            return []
        outcomes = []
        for key, flight in list(self._flights.items()):
            if flight.task.action not in self.held:
                outcomes += flight.outcomes
                flight.outcomes = []
                if flight.finished:
                    del self._flights[key]
            elif flight.deadline <= self._clock():
                flight.deadline = NEVER
                outcomes.append(timed_out(flight.task))
        return outcomes

    def in_hand(self) -> Iterable[Task]:
        return [flight.task for flight in self._flights.values() if flight.deadline != NEVER]

    def unfinished(self) -> Iterable[Task]:
        return [flight.task for flight in self._flights.values()]

    def busy(self) -> bool:
        return self._executor.busy()

    @property
    def next_timeout(self) -> int:
        return min((flight.deadline for flight in self._flights.values()), default=NEVER)

    def close(self) -> None:
        self._executor.close()


def _is_verdict(error: BaseException) -> bool:
    """Whether it is meant for the test runner. What `pytest.fail` and `pytest.skip` raise is no `Exception`."""
    ordinary = isinstance(error, Exception | asyncio.CancelledError | GeneratorExit | SystemExit | KeyboardInterrupt)
    return not ordinary or isinstance(error, AssertionError | unittest.SkipTest)
