import asyncio
from datetime import datetime

import pytest
from pydantic import SecretStr

import sagastream
from sagastream import App, RunFailed, SagastreamError, UsageError
from sagastream.testing import Sandbox

app = App("shop")


@app.action
async def charge(amount: int) -> None: ...


@app.action
async def sign_in(password: SecretStr) -> None: ...


@app.workflow
async def child(ctx) -> None: ...


async def unregistered() -> None: ...


async def not_awaited(ctx):
    ctx.action(charge, 1)


async def sleep_not_awaited(ctx):
    ctx.sleep(5)


async def awaited_twice(ctx):
    step = ctx.action(charge, 1)
    await step
    await step


MISTAKES = [
    (lambda ctx: asyncio.sleep(1), r"await ctx\.sleep"),
    (lambda ctx: asyncio.sleep(0), r"await ctx\.sleep"),
    (lambda ctx: asyncio.gather(ctx.action(charge, 1), ctx.action(charge, 2)), r"await ctx\.parallel"),
    (lambda ctx: asyncio.wait_for(ctx.signal("s"), 1), r"expires_in"),
    (lambda ctx: sagastream.connect(app), r"await ctx\.child"),
    (not_awaited, r"write `await ctx\.action\(charge, \.\.\.\)`"),
    (sleep_not_awaited, r"write `await ctx\.sleep"),
    (awaited_twice, "awaited twice"),
    (lambda ctx: ctx.action(child), r"write ctx\.child\(child"),
    (lambda ctx: ctx.child(charge), r"write ctx\.action\(charge"),
    (lambda ctx: ctx.action(unregistered), r"decorate it with @app\.action"),
    (lambda ctx: ctx.action(charge, 1).compensate_with(unregistered), r"decorate it with @app\.action"),
    (lambda ctx: ctx.action(charge, 1).compensate_with(charge), "missing amount"),
    (lambda ctx: ctx.action(charge, "ten"), "amount: Input should be a valid integer"),
    (lambda ctx: ctx.action(sign_in, SecretStr("s3")), "let the action look the secret up"),
    (lambda ctx: ctx.sleep("5 minutes"), '"90s", "15m"'),
    (lambda ctx: ctx.sleep(datetime(2030, 1, 1)), "time zone"),
    (lambda ctx: ctx.child(child).close_policy("terminate"), "write 'abandon' or 'cancel' or 'fail'"),
    (lambda ctx: ctx.action(charge, 1).on_compensation_failure("skip"), "write 'stop' or 'continue'"),
    (lambda ctx: ctx.first(ctx.action(charge, 1)), r"ctx\.first takes"),
    (lambda ctx: ctx.parallel(ctx.sleep(1)), r"ctx\.parallel takes"),
    (lambda ctx: ctx.side_effect("k", ctx.now), "inside a side effect"),
]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize(("mistake", "advice"), MISTAKES)
def test_a_mistake_in_a_workflow_says_what_to_write(mistake, advice):
    shop = App("shop")
    for action in (charge, sign_in):
        shop.action(action)
    shop.workflow(child)

    @shop.workflow
    async def flow(ctx) -> None:
        await mistake(ctx)

    with Sandbox(shop) as box, pytest.raises(RunFailed, match=advice):
        box.start(flow).result()


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: App("my shop"), "part of topic names"),
        (lambda: App("shop", connection="http"), "write 'direct' or 'kafka'"),
        (lambda: App("shop", timeout="1 hour"), "not a duration"),
        (lambda: app.action(tries=0), "counts the first try"),
        (lambda: app.action("name"), r'@app\.action\(name="\.\.\."\)'),
        (lambda: app.action(charge), "already has an action"),
        (lambda: app.action(name="bill")(charge), "already registered as action 'charge'"),
        (lambda: app.workflow(name="kid")(child), "already registered as workflow 'child'"),
        (lambda: app.action(child), "already registered as workflow 'child'"),
        (lambda: app.workflow(child), "new version="),
        (lambda: app.workflow(lambda ctx: None), "async def"),
        (lambda: app.on("run.faild"), r"did you mean 'run\.failed'"),
        (lambda: app.lifespan(unregistered), "yield"),
        (lambda: app.intent("PAY"), "no action 'PAY'"),
        (sagastream.current, "only while a run executes an action"),
    ],
)
def test_a_mistake_in_a_definition_says_what_to_write(mistake, advice):
    with pytest.raises(SagastreamError, match=advice):
        mistake()


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda box: box.start(child, tags=["vip"]), "tags maps names to values"),
        (lambda box: box.runs(tags=["vip"]), "tags maps names to values"),
        (lambda box: box.start(child, args=[1]), "args maps names to values"),
        (lambda box: box.timeline("parcle", "p1"), "no state is named 'parcle'"),
        (lambda box: box.events("run.faild"), r"did you mean 'run\.failed'"),
    ],
)
def test_a_mistake_in_a_call_says_what_to_write(mistake, advice):
    with Sandbox(app) as box, pytest.raises(SagastreamError, match=advice):
        mistake(box)


@pytest.mark.parametrize("url", ["127.0.0.1:9092", "[::1]:9092", "127.0.0.1:9092,127.0.0.1:9093"])
def test_a_brokers_bare_address_is_not_taken_for_a_folder(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="write kafka://"):
        sagastream.connect(app, url)
    assert list(tmp_path.iterdir()) == []


def test_an_empty_url_counts_as_unset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SAGASTREAM_URL", "chosen")
    sagastream.connect(app, "").close()
    assert [each.name for each in tmp_path.iterdir()] == ["chosen"]


def test_an_annotation_that_cannot_be_stored_is_reported_at_start_up():
    shop = App("shop")

    @shop.action
    async def use(lock: asyncio.Lock) -> None: ...

    with pytest.raises(UsageError, match="annotations of use"):
        Sandbox(shop)


def test_one_function_may_serve_several_versions_each_on_its_own_queue():
    shop = App("shop")

    @shop.action
    async def step() -> None: ...

    @shop.workflow(version=2)
    @shop.workflow(version=1, queue="old", connection="kafka")
    async def flow(ctx) -> int:
        await ctx.action(step)
        return ctx.version

    assert shop.catalog.queues == ["default", "old"]
    with Sandbox(shop) as box:
        assert [box.start(flow).result(), box.start(flow, version=1).result()] == [2, 1]


def test_an_action_stays_an_ordinary_function():
    assert App("shop").action(tries=2)(lambda amount: amount + 1)(1) == 2


def test_every_public_name_loads():
    assert all(getattr(sagastream, name) is not None for name in sagastream.__all__)
