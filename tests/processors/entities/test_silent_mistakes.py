"""Mistakes that would load and then misbehave. Each is an error with a suggestion."""

import pytest
from support.entities import action, emits, rejection, thing

from sagastream.processors.entities.loader import CompileError

SHOP = """
state:
  order:
    entity_key: order_id
    fields:
      - { name: status, type: string, default: new }
      - { name: paid, type: boolean, default: false }
      - { name: due, type: timestamp }
      - { name: fees/total, type: decimal, default: 0 }
      - { name: address1, type: string }
      - { name: lines, type: array, default: [], item_fields: { sku: string, qty: int, tags: array } }
events:
  PLACED: { payload: { amount: decimal, parts: { type: array, item_fields: { weight: number } } } }
  SHIPPED: { entity_expr: event.order, payload: { order: string, carrier: string } }
sagas:
  flow:
    state: order
    steps:
      - { name: idle, set: { stage: 0 } }
      - { name: placed, on: [PLACED, SHIPPED], set: { stage: 1, sum: event.payload.amount } }
listeners:
  - { on: PLACED, mutate: [{ op: increment, field: fees/total, value: event.amount }] }
actions:
  PLACE:
    state: order
    input: { order_id: string, amount: decimal, more: object, goods: { type: array, item_fields: { price: decimal } } }
    core:
      rules:
        - name: place
          when: { expr: "true" }
          then:
            - { op: set, path: /status, value: placed }
            - { op: push, path: /notes, value: hello }
            - { op: emit, event_type: PLACED, payload: { amount: intent.amount } }
            - { op: emit, event_type: SHIPPED, payload: intent.more }
            - { op: emit, event_type: NOTED, payload: { text: hello } }
  PAY:
    state: order
    input: { order_id: { type: string, required: true } }
projections:
  orders:
    source_events: [PLACED, SHIPPED]
    target: { primary_key: [id] }
    fields: { id: TEXT, carrier: TEXT }
    derive: { id: event.entity_id, carrier: event.carrier }
"""


def guard(expression):
    return '"true"', f'"{expression}"'


def op(text):
    return "{ op: set, path: /status, value: placed }", text


def value(text):
    return "value: placed", f'value: "{text}"'


def listener(event, expression):
    return (
        "listeners:\n",
        f"listeners:\n  - {{ on: {event}, mutate: [{{ op: set, field: x, value: {expression} }}] }}\n",
    )


MISTAKES = [
    (guard("entity.lines.length == 0"), "`size(entity.lines)`"),
    (guard("entity.status.length > 3"), "`size(entity.status)`"),
    (guard("entity.notes.count == 0"), "`size(entity.notes)`"),
    (guard("intent.goods.size == 0"), "`size(intent.goods)`"),
    (guard("event.order_id.length == 0"), "`size(intent.order_id)`"),
    (guard("entity.lines[0].tags.length == 0"), "`size(entity.lines[0].tags)`"),
    (guard("entity.lines.qty == 1"), "`map(entity.lines, it.qty)`"),
    (guard("entity.due.year == 2027"), "format_date"),
    (guard("event.ts.year == 2027"), "format_date"),
    (guard("entity.paid == 'true'"), "without quotes"),
    (guard("'0' != intent.amount"), "without quotes"),
    (guard("intent.order_id == 7"), "in quotes"),
    (guard("event.entity_id == 7"), "in quotes"),
    (guard("size(entity.lines) != '0'"), "without quotes"),
    (guard("entity.paid in ['true', 'yes']"), "without quotes"),
    (guard("entity.lines[-1].qty == 1"), "`x[size(x) - 1]`"),
    (guard("intent.ammount == null"), "`amount`"),
    (guard("sum(map(intent.goods, it.prise)) > 0"), "`price`"),
    (guard("map(entity.lines, 'qyt') == []"), "`qty`"),
    (op("{ op: remove, path: /lines, where: it.skuu == 'a' }"), "`sku`"),
    (op("{ op: find, path: /lines, where: true, as: line }, { op: set, path: /n, value: line.qtyy }"), "`qty`"),
    (op("{ op: for_each, path: intent.goods, then: [{ op: set, path: /n, value: it.Price }] }"), "`price`"),
    # Payloads
    (("value: event.amount", "value: event.amout"), "`amount`"),
    (("value: event.amount", "value: event.amt"), "amount, parts"),
    (("event.payload.amount", "event.payload.amuont"), "`amount`"),
    (("carrier: event.carrier", "carrier: event.carier"), "`carrier`"),
    (("entity_expr: event.order", "entity_expr: event.ordr"), "`order`"),
    (("value: event.amount", "value: event.parts.length"), "`size(event.parts)`"),
    (("value: event.amount", "value: 'sum(map(event.parts, it.wieght))'"), "`weight`"),
    (("value: event.amount", "value: intent.amout"), "`amount`"),
    (("{ amount: intent.amount }", "{ amout: intent.amount }"), "`amount`"),
    (listener("NOTED", "event.txet"), "`text`"),
    (("{ order: string,", "{ order: string, entity_id: string,"), "`event.payload.entity_id`"),
    (op("{ op: submit, intent_type: PAY, payload: { orderId: entity.order_id } }"), "`order_id`"),
    (op("{ op: submit, intent_type: PAY }"), "`payload`"),
    # Calls
    (value("now()"), "`event.ts`"),
    (value("NOW() + 1000"), "`event.ts`"),
    (value("Date.now()"), "`event.ts`"),
    (value("${now()}"), "`event.ts`"),
    (value("order-{{ uuid() }}"), "`event.id`"),
    (value("round(1.5)"), "floor"),
    (value("toUpper('a')"), "concat"),
    (value("uuid()"), "`event.id`"),
    (value("cocnat('a', 'b')"), "`concat`"),
    (guard("entity.due < now()"), "`event.ts`"),
    (("carrier: event.carrier", "carrier: today()"), "format_date"),
    (("default: new", "default: now()"), "in a rule"),
    # Date patterns
    (value("format_date(event.ts, 'yyyy-mm-dd')"), "`MM`"),
    (value("format_date(event.ts, 'HH:MM')"), "`mm`"),
    (value("format_date(event.ts, 'yyyy-ww')"), "'quotes'"),
    (value("format_date(event.ts, 'MMM Do')"), "'quotes'"),
    (value("format_date(event.ts, 'DD-MON-YYYY')"), "MMM"),
    (value("format_date(event.ts, 'h:mm AM')"), "h a"),
    (value("format_date(event.ts, 'ISO8601')"), "yyyy"),
    (value("format_date(event.ts, 'YmdHis')"), "'quotes'"),
    (value("format_date(event.ts, 'A-yyyyMMdd')"), "'A'"),
    (value("format_date(event.ts, 'HHhmm')"), "'h'"),
    (value("format_date(event.ts, '%H:%M:%S.%L')"), "%Y"),
    # Writes
    (op("{ op: set, path: /stauts, value: x }"), "`status`"),
    (op("{ op: set, path: /Status, value: x }"), "`status`"),
    (op("{ op: set, path: /entity/status, value: x }"), "`status`"),
    (op("{ op: add, path: /fees/totl, value: 1 }"), "`total`"),
    (op("{ op: sub, path: /fee/total, value: 1 }"), "`fees`"),
    (op("{ op: set, path: /fees, value: { totals: 1 } }"), "`total`"),
    (op("{ op: merge, path: /, value: { payd: true } }"), "`paid`"),
    (op("{ op: push, path: /line, value: 1 }"), "`lines`"),
    (op("{ op: push, path: /lines, value: { sku: a, qyt: 1 } }"), "`qty`"),
    (op("{ op: set, path: /lines/2/qyt, value: 1 }"), "`qty`"),
    (op("{ op: remove, path: /statsu }"), "`status`"),
    (("field: fees/total", "field: fees/toatl"), "`total`"),
    (("stage: 1", "stgae: 1"), "`stage`"),
]


def edited(old, new):
    assert SHOP.count(old) == 1
    return SHOP.replace(old, new.replace("}, { op: set, path: /n", "}\n            - { op: set, path: /n"))


@pytest.mark.parametrize(("edit", "hint"), MISTAKES, ids=[new for (_, new), _ in MISTAKES])
def test_a_mistake_is_one_error_that_says_what_to_write(bench, edit, hint):
    with pytest.raises(CompileError) as raised:
        bench.app(edited(*edit))

    [problem] = raised.value.problems
    assert hint in problem.suggestion


@pytest.mark.parametrize(
    "edit",
    [
        guard("size(entity.lines) == 0 && intent.more.length == 2 && entity.status != null"),
        guard("entity.lines[0].colour == 'red' && entity.fees.total == 0"),
        op("{ op: merge, path: /, value: { address2: x, status_at: 1, _tmp: { status: 1 } } }"),
        op("{ op: push, path: /lines, value: { sku: a, colour: red } }"),
        value("Smith(Jr)"),
        value("rgb(255, 0, 0)"),
        value("Promo(2027)"),
        value("main() has failed"),
        guard("entity.status in ['new', null] && event.seq == 1 && entity.lines[size(entity.lines) - 1].qty == 1"),
        ("value: placed", "value: { literal: now() }"),
        ("default: new", "default: 'now()'"),
        ("{ amount: intent.amount }", "{ amount: 1, amounts: [], entity_id: event.entity_id }"),
    ],
    ids=lambda edit: edit[1],
)
def test_what_only_looks_like_a_mistake_loads_without_a_warning(bench, edit):
    assert not bench.app(edited(*edit)).catalog.entities.warnings


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (listener("SHIPPED", "event.weight"), "no field `weight`"),
        (listener("NOTED", "event.author"), "no field `author`"),
        (op("{ op: set, path: /said, value: '!entity.said' }"), "`/said` isn't declared"),
    ],
)
def test_what_may_be_meant_is_a_warning(bench, edit, named):
    [warning] = bench.app(edited(*edit)).catalog.entities.warnings

    assert named in warning.message


@pytest.mark.parametrize("name", ["id", "type", "ts", "seq"])
def test_a_field_that_the_envelope_hides_is_read_by_its_full_name(bench, name):
    def files(value):
        reader = f"listeners: [{{ on: E, mutate: [{{ op: set, field: out, value: {value} }}] }}]"
        return thing(), *emits("E"), f"events: {{ E: {{ payload: {{ {name}: string }} }} }}", reader

    with pytest.raises(CompileError, match=f"write `event.payload.{name}` .* `event.envelope.{name}`"):
        bench.app(*files(f"event.{name}"))
    box = bench.open(*files(f"[event.payload.{name}, event.envelope.{name}]"))
    [event] = box.intent("E", {"p": {name: "mine"}}).events

    assert box.entity("thing", "k")["out"] == ["mine", getattr(event, name)]


def test_the_envelope_may_not_hide_a_field_that_is_only_emitted(bench):
    with pytest.raises(CompileError, match=r"write `event.payload.id`"):
        bench.app(edited(*listener("NOTED", "event.id")).replace("{ text: hello }", "{ id: 7 }"))


def test_a_hidden_field_that_is_also_read_by_its_full_name_is_a_warning(bench):
    text = edited(*listener("NOTED", "[event.type, event.payload.type]")).replace("{ text: hello }", "{ type: memo }")
    [warning] = bench.app(text).catalog.entities.warnings

    assert "hides the field `type`" in warning.message


def test_the_envelope_may_not_hide_an_input_that_nothing_else_reads(bench):
    with pytest.raises(CompileError, match=r"write `intent.type`"):
        bench.app(thing(), action("DO", "{ op: set, path: /out, value: event.type }", "type: string"))


def test_a_field_that_repeats_the_envelope_is_read_either_way(bench):
    text = edited(*listener("NOTED", "[event.ts, event.payload.ts]")).replace("{ text: hello }", "{ ts: event.ts }")

    assert not bench.app(text).catalog.entities.warnings


@pytest.mark.parametrize("read", ["intent.a.length", "entity.kept.size", "intent.b[0].length", "map(intent.b, it).len"])
def test_asking_an_untyped_list_for_its_length_is_a_rule_error(bench, read):
    ops = f"{{ op: set, path: /kept, value: intent.a }}, {{ op: set, path: /out, value: '{read}' }}"
    box = bench.open(thing(), action("DO", ops, "a: any, b: any"))

    assert "size(...)" in rejection(box, "DO", {"a": [], "b": ["text"]}).message


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("M/d/yyyy hh:mm", "3/5/2027 03:04"),
        ("EEE, MMM d yy 'at' h:mm a", "Fri, Mar 5 27 at 3:04 PM"),
        ("yyyy-MM-ddTHH:mm:ss.SSSSSSZ", "2027-03-05T15:04:00.250100Z"),
        ("yyyyMMdd H:m:s UTC", "20270305 15:4:0 UTC"),
        ("%-d.%-m.%Y %I:%M %f%%", "5.3.2027 03:04 250100%"),
        ("Week of dd MMM at HH:mm", "Week of 05 Mar at 15:04"),
        ("INV-yyyyMMdd", "INV-20270305"),
        ("summary-%d at %Hh%Mm, yyyy", "summary-05 at 15h04m, 2027"),
        ("%s", "1804259040"),
    ],
)
def test_a_date_pattern_gives(bench, pattern, expected):
    write = "{ op: set, path: /out, value: 'format_date(intent.at, intent.pattern)' }"
    box = bench.open(thing(), action("DO", write, "at: timestamp, pattern: string"))
    box.intent("DO", {"at": "2027-03-05T17:04:00.250100+02:00", "pattern": pattern})

    assert box.entity("thing", "k")["out"] == expected
    assert "isn't a strftime code" in rejection(box, "DO", {"at": 0, "pattern": pattern + " %q"}).message
