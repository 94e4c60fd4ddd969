"""Actions that are slow, overlap with their own tries, and lose their answers."""

import threading

import pytest
from support.hosts import eventually

from sagastream import RESULT, App, InvalidInput, PermanentError, current


@pytest.fixture
def quick_settle(monkeypatch):
    monkeypatch.setenv("SAGASTREAM_SETTLE", "2s")


def step_of(run, name):
    return next(entry for entry in run.info().history if entry.name == name)


def test_an_exception_after_the_effect_is_an_unknown_outcome(app, host, world):
    world.unanswered.add("b")

    @app.workflow
    async def flow(ctx) -> None:
        await world.step(ctx, "a")
        await world.step(ctx, "b", world.slow)

    run = host.connect(app).start(flow)
    assert (host.status(run, "failed").unresolved, world.log) == (["slow"], ["+a", "+b", "-a"])
    assert step_of(run, "slow").effect == "unknown"
    assert "no_effect=[TimeoutError]" in step_of(run, "slow").why


def test_a_step_with_no_undo_is_not_listed_for_an_exception(app, host, world):
    world.unanswered.add("a")

    @app.workflow
    async def flow(ctx) -> None:
        await ctx.action(world.do, "a")

    assert host.status(host.connect(app).start(flow), "failed").unresolved == []


@pytest.mark.parametrize(
    ("raised", "unresolved"),
    [
        ([ConnectionRefusedError, KeyError, ConnectionRefusedError], []),
        ([ConnectionRefusedError, PermanentError], []),
        ([TimeoutError, ConnectionRefusedError, PermanentError], ["charge"]),
        ([TimeoutError, TimeoutError], []),  # and then a success, which is undone
    ],
)
def test_a_refusal_speaks_for_its_own_try_and_a_success_for_all(app_name, host, raised, unresolved):
    app, tries, refunds = App(app_name, no_effect=KeyError), [], []

    @app.action(tries=3, backoff=0, no_effect=[ConnectionRefusedError])
    async def charge() -> None:
        tries.append(current().attempt)
        if len(tries) <= len(raised):
            raise raised[len(tries) - 1]

    @app.action
    async def refund() -> None:
        refunds.append(1)

    @app.workflow
    async def flow(ctx) -> None:
        await ctx.action(charge).compensate_with(refund)
        raise ValueError

    assert host.status(host.connect(app).start(flow), "failed").unresolved == unresolved
    succeeds = raised[-1] is TimeoutError
    assert (len(tries), len(refunds)) == (len(raised) + succeeds, succeeds)


def test_a_retry_on_a_signal_keeps_the_key_of_a_try_that_may_have_taken_effect(app, host, world):
    world.unanswered.add("a")

    @app.workflow
    async def flow(ctx) -> None:
        await world.step(ctx, "a").retry_on_signal("again")
        await ctx.signal("go")

    run = host.connect(app).start(flow)
    assert host.status(run, "waiting").unresolved == ["do"]
    world.broken.add("a")
    run.signal("again")
    host.until(lambda: len(world.keys) == 2 and run.info().awaiting == ["again"])
    world.broken.clear()
    world.unanswered.clear()
    run.signal("again")
    host.until(lambda: run.info().awaiting == ["go"])
    assert (len(world.keys), len(set(world.keys)), run.info().unresolved) == (3, 1, [])
    run.compensate()
    assert (host.status(run, "cancelled").unresolved, world.log.count("-a")) == ([], 1)


def test_an_execution_that_reports_after_the_undo_has_it_run_again_under_the_same_key(app, host):
    undo_keys, held, answered = [], set(), threading.Event()

    @app.action(timeout="1s", tries=2, backoff=0)
    def reserve() -> None:
        if current().attempt == 1:
            answered.wait(60)
        held.add(current().idempotency_key)

    @app.action
    async def release() -> None:
        undo_keys.append(current().idempotency_key)
        held.discard(current().step_key)

    @app.workflow
    async def flow(ctx) -> None:
        await ctx.action(reserve).compensate_with(release)
        raise ValueError

    run = host.connect(app).start(flow)
    assert (host.status(run, "failed").unresolved, len(undo_keys)) == (["reserve"], 1)
    assert "hasn't reported" in step_of(run, "reserve").why
    answered.set()
    eventually(lambda: not run.info().unresolved)
    assert (held, undo_keys) == (set(), undo_keys[:1] * 2)


def test_an_undo_waits_for_an_execution_that_is_within_its_timeout(app, host, world):
    @app.workflow
    async def flow(ctx) -> None:
        await world.step(ctx, "a", world.slow).expires_in("2s").compensate_on_failure()

    host.hold(world.slow)
    run = host.connect(app).start(flow)
    host.status(run, "compensating")
    assert (world.log, step_of(run, "undo").status) == (["+a"], "waiting")
    assert "may still be running" in step_of(run, "undo").why
    host.release(world.slow)
    assert (host.status(run, "failed").unresolved, world.log) == ([], ["+a", "-a"])


def test_a_blind_undo_runs_once_more_for_a_request_that_lands_late(quick_settle, app, host, world):
    world.unanswered.add("a")
    calls = []

    async def refund(name):
        calls.append((current().idempotency_key, current().step_key))

    undo = world.action("refund", refund)

    @app.workflow
    async def child(ctx) -> None:
        await ctx.action(world.do, "a").compensate_with(undo, RESULT).compensate_on_failure()

    @app.workflow
    async def flow(ctx) -> None:
        await ctx.child(child)

    run = host.connect(app).start(flow)
    counted = []
    host.until(lambda: counted.append(host.needing_a_person()) or (len(calls) == 2 and not run.info().unresolved))
    (first, undone), (second, undone_again) = calls
    assert first != second
    assert undone == undone_again == world.keys[0][1]
    assert host.events(run.id)[-1].payload["unresolved"] == ["child"]
    assert set(counted) == {0}


def test_resolve_is_refused_while_the_undo_is_running(app, host, world):
    world.broken.add("-a")

    @app.workflow
    async def flow(ctx) -> None:
        await ctx.action(world.do, "a").compensate_with(world.slow_undo, RESULT)
        raise ValueError

    run = host.connect(app).start(flow)
    assert host.status(run, "failed").unresolved == ["do"]
    assert host.needing_a_person() == 1
    world.broken.clear()
    host.hold(world.slow_undo)
    run.resume()
    with pytest.raises(InvalidInput, match="is being undone right now"):
        run.resolve("do", "by hand")
    host.release(world.slow_undo)
    host.until(lambda: not run.info().unresolved)
    assert (step_of(run, "do").effect, world.log) == ("undone", ["+a", "-a"])


@pytest.mark.parametrize("applied", [False, True])
def test_resolving_a_child_on_its_parent_resolves_the_childs_steps(app, host, world, applied):
    world.broken.add("-a")

    @app.workflow
    async def child(ctx) -> None:
        await world.step(ctx, "a")
        raise ValueError

    @app.workflow
    async def flow(ctx) -> None:
        await ctx.child(child).with_id("kid")

    client = host.connect(app)
    run, kid = client.start(flow), client.run("kid")
    assert host.status(run, "failed").unresolved == ["child"]
    run.resolve("child", "phoned them", applied=applied)
    host.until(lambda: not kid.info().unresolved)
    world.broken.clear()
    assert not kid.resume()
    for step in (step_of(kid, "do"), step_of(run, "child")):
        assert (step.note, step.resolved_as) == ("phoned them", "applied" if applied else "undone")
    assert (run.info().unresolved, world.log) == ([], ["+a"])


@pytest.mark.parametrize(("applied", "log"), [(False, ["+a", "-a"]), (True, ["+a"])])
def test_a_late_success_is_undone_unless_its_step_was_resolved_as_applied(app, host, world, applied, log):
    @app.workflow
    async def flow(ctx) -> None:
        await world.step(ctx, "a", world.brief)

    host.hold(world.brief)
    run = host.connect(app).start(flow)
    host.status(run, "failed")
    run.resolve("brief", applied=applied)
    host.release(world.brief)
    host.until(lambda: step_of(run, "brief").result == "a" and not run.info().unresolved)
    assert world.log == log


@pytest.mark.parametrize(("how", "listed"), [("awaited", ["child"]), ("joined", ["child"]), ("started", [])])
def test_an_abandoned_child_with_no_undo_is_listed_if_its_parent_awaited_it(app, host, world, how, listed):
    @app.workflow
    async def child(ctx) -> None:
        await ctx.signal("go")
        await world.step(ctx, "ship")

    @app.workflow
    async def flow(ctx) -> None:
        await world.step(ctx, "charge")
        step = ctx.child(child).with_id("kid")
        handle = await (step if how == "awaited" else step.start())
        await (handle if how == "joined" else ctx.signal("never"))

    client = host.connect(app)
    run = client.start(flow)
    host.until(lambda: run.info().children)
    run.compensate()
    assert host.status(run, "cancelled").unresolved == listed
    client.run("kid").signal("go")
    host.until(lambda: step_of(run, "child").effect == "applied")
    assert (run.info().unresolved, world.log) == (listed, ["+charge", "-charge", "+ship"])


@pytest.mark.parametrize(("last", "named"), [(ConnectionResetError, True), (PermanentError, False), (KeyError, False)])
@pytest.mark.parametrize("tries", [1, 2])
def test_only_a_class_that_is_no_refusal_yet_is_suggested_for_no_effect(app, host, world, tries, last, named):
    errors = [last, ConnectionResetError]

    @app.action(tries=tries, backoff="1ms", no_effect=[KeyError])
    async def charge() -> None:
        raise errors.pop()("no")

    @app.workflow
    async def flow(ctx) -> None:
        await ctx.action(charge).compensate_with(world.undo, "a").retry_on_signal("again", max_retries=2 - tries)

    run = host.connect(app).start(flow)
    if tries == 1:
        run.signal("again")
    [why] = [entry.why for entry in host.status(run, "failed").history if entry.why]
    assert f"no_effect=[{last.__name__ if named else 'SomeError'}]" in why


def test_a_step_whose_blind_undo_failed_is_not_said_to_be_applied(app, host, world):
    world.unanswered.add("a")
    world.broken.add("-None")

    @app.workflow
    async def flow(ctx) -> None:
        await world.step(ctx, "a").compensate_on_failure()

    run = host.connect(app).start(flow)
    host.status(run, "failed")
    assert step_of(run, "do").why.startswith("may be applied, because its undo undo failed")


@pytest.mark.parametrize("host", ["sandbox", "embedded"], indirect=True)  # on Kafka the news takes a while to come up
def test_resolve_is_refused_while_a_grandchild_runs_its_undo(app, host, world):
    world.broken.add("-a")

    @app.workflow
    async def nests(ctx, levels: int) -> None:
        if levels:
            await ctx.child(nests, levels - 1)
        await ctx.action(world.do, "a").compensate_with(world.slow_undo, RESULT)
        raise ValueError

    run = host.connect(app).start(nests, 2)
    assert host.status(run, "failed").unresolved == ["nests"]
    world.broken.clear()
    host.hold(world.slow_undo)
    run.resume()
    world.reaches("+a", "-a")
    with pytest.raises(InvalidInput, match="being undone right now"):
        run.resolve("nests")
    host.release(world.slow_undo)
    host.until(lambda: not run.info().unresolved)
