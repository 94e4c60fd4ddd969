"""Checkout, and its variations: through the task topic, with a large payload, with children, with a signal."""

import os

from benchmarks.method import perform
from sagastream import App, Context

app = App(os.environ["BENCH_APP"])


@app.action
async def charge(order: int, note: str = "") -> str:
    return perform("charge", order, ValueError)


@app.action
async def refund(order: int) -> str:
    return perform("refund", order, ValueError)


@app.action
async def reserve(order: int, note: str = "") -> str:
    return perform("reserve", order, ValueError)


@app.action
async def release(order: int) -> str:
    return perform("release", order, ValueError)


@app.action
async def ship(order: int, note: str = "") -> str:
    return perform("ship", order, ValueError)


@app.workflow
async def checkout(ctx: Context, order: int) -> str:
    await ctx.action(charge, order).compensate_with(refund, order)
    await ctx.action(reserve, order).compensate_with(release, order)
    return await ctx.action(ship, order)


@app.workflow(connection="kafka")
async def queued(ctx: Context, order: int) -> str:
    return await checkout(ctx, order)


@app.workflow
async def noted(ctx: Context, order: int, note: str) -> str:
    await ctx.action(charge, order, note).compensate_with(refund, order)
    await ctx.action(reserve, order, note).compensate_with(release, order)
    return await ctx.action(ship, order, note)


@app.workflow
async def charging(ctx: Context, order: int) -> str:
    return await ctx.action(charge, order)


@app.workflow
async def reserving(ctx: Context, order: int) -> str:
    return await ctx.action(reserve, order)


@app.workflow
async def delegated(ctx: Context, order: int) -> str:
    await ctx.child(charging, order).compensate_with(refund, order)
    await ctx.child(reserving, order).compensate_with(release, order)
    return await ctx.action(ship, order)


@app.workflow
async def approved(ctx: Context, order: int) -> str:
    await ctx.action(charge, order).compensate_with(refund, order)
    await ctx.signal("approval", bool, timeout="7d")
    await ctx.action(reserve, order).compensate_with(release, order)
    return await ctx.action(ship, order)


@app.workflow
async def parked(ctx: Context, order: int) -> int:
    await ctx.signal("approval", bool, timeout="7d")
    return order
