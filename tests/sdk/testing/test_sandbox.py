import asyncio
import gc
import logging
import random
from datetime import UTC, datetime, timedelta

import pytest

from sagastream import RESULT, App, ResultTimeout, RunFailed, UsageError, current
from sagastream.testing import Sandbox

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


@pytest.fixture
def app():
    return App("shop")


def test_a_mock_gets_the_arguments_and_its_result_is_converted(app):
    @app.action
    async def price(sku: str, *, count: int) -> tuple[str, float]:
        raise AssertionError

    @app.workflow
    async def flow(ctx) -> bool:
        return await ctx.action(price, "mug", count=2) == ("mug", 2.0)

    async def replacement(other_name, count):
        return [other_name, count]

    with Sandbox(app) as box:
        box.mock(price, replacement)
        assert box.start(flow).result()
        assert [call.args for call in box.calls(price)] == [{"sku": "mug", "count": 2}]
        with pytest.raises(UsageError, match="did you mean 'price'"):
            box.mock("prize", replacement)


def test_backoff_doubles_to_a_minute_and_an_undo_has_five_tries(app):
    times = {"step": [], "undo": []}

    def fail(kind: str) -> None:
        times[kind].append((box.now - NOON).total_seconds())
        raise OSError

    @app.action(tries=9)
    def step() -> None:
        fail("step")

    @app.action
    def undo() -> None:
        fail("undo")

    @app.workflow
    async def flow(ctx) -> None:
        await ctx.action(step).compensate_with(undo).compensate_on_failure()

    with Sandbox(app, now=NOON) as box:
        run = box.start(flow)
        box.advance("1h")
        assert times == {"step": [0, 1, 3, 7, 15, 31, 63, 123, 183], "undo": [183, 184, 186, 190, 198]}
        assert run.info().unresolved == ["step"]


def test_the_later_try_decides_when_an_earlier_one_reports_failure_late(app):
    @app.action(tries=2, timeout="10s")
    async def charge() -> int:
        if current().attempt == 1:
            raise OSError
        return 2

    @app.workflow
    async def flow(ctx) -> int:
        return await ctx.action(charge)

    with Sandbox(app) as box:
        box.hold(charge)
        run = box.start(flow)
        box.advance("12s")
        box.release(charge)
        assert (run.result(), run.info().unresolved) == (2, [])


def test_a_restart_delivers_a_running_action_again_with_its_key_and_undoes_it_once(app):
    @app.action
    async def charge() -> str:
        return "r1"

    @app.action
    async def refund(receipt: str) -> None: ...

    @app.workflow(timeout="1m")
    async def flow(ctx) -> None:
        await ctx.action(charge).compensate_with(refund, RESULT)

    with Sandbox(app) as box:
        box.hold(charge)
        run = box.start(flow)
        box.restart()
        box.advance("1m")
        assert run.info().status == "compensating"
        box.release(charge)
        first, second = box.calls(charge)
        assert (run.info().status, first == second, len(box.calls(refund))) == ("expired", True, 1)


def test_a_parked_run_says_what_it_awaits(app):
    @app.workflow
    async def flow(ctx) -> None:
        await ctx.signal("approval")

    with Sandbox(app) as box, pytest.raises(ResultTimeout, match="it awaits signal approval"):
        box.start(flow).result()


def test_code_that_is_not_deterministic_is_caught(app):
    flips = random.Random(1)

    @app.workflow
    async def flow(ctx) -> None:
        await ctx.signal(f"coin-{flips.random()}", timeout=1)

    with Sandbox(app) as box:
        run = box.start(flow)
        box.advance(1)
        with pytest.raises(ResultTimeout, match=r"blocked.*step 1 was recorded as signal coin"):
            run.result()


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ("returns", "now returns"),
        ("raises", "now raises KeyError"),
        ("retyped", "doesn't fit"),
        ("gone", "no workflow"),
    ],
)
def test_a_bad_deploy_blocks_a_run_and_undoes_nothing(change, why):
    def build(change):
        app = App("shop")

        result = int if change == "retyped" else str

        @app.action
        async def step() -> result:
            return "text"

        @app.workflow(name="other" if change == "gone" else "flow")
        async def flow(ctx) -> str:
            await ctx.action(step).compensate_with(step)
            if change == "raises":
                raise KeyError
            return "early" if change == "returns" else await ctx.signal("go")

        return app

    with Sandbox(build(None)) as box:
        run = box.start("flow")
        box.restart(build(change))
        run.signal("go", "done")
        assert (run.info().status, why in run.info().error.message) == ("blocked", True)
        box.restart(build(None))
        assert (run.result(), len(box.calls("step"))) == ("done", 1)


def test_the_log_is_silent_during_replay_and_finally_runs_once(app, caplog):
    @app.action
    async def tidy() -> None: ...

    @app.workflow
    async def flow(ctx) -> None:
        ctx.log.info("before")
        try:
            await ctx.sleep("1h")
        finally:
            ctx.log.info("finally")
            await ctx.action(tidy)

    with caplog.at_level(logging.INFO, "sagastream.workflow"), Sandbox(app) as box:
        box.start(flow, id="r")
        box.restart()
        gc.collect()
        box.advance("1h")
        assert len(box.calls(tidy)) == 1
    logged = [record for record in caplog.records if record.name == "sagastream.workflow"]
    assert [(record.message, record.run_id) for record in logged] == [("before", "r"), ("finally", "r")]


def test_a_side_effect_keeps_its_type_and_its_failure(app):
    attempts = []

    def unlucky():
        attempts.append(1)
        raise OSError("once")

    @app.workflow
    async def flow(ctx) -> list[str]:
        seen = [repr(ctx.side_effect("span", lambda: timedelta(days=2)))]
        try:
            ctx.side_effect("unlucky", unlucky)
        except Exception as error:
            seen.append(str(error))
        await ctx.sleep(0)
        return seen

    with Sandbox(app) as box:
        assert box.start(flow).result() == ["datetime.timedelta(days=2)", "unlucky failed: OSError: once"]
    assert attempts == [1]


def test_a_listeners_error_fails_the_test(app):
    @app.on("run.completed")
    def broken(event):
        raise KeyError(event.key)

    @app.workflow
    async def flow(ctx) -> None: ...

    with Sandbox(app) as box, pytest.raises(KeyError, match="r1"):
        box.start(flow, id="r1")


def test_it_works_inside_an_event_loop(app):
    @app.action
    async def pause() -> str:
        return await asyncio.sleep(0.01, "woke")

    @app.workflow
    async def flow(ctx) -> str:
        return await ctx.action(pause)

    async def main():
        with Sandbox(app) as box:
            return await asyncio.sleep(0, box.start(flow).result())

    assert asyncio.run(main()) == "woke"


def test_at_the_history_limit_a_run_fails_and_still_rolls_back(app, monkeypatch, caplog):
    monkeypatch.setenv("SAGASTREAM_MAX_HISTORY", "30")

    @app.action
    async def step() -> None: ...

    @app.workflow
    async def flow(ctx) -> None:
        await ctx.action(step).compensate_with(step)
        while True:
            try:
                ctx.now()
            except Exception:
                continue

    with Sandbox(app) as box:
        with pytest.raises(RunFailed, match=r"31 is over the limit of 30 \(SAGASTREAM_MAX_HISTORY\)"):
            box.start(flow).result()
        assert len(box.calls(step)) == 2
    assert "continue_as_new" in caplog.text


def test_arguments_that_differ_between_replays_are_caught(app):
    numbers = random.Random(1)

    @app.action
    async def charge(reference: float) -> None: ...

    @app.workflow
    async def flow(ctx) -> None:
        await ctx.action(charge, numbers.random())

    with Sandbox(app) as box, pytest.raises(ResultTimeout, match=r"step 1 \(action charge\).*other arguments"):
        box.start(flow).result()


def test_a_sleep_that_loses_a_race_keeps_its_deadline(app):
    @app.workflow
    async def flow(ctx) -> datetime:
        deadline = ctx.sleep("1h")
        while (await ctx.first(ctx.signal("ping"), deadline))[0] == 0:
            pass
        return ctx.now()

    with Sandbox(app, now=NOON) as box:
        run = box.start(flow)
        box.advance("40m")
        run.signal("ping")
        box.advance("40m")
        assert run.result() == NOON + timedelta(hours=1)


def test_a_forgotten_await_stops_the_run_before_its_next_step(app):
    @app.action
    async def step(name: str) -> None: ...

    @app.workflow
    async def flow(ctx) -> None:
        ctx.action(step, "charge")
        await ctx.action(step, "ship")

    with Sandbox(app) as box:
        assert "never awaited" in box.start(flow).info().error.message
        assert box.calls(step) == []


def test_a_when_that_spins_is_asked_again_after_resume(app, monkeypatch):
    monkeypatch.setenv("SAGASTREAM_SPIN_TIMEOUT", "250ms")
    spin = [True]

    def when(failure):
        while spin:
            pass
        return True

    @app.action
    async def charge() -> None:
        raise OSError

    @app.workflow
    async def flow(ctx) -> None:
        await ctx.action(charge).retry_on_signal("again", when=when)

    with Sandbox(app) as box:
        run = box.start(flow)
        assert run.info().status == "blocked"
        spin.clear()
        run.resume()
        assert run.info().awaiting == ["again"]


def test_large_results_are_committed_a_part_at_a_time(app):
    @app.action
    async def export() -> str:
        return "x" * 500_000

    @app.workflow
    async def flow(ctx) -> int:
        return len(await ctx.action(export))

    with Sandbox(app) as box:
        box.hold(export)
        runs = box.start_many(flow, [()] * 150)
        before = box._pod.stats.commits
        box.release(export)
        assert box._pod.stats.commits - before == 3
        assert {run.result() for run in runs} == {500_000}


def wrong_amount(cents):
    assert cents == 6, "wrong amount"


async def wrong_amount_in_a_task(cents):
    async def check():
        wrong_amount(cents)

    async with asyncio.TaskGroup() as group:
        group.create_task(check())


@pytest.mark.parametrize("connection", ["direct", "kafka"])
@pytest.mark.parametrize(
    ("mock", "verdict"),
    [
        (wrong_amount, AssertionError),
        (wrong_amount_in_a_task, AssertionError),
        (lambda cents: pytest.fail("wrong amount"), pytest.fail.Exception),
        (lambda cents: pytest.skip("wrong amount"), pytest.skip.Exception),
    ],
)
def test_a_check_that_fails_in_a_mock_fails_the_test_though_the_workflow_goes_on(app, connection, mock, verdict):
    @app.action(connection=connection)
    def charge(cents: int) -> None: ...

    @app.workflow
    async def flow(ctx) -> None:
        await ctx.action(charge, 5).continue_on_failure()

    with Sandbox(app) as box:
        box.mock(charge, mock)
        with pytest.raises(verdict, match="wrong amount"):
            box.start(flow)


def test_other_errors_of_mocks_and_the_asserts_of_real_actions_only_fail_their_step(app):
    @app.action
    def charge(cents: int) -> None:
        wrong_amount(cents)

    @app.workflow
    async def flow(ctx) -> None:
        await ctx.action(charge, 5)

    with Sandbox(app) as box:
        assert box.start(flow).info().error.type == "AssertionError"
        box.mock(charge, lambda cents: 1 / 0)
        assert box.start(flow).info().error.type == "ZeroDivisionError"


def test_an_async_listener_may_start_a_run_with_async_actions(app):
    @app.action
    async def page() -> None: ...

    @app.workflow
    async def alert(ctx) -> None:
        await ctx.action(page)

    @app.workflow
    async def flow(ctx) -> None:
        raise ValueError

    @app.on("run.failed")
    async def escalate(event):
        box.start(alert, id="alert")

    with Sandbox(app) as box:
        box.start(flow)
        assert box.run("alert").info().status == "completed"
