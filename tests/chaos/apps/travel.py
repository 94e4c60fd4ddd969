"""The bank, with sagas that book things at the outside service. A pod's environment names that, and its release."""

import asyncio
import contextlib
import json
import os
import socket

from bank import TIMEOUT, app
from pydantic import BaseModel

from sagastream import Context, PermanentError, SignalTimeout, current

SERVICE = "127.0.0.1", int(os.environ["SERVICE_PORT"])
RELEASE = os.environ["RELEASE"]


class Busy(Exception):
    pass


class Item(BaseModel):
    name: str
    kind: str = "upsert"
    seconds: float = 0
    mishap: str | None = None
    delay: float = 0


class Leg(BaseModel):
    item: Item
    action: str
    undo: str
    undo_mishap: str | None
    blind: bool


def request(verb: str, item: Item) -> bytes:
    step = current()
    names = {"verb": verb, "run": step.run_id, "item": item.name, "key": step.idempotency_key, "booking": step.step_key}
    return json.dumps(item.model_dump() | names).encode() + b"\n"


def check(line: bytes) -> None:
    if not line:
        raise ConnectionError("the service hung up")
    if refusal := {"busy": Busy, "declined": PermanentError}.get(json.loads(line)):
        raise refusal(line.decode().strip())


def register(verb: str, suffix: str = "", **options: object) -> None:
    """Four actions, such as `book_async_direct` and `book_plain_kafka`."""
    for connection in ("direct", "kafka"):

        async def call_async(item: Item, release: str = "") -> None:
            reader, writer = await asyncio.open_connection(*SERVICE)
            with contextlib.closing(writer):
                writer.write(request(verb, item))
                check(await reader.readline())

        def call_plain(item: Item, release: str = "") -> None:
            with socket.create_connection(SERVICE) as service, service.makefile("rb") as answers:
                service.sendall(request(verb, item))
                check(answers.readline())

        for style, call in {"async": call_async, "plain": call_plain}.items():
            name = f"{verb}_{style}_{connection}{suffix}"
            ACTIONS[name] = app.action(name=name, connection=connection, no_effect=Busy, **options)(call)


ACTIONS = {}
register("book", timeout=TIMEOUT)
register("book", "_retried", tries=2, backoff=0.2, timeout=1.5)
register("cancel", timeout=TIMEOUT)
book = ACTIONS["book_async_direct"]


@app.workflow
async def trip(ctx: Context, legs: list[Leg], together: bool, regretted: bool) -> None:
    def booking(leg: Leg):
        cancellation = Item(name=leg.item.name, kind=leg.item.kind, seconds=0.05, mishap=leg.undo_mishap)
        step = ctx.action(ACTIONS[leg.action], leg.item, RELEASE)  # so that every deploy changes its arguments
        step = step.compensate_with(ACTIONS[leg.undo], cancellation)
        return step.compensate_on_failure() if leg.blind else step

    if together:
        await ctx.parallel(*map(booking, legs))
    else:
        for leg in legs:
            await booking(leg)
    if regretted:
        raise LookupError("the traveller thought better of it")


@app.workflow
async def cooling_off(ctx: Context, seconds: float) -> None:
    await ctx.sleep(seconds)
    await ctx.action(book, Item(name="fee"))


@app.workflow
async def reminder(ctx: Context, seconds: float) -> None:
    try:
        await ctx.signal("paid", timeout=seconds)
    except SignalTimeout:
        await ctx.action(book, Item(name="fee"))


@app.workflow
async def round_trip(ctx: Context) -> None:
    first, second = ("back", "out") if RELEASE == "reordered" else ("out", "back")
    await ctx.action(book, Item(name=first))
    await ctx.signal("return")
    await ctx.action(book, Item(name=second))
