"""An app for the tests to kill. Every tenth order fails at `ship`. Each effect is a line in the file `EFFECTS`."""

import os
import shutil
import sys

import sagastream
from sagastream import App, Context, current
from sagastream.schemas.errors import Halted

app = App("shop")


def effect(name: str) -> None:
    if path := os.environ.get("EFFECTS"):
        with open(path, "a") as file:
            file.write(f"{current().run_id} {name} {current().idempotency_key}\n")


@app.action
async def charge(order: int, note: str) -> None:
    effect("charge")


@app.action(connection="kafka")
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
    {"serve": serve, "fill": fill}[sys.argv[1]](*sys.argv[2:])
