"""Code that changes under runs in flight. A deploy undoes nothing, and repeats nothing."""

import pydantic
import pytest

from sagastream import App
from sagastream.testing import Sandbox


def billing(name, charged, accounts):
    app = App(name)

    @app.action
    async def charge(account: dict[str, str]) -> None:
        charged.append(account["name"])

    @app.workflow
    async def flow(ctx) -> None:
        for account in accounts:
            await ctx.action(charge, account)
            await ctx.signal("next")

    return app


def accounts(names):
    return [{"name": name, "plan": "basic"} for name in names]


@pytest.mark.parametrize(("made", "after"), [(1, "bac"), (2, "bac"), (2, "bca"), (2, "cab")])
def test_calls_of_one_action_that_change_places_block_the_run(app_name, host, made, after):
    charged = []
    run = host.connect(billing(app_name, charged, accounts("abc"))).start("flow", id="r")
    for _ in range(made - 1):
        run.signal("next")
    host.until(lambda: len(charged) == made and run.info().status == "waiting")
    run = host.restart(billing(app_name, charged, accounts(after))).run("r")
    run.signal("next")
    assert "have changed places" in host.status(run, "blocked").error.message

    run = host.restart(billing(app_name, charged, accounts("abc"))).run("r")
    for _ in range(3 - made):
        run.signal("next")
    host.status(run, "completed")
    assert charged == ["a", "b", "c"]


@pytest.mark.parametrize(
    "after", [accounts("xb"), [{"plan": "basic", "name": name} for name in "ab"]], ids=["changed", "keys reordered"]
)
def test_arguments_that_have_merely_changed_are_safe(app_name, host, after):
    charged = []
    host.status(host.connect(billing(app_name, charged, accounts("ab"))).start("flow", id="r"), "waiting")
    run = host.restart(billing(app_name, charged, after)).run("r")
    run.signal("next")
    run.signal("next")
    host.status(run, "completed")
    assert charged == ["a", "b"]


def test_a_field_that_the_pod_does_not_know_yet_is_kept(app_name, host):
    def shop(**fields):
        app = App(app_name)
        order_model = pydantic.create_model("Order", total=int, **fields)

        @app.workflow
        async def flow(ctx, order: order_model) -> int:
            await ctx.signal("go")
            return order.total - getattr(order, "discount", 0)

        return app

    host.connect(shop())
    host.produce(
        "intents",
        {"type": "start", "workflow": "flow", "run_id": "r", "args": {"order": {"total": 100, "discount": 30}}},
        "r",
    )
    host.status(host.client.run("r"), "waiting")
    run = host.restart(shop(discount=(int, 0))).run("r")
    run.signal("go")
    assert run.result(60) == 70


def approvals(name, undone, *, strict=False, wait=None, version=None):
    app = App(name)
    approval = pydantic.create_model("Approval", ok=bool, **({"by": str} if strict else {}))

    @app.action
    async def do() -> None: ...

    @app.action
    async def undo() -> None:
        undone.append(1)

    @app.workflow(version=version)
    async def flow(ctx) -> str:
        await ctx.action(do).compensate_with(undo)
        await ctx.signal("ready")
        return getattr(await ctx.signal("approval", approval, timeout=wait), "by", "anyone")

    return app


def test_a_blocked_runs_clock_stops_and_so_does_that_of_a_parent_awaiting_it(app_name, host):
    async def missing() -> None: ...

    def shop(*, whole):
        app = App(app_name, timeout="3s")
        (app if whole else App("another")).action(missing)

        @app.workflow
        async def child(ctx) -> None:
            await ctx.action(missing)
            await ctx.signal("never")

        @app.workflow
        async def parent(ctx) -> None:
            await ctx.child(child).with_id("kid")

        return app

    client = host.connect(shop(whole=False))
    client.start("parent", id="top")
    host.status(client.run("kid"), "blocked")
    host.advance("3500ms")
    assert [client.run(each).info().status for each in ("top", "kid")] == ["running", "blocked"]

    client = host.restart(shop(whole=True))
    top = host.until(lambda: (info := client.run("top").info()).ended_at and info)
    assert top.error.type == "RunExpired"
    assert (top.ended_at - top.started_at).total_seconds() > 4.5
    assert client.run("kid").info().history[1].status == "completed"


@pytest.mark.parametrize("mended_by", ["a signal", "code", "resume"])
def test_an_early_signal_that_no_longer_fits_blocks_its_wait_instead_of_a_timeout(app_name, host, mended_by):
    undone = []
    run = host.connect(approvals(app_name, undone)).start("flow", id="r")
    run.signal("approval", {"ok": True}, id="mail")
    run = host.restart(approvals(app_name, undone, strict=True, wait="300ms")).run("r")
    run.signal("ready")
    assert "by: Field required" in run.info().error.message
    assert (host.status(run, "blocked").awaiting, undone) == (["approval"], [])

    if mended_by == "code":
        assert host.restart(approvals(app_name, undone, wait="300ms")).run("r").result(60) == "anyone"
        return
    if mended_by == "resume":
        assert run.resume()
        assert host.status(run, "failed").error.type == "SignalTimeout"
    else:
        run.signal("approval", {"ok": "no such thing"})
        assert run.info().status == "blocked"
        run.signal("approval", {"ok": True, "by": "audit"}, id="mail")
        assert run.result(60) == "audit"
    assert "by: Field required" in host.dead_letters(1)[-1][1]


def test_labelling_a_workflow_says_which_version_its_runs_need(app_name, host):
    host.status(host.connect(approvals(app_name, [])).start("flow", id="r"), "waiting")
    run = host.restart(approvals(app_name, [], version="1")).run("r")
    run.signal("ready")
    message = host.status(run, "blocked").error.message
    assert "with no version, and this code has it only with version '1'" in message
    assert "@app.workflow(name='flow')" in message


def test_calls_that_change_places_are_noticed_whatever_the_order_of_their_arguments(app_name, host):
    def bank(order, charge):
        app = App(app_name)
        action = app.action(name="charge")(charge)

        @app.workflow
        async def flow(ctx) -> None:
            for account in order:
                await ctx.action(action, account=account, amount=5)
                await ctx.signal("next")

        return app

    async def before(account: str, amount: int) -> None: ...

    async def after(amount: int, account: str) -> None: ...

    host.status(host.connect(bank("ab", before)).start("flow", id="r"), "waiting")
    run = host.restart(bank("ba", after)).run("r")
    run.signal("next")
    assert "have changed places" in host.status(run, "blocked").error.message


def test_a_run_that_a_misfit_kept_from_expiring_stays_blocked_after_a_restart(app, host):
    @app.workflow(timeout="1s")
    async def flow(ctx) -> int:
        await ctx.sleep("200ms")
        return await ctx.signal("count", int)

    host.connect(app)
    host.produce("intents", {"type": "signal", "run_id": "r", "name": "count", "payload": "many"}, "r")
    host.produce("intents", {"type": "start", "workflow": "flow", "run_id": "r"}, "r")
    host.status(host.client.run("r"), "blocked")
    run = host.restart(app).run("r")
    host.advance("100ms")
    assert run.info().status == "blocked"
    run.signal("count", 3)
    assert run.result(60) == 3


def test_resume_drops_only_the_misfit_that_was_shown(app, host):
    @app.workflow
    async def flow(ctx) -> int:
        await ctx.signal("ready")
        await ctx.first(ctx.signal("first", int), ctx.sleep(0))
        return await ctx.signal("second", int)

    run = host.connect(app).start(flow)
    for name in ("first", "second", "ready"):
        run.signal(name, "many")
    assert "signal first" in host.status(run, "blocked").error.message
    run.resume()
    assert "signal second" in run.info().error.message


@pytest.mark.parametrize("cause", ["a misfit", "a missing undo"])
def test_a_parent_does_not_expire_while_a_deploy_holds_its_child_up(app_name, cause):
    def shop(*, deployed):
        app = App(app_name)

        @app.action
        async def do() -> None: ...

        @app.action(name="renamed" if deployed and cause == "a missing undo" else "undo")
        async def undo() -> None: ...

        @app.workflow
        async def child(ctx) -> None:
            await ctx.action(do).compensate_with(undo)
            await ctx.signal("ready")
            await ctx.signal("count", int if deployed and cause == "a misfit" else str)
            raise ValueError

        @app.workflow(timeout="1h")
        async def parent(ctx) -> None:
            await ctx.child(child).with_id("kid").continue_on_failure()

        return app

    with Sandbox(shop(deployed=False)) as box:
        top = box.start("parent")
        box.run("kid").signal("count", "many")
        box.restart(shop(deployed=True))
        box.run("kid").signal("ready")
        box.advance("2h")
        box.restart(shop(deployed=False))
        assert top.info().status == "completed"


def test_time_with_a_misfit_is_given_back_once(app_name):
    app = App(app_name)

    @app.workflow(timeout="1h")
    async def flow(ctx) -> None:
        await ctx.signal("ready")
        await ctx.signal("count", int)
        await ctx.signal("never")

    with Sandbox(app) as box:
        run = box.start(flow)
        run.signal("count", "many")
        run.signal("ready")
        box.restart(App(app_name))
        box.advance("30m")
        box.restart(app)
        box.advance("5h")
        run.signal("count", 1)
        box.advance("59m")
        assert run.info().status == "waiting"
        box.advance("2m")
        assert run.info().status == "expired"
