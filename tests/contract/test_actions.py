import asyncio
import threading
import time
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel

from sagastream import ActionExpired, ActionFailed, PermanentError, RunFailed, current


class Parcel(BaseModel):
    label: bytes
    price: Decimal
    sent: datetime


@dataclass
class Stamp:
    id: uuid.UUID
    serial: int


@pytest.mark.parametrize("connection", ["direct", "kafka"])
def test_values_arrive_as_declared_through_async_and_plain_actions(app, host, connection):
    parcel = Parcel(label=b"\xff\x00", price=Decimal("0.10"), sent=datetime(2030, 1, 2, 3, 4, 5, 6, tzinfo=UTC))
    stamp = Stamp(uuid.uuid4(), 10**40)

    @app.action(connection=connection)
    async def weigh(parcel: Parcel) -> Decimal:
        return parcel.price * len(parcel.label)

    @app.action(connection=connection)
    def frank(given: Stamp, *, extra: int) -> Stamp:
        assert threading.current_thread() is not threading.main_thread()
        return Stamp(given.id, given.serial + extra)

    @app.workflow
    async def post(ctx, parcel: Parcel, stamp: Stamp) -> tuple[Parcel, Decimal, Stamp]:
        return parcel, await ctx.action(weigh, parcel), await ctx.action(frank, stamp, extra=1)

    result = host.connect(app).start(post, parcel, stamp).result(60)
    assert result == (parcel, Decimal("0.20"), Stamp(stamp.id, 10**40 + 1))


@pytest.mark.parametrize("connection", ["direct", "kafka"])
def test_tries_share_one_key_and_the_undo_has_another(app, host, connection):
    seen = []

    @app.action(tries=3, backoff="50ms", connection=connection)
    async def flaky() -> None:
        seen.append(current())
        if current().attempt < 3:
            raise ConnectionError

    @app.action(connection=connection)
    async def undo() -> None:
        seen.append(current())

    @app.workflow
    async def flow(ctx) -> None:
        await ctx.action(flaky).compensate_with(undo)
        raise ValueError("late")

    run = host.connect(app).start(flow, id="r", tenant="acme")
    host.status(run, "failed")
    assert [(each.attempt, each.run_id, each.tenant) for each in seen] == [(n, "r", "acme") for n in (1, 2, 3, 1)]
    assert len({each.idempotency_key for each in seen[:3]}) == 1
    assert seen[3].step_key == seen[0].idempotency_key != seen[3].idempotency_key


def test_a_permanent_error_skips_the_remaining_tries(app, host):
    calls = []

    @app.action(tries=5)
    async def decline() -> None:
        calls.append(1)
        raise PermanentError("no funds")

    @app.workflow
    async def flow(ctx) -> list[str]:
        try:
            await ctx.action(decline)
        except ActionFailed as failed:
            return [failed.error.type, failed.error.message, failed.error.traceback]
        return []

    kind, message, traceback = host.connect(app).start(flow).result(60)
    assert (kind, message, len(calls)) == ("PermanentError", "no funds", 1)
    assert "in decline" in traceback


def test_an_exception_that_needs_arguments_takes_the_same_branch_after_a_restart(app, host):
    class Declined(Exception):
        def __init__(self, code, *, bank):
            super().__init__(f"{bank} said {code}")

    @app.action
    async def charge() -> None:
        raise Declined(51, bank="north")

    @app.workflow
    async def flow(ctx) -> str:
        try:
            await ctx.action(charge)
        except ActionFailed as failed:
            await ctx.signal("go")
            return f"{failed.error.type} {failed.error.message}"
        return "charged"

    host.status(host.connect(app).start(flow, id="r"), "waiting")
    run = host.restart().run("r")
    run.signal("go")
    assert run.result(60) == "Declined north said 51"


def test_a_timed_out_try_is_unresolved_until_its_late_success_is_undone(app, host, world):
    @app.workflow
    async def flow(ctx) -> None:
        await world.step(ctx, "a")
        await world.step(ctx, "b", world.brief)

    host.hold(world.brief)
    run = host.connect(app).start(flow)
    info = host.status(run, "failed")
    assert (info.error.type, info.unresolved, world.log) == ("TimeoutError", ["brief"], ["+a", "+b", "-a"])
    host.release(world.brief)
    world.reaches("+a", "+b", "-a", "-b")
    host.until(lambda: not run.info().unresolved)


def test_a_deadline_covers_all_tries(app, host):
    @app.action(tries=100, backoff="1h")
    async def never() -> None:
        raise OSError("down")

    @app.workflow
    async def flow(ctx) -> str:
        try:
            await ctx.action(never).expires_in("1s")
        except ActionExpired as expired:
            return expired.error.message
        return ""

    info = host.status(host.connect(app).start(flow), "completed")
    assert "deadline passed" in info.result
    assert "OSError: down" in info.result
    assert info.unresolved == []


def test_continue_on_failure_gives_the_fallback(app, host, world):
    world.broken.add("a")

    @app.workflow
    async def flow(ctx) -> list[str | None]:
        return [
            await ctx.action(world.do, "a").continue_on_failure("plan b"),
            await ctx.action(world.do, "a").continue_on_failure(),
        ]

    assert host.connect(app).start(flow).result(60) == ["plan b", None]


def test_an_action_runs_on_its_own_queue(app, host):
    @app.action(queue="reports", connection="kafka")
    async def report() -> str:
        return "done"

    @app.workflow
    async def flow(ctx) -> str:
        return await ctx.action(report)

    assert host.connect(app).start(flow).result(60) == "done"
    assert len(host.records("tasks.reports")) == 1


@pytest.mark.parametrize(
    ("result", "cause"), [(lambda: "x" * 600_000, "SAGASTREAM_MAX_PAYLOAD_BYTES"), (object, "can't be stored")]
)
def test_a_result_that_cannot_be_stored_is_an_unknown_outcome(app, host, world, result, cause):
    @app.action(tries=3)
    async def export() -> str:
        world.log.append("+export")
        return result()

    @app.workflow
    async def flow(ctx) -> None:
        await ctx.action(export).compensate_with(world.undo, "export")

    run = host.connect(app).start(flow)
    with pytest.raises(RunFailed, match=cause):
        run.result(60)
    assert (run.info().unresolved, world.log) == (["export"], ["+export"])


def test_large_payloads_survive_every_hop(app, host):
    @app.action(connection="kafka")
    async def echo(text: str) -> str:
        return text

    @app.workflow
    async def flow(ctx, text: str) -> str:
        return await ctx.action(echo, text).compensate_with(echo, text)

    text = "é" * 250_000
    assert host.connect(app).start(flow, text).result(60) == text


def test_the_neighbours_of_an_action_that_blocks_the_loop_succeed(app, host, monkeypatch):
    monkeypatch.setattr("sagastream.processors.workers.executor.FRESH_MILLIS", 1_500)
    started = []

    @app.action
    async def hog() -> None:
        time.sleep(2)

    @app.action(timeout="1s")
    async def neighbour(name: str) -> str:
        started.append(name)
        for _ in range(3):
            await asyncio.sleep(0.01)
        return name

    @app.workflow
    async def flow(ctx) -> list[str | None]:
        return list(await ctx.parallel(ctx.action(neighbour, "a"), ctx.action(hog), ctx.action(neighbour, "b")))

    assert host.connect(app).start(flow).result(60) == ["a", None, "b"]
    assert started == ["a", "b"]
