from datetime import timedelta

import pytest
from pydantic import BaseModel

from sagastream import RunClosed, RunNotFound, SignalTimeout


class Approval(BaseModel):
    ok: bool


def test_earlier_signals_wait_in_order_and_are_read_once(app, host):
    @app.workflow
    async def flow(ctx) -> list[int]:
        await ctx.signal("go")
        return [await ctx.signal("n", int) for _ in range(3)]

    run = host.connect(app).start(flow)
    for number in range(4):
        run.signal("n", number)
    assert run.info().awaiting == ["go"]
    run.signal("go")
    assert run.result(60) == [0, 1, 2]
    assert [(entry.name, entry.result) for entry in run.info().history if entry.status == "unread"] == [("n", 3)]


def test_a_signal_that_does_not_fit_is_dead_lettered_and_the_wait_goes_on(app, host):
    @app.workflow
    async def flow(ctx) -> bool:
        return (await ctx.signal("approval", Approval)).ok

    run = host.connect(app).start(flow)
    run.signal("approval", {"ok": "perhaps"}, id="mail")
    assert run.info().status == "waiting"
    ((_, cause),) = host.dead_letters(1)
    assert "ok: Input should be a valid boolean" in cause
    run.signal("approval", Approval(ok=True), id="mail")
    assert run.result(60) is True


def test_a_repeated_signal_id_is_read_once_across_a_restart(app, host):
    @app.workflow
    async def flow(ctx) -> list[str]:
        return [await ctx.signal("s"), await ctx.signal("s")]

    host.connect(app).start(flow, id="r").signal("s", "first", id="one")
    run = host.restart().run("r")
    run.signal("s", "again", id="one")
    run.signal("s", "second", id="two")
    assert run.result(60) == ["first", "second"]
    run.signal("s", "after the end", id="one")
    with pytest.raises(RunClosed):
        run.signal("s", "new", id="three")


def test_calls_on_an_unknown_run_raise(app, host):
    run = host.connect(app).run("nobody")
    for call in (run.info, run.cancel, run.resume, lambda: run.signal("s"), lambda: run.result(60)):
        with pytest.raises(RunNotFound, match="nobody"):
            call()


def test_a_late_signal_does_not_change_the_timeout_branch(app, host):
    @app.workflow
    async def flow(ctx) -> str:
        try:
            answer = await ctx.signal("approval", timeout="200ms")
        except SignalTimeout:
            answer = "timed out"
        await ctx.signal("go")
        return answer

    run = host.connect(app).start(flow, id="r")
    host.until(lambda: run.info().awaiting == ["go"])
    run.signal("approval", "late")
    run = host.restart().run("r")
    run.signal("go")
    assert run.result(60) == "timed out"


def test_a_sleep_outlasts_a_restart(app, host):
    @app.workflow
    async def flow(ctx) -> timedelta:
        before = ctx.now()
        await ctx.sleep("500ms")
        await ctx.sleep(before + timedelta(seconds=1))
        return ctx.now() - before

    host.connect(app).start(flow, id="r")
    assert host.status(host.restart().run("r"), "completed").result >= timedelta(seconds=1)


def test_first_takes_one_and_leaves_the_others(app, host):
    @app.workflow
    async def flow(ctx) -> list:
        timer = await ctx.first(ctx.signal("a"), ctx.sleep("100ms"))
        await ctx.signal("go")
        earliest = await ctx.first(ctx.signal("a"), ctx.signal("b"), ctx.sleep("1h"))
        return [timer, earliest, await ctx.signal("a")]

    run = host.connect(app).start(flow)
    host.until(lambda: run.info().awaiting == ["go"])
    for name in ("b", "a", "go"):
        run.signal(name, name.upper())
    assert run.result(60) == [[1, None], [1, "B"], "A"]


def test_recorded_values_are_computed_once(app, host):
    computed, seen = [], []

    @app.workflow
    async def flow(ctx) -> None:
        seen.append((ctx.side_effect("n", lambda: computed.append(1) or len(computed)), ctx.now(), ctx.uuid()))
        await ctx.signal("go")

    host.connect(app).start(flow, id="r")
    run = host.restart().run("r")
    run.signal("go")
    run.result(60)
    assert len(seen) > 1
    assert (len(set(seen)), len(computed), seen[0][2].version) == (1, 1, 4)


def test_dropping_a_waiting_run_from_memory_records_nothing(app, host, world):
    @app.workflow
    async def flow(ctx) -> None:
        try:
            await ctx.signal("go")
        except Exception:
            await ctx.action(world.do, "except")
        finally:
            await ctx.action(world.do, "finally")

    host.status(host.connect(app).start(flow, id="r"), "waiting")
    run = host.restart().run("r")
    assert (len(run.info().history), world.log) == (2, [])
    run.signal("go")
    run.result(60)
    assert world.log == ["+finally"]
