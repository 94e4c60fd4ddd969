"""An app for the tests to kill. Every tenth order fails at `ship`. Each effect is a line in the file `EFFECTS`."""

import asyncio
import os
import shutil
import sys

import sagastream
from sagastream import App, Context, current
from sagastream.schemas.errors import Halted, RunFailed

app = App("shop")


def effect(name: str) -> None:
    if path := os.environ.get("EFFECTS"):
        with open(path, "a") as file:
            file.write(f"{current().run_id} {name} {current().idempotency_key}\n")


# After a kill, an undo waits out the timeout of the execution that was lost.
@app.action(timeout="10s")
async def charge(order: int, note: str) -> None:
    effect("charge")


@app.action(connection="kafka", timeout="10s")
def reserve(order: int) -> None:
    effect("reserve")


@app.action
async def ship(order: int) -> None:
    if order % 10 == 0:
        raise ValueError("no courier")


@app.action(connection="kafka")
async def refund(order: int) -> None:
    effect("refund")


@app.action
def release(order: int) -> None:
    effect("release")


@app.workflow
async def checkout(ctx: Context, order: int, note: str = "") -> int:
    await ctx.action(charge, order, note).compensate_with(refund, order)
    await ctx.action(reserve, order).compensate_with(release, order)
    await ctx.action(ship, order)
    return order


@app.action(connection="kafka")
async def unwrap(poisoned: bool) -> None:
    await asyncio.sleep(0.05 if poisoned else 0.2)  # so that the others are running when it strikes
    if poisoned:
        os._exit(1)


@app.workflow
async def parcel(ctx: Context, poisoned: bool) -> None:
    await ctx.action(unwrap, poisoned)


def open_parcels(folder: str) -> None:
    with sagastream.connect(app, folder) as client:
        for run in client.start_many(parcel, [(number == 0,) for number in range(4)], ids="abcd"):
            try:
                run.result(60)
                print("completed")
            except RunFailed as failure:
                print(failure.type)


def serve(folder: str) -> None:
    with sagastream.connect(app, folder):
        print("open", flush=True)
        sys.stdin.read()


def fill(folder: str, copy: str) -> None:
    """Starts runs until the disk is full, and then moves the folder to a disk with room."""
    started = 0
    try:
        with sagastream.connect(app, folder) as client:
            while started < 5_000:
                client.start(checkout, started, os.urandom(10_000).hex(), id=str(started))
                started += 1
    except Halted as error:
        print(started, error)
    shutil.copytree(folder, copy)


if __name__ == "__main__":
    {"serve": serve, "fill": fill, "open parcels": open_parcels}[sys.argv[1]](*sys.argv[2:])
