"""Checkout over any kind of action."""

import os
from collections.abc import Callable
from typing import Any

from sagastream import App, Context


def checkout_app(action: Callable[[str], Callable[[int], Any]]) -> App:
    """`action` makes the function for a step's name."""
    app = App(os.environ["BENCH_APP"])
    names = ("charge", "refund", "reserve", "release", "ship")
    charge, refund, reserve, release, ship = (app.action(name=name)(action(name)) for name in names)

    @app.workflow
    async def checkout(ctx: Context, order: int) -> str:
        await ctx.action(charge, order).compensate_with(refund, order)
        await ctx.action(reserve, order).compensate_with(release, order)
        shipment: str = await ctx.action(ship, order)
        return shipment

    return app
