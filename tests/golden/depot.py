"""The app that wrote the golden samples. Stored runs replay against it, so its workflows must never change."""

from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Literal
from uuid import UUID

from pydantic import BaseModel

from sagastream import RESULT, App, Context, PermanentError, current


class Order(BaseModel):
    id: UUID
    total: Decimal
    placed: datetime
    label: bytes
    serial: int


class Depot:
    """`mended` is the next deploy, under which nothing is broken or missing."""

    def __init__(self, name="depot", *, mended):
        self.effects = {}  # by run: "+a" when a is applied, and "-a" when it is undone
        self.keys = {}  # the idempotency key of each run's latest action
        self.app = app = App(name, entities=Path(__file__).with_name("parcels.yaml"))

        def effect(text):
            self.effects.setdefault(current().run_id, []).append(text)
            self.keys[current().run_id] = current().idempotency_key

        @app.action
        def do(name: str) -> str:
            effect(f"+{name}")
            return name

        @app.action
        def undo(name: str) -> None:
            effect(f"-{name}")

        app.action(name="slow")(slow := lambda name: do(name))
        app.action(name="slow_undo")(slow_undo := lambda name: undo(name))

        @app.action
        def fail() -> None:
            raise ValueError("out of stock")

        def once_mended(error):
            if not mended:
                raise error

        app.action(name="fragile")(fragile := lambda name: once_mended(ValueError("no")) or do(name))
        app.action(name="flaky", tries=3)(flaky := lambda name: fragile(name))
        app.action(name="fragile_undo")(fragile_undo := lambda name: once_mended(PermanentError("no")) or undo(name))

        def step(ctx, name, action=do, compensation=undo):
            return ctx.action(action, name).compensate_with(compensation, RESULT)

        @app.workflow
        async def waits(ctx: Context):
            await step(ctx, "a")
            return await ctx.signal("go")

        @app.workflow(version=2, tags={"team": "depot"})
        async def typed(ctx: Context, order: Order):
            now, made = ctx.now(), ctx.uuid()
            await ctx.signal("go")
            label, placed = list(order.label), order.placed.isoformat()
            return [str(order.id), str(order.total), placed, label, order.serial, now.year, made.version]

        @app.workflow
        async def sleeps(ctx: Context):
            return (await ctx.first(ctx.signal("never"), ctx.sleep("1h")))[0]

        @app.workflow
        async def acts(ctx: Context):
            return await ctx.parallel(step(ctx, "a"), step(ctx, "b", slow))

        @app.workflow
        async def backs_off(ctx: Context):
            return await step(ctx, "a", flaky)

        @app.workflow
        async def parks(ctx: Context):
            return await step(ctx, "a", fragile).retry_on_signal("go")

        @app.workflow
        async def unwinds(ctx: Context, halts: bool):
            await step(ctx, "a")
            await step(ctx, "b", do, fragile_undo if halts else slow_undo)
            await step(ctx, "c")
            await ctx.action(fail)

        @app.workflow
        async def parent(ctx: Context):
            await step(ctx, "p")
            return await ctx.child(waits).with_id(f"{ctx.run_id}-child").close_policy("cancel")

        @app.workflow
        async def long(ctx: Context, rounds: Literal[0, 1]):
            if rounds:
                await step(ctx, "final")
                ctx.continue_as_new(rounds - 1)
            for number in range(12):
                await step(ctx, str(number))
            await ctx.signal("go")
            return [await ctx.signal("note"), await ctx.signal("note")]

        @app.workflow
        async def picks_up(ctx: Context):
            receipt = await ctx.action(app.intent("PICK_UP"), parcel_id="by-run")
            await ctx.signal("go")
            return [event.type for event in receipt.events]

        if mended:

            @app.workflow
            async def later(ctx: Context):
                return await step(ctx, "a")
