"""Checkout with actions that each wait 10 ms, as a call to another service would."""

import asyncio
from collections.abc import Awaitable, Callable

from benchmarks.apps.steps import checkout_app
from benchmarks.method import perform


def _action(name: str) -> Callable[[int], Awaitable[str]]:
    async def action(order: int) -> str:
        await asyncio.sleep(0.01)
        return perform(name, order, ValueError)

    return action


app = checkout_app(_action)
