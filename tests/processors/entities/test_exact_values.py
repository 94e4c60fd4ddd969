"""Decimals, large integers and timestamps keep their type and digits wherever they go."""

from decimal import Decimal

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.entities import action, thing

from sagastream.dead_letters import list_dead_letters, replaying
from sagastream.operations.effects import ask
from sagastream.processors.entities.inputs import decode_numbers
from sagastream.schemas.entity_messages import BindQuery, decode_exact, encode_exact

KEEP = "{ op: set, path: /out, value: intent.v }"
SEND = action("SEND", "{ op: submit, intent_type: KEEP, payload: { v: intent.v } }", "v: decimal")
DECIMALS = ["10.50", "7", "1E-8", "5E+3", "12345678901234567890.123456789012345678900"]


def kept(box):
    return repr(box.entity("thing", "k")["out"])


def produce(bench, value):
    bench.produce("intents", f'{{"type": "intent", "action": "KEEP", "input": {{"v": {value}}}}}'.encode())


@pytest.mark.parametrize("digits", DECIMALS)
def test_a_submitted_decimal_stays_one_in_an_untyped_input(bench, digits):
    box = bench.open(thing(), SEND, action("KEEP", KEEP, "v: any"))
    box.intent("SEND", {"v": digits})

    assert kept(box) == repr(Decimal(digits))


def test_a_submitted_decimal_stays_one_through_a_dead_letter(bench):
    box = bench.open(thing(), SEND, action("KEEP", "{ op: reject, code: NO }", "v: any"))
    box.intent("SEND", {"v": "0.00000010"})
    box.restart(bench.app(thing(), SEND, action("KEEP", KEEP, "v: any")))

    box.perform(replaying(box.session, [letter.id for letter in list_dead_letters(box.session)]))
    box.advance(0)

    assert kept(box) == repr(Decimal("0.00000010"))


@pytest.mark.parametrize(
    ("kind", "digits", "expected"),
    [
        ("number", "2.5", 2.5),
        ("number", "10000000000000000000000001", 10**25 + 1),
        ("int", "10000000000000000000000001.00", 10**25 + 1),
        ("timestamp", "1798891200000", 1798891200000),
    ],
)
def test_a_submitted_decimal_takes_the_type_that_the_receiver_declares(bench, kind, digits, expected):
    box = bench.open(thing(), SEND, action("KEEP", KEEP, f"v: {kind}"))
    box.intent("SEND", {"v": digits})

    assert kept(box) == repr(expected)


@pytest.mark.parametrize(
    ("kind", "written", "expected"),
    [
        ("any", "[0.1, 2.50, 1.0E10, 1.5E-5, 1e+21]", [0.1, 2.5, 1e10, 1.5e-5, 1e21]),
        ("object", '{"a": 12345678901234567.89}', {"a": Decimal("12345678901234567.89")}),
        ("any", "[10.50E0, 1e-350]", [Decimal("10.50"), Decimal("1e-350")]),
        ("int", "12345678901234567891.0", 12345678901234567891),
        ("number", "0.10000000000000001", 0.1),
        (
            "{ type: array, item_fields: { price: decimal } }",
            '[{"price": 1.50, "weight": 0.5}]',
            [{"price": Decimal("1.50"), "weight": 0.5}],
        ),
    ],
)
def test_plain_json_is_rounded_only_where_a_float_is_declared(bench, kind, written, expected):
    box = bench.open(thing(), action("KEEP", KEEP, f"v: {kind}"))
    produce(bench, written)

    assert kept(box) == repr(expected)


@pytest.mark.parametrize("written", ["1e999999999", "1e-999", "0." + "1" * 101, "1e" + "9" * 30])
def test_a_number_that_nothing_holds_is_rejected(bench, written):
    bench.open(thing(), action("KEEP", KEEP, "v: any"))
    produce(bench, written)

    assert [cause.split(":")[0] for cause in bench.causes()] == ["INVALID_INPUT"]


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(-(10**30), 10**30), st.integers(-360, 360), st.floats(allow_nan=False, allow_infinity=False))
def test_every_reader_of_exact_json_tells_a_decimal_from_a_float(digits, exponent, rough):
    values = [Decimal(f"{digits}E{exponent}"), rough, digits]

    assert repr(decode_numbers(encode_exact(values))) == repr(decode_exact(encode_exact(values))) == repr(values)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("10000000000000000000000001 / 2", Decimal("5000000000000000000000000.5")),
        ("10000000000000000000000001 + 0.5", Decimal("10000000000000000000000001.5")),
        ("'2027-01-01T00:00:00.250100Z' < '2027-01-01T01:00:00.250900+01:00'", True),
        ("max('2027-01-01T00:00:00.250100Z', '2027-01-01T00:00:00.250900Z')", "2027-01-01T00:00:00.250900Z"),
    ],
)
def test_an_expression_drops_no_digits(bench, expression, expected):
    box = bench.open(thing(), action("DO", f'{{ op: set, path: /out, value: "isnull({expression})" }}'))
    box.intent("DO")

    assert kept(box) == repr(expected)


def test_a_query_that_a_pod_binds_keeps_the_digits_of_its_input(bench):
    box = bench.open(
        thing(),
        "projections: { fees: { source_events: [E], target: { primary_key: [fee] }, fields: { fee: DECIMAL },"
        " derive: { fee: event.fee } } }",
        "queries: { over: { from: fees, input: { least: decimal }, where: { fee: { gt: input.least } } } }",
    )

    select = box.perform(ask(box.session, "over", BindQuery("over", msgspec.Raw(b'{"least": 10.5000000000000001}'))))

    assert b"10.5000000000000001" in select


@pytest.mark.parametrize("digits", DECIMALS)
def test_a_decimal_from_a_client_a_step_or_a_runs_result_stays_one(bench, digits):
    app = bench.app(
        thing(),
        action("KEEP", KEEP, "v: any"),
        action("ASK", "{ op: start, workflow: price, on_completed: PRICED }"),
        "listeners: [{ on: PRICED, mutate: [{ op: set, field: out, value: event.result }] }]",
    )

    @app.workflow
    async def price(ctx) -> Decimal:
        await ctx.action(app.intent("KEEP"), key="step", v=Decimal(digits))
        return Decimal(digits)

    box = bench.connect(app)
    box.intent("KEEP", {"key": "client", "v": Decimal(digits)})
    box.intent("ASK", {"key": "result"})

    found = [box.entity("thing", key)["out"] for key in ("client", "step", "result")]
    assert repr(found) == repr([Decimal(digits)] * 3)
