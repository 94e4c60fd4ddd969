"""Watches the failure rate of runs in one-minute windows, and starts a workflow for each window that is too high."""

from faust import Record, StreamT

from sagastream import App, Context, Event, PermanentError

WINDOW_SECONDS = 60
FEWEST_RUNS = 5
HIGHEST_RATE = 0.5
ALERT = "failure-rate-"

app = App("monitor")


@app.action
async def charge(amount: int) -> None:
    if amount > 100:
        raise PermanentError("card declined")


@app.workflow
async def pay(ctx: Context, amount: int) -> None:
    await ctx.action(charge, amount)


@app.action
async def page(message: str) -> str:
    print(message, flush=True)
    return message


@app.workflow
async def raise_alert(ctx: Context, window: int) -> str:
    return await ctx.action(page, f"over {HIGHEST_RATE:.0%} of runs failed in the window from {window}")


class Ending(Record):
    id: str
    seconds: float
    failed: bool


faust_app = app.faust()
endings = faust_app.topic(f"{app.name}.agents-endings", value_type=Ending, internal=True)
counts = (
    faust_app.Table("counts", default=int)
    .tumbling(WINDOW_SECONDS, expires=3_600)
    .relative_to_field(Ending.seconds)  # when the run ended, not when the agent heard of it
)


@faust_app.agent(faust_app.events)
async def gather(events: StreamT[Event]) -> None:
    """Events are partitioned by run. One key brings the endings to one partition, and so to one set of counts."""
    async for event in events:
        if event.type in ("run.completed", "run.failed") and not event.key.startswith(ALERT):
            await endings.send(key="all", value=Ending(event.id, event.ts / 1000, event.type == "run.failed"))


@faust_app.agent(endings)
async def watch(stream: StreamT[Ending]) -> None:
    async for ending in stream:
        if counts[ending.id].value():  # a rebalance can bring an event again
            continue
        ended, failed = counts["ended"].value() + 1, counts["failed"].value() + ending.failed
        if ended >= FEWEST_RUNS and failed / ended > HIGHEST_RATE:
            window = int(ending.seconds // WINDOW_SECONDS * WINDOW_SECONDS)
            # The same id and arguments start nothing new, so a window alerts once, across restarts too.
            await faust_app.client.start(raise_alert, window, id=f"{ALERT}{window}")
        # Last, so that an ending that is tried again isn't counted twice.
        counts["ended"], counts["failed"], counts[ending.id] = ended, failed, 1
