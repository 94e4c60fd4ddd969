"""Moves money between two wallets. Each wallet is an entity, and a transfer is a workflow over their actions."""

from decimal import Decimal
from pathlib import Path

from sagastream import App, Context

app = App("wallets", entities=Path(__file__).with_name("wallets.yaml"))
withdraw, deposit = app.intent("WITHDRAW"), app.intent("DEPOSIT")


@app.workflow
async def transfer(ctx: Context, source: str, target: str, amount: Decimal) -> None:
    taken = ctx.action(withdraw, wallet_id=source, amount=amount)
    await taken.compensate_with(deposit, wallet_id=source, amount=amount)
    await ctx.action(deposit, wallet_id=target, amount=amount)
