"""Checkout: charge the card, reserve the stock, ship. If a step fails, the earlier ones are undone."""

from decimal import Decimal

from pydantic import BaseModel, Field

from sagastream import RESULT, App, Context, PermanentError, current

app = App("shop")

OUT_OF_STOCK = {"kettle-red"}
UNSERVED_COUNTRIES = {"AQ"}


class Line(BaseModel):
    sku: str
    quantity: int = Field(gt=0)
    price: Decimal = Field(ge=0)


class Order(BaseModel):
    id: int
    customer: str
    card: str
    country: str = Field(min_length=2, max_length=2)
    lines: list[Line] = Field(min_length=1)

    @property
    def total(self) -> Decimal:
        return sum((line.price * line.quantity for line in self.lines), Decimal(0))


class Receipt(BaseModel):
    id: str
    amount: Decimal


class Shipment(BaseModel):
    order: int
    tracking: str


# These actions stand in for calls to a payment provider, a stock service and a carrier. A real one passes
# `current().idempotency_key` along, since an action can run again after a crash. An undo then waits out the lost
# execution's timeout, so give each step a realistic one.


@app.action(tries=3, timeout="30s")
async def charge(order: Order) -> Receipt:
    if order.card == "declined":
        raise PermanentError("the card was declined")
    return Receipt(id=f"pay-{current().idempotency_key}", amount=order.total)


@app.action
async def refund(receipt: Receipt) -> str:
    return f"refunded {receipt.amount}"


@app.action(timeout="30s")
async def reserve(order: Order) -> str:
    for line in order.lines:
        if line.sku in OUT_OF_STOCK:
            raise PermanentError(f"{line.sku} is out of stock")
    return f"hold-{order.id}"


@app.action
async def release(hold: str) -> str:
    return f"released {hold}"


@app.action(tries=3)
async def ship(order: Order) -> Shipment:
    if order.country in UNSERVED_COUNTRIES:
        raise PermanentError(f"no carrier serves {order.country}")
    return Shipment(order=order.id, tracking=f"TRK{order.id:08}")


@app.workflow(timeout="1h", tags={"team": "payments"})
async def checkout(ctx: Context, order: Order) -> Shipment:
    ctx.tag("customer", order.customer)
    await ctx.action(charge, order).compensate_with(refund, RESULT)
    await ctx.action(reserve, order).compensate_with(release, RESULT)
    return await ctx.action(ship, order)
