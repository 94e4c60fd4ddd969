import pytest

from sagastream import ChildCancelled, RunFailed


def parked(host, run, times=1):
    def check():
        info = run.info()
        return info.awaiting == ["again"] and sum(entry.kind == "signal" for entry in info.history) == times

    host.until(check)


def test_each_signal_runs_a_refused_step_again_under_a_new_key(app, host, world):
    world.broken.add("a")

    @app.workflow
    async def flow(ctx) -> None:
        await world.step(ctx, "a").retry_on_signal("again")
        raise ValueError

    parked(host, host.connect(app).start(flow, id="r"))
    run = host.restart().run("r")
    run.signal("again")
    parked(host, run, 2)
    assert run.info().status == "waiting"
    world.broken.clear()
    run.signal("again")
    host.status(run, "failed")
    assert (len(set(world.keys)), world.log) == (3, ["+a", "-a"])


def test_the_retries_run_out_and_then_the_fallback_applies(app, host, world):
    world.broken.add("a")

    @app.workflow
    async def flow(ctx) -> list[str]:
        counted = ctx.action(world.do, "a").retry_on_signal("again", max_retries=1).continue_on_failure("counted")
        timed = ctx.action(world.do, "a").retry_on_signal("other", wait="100ms").continue_on_failure("timed")
        return [await counted, await timed]

    run = host.connect(app).start(flow)
    run.signal("again")
    assert host.status(run, "completed").result == ["counted", "timed"]
    assert len(world.keys) == 3


@pytest.mark.parametrize(("only", "parks"), [([LookupError], True), ([OSError], False)])
def test_only_includes_subclasses(app, host, only, parks):
    @app.action
    async def look_up() -> None:
        raise KeyError("k")

    @app.workflow
    async def flow(ctx) -> None:
        await ctx.action(look_up).retry_on_signal("again", only=only)

    assert host.status(host.connect(app).start(flow), "waiting" if parks else "failed").awaiting == ["again"] * parks


def test_when_is_asked_once_for_each_failure(app, host, world):
    world.broken.add("a")
    asked = []

    def first_only(failure):
        asked.append(failure.error.message)
        return len(asked) == 1

    @app.workflow
    async def flow(ctx) -> None:
        await ctx.action(world.do, "a").retry_on_signal("again", when=first_only)

    parked(host, host.connect(app).start(flow, id="r"))
    run = host.restart().run("r")
    run.signal("again")
    with pytest.raises(RunFailed):
        run.result(60)
    assert asked == ["a is broken"] * 2


def test_the_late_success_of_a_replaced_key_is_undone(app, host, world):
    @app.workflow
    async def flow(ctx) -> None:
        await world.step(ctx, "a", world.brief).retry_on_signal("again")

    host.hold(world.brief)
    run = host.connect(app).start(flow)
    parked(host, run)
    run.signal("again")
    parked(host, run, 2)
    host.release(world.brief)
    world.reaches("+a", "+a", "-a", "-a")
    run.signal("again")
    host.status(run, "completed")
    host.until(lambda: not run.info().unresolved)
    assert world.log[4:] == ["+a"]


def test_each_attempt_of_a_child_is_a_new_run(app, host, world):
    world.broken.add("a")

    @app.workflow
    async def child(ctx, name: str) -> str:
        return await ctx.action(world.do, name)

    @app.workflow
    async def flow(ctx) -> str:
        return await ctx.child(child, "a").with_id("try").retry_on_signal("again")

    client = host.connect(app)
    run = client.start(flow)
    parked(host, run)
    world.broken.clear()
    run.signal("again")
    assert run.result(60) == "a"
    assert [(each, client.run(each).info().status) for each in run.info().children] == [
        ("try", "failed"),
        ("try.2", "completed"),
    ]


def test_cancelled_children_and_ones_with_unresolved_steps_are_not_retried(app, host, world):
    world.broken.add("-a")

    @app.workflow
    async def child(ctx) -> None:
        await ctx.signal("go")
        await world.step(ctx, "a")
        raise ValueError("stuck")

    @app.workflow
    async def flow(ctx) -> None:
        try:
            await ctx.child(child).with_id("cancelled").retry_on_signal("again")
        except ChildCancelled:
            await ctx.child(child).with_id("stuck").retry_on_signal("again")

    client = host.connect(app)
    run = client.start(flow)
    client.run("cancelled").cancel()
    host.until(lambda: len(run.info().children) == 2)
    client.run("stuck").signal("go")
    assert host.status(run, "failed").unresolved == ["child"]
