import asyncio
import itertools
import threading
from collections import Counter

import msgspec
import pytest
from support.logs import PATIENCE, until

from sagastream import App, PermanentError, UsageError
from sagastream.processors.workers.event_loop import shared, shared_loop
from sagastream.processors.workers.executor import Executor
from sagastream.processors.workers.threads import STUCK
from sagastream.schemas.durations import wall_clock
from sagastream.schemas.messages import FRESH_MILLIS, Task
from sagastream.schemas.settings import Settings

_steps = itertools.count()


class Bench:
    """An executor, driven as a pod drives it. Its clock moves only when the test says."""

    def __init__(self, app, **settings):
        self.now = wall_clock()
        self.executor = Executor(app.catalog, Settings(**settings), lambda: self.now, lambda: None)
        self.outcomes = []

    def time_out(self):
        """Moves the clock until there is an outcome, since a hiccup of the event loop puts deadlines off."""
        until(lambda: setattr(self, "now", self.now + 100) or self.statuses())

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
    bench.time_out()
    assert bench.statuses() == ["timeout"]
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


def blocked_app(gate):
    app, started = App("t"), []

    @app.action
    async def hog():
        async def part():
            started.append("hog")
            gate.wait(PATIENCE)

        await asyncio.gather(part())

    @app.action
    async def neighbour():
        started.append("neighbour")
        while "hog" not in started:
            await asyncio.sleep(0)
        await asyncio.sleep(0.01)

    return app, started


def test_a_task_that_a_blocked_loop_keeps_from_starting_goes_stale_and_never_runs(bench, gate):
    app, started = blocked_app(gate)
    bench = bench(app)
    bench.submit("hog")
    until(lambda: started)
    bench.submit("neighbour", timeout=100)
    bench.now += 1_000
    assert bench.statuses() == []
    bench.now += FRESH_MILLIS
    assert bench.statuses() == ["stale"]
    gate.set()
    bench.submit("hog")
    assert (bench.statuses(3), started) == (["stale", "completed", "completed"], ["hog", "hog"])


def test_only_the_action_that_blocks_the_loop_times_out_and_the_log_names_it(bench, gate, caplog):
    app, started = blocked_app(gate)
    bench = bench(app)
    bench.submit("neighbour", "hog", timeout=1_000)
    until(lambda: "hog" in started)
    until(lambda: not bench.statuses() and shared().blocked_for() > 1_000)
    bench.now += 1_900
    assert bench.statuses(1, of="hog") == ["timeout"]
    gate.set()
    assert bench.statuses(1, of="neighbour") == ["completed"]
    [line] = caplog.messages
    assert line.startswith("action hog of run hog blocks") and "gate.wait" in line


def test_a_neighbour_is_not_kept_waiting_for_ever_by_a_blocked_loop(bench, gate, monkeypatch):
    monkeypatch.setattr("sagastream.processors.workers.executor.LONGEST_BLOCK_MILLIS", 50)
    app, _ = blocked_app(gate)
    bench = bench(app)
    bench.submit("neighbour", "hog", timeout=1_000)
    until(lambda: shared().blocked_for() > 200)
    bench.now += 1_050
    assert bench.statuses() == ["timeout", "timeout"]


def test_an_async_action_behind_a_plain_decorator_is_cancelled_at_its_timeout(bench):
    app, started = App("t"), threading.Event()

    async def slow():
        started.set()
        await asyncio.sleep(2 * PATIENCE)

    app.action(name="wrapped")(lambda: slow())
    bench = bench(app)
    bench.submit("wrapped", timeout=100)
    started.wait(PATIENCE)
    bench.time_out()
    assert (bench.statuses(2), len(STUCK)) == (["timeout", "cut"], 0)


def test_stuck_threads_are_bounded_across_executors_and_starve_nothing(bench, gate, caplog):
    until(lambda: not STUCK)
    app, started = App("t"), []
    for name in ("hang", "hang_too"):
        app.action(name=name)(lambda: started.append(1) or gate.wait(PATIENCE))
    app.action(name="plain")(lambda: None)

    @app.action
    async def awaited(): ...

    def flood(bench, action, *waves):
        expected, seen = len(started), len(bench.outcomes)
        bench.submit(*[action] * 10, timeout=100)
        for wave in waves:
            expected += wave
            until(lambda count=expected: len(started) >= count)
            bench.now += 100
            bench.statuses()
        assert len(started) == len(STUCK) == expected
        assert Counter(bench.statuses()[seen:]) == Counter(timeout=sum(waves), stale=10 - sum(waves))

    pod, worker = (bench(app, threads=4, slots=10, max_stuck_threads=9) for _ in range(2))
    flood(pod, "hang", 4, 2)
    assert worker.executor.room("hang") == 2
    flood(worker, "hang", 2)
    flood(pod, "hang", 1)
    flood(worker, "hang", 0)
    assert "9 in hang" in caplog.text
    flood(pod, "hang_too", 1)
    flood(pod, "hang_too", 0)
    for each in (pod, worker):
        assert [each.executor.room(name) for name in ("hang", "hang_too", "plain", "awaited")] == [0, 0, 1, 10]
        each.submit("plain", "awaited")
        assert each.statuses(1, of="plain") == each.statuses(1, of="awaited") == ["completed"]

    worker.executor.close()
    gate.set()
    until(lambda: not STUCK)
    assert pod.statuses(27, of="hang").count("completed") == 7
    assert pod.executor.room("hang") == 10
