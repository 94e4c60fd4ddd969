import pytest

from sagastream import RESULT, App, ChildCancelled, ChildExpired, ChildFailed, RunFailed, current


def test_a_child_gives_its_result_and_is_a_run_of_its_own(app, host):
    @app.workflow
    async def child(ctx, value: int | None) -> int | None:
        return value

    @app.workflow
    async def parent(ctx) -> list[int | None]:
        handle = await ctx.child(child, 7).start()
        return [await ctx.child(child, 0), await ctx.child(child, value=None), await handle, len(handle.id) > 0]

    client = host.connect(app)
    run = client.start(parent)
    assert run.result(60) == [0, None, 7, 1]
    infos = [client.run(each).info() for each in run.info().children]
    assert [(info.workflow, info.parent, info.result) for info in infos] == [("child", run.id, n) for n in (7, 0, None)]
    kinds = [event.type for event in host.events(run.id)]
    assert (kinds.count("child.started"), kinds.count("child.completed")) == (3, 3)


def test_a_child_inherits_the_tenant_and_nothing_else(app, host):
    @app.action
    async def tenant() -> str | None:
        return current().tenant

    @app.workflow(version=3, tags={"a": "definition", "b": "definition", "c": "definition"})
    async def child(ctx) -> str | None:
        ctx.tag("c", "own")
        await ctx.signal("go")
        return await ctx.action(tenant)

    @app.workflow(version=9, timeout="1s", tags={"team": "parent"})
    async def parent(ctx) -> None:
        await ctx.child(child).with_id("kid").with_tags({"b": 2, "c": "call"})

    client = host.connect(app)
    host.status(client.start(parent, tenant="acme"), "expired")
    client.run("kid").signal("go")
    info = host.status(client.run("kid"), "completed")
    assert (info.result, info.version, info.tags) == ("acme", 3, {"a": "definition", "b": "2", "c": "own"})


def test_connection_and_queue_resolve_one_field_at_a_time(app, host):
    @app.action
    async def plain() -> None: ...

    @app.action(queue="own")
    async def routed() -> None: ...

    @app.workflow(queue="childs")
    async def with_queue(ctx) -> None:
        await ctx.action(plain).compensate_with(routed)
        raise ValueError

    @app.workflow(connection="direct")
    async def with_connection(ctx) -> None:
        await ctx.action(plain)

    @app.workflow
    async def with_neither(ctx) -> None:
        await ctx.action(plain)

    @app.workflow(connection="kafka", queue="parents")
    async def parent(ctx) -> None:
        for child in (with_queue, with_connection, with_neither):
            await ctx.child(child).continue_on_failure()

    host.connect(app).start(parent).result(60)
    counts = {queue: len(host.records(f"tasks.{queue}")) for queue in ("childs", "own", "parents", "default")}
    assert counts == {"childs": 1, "own": 1, "parents": 1, "default": 0}


def test_a_childs_timeout_is_its_calls_else_its_definitions_else_the_apps(app_name, host):
    app = App(app_name, timeout="300ms")

    @app.workflow
    async def by_app(ctx) -> None:
        await ctx.signal("never")

    @app.workflow(timeout="1h")
    async def by_definition(ctx) -> str:
        await ctx.sleep("1s")
        return "slept"

    @app.workflow(timeout="1h")
    async def parent(ctx) -> list[str]:
        outcomes = []
        for step in (ctx.child(by_app), ctx.child(by_definition), ctx.child(by_definition).expires_in("50ms")):
            try:
                outcomes.append(await step)
            except ChildExpired:
                outcomes.append("expired")
        return outcomes

    assert host.status(host.connect(app).start(parent), "completed").result == ["expired", "slept", "expired"]


def test_a_taken_id_fails_the_step_and_leaves_the_other_run_alone(app, host):
    @app.workflow(close_policy="cancel")
    async def child(ctx) -> None:
        await ctx.signal("never")

    @app.workflow
    async def parent(ctx) -> None:
        await ctx.child(child).with_id("taken")

    client = host.connect(app)
    other = client.start(child, id="taken")
    info = host.status(client.start(parent), "failed")
    assert ("taken by another run" in info.error.message, info.children) == (True, [])
    assert other.info().status == "waiting"


def test_continue_on_failure_does_not_cover_a_cancelled_child(app, host, world):
    @app.workflow
    async def child(ctx, fail: bool) -> str:
        await world.step(ctx, f"child {fail}")
        if fail:
            raise ValueError
        return await ctx.signal("never")

    @app.workflow
    async def parent(ctx) -> None:
        assert await ctx.child(child, True).continue_on_failure().compensate_with(world.undo, "failed child") is None
        await world.step(ctx, "parent")
        try:
            await ctx.child(child, False).with_id("kid").continue_on_failure()
        except ChildCancelled as cancelled:
            raise ValueError(cancelled.error.message) from None

    client = host.connect(app)
    run = client.start(parent)
    host.until(lambda: len(world.log) == 4)
    client.run("kid").compensate("not needed")
    assert host.status(run, "failed").error.message == "not needed"
    assert world.log == ["+child True", "-child True", "+parent", "+child False", "-child False", "-parent"]


def test_a_completed_childs_undo_joins_the_stack_at_its_place(app, host, world):
    @app.workflow
    async def child(ctx) -> str:
        return await world.step(ctx, "inner") and "child"

    @app.workflow
    async def parent(ctx) -> None:
        await world.step(ctx, "a")
        handle = await ctx.child(child).compensate_with(world.undo, RESULT).start()
        await handle
        await world.step(ctx, "b")
        raise ValueError

    host.status(host.connect(app).start(parent), "failed")
    assert world.log == ["+a", "+inner", "+b", "-b", "-child", "-a"]


def test_a_parent_lists_a_child_with_unresolved_steps_and_resumes_it(app, host, world):
    world.broken |= {"-a", "b"}

    @app.workflow
    async def child(ctx) -> None:
        await world.step(ctx, "a")
        await world.step(ctx, "b")

    @app.workflow
    async def middle(ctx) -> None:
        await ctx.child(child)

    @app.workflow
    async def parent(ctx) -> None:
        await ctx.child(middle)

    run = host.connect(app).start(parent)
    assert host.status(run, "failed").unresolved == ["middle"]
    world.broken.clear()
    run.resume()
    host.until(lambda: not run.info().unresolved)
    assert world.log == ["+a", "-a"]


@pytest.mark.parametrize("ending", ["complete", "fail", "compensate", "cancel"])
def test_close_policies_apply_down_the_tree(app, host, world, ending):
    @app.workflow
    async def leaf(ctx, name: str) -> None:
        await world.step(ctx, name)
        await ctx.signal("never")

    @app.workflow
    async def branch(ctx, policy: str) -> None:
        await ctx.child(leaf, policy).with_id(f"{policy}-leaf").close_policy("cancel")

    @app.workflow
    async def root(ctx) -> None:
        for policy in ("abandon", "cancel", "fail"):
            await ctx.child(branch, policy).with_id(policy).close_policy(policy).start()
        if await ctx.signal("end") == "fail":
            raise ValueError

    client = host.connect(app)
    run = client.start(root)
    host.until(lambda: len(world.log) == 3)
    getattr(run, ending, lambda: run.signal("end", ending))()
    expected = {"cancel": "cancelled", "cancel-leaf": "cancelled", "fail": "failed", "fail-leaf": "cancelled"}
    for run_id, status in {**expected, "abandon": "running", "abandon-leaf": "waiting"}.items():
        host.status(client.run(run_id), status)
    assert sorted(world.log[3:]) == (["-fail"] if ending == "cancel" else ["-cancel", "-fail"])
    assert [event.type for event in host.events(run.id)].count("child.closed") == 2


def test_the_default_close_policy_is_the_definitions_else_the_apps(app_name, host):
    app = App(app_name, close_policy="fail")

    @app.workflow
    async def by_app(ctx) -> None:
        await ctx.signal("never")

    @app.workflow(close_policy="cancel")
    async def by_definition(ctx) -> None:
        await ctx.signal("never")

    @app.workflow
    async def parent(ctx) -> list[str]:
        return [(await ctx.child(each).start()).id for each in (by_app, by_definition)]

    client = host.connect(app)
    first, second = client.start(parent).result(60)
    assert host.status(client.run(first), "failed").error.type == "ParentClosed"
    host.status(client.run(second), "cancelled")


def test_a_parent_waits_for_closed_children_before_its_own_undos(app, host, world):
    @app.workflow(close_policy="cancel")
    async def child(ctx) -> str:
        await world.step(ctx, "inner", world.slow)
        return "child"

    @app.workflow
    async def parent(ctx) -> None:
        await world.step(ctx, "a")
        await ctx.child(child).with_id("kid").compensate_with(world.undo, RESULT)
        await ctx.child(child)

    host.hold(world.slow)
    client = host.connect(app)
    run = client.start(parent)
    world.reaches("+a", "+inner")
    run.compensate()
    host.status(client.run("kid"), "compensating")
    host.release(world.slow)
    assert host.status(run, "cancelled").children == ["kid"]
    assert world.log == ["+a", "+inner", "-inner", "-a"]


def test_a_child_that_completes_before_the_close_arrives_is_undone_by_its_parent(app, host, world):
    @app.workflow(close_policy="cancel")
    async def child(ctx) -> str:
        return "child"

    @app.workflow
    async def parent(ctx) -> None:
        # The close follows the start on the child's partition, so the child has ended by the time that it comes.
        await ctx.child(child).compensate_with(world.undo, RESULT).start()
        raise ValueError

    client = host.connect(app)
    info = host.status(client.start(parent), "failed")
    assert (client.run(info.children[0]).info().status, world.log, info.unresolved) == ("completed", ["-child"], [])


def test_an_abandoned_child_is_listed_and_then_undone_as_a_late_success(app, host, world):
    @app.workflow
    async def child(ctx) -> str:
        return await ctx.signal("go")

    @app.workflow
    async def parent(ctx) -> None:
        await ctx.child(child).with_id("undone").compensate_with(world.undo, RESULT).start()
        await ctx.child(child).with_id("free").start()
        raise ValueError

    client = host.connect(app)
    run = client.start(parent)
    assert host.status(run, "failed").unresolved == ["child"]
    for name in ("free", "undone"):
        client.run(name).signal("go", name)
    host.until(lambda: not run.info().unresolved)
    assert world.log == ["-undone"]


def test_an_abandoned_child_outlives_a_parent_that_returns_at_once(app, host, world):
    @app.workflow
    async def child(ctx) -> str:
        return await world.step(ctx, "a")

    @app.workflow
    async def parent(ctx) -> str:
        return (await ctx.child(child).compensate_with(world.undo, "child").start()).id

    client = host.connect(app)
    assert client.run(client.start(parent).result(60)).result(60) == "a"
    assert world.log == ["+a"]


def test_first_can_race_a_child_against_a_timer(app, host):
    @app.workflow
    async def child(ctx) -> str:
        return await ctx.signal("go")

    @app.workflow
    async def parent(ctx) -> list:
        handle = await ctx.child(child).with_id("kid").start()
        timer = await ctx.first(handle, ctx.sleep("50ms"))
        return [timer, await ctx.first(ctx.signal("never"), handle), await handle]

    client = host.connect(app)
    run = client.start(parent)
    host.until(lambda: run.info().awaiting == ["never"])
    client.run("kid").signal("go", "done")
    assert run.result(60) == [[1, None], [1, "done"], "done"]


def test_arguments_past_the_limit_give_a_catchable_error(app, host):
    @app.action
    async def big() -> str:
        return "x" * 400_000

    @app.workflow
    async def child(ctx, parts: list[str]) -> None: ...

    @app.workflow
    async def parent(ctx) -> str:
        parts = [await ctx.action(big) for _ in range(5)]
        try:
            await ctx.child(child, parts)
        except ChildFailed as failed:
            return str(failed)
        return ""

    assert "2000026 is over the limit of 524288 (SAGASTREAM_MAX_PAYLOAD_BYTES)" in host.connect(app).start(
        parent
    ).result(60)


def test_children_nest_only_so_deep(app, host, monkeypatch):
    monkeypatch.setenv("SAGASTREAM_MAX_CHILD_DEPTH", "3")

    @app.workflow
    async def nest(ctx) -> None:
        await ctx.child(nest)

    with pytest.raises(RunFailed, match="4 is over the limit of 3"):
        host.connect(app).start(nest).result(60)
