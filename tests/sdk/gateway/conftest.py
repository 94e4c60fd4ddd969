import contextlib
import threading
from decimal import Decimal
from pathlib import Path
from typing import Any

import httpx
import pytest
from support.hosts import eventually

import sagastream
from sagastream import RESULT, App, Context, PermanentError, current
from sagastream.gateway.server import bind_gateway, serve_gateway
from sagastream.topics import names
from sagastream.topics.log import BY_KEY


@App("another").workflow
async def unreleased(ctx: Context) -> None: ...


def make_app(name, broken):
    """`broken` holds the ids of the runs whose `release` fails."""
    app = App(name, entities=Path(__file__).with_name("parcels.yaml"))

    @app.action
    async def charge() -> str:
        return "receipt"

    @app.action
    async def refund(receipt: str) -> None: ...

    @app.action
    async def reserve() -> str:
        return "hold"

    @app.action
    async def release(hold: str) -> None:
        if current().run_id in broken:
            raise PermanentError("the stock service is down")

    @app.action
    async def ship(problem: str | None) -> str:
        if problem:
            raise PermanentError(problem)
        return "shipped"

    @app.workflow
    async def checkout(ctx: Context, problem: str | None = None, approval: bool = False) -> str:
        await ctx.action(charge).compensate_with(refund, RESULT)
        await ctx.action(reserve).compensate_with(release, RESULT)
        if approval:
            await ctx.signal("approval")
        return await ctx.action(ship, problem)

    @app.workflow
    async def echo(ctx: Context, value: Any = None) -> Any:
        return value

    @app.workflow
    async def pay(ctx: Context, amount: Decimal) -> str:
        return str(amount)

    @app.workflow
    async def listen(ctx: Context) -> Any:
        return await ctx.signal("word")

    @app.workflow
    async def family(ctx: Context, sizes: list[int]) -> None:
        if sizes:
            await ctx.parallel(*(ctx.child(family, sizes[1:]) for _ in range(sizes[0])))

    @app.workflow
    async def outdated(ctx: Context) -> None:
        await ctx.action(charge)
        await ctx.child(unreleased)

    @app.action(tries=2, backoff="1h")
    async def call_bank() -> None:
        raise TimeoutError("the bank is slow")

    @app.workflow
    async def patient(ctx: Context) -> None:
        await ctx.action(call_bank)

    return app


class Gateway(contextlib.ExitStack):
    """An engine with a gateway in front, on a free port of 127.0.0.1."""

    def __init__(self, name, url, with_code=True, **settings):
        super().__init__()
        self.broken = set()
        with pytest.MonkeyPatch.context() as patch:
            for setting, value in {"gateway": "127.0.0.1:0", "partitions": 2, **settings}.items():
                patch.setenv(f"SAGASTREAM_{setting.upper()}", str(value))
            self.app = make_app(name, self.broken)
            self.client = self.enter_context(sagastream.connect(self.app, url))
            if not with_code:
                self.client = self.enter_context(sagastream.connect(name, url))
        sock = bind_gateway(self.client.session.settings)
        self.address = sock.getsockname()
        self.origin = f"http://127.0.0.1:{self.address[1]}"
        self.stop = threading.Event()
        self.thread = threading.Thread(target=serve_gateway, args=(self.client.session, self.stop, sock))
        self.thread.start()
        self.callback(self.thread.join)
        self.callback(self.stop.set)
        self.http = self.enter_context(httpx.Client(base_url=f"{self.origin}/api", timeout=60, trust_env=False))

    def post_text(self, path, text):
        return self.http.post(path, content=text, headers={"content-type": "application/json"})

    def produce(self, key, value):
        self.client.session.log.append([(names.INTENTS, BY_KEY, key.encode(), value.encode(), None)])

    def halted(self, run_id, problem="no carrier"):
        """A run whose rollback has halted at `release`."""
        self.broken.add(run_id)
        run = self.client.start("checkout", problem, id=run_id)
        with pytest.raises(sagastream.RunFailed):
            run.result("30s")
        return run

    def waiting(self, run_id, **options):
        run = self.client.start("checkout", None, True, id=run_id, **options)
        self.until(lambda: run.info().awaiting)
        return run

    until = staticmethod(eventually)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with Gateway("shop", tmp_path_factory.mktemp("gateway")) as shared:
        yield shared


@pytest.fixture
def own_gateway(tmp_path, app_name):
    """Opens a gateway with the given settings, for one test."""
    with contextlib.ExitStack() as stack:
        yield lambda url=tmp_path, **settings: stack.enter_context(Gateway(app_name, url, **settings))
