"""Runs with long histories and with many children."""

import os
import time

from sagastream import App, Context
from sagastream.processors.runs.builders import Builder

app = App(os.environ["BENCH_APP"])

_BLOCK = 1_000


@app.action
async def stamp() -> float:
    return time.perf_counter()


@app.action
async def undo() -> None:
    pass


@app.action
async def refuse() -> None:
    raise ValueError("refused")


@app.workflow
async def leaf(ctx: Context) -> float:
    return await ctx.action(stamp)


@app.workflow
async def lengthy(ctx: Context, children: bool, length: int, window: int) -> list[list[float]]:
    """When each of `window` steps in a row ran, from the tenth step and from step `length`."""

    def step() -> Builder[float]:
        return ctx.child(leaf) if children else ctx.action(stamp)

    early = [await step() for _ in range(9 + window)]
    # One at a time, the steps between would take minutes.
    for done in range(len(early), length - 1, _BLOCK):
        await ctx.parallel(*(step() for _ in range(min(_BLOCK, length - 1 - done))))
    return [early[9:], [await step() for _ in range(window)]]


@app.workflow
async def parent(ctx: Context, children: int, roll_back: bool) -> int:
    results = await ctx.parallel(*(ctx.child(leaf).compensate_with(undo) for _ in range(children)))
    if roll_back:
        await ctx.action(refuse)
    return len(results)
