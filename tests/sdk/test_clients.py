import asyncio
import inspect
import queue
import socket
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from support.hosts import eventually

import sagastream
from sagastream import App, AsyncClient, AsyncRunHandle, Client, ResultTimeout, RunFailed, RunHandle, Unavailable

app = App("shop")


@app.workflow
async def total(ctx, price: Decimal, count: int = 1) -> Decimal:
    if count < 0:
        raise ValueError("negative")
    return price * (count or await ctx.signal("count", int))


@pytest.mark.parametrize(("blocking", "asynchronous"), [(Client, AsyncClient), (RunHandle, AsyncRunHandle)])
def test_both_clients_have_the_same_methods(blocking, asynchronous):
    def methods(kind):
        public = {name: each for name, each in vars(kind).items() if not name.startswith("_")}
        return {name: list(inspect.signature(each).parameters) for name, each in public.items()}

    assert methods(blocking) == methods(asynchronous)


def test_the_async_client_serves_many_calls_at_once(tmp_path):
    async def main():
        async with sagastream.connect_async(app, tmp_path) as client:

            async def one(count):
                return await (await client.start(total, Decimal("0.1"), count)).result(60)

            assert await asyncio.gather(*map(one, range(1, 300))) == [Decimal(n) / 10 for n in range(1, 300)]
            with pytest.raises(RunFailed, match="negative"):
                await one(-1)

            run = await client.start(total, Decimal(2), 0, id="waits")
            with pytest.raises(ResultTimeout):
                await run.result("50ms")
            waiting = asyncio.gather(run.result(), run.result(), client.run("waits").result())
            assert [each.id for each in await client.runs(awaiting="count")] == ["waits"]
            await run.signal("count", 4)
            assert await waiting == [8, 8, 8]
            assert (await run.info()).result == Decimal(8)

    asyncio.run(main())


@pytest.mark.parametrize(
    "mistake",
    [
        lambda client: client.start("total", 1, version=10**30),
        lambda client: client.start("total", 1, version=1.5j),
        lambda client: client.start("total", 1, version="v" * 5_000_000),
        lambda client: client.entity("\ud800", "e1"),
        lambda client: client.entity("parcel", "e1", fork=None),
    ],
)
def test_one_callers_mistake_does_not_fail_the_calls_sent_beside_it(tmp_path, mistake):
    async def main():
        async with sagastream.connect_async(app, tmp_path) as client:
            wrong, run = await asyncio.gather(mistake(client), client.start(total, Decimal(3)), return_exceptions=True)
            assert isinstance(wrong, sagastream.InvalidInput | sagastream.LimitExceeded)
            assert await run.result(60) == 3

    asyncio.run(main())


def test_each_async_wait_on_one_run_ends_in_its_own_way(tmp_path):
    async def main():
        async with sagastream.connect_async(app, tmp_path) as client:
            run = await client.start(total, Decimal(2), 0)
            cancelled, patient = asyncio.create_task(run.result()), asyncio.create_task(run.result())
            for timeout in (0, "20ms", "1200ms"):  # the last outlasts several of the client's periodic checks
                with pytest.raises(ResultTimeout):
                    await run.result(timeout)
                cancelled.cancel()
            await run.signal("count", 4)
            assert await patient == 8

            forever = asyncio.create_task((await client.start(total, Decimal(2), 0)).result())
        with pytest.raises(sagastream.UsageError, match="closed"):
            await forever

    asyncio.run(main())


def test_one_client_serves_many_threads(tmp_path):
    with sagastream.connect(app, tmp_path) as client, ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda count: client.start(total, Decimal(1), count).result(60), range(1, 100))
        assert list(results) == list(range(1, 100))


def test_a_client_needs_none_of_the_apps_code(tmp_path):
    with sagastream.connect(app, tmp_path), sagastream.connect("shop", tmp_path) as client:
        assert client.start("total", "1.5", args={"count": 3}, id="r").result(60) == "4.5"
        assert client.start("total", "1.5", 3, id="r").info().status == "completed"
        with pytest.raises(sagastream.InvalidInput, match="takes 2 positional arguments, not 3"):
            client.start("total", 1, 2, 3)


def test_a_closed_client_says_so(tmp_path):
    with sagastream.connect(app, tmp_path) as client:
        run = client.start(total, Decimal(1), 0)
    with pytest.raises(sagastream.UsageError, match="closed"):
        run.result()


def test_an_unreachable_broker_is_named(monkeypatch):
    monkeypatch.setenv("SAGASTREAM_CALL_TIMEOUT", "1s")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(Unavailable, match=address), sagastream.connect(app, f"kafka://{address}") as client:
            client.start(total, Decimal(1))


def test_a_start_that_no_pod_answers_says_so(kafka, app_name, monkeypatch, tmp_path):
    monkeypatch.setenv("SAGASTREAM_STATE", str(tmp_path))
    monkeypatch.setenv("SAGASTREAM_PARTITIONS", "1")
    with sagastream.connect(app_name, f"kafka://{kafka}") as client:
        client.runs()
    monkeypatch.setenv("SAGASTREAM_CALL_TIMEOUT", "5s")
    with (
        sagastream.connect(app_name, f"kafka://{kafka}") as client,
        pytest.raises(Unavailable, match="sagastream serve"),
    ):
        client.start("total", 1)

    async def main():
        async with sagastream.connect_async(app_name, f"kafka://{kafka}") as client:
            await client.start("total", 1)

    with pytest.raises(Unavailable, match="sagastream serve"):
        asyncio.run(main())


def test_a_client_opened_inside_the_app_leaves_the_engine_to_its_pod(tmp_path):
    shop, happened = App("shop"), []

    @shop.lifespan
    async def shared_client():
        async with sagastream.connect_async(shop, tmp_path):
            happened.append("opened")
            yield

    @shop.workflow
    async def inner(ctx) -> str:
        return "inner"

    @shop.action
    def plain() -> str:
        with sagastream.connect(shop, tmp_path) as client:
            return client.start(inner).result(60)

    @shop.workflow
    async def outer(ctx) -> str:
        return await ctx.action(plain)

    with sagastream.connect(shop, tmp_path) as client:
        assert client.start(outer, id="r").result(60) == client.run("r").result(timeout=0) == "inner"
    assert happened == ["opened"]


def test_an_exit_in_an_actions_subtask_fails_only_that_action(tmp_path):
    shop = App("shop")

    async def leave(code):
        raise SystemExit(code) if code else ValueError("still running")

    @shop.action
    async def step(code: int) -> None:
        await asyncio.gather(leave(code))

    @shop.workflow
    async def flow(ctx, code: int) -> None:
        await ctx.action(step, code)

    with sagastream.connect(shop, tmp_path) as client:
        for code, error in ((1, "SystemExit"), (0, "still running")):
            with pytest.raises(RunFailed, match=error):
                client.start(flow, code).result(60)


def test_a_partly_refused_batch_says_that_the_rest_has_started(tmp_path):
    with sagastream.connect(app, tmp_path) as client:
        client.start(total, Decimal(1), id="taken")
        with pytest.raises(sagastream.RunConflict, match="2 other runs of the batch have started"):
            client.start_many(total, [(Decimal(2),)] * 3, ids=["a", "taken", "b"])
        with pytest.raises(sagastream.UsageError, match=r"args=\{'count'"):
            client.start(total, Decimal(1), count=2)


@pytest.mark.parametrize(
    "call",
    [
        lambda client, folder: client.start("total", 1).result(),
        lambda client, folder: client.run("any").result("5s"),
        lambda client, folder: client.close(),
        lambda client, folder: sagastream.connect(app, folder / "other"),
    ],
)
def test_a_blocking_call_that_waits_for_actions_is_refused_on_their_loop(tmp_path, call):
    shop, heard = App("shop"), queue.SimpleQueue()
    shop.workflow(total)

    @shop.action
    async def delegate() -> None:
        call(client, tmp_path)

    @shop.workflow
    async def flow(ctx) -> None:
        await ctx.action(delegate)

    @shop.on("run.failed")
    async def listener(event):
        try:
            call(client, tmp_path)
        except sagastream.UsageError as error:
            heard.put(str(error))

    with sagastream.connect(shop, tmp_path) as client:
        with pytest.raises(RunFailed, match="connect_async"):
            client.start(flow).result(60)
        assert "connect_async" in heard.get(timeout=60)


def test_a_brief_blocking_call_on_the_loop_works_with_one_warning_and_a_thread_may_wait(tmp_path, caplog):
    shop = App("shop")
    shop.workflow(total)

    @shop.action
    async def delegate() -> Decimal:
        run = client.start(total, Decimal(2))
        run.info()
        return await asyncio.to_thread(run.result, 60)

    @shop.workflow
    async def flow(ctx) -> Decimal:
        return await ctx.action(delegate)

    with sagastream.connect(shop, tmp_path) as client:
        assert client.start(flow).result(60) == 2
    [warning] = [line for line in caplog.messages if "connect_async" in line]
    assert warning.startswith("async action delegate uses the blocking client")


@pytest.mark.parametrize("how", ["blocking", "awaited", "in a task"])
def test_a_lifespan_cannot_wait_for_its_own_pod_but_its_task_can(tmp_path, how):
    shop = App("shop")
    shop.workflow(total)

    @shop.lifespan
    async def warm_up():
        if how == "blocking":
            with sagastream.connect(shop, tmp_path) as client:
                client.start(total, Decimal(2))
        async with sagastream.connect_async(shop, tmp_path) as client:
            start = client.start(total, Decimal(2), id="warm")
            task = asyncio.create_task(start) if how == "in a task" else await start
            yield
            await task

    if how == "in a task":
        with sagastream.connect(shop, tmp_path) as client:
            eventually(lambda: client.runs(status="completed"))
    else:
        with pytest.raises(sagastream.UsageError, match="connect_async`, and make the call in a task"):
            sagastream.connect(shop, tmp_path)
