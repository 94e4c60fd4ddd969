"""Checkout on Restate. `app` is the service. As a program it is the load: INGRESS ADMIN SERVICE RUNS SAMPLES LARGE."""

import asyncio
import json
import sys
from collections.abc import Awaitable
from typing import Any

import restate
from restate.exceptions import TerminalError

from benchmarks.method import CONNECTIONS, NOTE, perform, saga_by_hand
from benchmarks.timing import Result, Timer, concurrently, in_turn

checkout = restate.Workflow("Checkout")
noted = restate.Workflow("Noted")


async def step(name: str, order: int, note: str) -> str:
    return perform(name, order, TerminalError)


async def saga(ctx: restate.WorkflowContext, order: int, note: str = "") -> str:
    def do(name: str) -> Awaitable[str]:
        done: Awaitable[str] = ctx.run(name, step, args=(name, order, note))
        return done

    return await saga_by_hand(do, TerminalError)


@checkout.main(name="run")
async def run_checkout(ctx: restate.WorkflowContext, order: int) -> str:
    return await saga(ctx, order)


@noted.main(name="run")
async def run_noted(ctx: restate.WorkflowContext, arguments: dict[str, Any]) -> str:
    return await saga(ctx, **arguments)


app = restate.app([checkout, noted])


def main(ingress: str, admin: str, service: str, runs: int, samples: int, large: int) -> None:
    import aiohttp

    async def connect() -> aiohttp.ClientSession:
        http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=CONNECTIONS))
        for attempt in range(600):  # its ports open before its partitions are ready
            async with http.post(f"{admin}/deployments", json={"uri": service, "force": True}) as registered:
                await registered.read()
            async with http.post(f"{ingress}/Checkout/ready-{attempt}/run", json=0) as probed:
                if registered.ok and probed.ok:
                    return http
            await asyncio.sleep(0.1)
        raise TimeoutError("Restate never became ready")

    async def call(workflow: str, order: int, body: bytes) -> Result:
        headers = {"content-type": "application/json"}
        async with http.post(f"{ingress}/{workflow}/{order}/run", data=body, headers=headers) as response:
            answer = await response.read()
            return None if b"no carrier" in answer else json.loads(answer)

    def small(order: int) -> Awaitable[Result]:
        return call("Checkout", order, b"%d" % order)

    def with_note(order: int) -> Awaitable[Result]:
        return call("Noted", order, b'{"order":%d,"note":"%b"}' % (order, NOTE.encode()))

    with asyncio.Runner() as runner:
        http, timer = runner.run(connect()), Timer()
        figures = {
            "rate": timer.rate(concurrently(runner, small, CONNECTIONS), runs),
            "p50": timer.median_millis(in_turn(runner, small), samples),
            "large_rate": timer.rate(concurrently(runner, with_note, CONNECTIONS), large),
        }
        runner.run(http.close())
    print(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], *map(int, sys.argv[4:]))
