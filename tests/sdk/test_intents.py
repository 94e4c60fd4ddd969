import dataclasses
from decimal import Decimal

import pytest
from pydantic import BaseModel, RootModel

import sagastream
from sagastream import App, Rejected
from sagastream.testing import Sandbox

LONG = Decimal("12345678901234567890.123456789012345678900")

SCALES = """
state:
  scale:
    entity_key: id
    fields:
      - { name: last, type: object }
actions:
  WEIGH:
    state: scale
    entity_id_expr: intent.id
    input:
      id: { type: string, required: true }
      price: { type: decimal }
      weight: { type: number }
      count: { type: int }
      label: { type: string }
      extras: { type: object }
      lines: { type: array, item_fields: { price: decimal, weight: number } }
    core:
      rules:
        - name: keep
          then:
            - { op: set, path: /last/price, value: intent.price }
            - { op: set, path: /last/weight, value: intent.weight }
            - { op: set, path: /last/count, value: intent.count }
            - { op: set, path: /last/lines, value: intent.lines }
        - name: keep_notes
          when: { expr: "intent.id == 'noted'" }
          then:
            - { op: set, path: /last/label, value: intent.label }
            - { op: set, path: /last/extras, value: intent.extras }
"""


@dataclasses.dataclass
class Line:
    price: Decimal
    weight: Decimal


class Weighing(BaseModel):
    id: str = "42"
    price: Decimal = LONG
    weight: Decimal = Decimal("2.5")
    count: Decimal = Decimal(10**25 + 1)
    lines: RootModel[list[Line]] = RootModel[list[Line]]([Line(LONG, Decimal("0.1"))])


KEPT = {"price": LONG, "weight": 2.5, "count": 10**25 + 1, "lines": [{"price": LONG, "weight": 0.1}]}


@pytest.fixture
def app(tmp_path):
    (tmp_path / "scales.yaml").write_text(SCALES)
    return App("scales", entities=tmp_path / "scales.yaml")


def assert_kept(client):
    last = client.entity("scale", "42")["last"]
    assert last == KEPT
    assert str(last["price"]) == str(LONG)


@pytest.mark.parametrize("given", [Weighing(), Weighing().model_dump()])
def test_a_decimal_is_exact_in_a_decimal_input_and_fits_the_other_numeric_ones(app, given):
    with Sandbox(app) as box:
        box.intent("WEIGH", given)
        assert_kept(box)


def test_a_client_without_the_code_sends_decimals_alike(app, tmp_path):
    with sagastream.connect(app, tmp_path), sagastream.connect("scales", tmp_path) as client:
        client.intent("WEIGH", Weighing())
        assert_kept(client)


def test_a_workflow_sends_decimals_alike(app):
    @app.workflow
    async def weigh(ctx) -> None:
        await ctx.action(app.intent("WEIGH"), **dict(Weighing()))

    with Sandbox(app) as box:
        box.start(weigh).result()
        assert_kept(box)


@pytest.mark.parametrize("kind", ["action", "child"])
@pytest.mark.parametrize("name", [*Weighing.model_fields])
def test_an_undo_sends_the_decimals_of_a_result_alike(app, kind, name):
    given = dict(Weighing())
    returns = Weighing.model_fields[name].annotation

    @app.action
    async def measure() -> returns:
        return given[name]

    @app.workflow
    async def measuring(ctx) -> returns:
        return given[name]

    @app.workflow
    async def weigh(ctx) -> None:
        step = ctx.action(measure) if kind == "action" else ctx.child(measuring)
        await step.compensate_with(app.intent("WEIGH"), **given | {name: sagastream.RESULT})
        raise RuntimeError("too heavy")

    with Sandbox(app) as box:
        with pytest.raises(sagastream.RunFailed):
            box.start(weigh).result()
        assert_kept(box)


@pytest.mark.parametrize(
    ("name", "returns", "result", "kept"),
    [("label", Decimal, LONG, str(LONG)), ("extras", dict[str, Decimal], {"fee": LONG}, {"fee": str(LONG)})],
)
def test_an_undo_sends_a_results_decimals_as_exact_text_where_the_input_takes_that(app, name, returns, result, kept):
    @app.action
    async def measure() -> returns:
        return result

    @app.workflow
    async def weigh(ctx) -> None:
        await ctx.action(measure).compensate_with(app.intent("WEIGH"), id="noted", **{name: sagastream.RESULT})
        raise RuntimeError("too heavy")

    with Sandbox(app) as box:
        with pytest.raises(sagastream.RunFailed):
            box.start(weigh).result()
        assert box.entity("scale", "noted")["last"][name] == kept


@pytest.mark.parametrize("price", ["1E+399", "1E-399", "-0.10", "5E+3"])
def test_a_decimal_keeps_its_digits_at_any_size(app, price):
    with Sandbox(app) as box:
        box.intent("WEIGH", {"id": "s", "price": Decimal(price)})
        assert str(box.entity("scale", "s")["last"]["price"]) == price


@pytest.mark.parametrize("wrong", [{"price": Decimal("NaN")}, {"weight": Decimal("Infinity")}, {"weight": "2.5"}])
def test_what_is_no_number_is_still_rejected(app, wrong):
    with Sandbox(app) as box, pytest.raises(Rejected, match="must be a"):
        box.intent("WEIGH", {"id": "s", **wrong})
