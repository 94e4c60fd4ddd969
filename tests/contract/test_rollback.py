import pytest

from sagastream import RESULT, RunCancelled, RunExpired, RunFailed


def test_a_failure_undoes_the_steps_latest_first(app, host, world):
    world.broken.add("c")

    @app.workflow
    async def flow(ctx) -> None:
        for name in "abc":
            await world.step(ctx, name)

    run = host.connect(app).start(flow)
    with pytest.raises(RunFailed, match="c is broken") as failed:
        run.result(60)
    assert (failed.value.error.type, failed.value.error.step) == ("PermanentError", "do")
    assert world.log == ["+a", "+b", "-b", "-a"]
    events = host.events(run.id)
    undo = ["compensation.started", "compensation.completed"]
    steps = ["action.completed", "action.completed", "action.failed"]
    assert [event.type for event in events] == ["run.started", *steps, *undo, *undo, "run.failed"]
    assert [event.seq for event in events] == list(range(1, 10))


def test_a_second_cancel_does_not_interrupt_a_rollback(app, host, world):
    @app.workflow
    async def flow(ctx) -> None:
        await world.step(ctx, "a")
        await ctx.action(world.do, "b").compensate_with(world.slow_undo, RESULT)
        await ctx.signal("never")

    host.hold(world.slow_undo)
    run = host.connect(app).start(flow)
    host.status(run, "waiting")
    assert run.compensate("fraud")
    world.reaches("+a", "+b", "-b")
    assert (run.compensate(), run.cancel(), run.info().status) == (False, False, "compensating")
    host.release(world.slow_undo)
    with pytest.raises(RunCancelled, match="fraud"):
        run.result(60)
    assert world.log == ["+a", "+b", "-b", "-a"]


def test_a_step_in_flight_settles_and_is_undone_first(app, host, world):
    @app.workflow
    async def flow(ctx) -> None:
        await world.step(ctx, "a")
        await world.step(ctx, "b", world.slow)
        await world.step(ctx, "c")

    host.hold(world.slow)
    run = host.connect(app).start(flow)
    world.reaches("+a", "+b")
    run.compensate()
    assert (run.info().status, world.log) == ("compensating", ["+a", "+b"])
    host.release(world.slow)
    assert host.status(run, "cancelled").unresolved == []
    assert world.log == ["+a", "+b", "-b", "-a"]


def test_a_plain_cancel_leaves_everything_applied(app, host, world):
    @app.workflow
    async def flow(ctx) -> None:
        await world.step(ctx, "a")
        await world.step(ctx, "b", world.slow)

    host.hold(world.slow)
    run = host.connect(app).start(flow)
    world.reaches("+a", "+b")
    run.cancel()
    assert run.info().status == "cancelled"
    host.release(world.slow)
    host.until(lambda: not run.info().unresolved)
    assert [entry.effect for entry in run.info().history[1:]] == ["applied", "applied"]
    assert world.log == ["+a", "+b"]


def test_a_run_past_its_timeout_rolls_back(app, host, world):
    @app.workflow(timeout="2s")
    async def flow(ctx) -> None:
        await world.step(ctx, "a")
        await ctx.signal("never")

    run = host.connect(app).start(flow)
    host.status(run, "expired")
    with pytest.raises(RunExpired):
        run.result()
    assert world.log == ["+a", "-a"]


def test_a_failed_undo_halts_the_rollback_until_resume(app, host, world):
    world.broken |= {"d", "-b"}

    @app.workflow
    async def flow(ctx) -> None:
        for name in "abcd":
            await world.step(ctx, name)

    client = host.connect(app)
    run = client.start(flow)
    info = host.status(run, "failed")
    assert (info.error.message, info.unresolved, world.log[3:]) == ("d is broken", ["do", "do"], ["-c"])
    assert host.until(lambda: [each.id for each in client.runs(unresolved=True)]) == [run.id]

    world.broken.clear()
    assert run.resume()
    world.reaches("+a", "+b", "+c", "-c", "-b", "-a")
    host.until(lambda: not run.info().unresolved and not client.runs(unresolved=True))
    assert [event.type for event in host.events(run.id)].count("run.failed") == 1


@pytest.mark.parametrize("where", ["step", "group"])
def test_under_continue_the_other_undos_go_on(app, host, world, where):
    world.broken |= {"c", "-b"}

    @app.workflow
    async def flow(ctx) -> None:
        await world.step(ctx, "a")
        with ctx.saga(on_compensation_failure="continue" if where == "group" else "stop"):
            step = world.step(ctx, "b", world.slow)
            await (step.on_compensation_failure("continue") if where == "step" else step)
        await world.step(ctx, "c")

    run = host.connect(app).start(flow)
    assert (host.status(run, "failed").unresolved, world.log) == (["slow"], ["+a", "+b", "-a"])
    run.resolve("slow", "refunded by phone")
    run.resume()
    info = run.info()
    assert (info.unresolved, info.history[2].note, world.log) == ([], "refunded by phone", ["+a", "+b", "-a"])


def test_compensate_on_failure_undoes_a_failed_step_without_a_result(app, host, world):
    world.broken.add("a")

    @app.workflow
    async def flow(ctx) -> None:
        await world.step(ctx, "a").compensate_on_failure()

    assert host.status(host.connect(app).start(flow), "failed").unresolved == []
    assert world.log == ["-None"]


def test_a_success_after_a_blind_undo_is_undone_again_with_its_result(app, host, world):
    @app.workflow
    async def flow(ctx) -> None:
        await world.step(ctx, "a", world.brief).compensate_on_failure()

    host.hold(world.brief)
    run = host.connect(app).start(flow)
    assert (host.status(run, "failed").unresolved, world.log) == (["brief"], ["+a", "-None"])
    host.release(world.brief)
    world.reaches("+a", "-None", "-a")
    host.until(lambda: not run.info().unresolved)


def test_a_group_can_be_undone_as_one_level(app, host, world):
    @app.workflow
    async def flow(ctx) -> None:
        await world.step(ctx, "a")
        with ctx.saga(compensate_in_parallel=True):
            for name in "bc":
                await ctx.action(world.do, name).compensate_with(world.slow_undo, RESULT)
        raise ValueError

    host.hold(world.slow_undo)
    run = host.connect(app).start(flow)
    host.until(lambda: len(world.log) == 5)
    assert sorted(world.log[3:]) == ["-b", "-c"]
    host.release(world.slow_undo)
    host.status(run, "failed")
    assert world.log[5:] == ["-a"]


def test_a_long_history_is_undone_whole_after_a_restart(app, host, world):
    names = [str(number) for number in range(30)]

    @app.workflow
    async def flow(ctx) -> None:
        for name in names:
            await world.step(ctx, name)
        await ctx.signal("never")

    host.status(host.connect(app).start(flow, id="r"), "waiting")
    run = host.restart().run("r")
    run.compensate()
    host.status(run, "cancelled")
    assert world.log[30:] == [f"-{name}" for name in reversed(names)]


def test_a_nested_group_that_begins_at_the_same_step_is_a_level_of_its_own(app, host, world):
    @app.workflow
    async def flow(ctx) -> None:
        with ctx.saga(compensate_in_parallel=True):
            with ctx.saga(compensate_in_parallel=False):
                await ctx.parallel(world.step(ctx, "a"))
            await ctx.action(world.do, "b").compensate_with(world.slow_undo, RESULT)
        raise ValueError

    host.hold(world.slow_undo)
    run = host.connect(app).start(flow)
    world.reaches("+a", "+b", "-b")
    assert [entry.kind for entry in run.info().history].count("compensation") == 1
    host.release(world.slow_undo)
    world.reaches("+a", "+b", "-b", "-a")
