"""Checkouts through the SDK. Arguments: sync|async|serial URL WORKFLOW FIRST_ORDER COUNT.

On a folder that no pod holds, the engine runs in this process.
"""

import asyncio
import json
import sys
from typing import Any

import sagastream
from benchmarks.apps import checkout
from benchmarks.timing import Result, Timer, concurrently
from benchmarks.workloads import SIZED, Workload

IN_FLIGHT = 1_000  # of the async client
TIMEOUT = "2m"


def _arguments(workload: Workload, order: int) -> tuple[object, ...]:
    return tuple(workload.arguments(order).values())


def _result(run: sagastream.RunHandle[Any]) -> Result:
    try:
        return run.result(TIMEOUT)
    except sagastream.RunFailed:
        return None


def in_a_batch(url: str, workload: Workload, timer: Timer, count: int) -> dict[str, float]:
    workflow = getattr(checkout, workload.workflow)

    def batch(orders: range) -> list[Result]:
        calls = [_arguments(workload, order) for order in orders]
        return list(map(_result, client.start_many(workflow, calls, ids=map(workload.run_id, orders))))

    with sagastream.connect(checkout.app, url) as client:
        return {"rate": timer.rate(batch, count)}


def one_by_one(url: str, workload: Workload, timer: Timer, count: int) -> dict[str, float]:
    workflow = getattr(checkout, workload.workflow)

    def one(order: int) -> Result:
        return _result(client.start(workflow, *_arguments(workload, order), id=workload.run_id(order)))

    with sagastream.connect(checkout.app, url) as client:
        return {"p50": timer.median_millis(one, count)}


def in_tasks(url: str, workload: Workload, timer: Timer, count: int) -> dict[str, float]:
    workflow = getattr(checkout, workload.workflow)

    async def connect() -> sagastream.AsyncClient:
        return await sagastream.connect_async(checkout.app, url)

    async def one(order: int) -> Result:
        run = await client.start(workflow, *_arguments(workload, order), id=workload.run_id(order))
        try:
            return await run.result(TIMEOUT)
        except sagastream.RunFailed:
            return None

    with asyncio.Runner() as runner:
        client = runner.run(connect())
        try:
            return {"rate": timer.rate(concurrently(runner, one, IN_FLIGHT), count)}
        finally:
            runner.run(client.close())


if __name__ == "__main__":
    mode, url, workflow, first, count = sys.argv[1:]
    load = {"sync": in_a_batch, "async": in_tasks, "serial": one_by_one}[mode]
    print(json.dumps(load(url, SIZED[workflow], Timer(int(first)), int(count))))
