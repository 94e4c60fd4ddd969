"""How a load program times checkouts through a client, ours or a peer's. Each result is checked afterwards."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable, Sequence

from benchmarks.method import expect, latency_warm_up, shipment, warm_up

Result = object  # a checkout's, or None if it rolled back


class Timer:
    """Each method first runs the warm-up. Orders are numbered from `first`, and none is used twice."""

    def __init__(self, first: int = 0) -> None:
        self._next = first

    def _orders(self, count: int) -> range:
        self._next += count
        return range(self._next - count, self._next)

    def rate(self, batch: Callable[[range], Sequence[Result]], count: int) -> float:
        self._seconds(batch, warm_up(count))
        return count / self._seconds(batch, count)

    def median_millis(self, one: Callable[[int], Result], count: int) -> float:
        times = [self._seconds(lambda orders: [one(orders[0])], 1) for _ in range(latency_warm_up(count) + count)]
        return statistics.median(times[-count:]) * 1e3

    def _seconds(self, batch: Callable[[range], Sequence[Result]], count: int) -> float:
        orders = self._orders(count)
        began = time.perf_counter()
        results = batch(orders)
        seconds = time.perf_counter() - began
        for order, result in zip(orders, results, strict=True):
            expect(f"the result of order {order}", result, shipment(order))
        return seconds


def concurrently(
    runner: asyncio.Runner, one: Callable[[int], Awaitable[Result]], in_flight: int
) -> Callable[[range], Sequence[Result]]:
    """A batch that keeps so many orders in flight."""

    async def batch(orders: range) -> Sequence[Result]:
        unsent = iter(orders)
        results: dict[int, Result] = {}

        async def lane() -> None:
            for order in unsent:
                results[order] = await one(order)

        await asyncio.gather(*(lane() for _ in range(min(in_flight, len(orders)))))
        return [results[order] for order in orders]

    return lambda orders: runner.run(batch(orders))


def in_turn(runner: asyncio.Runner, one: Callable[[int], Awaitable[Result]]) -> Callable[[int], Result]:
    # Not `runner.run`, whose signal handling would count as latency.
    return lambda order: runner.get_loop().run_until_complete(one(order))
