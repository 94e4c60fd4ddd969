"""Fulfilment: large orders wait for approval, a declined card can be retried, and each shipment is a child run."""

from decimal import Decimal

from pydantic import BaseModel

from sagastream import RESULT, App, Context, PermanentError, SignalTimeout, current

app = App("fulfilment")

APPROVAL_FROM = Decimal(1_000)


class Shipment(BaseModel):
    warehouse: str
    skus: list[str]


class Order(BaseModel):
    id: str
    customer: str
    total: Decimal
    shipments: list[Shipment]


class Approval(BaseModel):
    ok: bool
    by: str


class Payment(BaseModel):
    id: str
    amount: Decimal


class Parcel(BaseModel):
    tracking: str


class CardDeclined(PermanentError):
    pass


class NotApproved(Exception):
    pass


# These actions stand in for calls to other services.


@app.action(tries=3, timeout="30s")
async def charge(customer: str, amount: Decimal) -> Payment:
    return Payment(id=current().idempotency_key, amount=amount)


@app.action
async def refund(payment: Payment) -> None:
    pass


@app.action(queue="warehouse")
def pick(shipment: Shipment) -> str:
    return f"tote-{shipment.warehouse}"


@app.action(queue="warehouse")
def put_back(tote: str) -> None:
    pass


@app.action(tries=5)
async def book_carrier(tote: str) -> Parcel:
    return Parcel(tracking=f"TRK-{tote}")


@app.action
async def recall(parcel: Parcel) -> None:
    pass


@app.workflow(timeout="2d", close_policy="cancel")
async def deliver(ctx: Context, shipment: Shipment) -> Parcel:
    tote = await ctx.action(pick, shipment).compensate_with(put_back, RESULT)
    await ctx.signal("packed")
    return await ctx.action(book_carrier, tote)


@app.workflow(timeout="14d")
async def fulfil(ctx: Context, order: Order) -> list[Parcel]:
    ctx.tag("customer", order.customer)
    if order.total >= APPROVAL_FROM:
        try:
            approval = await ctx.signal("approval", Approval, timeout="1d")
        except SignalTimeout:
            raise NotApproved("nobody answered within a day") from None
        if not approval.ok:
            raise NotApproved(f"turned down by {approval.by}")

    await (
        ctx.action(charge, order.customer, order.total)
        .retry_on_signal("card-updated", max_retries=3, wait="3d", only=[CardDeclined])
        .compensate_with(refund, RESULT)
    )

    # If one shipment fails, those under way roll themselves back, and those that have left are recalled.
    deliveries = [
        ctx.child(deliver, shipment).with_id(f"{ctx.run_id}-{number}").compensate_with(recall, RESULT)
        for number, shipment in enumerate(order.shipments, 1)
    ]
    return list(await ctx.parallel(*deliveries))
