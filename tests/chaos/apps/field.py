"""The app of the cases from the field. Variables in a pod's environment choose its release and its sabotage."""

import asyncio
import os
import signal
import time
from datetime import datetime
from pathlib import Path

from sagastream import App, Context, SignalTimeout, current
from sagastream.topics.kafka.tables import Tables

app = App("field")


def leave_mark(what: str) -> None:
    with open("marks", "a") as marks:
        marks.write(f"{current().run_id} {what} {os.getpid()}\n")


@app.action
async def unwrap(poisoned: bool) -> None:
    leave_mark("unwrap")
    await asyncio.sleep(0.3 if poisoned else 1)  # so that the others are running when it strikes
    if poisoned:
        os.kill(os.getpid(), signal.SIGKILL)


@app.action(connection="kafka")
async def unwrap_by_topic(poisoned: bool) -> None:
    await unwrap(poisoned)


@app.action
async def rewrap() -> None:
    pass


@app.workflow
async def delivery(ctx: Context, action: str, poisoned: bool) -> None:
    await ctx.action(globals()[action], poisoned).compensate_with(rewrap)


@app.action
async def chore(step: int) -> None:
    leave_mark(f"step-{step}")
    while not Path("go").exists():
        await asyncio.sleep(0.02)


@app.action(connection="kafka")
async def chore_by_topic(step: int) -> None:
    await chore(step)


@app.action
def plain_chore(step: int) -> None:
    leave_mark(f"step-{step}")
    while not Path("go").exists():
        time.sleep(0.02)


@app.action(connection="kafka")
def plain_chore_by_topic(step: int) -> None:
    plain_chore(step)


@app.action
async def trifle(step: int) -> None:
    leave_mark(f"step-{step}")


@app.action(connection="kafka")
async def trifle_by_topic(step: int) -> None:
    await trifle(step)


@app.action
async def haul(step: int) -> None:
    leave_mark(f"step-{step}")
    await asyncio.sleep(3)  # ten times as long as a poisoned parcel takes to strike


@app.action(connection="kafka")
async def haul_by_topic(step: int) -> None:
    await haul(step)


@app.action(tries=3, backoff=0.1, timeout=1)
async def stumble(step: int) -> None:
    if current().attempt == 1:
        raise ConnectionError
    if current().attempt == 2:
        await asyncio.Event().wait()


@app.workflow
async def errand(ctx: Context, actions: list[str]) -> None:
    for step, action in enumerate(actions):
        await ctx.action(globals()[action], step)


@app.workflow
async def approval(ctx: Context, timeout: float | None = None, attachment: str = "") -> str:
    try:
        return await ctx.signal("decision", str, timeout=timeout)
    except SignalTimeout:
        return "timed out"


@app.workflow
async def offer(ctx: Context, seconds: float, after_chore: bool = False) -> str:
    """A signal races its deadline, or a cancel the end of its sleep."""
    if after_chore:
        await ctx.action(chore, 0)
    if ctx.run_id.startswith("signal"):
        return await approval(ctx, seconds)
    await ctx.sleep(seconds)
    return "charged"


@app.workflow
async def alarm(ctx: Context, at: datetime) -> None:
    await ctx.sleep(at)
    await ctx.action(chore, 0)


@app.workflow
async def dawdle(ctx: Context, seconds: float) -> None:
    time.sleep(seconds)
    await ctx.action(rewrap)


if os.environ.get("RELEASE") == "new":

    @app.workflow
    async def audit(ctx: Context) -> str:
        return "audited"

    @app.workflow
    async def purchase(ctx: Context) -> str:
        return await ctx.child(audit)

else:

    @app.workflow
    async def purchase(ctx: Context) -> str:
        return "unaudited"


if fatal := os.environ.get("DIE_BEFORE_STORING", "").encode():
    write = Tables.write

    def write_or_die(tables, parts, checkpoints):
        if any(fatal in key for _, rows in parts for key in rows):
            os.kill(os.getpid(), signal.SIGKILL)
        write(tables, parts, checkpoints)

    Tables.write = write_or_die
