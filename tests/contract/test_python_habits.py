import asyncio
import contextvars
import functools
import threading
from dataclasses import dataclass

import pytest

from sagastream import RESULT, PermanentError, RunFailed


async def in_a_task_group(*errors):
    async def fail(error):
        raise error

    async with asyncio.TaskGroup() as group:
        for error in errors:
            group.create_task(fail(error))


def test_the_errors_in_a_group_are_shown_and_judged(app, host):
    tries = []

    @app.action(tries=3, backoff="1ms")
    async def charge(kind: str) -> None:
        tries.append(kind)
        await in_a_task_group(KeyError("no card"), *[PermanentError("stolen")] * (kind == "stolen"))

    @app.workflow
    async def pay(ctx, kind: str) -> None:
        await ctx.action(charge, kind).retry_on_signal("again", only=[LookupError] if kind == "parks" else [OSError])

    @app.workflow
    async def check(ctx) -> None:
        raise ExceptionGroup("invalid", [ValueError("no address"), ValueError("no name")])

    client = host.connect(app)
    stolen, parks, invalid = client.start(pay, "stolen"), client.start(pay, "parks"), client.start(check)
    assert "KeyError: 'no card'; PermanentError: stolen" in host.status(stolen, "failed").error.message
    assert "no address; ValueError: no name" in host.status(invalid, "failed").error.message
    host.until(lambda: parks.info().awaiting == ["again"])
    assert sorted(tries) == ["parks", "parks", "parks", "stolen"]


def test_what_a_lifespan_sets_reaches_actions_and_listeners_and_what_they_set_goes_no_further(app, host):
    database, user, heard = contextvars.ContextVar("database"), contextvars.ContextVar("user"), {}

    @app.lifespan
    async def connections():
        token = database.set("open")
        yield
        database.reset(token)

    @app.lifespan
    def login():
        user.set("shop")
        yield

    def plain() -> str:
        seen = f"{database.get()} {user.get()}"
        user.set("intruder")
        return seen

    async def awaited() -> str:
        return plain()

    app.action(plain)
    app.action(awaited)
    app.on("run.completed")(lambda event: heard.setdefault("plain", []).append(database.get()))

    @app.on("run.completed")
    async def listener(event):
        heard["async"] = plain()

    @app.workflow
    async def flow(ctx) -> list[str]:
        return [await ctx.action(action) for action in (plain, awaited) * 2]

    @app.workflow(connection="kafka")
    async def queued(ctx) -> list[str]:
        return await flow(ctx) + await ctx.child(flow)

    assert host.connect(app).start(flow).result(60) == ["open shop"] * 4
    host.until(lambda: len(heard) == 2)
    assert heard == {"plain": ["open"], "async": "open shop"}
    assert host.client.start(queued).result(60) == ["open shop"] * 8


@dataclass
class Bank:
    """As a dataclass it can't be hashed."""

    log: list

    async def charge(self, cents: int) -> str:
        self.log.append(cents)
        return f"charge-{cents}"

    def refund(self, charge: str) -> None:
        self.log.append(charge)

    async def __call__(self, cents: int) -> None:
        self.log.append(-cents)

    async def pay(self, ctx, cents: int) -> None:
        await ctx.action(self.charge, cents).compensate_with(self.refund, RESULT)
        raise ValueError("later step")


def test_methods_partials_and_callable_objects_serve_as_actions_and_workflows(app, host):
    bank, other = Bank([]), Bank([])

    def audit(log: list, note: str, *, lock: threading.Event) -> bool:
        log.append(note)
        return lock.is_set()

    async def steps(child, ctx) -> None:
        await ctx.action(other.charge, 1)
        await ctx.action(other, 2)
        assert await ctx.action(noted, "seen") is False
        await ctx.child(child, 3)

    app.action(bank.charge)
    app.action(bank.refund, tries=2)
    app.action(other.charge, name="other_charge")
    app.action(other)
    noted = app.action(functools.partial(audit, other.log, lock=threading.Event()))
    app.workflow(bank.pay)
    flow = app.workflow(functools.partial(steps, bank.pay))

    with pytest.raises(RunFailed, match="later step"):
        host.connect(app).start(flow).result(60)
    assert (bank.log, other.log) == ([3, "charge-3"], [1, -2, "seen"])
    assert list(app.catalog.actions) == ["charge", "refund", "other_charge", "Bank", "audit"]
