"""Checkouts over HTTP, a request for each, as Restate gets them. Arguments: URL WORKFLOW FIRST_ORDER COUNT."""

import asyncio
import json
import sys

import aiohttp
import msgspec

from benchmarks.method import CONNECTIONS
from benchmarks.timing import Result, Timer, concurrently
from benchmarks.workloads import SIZED, Workload


def main(url: str, workload: Workload, timer: Timer, count: int) -> None:
    async def connect() -> aiohttp.ClientSession:
        connector = aiohttp.TCPConnector(limit=CONNECTIONS)
        return aiohttp.ClientSession(connector=connector, headers={"content-type": "application/json"})

    async def one(order: int) -> Result:
        start = {"workflow": workload.workflow, "id": workload.run_id(order), "args": workload.arguments(order)}
        async with http.post(f"{url}/api/runs", data=msgspec.json.encode({**start, "wait": "2m"})) as response:
            outcome = msgspec.json.decode(await response.read())
        return outcome.get("result") if response.status == 200 else outcome

    with asyncio.Runner() as runner:
        http = runner.run(connect())
        rate = timer.rate(concurrently(runner, one, CONNECTIONS), count)
        runner.run(http.close())
    print(json.dumps({"rate": rate}))


if __name__ == "__main__":
    url, workflow, first, count = sys.argv[1:]
    main(url, SIZED[workflow], Timer(int(first)), int(count))
