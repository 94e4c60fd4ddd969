import pytest

from sagastream import App, InvalidInput, LimitExceeded, NotDeployed, RunConflict, current


def test_the_same_id_and_arguments_give_the_existing_run(app, host, world):
    @app.workflow
    async def flow(ctx, name: str, extra: dict[str, int]) -> str:
        return await ctx.action(world.do, name)

    client = host.connect(app)
    assert client.start(flow, "a", {"x": 1, "y": 2}, id="r").result(60) == "a"
    assert client.start("flow", args={"extra": {"y": 2, "x": 1}, "name": "a"}, id="r").result(60) == "a"
    with pytest.raises(RunConflict):
        client.start(flow, "b", {}, id="r")
    assert world.log == ["+a"]


def test_bad_starts_are_refused_with_their_cause(app, host):
    @app.workflow
    async def checkout(ctx, count: int, note: str = "") -> None: ...

    client = host.connect(app)
    with pytest.raises(NotDeployed, match="did you mean 'checkout'"):
        client.start("chekout", 1)
    with pytest.raises(InvalidInput, match="count: Input should be a valid integer"):
        client.start(checkout, "many")
    with pytest.raises(InvalidInput, match="missing count"):
        client.start(checkout)
    with pytest.raises(LimitExceeded, match="SAGASTREAM_MAX_PAYLOAD_BYTES"):
        client.start(checkout, 1, "x" * 600_000)
    assert client.runs() == []


def test_a_batch_gives_a_handle_for_each_run(app, host):
    @app.workflow
    async def square(ctx, number: int) -> int:
        return number * number

    runs = host.connect(app).start_many(square, [(number,) for number in range(200)])
    assert [run.result(60) for run in runs] == [number * number for number in range(200)]


def test_a_delayed_start_is_pending_and_takes_signals(app, host):
    @app.workflow(timeout="1s")
    async def flow(ctx) -> str:
        return await ctx.signal("s")

    run = host.connect(app).start(flow, delay="2s")
    run.signal("s", "early")
    assert (run.info().status, [event.type for event in host.events(run.id)]) == ("pending", ["signal.received"])
    assert host.status(run, "completed").result == "early"


def test_runs_are_searched_newest_first(app, host):
    @app.workflow(tags={"team": "payments"})
    async def flow(ctx, wait: bool) -> None:
        ctx.tag("waits", wait)
        if wait:
            await ctx.signal("approval")

    client = host.connect(app)
    for number in range(3):
        client.start(flow, number > 0, id=f"r{number}", tags={"n": number}, tenant=f"t{number % 2}")
        host.advance("5ms")

    def found(**filters):
        return [run.id for run in client.runs(**filters)]

    host.until(lambda: found(workflow=flow, tags={"team": "payments"}) == ["r2", "r1", "r0"])
    assert found(status="completed") == found(tags={"waits": False, "n": 0}) == ["r0"]
    assert found(awaiting="approval") == ["r2", "r1"]
    assert (found(tenant="t1"), found(limit=1)) == (["r1"], ["r2"])
    middle = client.run("r1").info().started_at
    assert (found(before=middle), found(after=middle)[0]) == (["r0"], "r2")


def test_a_run_keeps_its_version_until_it_continues_as_new(app, host):
    def version(app, number):
        @app.workflow(name="flow", version=number)
        async def flow(ctx, seen: list[int]) -> list[int]:
            if await ctx.signal("next") == "again":
                ctx.continue_as_new([*seen, ctx.version])
            return [*seen, number]

    version(app, 1)
    deployed = App(app.name)
    version(deployed, 1)
    version(deployed, 2)
    host.connect(app).start("flow", [], id="old")
    client = host.restart(deployed)
    assert (client.start("flow", []).info().version, client.start("flow", [], version=1).info().version) == (2, 1)
    run = client.run("old")
    run.signal("next", "again")
    run.signal("next", "stop")
    assert host.status(run, "completed").result == [1, 2]


def test_continue_as_new_carries_tags_signals_and_unsettled_steps(app, host, world):
    @app.workflow(close_policy="cancel")
    async def child(ctx) -> None:
        await ctx.signal("never")

    @app.workflow
    async def flow(ctx, lap: int) -> None:
        await world.step(ctx, "lap")
        if lap:
            raise ValueError(await ctx.signal("early"))
        ctx.tag("from", "first lap")
        await ctx.child(child).with_id("kid").start()
        await world.step(ctx, "slow", world.brief).continue_on_failure()
        await ctx.signal("go")
        ctx.continue_as_new(lap=1)

    host.hold(world.brief)
    client = host.connect(app)
    run = client.start(flow, 0)
    run.signal("early", "kept", id="once")
    run.signal("go")
    info = host.status(run, "failed")
    run.signal("early", "repeated", id="once")
    assert (info.error.message, info.tags, info.unresolved) == ("kept", {"from": "first lap"}, ["brief"])
    assert len({key for name, key in world.keys if name == "lap"}) == 2
    host.status(client.run("kid"), "cancelled")
    host.release(world.brief)
    world.reaches("+lap", "+slow", "+lap", "-lap", "-slow")


def ordered(name, log, order):
    app = App(name)

    @app.action
    async def charge() -> None:
        log.append("charge")

    @app.action
    async def reserve() -> None:
        log.append("reserve")

    @app.workflow
    async def flow(ctx) -> str:
        for action in (charge, reserve)[::order]:
            await ctx.action(action)
        return await ctx.signal("go")

    return app


def test_swapped_steps_block_the_run_until_the_deploy_is_reverted(app_name, host):
    log = []
    host.status(host.connect(ordered(app_name, log, 1)).start("flow", id="r"), "waiting")
    run = host.restart(ordered(app_name, log, -1)).run("r")
    run.signal("go", "done")
    message = host.status(run, "blocked").error.message
    assert message == "step 1 was recorded as action charge, but the code now asks for action reserve"
    run = host.restart(ordered(app_name, log, 1)).run("r")
    assert (host.status(run, "completed").result, log) == ("done", ["charge", "reserve"])
    assert [event.type for event in host.events("r")].count("run.blocked") == 1


def test_a_rollback_needs_the_undo_but_not_the_workflow(app, host, world):
    @app.workflow
    async def flow(ctx) -> None:
        await world.step(ctx, "a")
        await ctx.signal("never")

    host.status(host.connect(app).start(flow, id="r"), "waiting")
    run = host.restart(App(app.name)).run("r")
    run.compensate()
    assert "no action 'undo'" in host.status(run, "blocked").error.message

    with_undo = App(app.name)
    with_undo.action(world.undo)
    info = host.status(host.restart(with_undo).run("r"), "cancelled")
    assert (world.log, info.history[-1].attempts) == (["+a", "-a"], 1)


def test_a_spinning_workflow_is_set_aside(app, host, monkeypatch):
    monkeypatch.setenv("SAGASTREAM_SPIN_TIMEOUT", "500ms")

    @app.workflow
    async def flow(ctx, spin: bool) -> None:
        while spin:
            pass

    client = host.connect(app)
    assert "SAGASTREAM_SPIN_TIMEOUT" in host.status(client.start(flow, True), "blocked").error.message
    assert client.start(flow, False).result(60) is None


def test_listeners_and_lifespans_run(app, host):
    happened = []

    @app.lifespan
    async def pool():
        happened.append("opened")
        yield
        happened.append("closed")

    @app.on("run.failed")
    async def alert(event):
        happened.append((event.key, event.tenant, event.payload["error"]["message"]))

    @app.workflow
    async def flow(ctx) -> None:
        raise ValueError("oh no")

    client = host.connect(app)
    client.start(flow, id="r", tenant="acme")
    host.until(lambda: len(happened) == 2)
    client.close()
    assert happened == ["opened", ("r", "acme", "oh no"), "closed"]


def test_an_action_may_use_a_client(app, host):
    @app.action
    def notify() -> None:
        host.client.run("listener").signal("news", current().run_id)

    @app.workflow
    async def listener(ctx) -> str:
        return await ctx.signal("news")

    @app.workflow
    async def flow(ctx) -> None:
        await ctx.action(notify)

    client = host.connect(app)
    waiting = client.start(listener, id="listener")
    client.start(flow, id="speaker").result(60)
    assert waiting.result(60) == "speaker"


def test_a_finished_run_is_pruned_and_its_id_gets_new_keys(app, host, world, monkeypatch):
    monkeypatch.setenv("SAGASTREAM_RETENTION", "300ms")

    @app.workflow
    async def flow(ctx, name: str) -> None:
        await ctx.action(world.do, name)

    def reuse():
        try:
            return client.start(flow, "b", id="r")
        except RunConflict:
            return None

    client = host.connect(app)
    client.start(flow, "a", id="r").result(60)
    host.until(reuse).result(60)
    assert len({key for _, key in world.keys}) == 2
    assert host.until(lambda: client.runs(status="completed"))[0].id == "r"
