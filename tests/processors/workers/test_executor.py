import asyncio
import itertools
import threading

import msgspec
import pytest
from support.logs import PATIENCE, until

from sagastream import App, PermanentError, UsageError
from sagastream.processors.workers.event_loop import shared_loop
from sagastream.processors.workers.executor import Executor
from sagastream.schemas.durations import wall_clock
from sagastream.schemas.messages import Task
from sagastream.schemas.settings import Settings

_steps = itertools.count()


class Bench:
    """An executor, driven as a pod drives it. Its clock moves only when the test says."""

    def __init__(self, app, **settings):
        self.now = wall_clock()
        self.executor = Executor(app.catalog, Settings(**settings), lambda: self.now, lambda: None)
        self.outcomes = []

    def submit(self, *actions, timeout=60_000):
        args = msgspec.Raw(b"{}")
        self.executor.submit(
            [Task(name, "i", next(_steps), 1, name, args, "k", 1, timeout, self.now) for name in actions]
        )

    def statuses(self, count=0, of=None):
        def gathered():
            self.outcomes += self.executor.collect()
            return [outcome.status for outcome in self.outcomes if of in (None, outcome.run_id)]

        until(lambda: len(gathered()) >= count)
        return gathered()

    def unfinished(self):
        return sorted(task.action for task in self.executor.unfinished())


@pytest.fixture
def gate():
    gate = threading.Event()
    yield gate
    gate.set()


@pytest.fixture
def bench():
    made = []
    yield lambda app, **settings: made.append(Bench(app, **settings)) or made[-1]
    for each in made:
        each.executor.close()


class Declined(Exception):
    pass


class Stolen(Declined):
    pass


def group(*errors):
    return BaseExceptionGroup("several", errors)


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (TimeoutError(), "failed"),
        (Declined(), "refused"),
        (Stolen(), "refused"),
        (ConnectionRefusedError(), "refused"),
        (ConnectionResetError(), "failed"),
        (PermanentError(), "permanent"),
        (group(Declined(), group(ConnectionRefusedError())), "refused"),
        (group(Declined(), group(TimeoutError())), "failed"),
        (group(Declined(), asyncio.CancelledError()), "failed"),
        (group(Declined(), group(PermanentError())), "permanent"),
        (group(TimeoutError(), group(PermanentError())), "unknown"),
    ],
    ids=repr,
)
def test_an_error_is_a_refusal_only_if_the_action_or_its_app_says_so(bench, error, status):
    app = App("t", no_effect=ConnectionRefusedError)

    @app.action(no_effect=[KeyError, Declined])
    def plain():
        raise error

    @app.action(no_effect=Declined)
    async def awaited():
        raise error

    bench = bench(app)
    bench.submit("plain", "awaited")
    assert bench.statuses(2) == [status, status]


@pytest.mark.parametrize(
    "bad", ["KeyError", KeyError(), None, int, (KeyError, 3), [[KeyError]], BaseException, ExceptionGroup], ids=repr
)
def test_no_effect_takes_only_exception_classes(bad):
    with pytest.raises(UsageError, match="no_effect"):
        App("t", no_effect=bad)
    with pytest.raises(UsageError, match="no_effect"):
        App("t").action(no_effect=bad)


@pytest.mark.parametrize(
    ("ending", "status"), [(asyncio.CancelledError, "cut"), (PermanentError, "cut"), (None, "completed")]
)
def test_a_cancelled_action_is_unfinished_until_it_reports_how_it_ended(bench, gate, ending, status):
    app, started = App("t"), threading.Event()

    @app.action
    async def slow():
        try:
            started.set()
            await asyncio.sleep(PATIENCE)
        except asyncio.CancelledError:
            await asyncio.to_thread(gate.wait, PATIENCE)
            if ending:
                raise ending from None

    bench = bench(app)
    bench.submit("slow", timeout=100)
    started.wait(PATIENCE)
    bench.now += 100
    assert bench.statuses(1) == ["timeout"]
    assert (bench.unfinished(), list(bench.executor.in_hand())) == (["slow"], [])
    gate.set()
    assert bench.statuses(2) == ["timeout", status]
    assert (bench.unfinished(), bench.executor.busy()) == ([], False)


def test_a_stuck_thread_is_unfinished_until_it_ends(bench, gate):
    app, started = App("t"), threading.Event()

    @app.action
    def hang():
        started.set()
        gate.wait(PATIENCE)
        raise TimeoutError

    bench = bench(app)
    bench.submit("hang", timeout=100)
    started.wait(PATIENCE)
    bench.now += 100
    assert (bench.statuses(1), bench.unfinished()) == (["timeout"], ["hang"])
    gate.set()
    assert (bench.statuses(2), bench.unfinished()) == (["timeout", "failed"], [])


def test_an_execution_that_closing_interrupts_reports_nothing(bench):
    app, started, ended = App("t"), threading.Event(), threading.Event()

    @app.action
    async def slow():
        try:
            started.set()
            await asyncio.sleep(2 * PATIENCE)
        finally:
            shared_loop().call_soon(ended.set)

    bench = bench(app)
    bench.submit("slow")
    started.wait(PATIENCE)
    bench.executor.close()
    assert ended.wait(PATIENCE)
    assert (bench.statuses(), bench.unfinished()) == ([], ["slow"])
