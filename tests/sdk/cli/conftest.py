from pathlib import Path

import pytest
from support.commands import cli  # noqa: F401

SHOP = """
import asyncio
from pathlib import Path

from sagastream import RESULT, App, Context, PermanentError

app = App("shop")


def note(what):
    with open("calls", "a") as calls:
        print(what, file=calls)


@app.action
async def charge(amount: int) -> int:
    note("charge")
    return amount


@app.action
async def refund(amount: int) -> None:
    if Path("bank-is-down").exists():
        raise PermanentError("the bank is down")
    note("refund")


@app.action
async def reserve() -> None: ...


@app.action
async def release() -> None:
    note("release")


@app.action
async def fail(why: str) -> None:
    raise PermanentError(why)


@app.workflow
async def approved(ctx: Context, amount: int) -> bool:
    await ctx.action(charge, amount).compensate_with(refund, RESULT)
    return await ctx.signal("approval", bool)


@app.workflow
async def doomed(ctx: Context, why: str = "no carrier") -> None:
    await ctx.action(reserve).compensate_with(release)
    await ctx.action(charge, 5).compensate_with(refund, RESULT)
    await ctx.action(fail, why)


@app.workflow
async def echo(ctx: Context, value: str) -> str:
    return value


@app.workflow
async def family(ctx: Context, size: int, depth: int = 0) -> None:
    if depth:
        await ctx.child(family, size, depth - 1).with_id(f"{ctx.run_id}.middle")
    else:
        children = [ctx.child(echo, "x").with_id(f"fine-{n}") for n in range(size)]
        await ctx.parallel(*children, ctx.child(approved, 1).with_id("waiter"))
"""

PARCELS = """
state:
  parcel:
    entity_key: parcel_id
    fields:
      - { name: status, type: string, default: new }
      - { name: fee, type: decimal, default: 0 }
sagas:
  delivery:
    state: parcel
    state_path: _tmp/delivery
    steps:
      - { name: idle, set: { step: 0 } }
      - { name: moving, on: PICKED_UP, set: { step: 1 } }
actions:
  PICK_UP:
    state: parcel
    entity_id_expr: intent.parcel_id
    input:
      parcel_id: { type: string, required: true }
      fee: { type: decimal, default: 1 }
    preflight:
      rules:
        - name: only_once
          when: { expr: "entity._tmp.delivery.step != 0" }
          then: [{ op: reject, code: WRONG_SAGA_STATE, message: Already picked up }]
    core:
      rules:
        - name: mark
          then:
            - { op: set, path: /status, value: moving }
            - { op: set, path: /fee, value: intent.fee }
            - { op: emit, event_type: PICKED_UP, payload: { parcel: intent.parcel_id } }
projections:
  progress:
    source_events: [PICKED_UP]
    target: { table: progress, primary_key: [parcel_id] }
    fields: { parcel_id: TEXT, step: INT }
    derive: { parcel_id: event.entity_id, step: entity._tmp.delivery.step }
queries:
  at_step:
    from: progress
    input: { step: { type: int, required: true } }
    fields: [parcel_id]
    where: { step: { eq: input.step } }
"""


class Source:
    def __init__(self, name, text):
        self.path = Path(name)
        self.path.parent.mkdir(exist_ok=True)
        self.path.write_text(text)

    def edit(self, old, new):
        assert old in self.path.read_text()
        self.path.write_text(self.path.read_text().replace(old, new))

    def calls(self):
        return Path("calls").read_text().split() if Path("calls").exists() else []


@pytest.fixture
def shop(cli):  # noqa: F811
    return Source("app.py", SHOP)


@pytest.fixture
def parcels(cli, monkeypatch):  # noqa: F811
    monkeypatch.setenv("SAGASTREAM_APP", "parcels")
    return Source("parcels/parcels.yaml", PARCELS)
