"""A whole app in block style, as people write one by hand."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from support.entities import action, rejection, thing

SHOP = """
# Carts and stock
state:
  cart:
    description: What a customer means to buy
    entity_key: cart_id
    fields:
      - name: lines
        type: array
        item_type: object
        item_fields:
          - { name: sku, type: string, description: "Stock-keeping unit" }
          - { name: qty, type: integer }
          - { name: price, type: decimal }
        default: []
      - name: totals/gross
        type: decimal
        default: 0.00
      - name: weight
        type: number
        default: 0
      - name: due
        type: timestamp
  stock:
    entity_key: sku
    fields:
      - { name: wanted, type: int, default: 0 }

events:
  LINE_ADDED:
    description: A line was added
    state: cart
    entity_expr: event.cart_id
    kind: domain
    payload: { cart_id: string, sku: string }
  WANTED:
    state: stock
    entity_expr: event.payload.sku
  CLOSED:

listeners:
  - on: WANTED
    description: Count demand
    mutate:
      - op: increment
        field: wanted
        value: event.qty

actions:
  ADD:
    description: >
      Adds a line: or more of one (see entity.lines).
    state: cart
    entity_id_expr: input.cart_id
    input:
      cart_id: { type: string, required: true, description: The cart }
      sku: { type: string, required: true }
      qty: { type: int, required: false, default: 1 }
      price: { type: decimal, required: true }
      weight: { type: number, default: 0 }
      due: { type: timestamp }
    preflight:
      rules:
        - name: sane
          description: No empty lines
          when:
            expr: >-
              intent.qty <= 0 ||
              intent.sku in ["", 'n/a']
          then:
            - op: reject
              code: BAD_LINE
              message: intent.qty must be at least 1
    core:
      rules:
        - name: line
          when: { event_type: ADD }
          then:
            - op: find
              path: /lines
              where: item.sku == intent.sku
              as: item
            - op: if
              expr: item != null
              then:
                - { op: remove, path: /lines, where: item.sku == event.sku }
            - op: push
              path: /lines
              value:
                sku: intent.sku
                qty: isnull(item.qty, 0) + intent.qty
                price: event.payload.price
        - name: total
          when:
          then:
            - op: set
              path: /totals/gross
              value: sum(map(state.lines, it.qty * it.price))
            - { op: add, path: weight, value: intent.weight, cap: { max: 100 } }
            - { op: set, path: /due, value: "coalesce(intent.due, entity.due)" }
    side_effects:
      rules:
        - name: tell
          then:
            - op: emit
              event_type: LINE_ADDED
              payload: { cart_id: intent.cart_id, sku: intent.sku, first: "entity.lines[0].sku" }
  CLOSE:
    state: cart
    entity_id_expr: intent.cart_id
    input:
      cart_id: { type: string, required: true }
    preflight:
    core:
      rules: []
    side_effects:
      rules:
        - name: tell
          then:
            - { op: emit_each, path: /lines, event_type: WANTED, payload: { sku: it.sku, qty: item.qty } }
            - { op: emit, event_type: CLOSED, payload: {} }

projections:
  cart_summary:
    description: One row a cart
    source_events:
      - LINE_ADDED
      - CLOSED
    target:
      table: carts
      primary_key: [cart_id]
    fields:
      cart_id: TEXT
      status: TEXT
      third: DECIMAL
      weight: DOUBLE
      due: TIMESTAMP
      skus: JSON
    derive:
      cart_id: event.entity_id
      third: entity.totals.gross / 3
      weight: entity.weight
      due: entity.due
      skus: map(entity.lines, it.sku)
    mutations:
      LINE_ADDED: { op: upsert, set: { status: open } }
      CLOSED: { op: upsert, set: { status: closed } }
    indexes:
      - columns: [status, due]
        direction: DESC

queries:
  heavy:
    description: By weight
    from: carts
    input:
      least: { type: number, required: false }
      gross: { type: decimal }
      limit: { type: int, default: 20 }
    fields: [carts.cart_id]
    where:
      carts.weight: { gte: input.least, lt: 1000 }
      third: { eq: input.gross / 3 }
      status: { in: [open, closed] }
    order_by: { carts.weight: desc }
    limit: input.limit
"""
DUE = datetime(2030, 1, 2, tzinfo=UTC)


@pytest.fixture
def shop(bench):
    shop = bench.open(SHOP)
    shop.intent("ADD", {"cart_id": "é", "sku": "a", "price": Decimal("2.50"), "weight": 1.5, "due": DUE})
    shop.intent("ADD", {"cart_id": "é", "sku": "a", "qty": 3, "price": 2.5})
    return shop


def test_a_find_may_name_its_match_item(shop):
    assert shop.entity("cart", "é")["lines"] == [{"sku": "a", "qty": 4, "price": Decimal("2.5")}]
    assert rejection(shop, "ADD", {"cart_id": "é", "sku": "n/a", "price": 1}).code == "BAD_LINE"


def test_its_events_reach_other_entities_and_its_table(shop):
    shop.intent("CLOSE", {"cart_id": "é"})
    assert shop.entity("stock", "a") == {"wanted": 4}
    third = Decimal("3.333333333333333333")
    row = {"cart_id": "é", "status": "closed", "third": third, "weight": 1.5, "due": DUE, "skus": ["a"]}
    assert shop.rows("carts") == [row]


def test_a_query_takes_decimals_and_finds_a_rounded_quotient(shop):
    assert shop.query("heavy", least=Decimal("1.5"), gross=10) == [{"cart_id": "é"}]
    assert shop.query("heavy", least=Decimal("1.6")) == []


@pytest.mark.parametrize("text", ["https://example.com/state.html", "s3://bucket/input.csv", "items.csv"])
def test_urls_and_file_names_stay_text(bench, text):
    box = bench.open(thing(), action("SET", f"{{ op: set, path: /link, value: '{text}' }}"))
    box.intent("SET", {})
    assert box.entity("thing", "k") == {"link": text}
