from datetime import UTC, datetime
from decimal import Decimal

import pytest
from support.entities import emits, thing

from sagastream import SagastreamError

TABLE = """
projections:
  prices:
    source_events: [PUT]
    target: { table: price_list, primary_key: [id] }
    fields: { id: TEXT, n: INT, price: DECIMAL, at: TIMESTAMP }
    derive: { id: event.entity_id, n: event.n, price: event.n / 10, at: event.n * 1000 }
"""
INPUT = "{ n: int, price: decimal, at: timestamp, text: string, ns: { type: array, item_type: int }, prices: array }"


def ask(bench, clauses, **params):
    query = f"queries: {{ q: {{ from: price_list, input: {INPUT}, fields: [price_list.id], {clauses} }} }}"
    box = bench.open(thing(), *emits("PUT"), TABLE, query)
    for n, key in enumerate(["a", "B", "c'--"], 1):
        box.intent("PUT", {"key": key, "p": {"n": n}})
    return "".join(row["id"][0] for row in box.query("q", **params))


@pytest.mark.parametrize(
    ("where", "params", "expected"),
    [
        ("n: { gt: 1, lte: input.n }", {"n": "2"}, "B"),
        ("n: { gt: 1, lte: input.n }", {}, "Bc"),
        ("n: { neq: 'isnull(input.n, 1)' }", {}, "Bc"),
        ("price_list.price: { gte: input.price }", {"price": Decimal("0.2")}, "Bc"),
        ("at: { lt: input.at }", {"at": datetime(1970, 1, 1, 0, 0, 2, tzinfo=UTC)}, "a"),
        ("at: { eq: input.at }", {"at": "3000"}, "c"),
        ("at: { lt: input.at }", {"at": datetime(1970, 1, 1, 0, 0, 2, 1, tzinfo=UTC)}, "aB"),
        ("price: { in: input.prices }", {"prices": "[0.1, 0.200000000000000001]"}, "a"),
        ("n: { in: input.ns }", {"ns": "1, 3"}, "ac"),
        ("id: { nin: [a, B] }", {}, "c"),
        ("id: { eq: input.text }", {"text": "c'--"}, "c"),
        ("id: { ilike: \"concat(input.text, '%')\" }", {"text": "b"}, "B"),
        ("id: { like: \"concat(input.text, '%')\" }", {"text": "b"}, ""),
    ],
)
def test_a_query_filters_by_its_input(bench, where, params, expected):
    assert ask(bench, f"where: {{ {where} }}, order_by: {{ n: asc }}", **params) == expected


def test_a_query_orders_and_limits(bench):
    assert ask(bench, "order_by: { price: desc }, limit: 2") == "cB"


@pytest.mark.parametrize(
    ("params", "cause"),
    [({"n": "two"}, "n must be an integer"), ({"n": "1e999"}, "n must be an integer"), ({"m": 1}, "m is not an input")],
)
def test_bad_parameters_are_refused_by_name(bench, params, cause):
    with pytest.raises(SagastreamError, match=cause):
        ask(bench, "limit: 1", **params)
