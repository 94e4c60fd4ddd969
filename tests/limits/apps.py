"""Workflows that grow in one direction each."""

from collections import Counter
from pathlib import Path

from support.rig import Rig

from sagastream import RESULT, ActionFailed, App, Context, PermanentError, current

app = App("limits", entities=Path(__file__).with_name("counters.yaml"))
effects = Counter()


def open_rig(**settings):
    effects.clear()
    return Rig(app, **settings)


def trickling(**settings):
    """One message a turn, so that no batch hides a record that is written again and again."""
    rig = open_rig(batch=1, **settings)
    rig.actions.at_once = 1
    return rig


@app.action
def do() -> None:
    effects["do"] += 1


@app.action
def undo() -> None:
    effects["undo"] += 1


@app.action
def flaky() -> None:
    if not effects["mended"]:
        raise PermanentError


@app.action
def text(size: int, ballast: str = "") -> str:
    return "x" * (size - 2)


@app.action
def retract(result: str, ballast: str, again: str = "", thrice: str = "", too_often: str = "") -> None:
    effects["retracted"] += len(result)


@app.action(tries=2, backoff=0)
def rant(ballast: str) -> None:
    raise type("E" * 100_000, (Exception,), {})("\U0001f4a5" * 1_000_000, current().attempt)


@app.workflow
async def steps(ctx: Context, count: int):
    for _ in range(count):
        await ctx.action(do).compensate_with(undo)


@app.workflow
async def reads(ctx: Context, count: int, names: int):
    await ctx.sleep("1h")
    return sum([await ctx.signal(f"s{number % names}") for number in range(count)])


@app.workflow
async def nests(ctx: Context, levels: int):
    await ctx.action(do).compensate_with(undo)
    return 1 + await ctx.child(nests, levels - 1) if levels else 0


@app.workflow
async def leaf(ctx: Context, stays: bool):
    await ctx.action(do).compensate_with(undo)
    if stays:
        await ctx.sleep("1d")
    return 1


@app.workflow
async def brood(ctx: Context, count: int, block: bool, stays: bool):
    """With `stays` the children are in flight when it is rolled back, and otherwise they have completed."""
    children = [ctx.child(leaf, stays).close_policy("cancel").compensate_with(undo) for _ in range(count)]
    if block:
        total = sum(await ctx.parallel(*children))
    else:
        handles = [await child.start() for child in children]
        total = sum([await handle for handle in handles])
    await ctx.sleep("1h")
    return total


@app.workflow
async def parks(ctx: Context, count: int, names: int, width: int = 1):
    gates = (f"s{number % names}".ljust(width, ".") for number in range(count))
    return len(await ctx.parallel(*(ctx.action(flaky).retry_on_signal(gate) for gate in gates)))


@app.workflow
async def persists(ctx: Context):
    await ctx.action(flaky).compensate_with(undo).compensate_on_failure().retry_on_signal("again")


@app.workflow
async def queues(ctx: Context, gates: list[tuple[str, str]]):
    """Each gate is a signal's name and how long to wait for it."""
    parked = (ctx.action(flaky).retry_on_signal(name, wait=wait).continue_on_failure("late") for name, wait in gates)
    return await ctx.parallel(*parked)


@app.action
def carry(ballast: str) -> None:
    effects["do"] += 1


@app.workflow
async def porter(ctx: Context, ballast: str):
    await ctx.action(do)


@app.workflow
async def hoards(ctx: Context, how: str, count: int, size: int, rounds: int = 1):
    ballast = "x" * size
    await ctx.action(do).compensate_with(undo)
    for _ in range(rounds):
        await ctx.sleep("1h")
        if how == "block":
            await ctx.parallel(*(ctx.action(carry, ballast).compensate_with(undo) for _ in range(count)))
            continue
        for _ in range(count):
            if how == "children":
                await ctx.child(porter, ballast).compensate_with(undo).start()
            elif how == "tags":
                await ctx.child(porter, "").with_tags({"t": ballast}).compensate_with(undo).start()
            elif how == "values":
                ctx.side_effect("ballast", lambda: ballast)
            elif how == "signals":
                await ctx.signal("ballast")
            else:
                await ctx.action(do).compensate_with(retract, "", ballast).expires_in(0).continue_on_failure()


@app.workflow
async def picks(ctx: Context, count: int):
    await ctx.action(do).compensate_with(undo)
    await ctx.first(*(ctx.signal(str(number).ljust(1_000, ".")) for number in range(count)))


@app.workflow
async def echo(ctx: Context, value):
    return value


@app.workflow
async def fetches(ctx: Context, size: int):
    try:
        return len(await ctx.action(text, size).compensate_with(undo))
    except ActionFailed as error:
        return error.message


@app.workflow
async def passes_on(ctx: Context):
    await ctx.child(echo, [await ctx.action(text, 400_000) for _ in range(5)])


@app.workflow
async def full(ctx: Context, ballast: str):
    ctx.tag("t", "\x01" * 16_000)
    for _ in range(3):
        await ctx.action(text, 512 << 10, ballast).compensate_with(retract, RESULT, ballast, RESULT, RESULT)
        await ctx.action(rant, ballast).compensate_with(retract, "", ballast).continue_on_failure()
        await ctx.child(echo, ballast).compensate_with(retract, RESULT, ballast)
        ctx.side_effect("ballast", lambda: ballast)
    return await ctx.signal("go")


@app.workflow
async def repeats_result(ctx: Context):
    await ctx.action(text, 512 << 10).compensate_with(retract, RESULT, RESULT, RESULT, RESULT, RESULT)


@app.action
def unanswered() -> None:
    raise TimeoutError


@app.action
def unstorable() -> int:
    return object()


@app.workflow
async def polls(ctx: Context, laps: int, with_undo: bool):
    """Each lap leaves a step of unknown outcome."""
    await (ctx.action(unanswered).compensate_with(undo) if with_undo else ctx.action(unstorable)).continue_on_failure()
    if laps > 1:
        ctx.continue_as_new(laps - 1, with_undo)


@app.workflow
async def bulky(ctx: Context, count: int, size: int):
    await ctx.action(do).compensate_with(undo)
    await ctx.parallel(*(ctx.action(text, size).compensate_with(retract, RESULT, "") for _ in range(count)))
    await ctx.signal("never")


@app.workflow
async def heavy(ctx: Context, count: int, size: int):
    effects["began"] += 1
    for _ in range(count):
        await ctx.action(text, size)


@app.workflow
async def amplifies(ctx: Context, size: int):
    await ctx.action(carry, "x" * size)
    return await ctx.signal("order")
