"""The wallets example, with a transfer that also has actions and a timer in flight."""

import asyncio
from decimal import Decimal
from pathlib import Path

from sagastream import App, Context

app = App("bank", entities=Path(__file__).parents[3] / "examples" / "wallets" / "wallets.yaml")
withdraw, deposit = app.intent("WITHDRAW"), app.intent("DEPOSIT")
TIMEOUT = 15  # an undo waits this long for an execution that died with its pod


@app.action(timeout=TIMEOUT, tries=3)
async def register() -> None:
    await asyncio.sleep(0.1)


@app.action(timeout=TIMEOUT, tries=3, connection="kafka")
def register_abroad() -> None:
    pass


@app.action
async def retract() -> None:
    pass


@app.workflow
async def transfer(ctx: Context, source: str, target: str, amount: Decimal, abroad: bool) -> None:
    taken = ctx.action(withdraw, wallet_id=source, amount=amount)
    await taken.compensate_with(deposit, wallet_id=source, amount=amount)
    await ctx.action(register_abroad if abroad else register).compensate_with(retract)
    await ctx.sleep(0.2)
    await ctx.action(deposit, wallet_id=target, amount=amount)


@app.workflow
async def ping(ctx: Context, sleep: float) -> None:
    if sleep:
        await ctx.sleep(sleep)
