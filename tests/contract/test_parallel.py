from sagastream import RESULT, ActionFailed, ChildFailed


def test_results_come_in_declared_order(app, host, world):
    @app.workflow
    async def double(ctx, text: str) -> str:
        return text * 2

    @app.workflow
    async def flow(ctx) -> tuple[str, ...]:
        return await ctx.parallel(ctx.action(world.slow, "a"), ctx.child(double, "b"), ctx.action(world.do, "c"))

    host.hold(world.slow)
    run = host.connect(app).start(flow)
    host.until(lambda: len(world.log) == 2)
    host.release(world.slow)
    assert run.result(60) == ("a", "bb", "c")


def test_a_failed_block_settles_and_undoes_its_successes_before_it_raises(app, host, world):
    world.broken.add("c")

    @app.action(tries=9, backoff="1h")
    async def hopeless() -> None:
        raise OSError

    @app.workflow
    async def flow(ctx) -> str:
        await world.step(ctx, "before")
        try:
            await ctx.parallel(world.step(ctx, "a", world.slow), ctx.action(hopeless), world.step(ctx, "c"))
        except ActionFailed as failed:
            await world.step(ctx, "after")
            return failed.error.message
        return ""

    host.hold(world.slow)
    run = host.connect(app).start(flow)
    host.until(lambda: any(entry.error and entry.name == "do" for entry in run.info().history))
    assert world.log == ["+before", "+a"]
    host.release(world.slow)
    assert run.result(60) == "c is broken"
    assert world.log == ["+before", "+a", "-a", "+after"]


def test_without_fail_fast_the_others_run_to_their_end(app, host, world):
    world.broken.add("a")

    @app.workflow(close_policy="cancel")
    async def patient(ctx) -> str:
        await ctx.signal("go")
        return await ctx.action(world.do, "b")

    @app.workflow
    async def flow(ctx) -> None:
        child = ctx.child(patient).with_id("b").compensate_with(world.undo, RESULT)
        await ctx.parallel(world.step(ctx, "a"), child, fail_fast=False)

    client = host.connect(app)
    run = client.start(flow)
    host.until(lambda: any(entry.error for entry in run.info().history))
    client.run("b").signal("go")
    assert host.status(run, "failed").error.message == "a is broken"
    assert world.log == ["+b", "-b"]


def test_fail_fast_closes_sibling_children_under_their_policy(app, host, world):
    @app.workflow
    async def sibling(ctx, name: str) -> None:
        await world.step(ctx, name)
        await ctx.signal("never")

    @app.workflow
    async def failing(ctx) -> None:
        raise ValueError(await ctx.signal("fail"))

    @app.workflow
    async def flow(ctx) -> list[str]:
        siblings = [ctx.child(sibling, name).with_id(name).close_policy(name) for name in ("abandon", "cancel")]
        try:
            await ctx.parallel(*siblings, ctx.child(failing).with_id("failing"))
        except ChildFailed:
            return ctx.side_effect("log", lambda: sorted(world.log))
        return []

    client = host.connect(app)
    run = client.start(flow)
    host.until(lambda: len(world.log) == 2)
    client.run("failing").signal("fail", "now")
    assert run.result(60) == ["+abandon", "+cancel", "-cancel"]
    assert client.run("cancel").info().status == "cancelled"
    host.status(client.run("abandon"), "waiting")


def test_a_block_is_undone_as_one_level(app, host, world):
    @app.workflow
    async def flow(ctx) -> None:
        await world.step(ctx, "a")
        await ctx.parallel(*(ctx.action(world.do, name).compensate_with(world.slow_undo, RESULT) for name in "bcd"))
        raise ValueError

    host.hold(world.slow_undo)
    run = host.connect(app).start(flow)
    host.until(lambda: len(world.log) == 7)
    assert sorted(world.log[4:]) == ["-b", "-c", "-d"]
    host.release(world.slow_undo)
    host.status(run, "failed")
    assert world.log[7:] == ["-a"]
