"""What every side does alike: the checkout's steps, the warm-up and the check. Peers import this too."""

import random
from collections.abc import Awaitable, Callable

CONNECTIONS = 200  # of an HTTP load
NOTE = random.Random(0).randbytes(50_000).hex()  # the 100 KB payload


class WrongResult(Exception):
    pass


def expect(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise WrongResult(f"{what}: expected {expected!r:.400}, got {actual!r:.400}")


def latency_warm_up(count: int) -> int:
    """Three times the samples, since a broker's JIT compiler has seen little of small transactions by then."""
    return 3 * count


def warm_up(count: int) -> int:
    """How much untimed work goes before `count` timed: a tenth."""
    return max(count // 10, 1)


def fails(order: int) -> bool:
    return order % 10 == 9


def perform(step: str, order: int, failure: type[Exception]) -> str:
    if step == "ship" and fails(order):
        raise failure("no carrier")
    return f"{step}-{order}"


async def saga_by_hand(do: Callable[[str], Awaitable[str]], failure: type[Exception]) -> str:
    """Checkout for a peer that has no compensations of its own. `do` runs a step durably."""
    undos = []
    try:
        await do("charge")
        undos.append("refund")
        await do("reserve")
        undos.append("release")
        return await do("ship")
    except failure:
        for undo in reversed(undos):
            await do(undo)
        raise


def shipment(order: int) -> str | None:
    """A checkout's result, or None if it rolls back."""
    return None if fails(order) else f"ship-{order}"
