from decimal import Decimal

import pytest
from support.entities import action, emits, rejection, thing

from sagastream import SagastreamError

COUNT = action("COUNT", "{ op: add, path: /n, value: intent.by }, { op: emit, event_type: COUNTED }", "by: any")
LINES = [{"sku": "a", "qty": 1}, {"sku": "b", "qty": 5}]


def test_phases_run_in_order_and_a_rejection_discards_everything(bench):
    box = bench.open(
        thing("{ name: n, type: int, default: 0 }"),
        """
        actions:
          DO:
            state: thing
            input: { key: string, by: int }
            side_effects:
              rules: [{ name: c, when: { expr: entity.n > 10 }, then: [{ op: reject, code: BIG, message: entity.n }] }]
            core:
              rules:
                - { name: b, when: {}, then: [{ op: set, path: n, value: entity.n * 2 }, { op: emit, event_type: E }] }
                - { name: never, when: { event_type: OTHER }, then: [{ op: reject, code: NO }] }
            preflight:
              rules: [{ name: a, when: { event_type: DO }, then: [{ op: add, path: /n, value: event.by }] }]
        """,
    )
    box.intent("DO", {"key": "k", "by": 1})

    error = rejection(box, "DO", {"key": "k", "by": 9})

    assert (error.code, error.message) == ("BIG", "entity.n")
    assert box.entity("thing_stream", "k") == {"n": 2}
    assert [(event.type, event.seq) for event in box.events()] == [("E", 1), ("intent.rejected", 0)]
    assert [event.type for event in box.timeline("thing", "k")] == ["E"]


@pytest.mark.parametrize(
    ("ops", "expected"),
    [
        ("{ op: set, path: /a/b/c, value: 1 }", {"a": {"b": {"c": 1}}}),
        ("{ op: set, path: /lines/1/qty, value: 9 }", {"lines": [LINES[0], {"sku": "b", "qty": 9}]}),
        (
            "{ op: set, path: /m, value: { a: 1, b: 1 } }, { op: merge, path: /m, value: { b: 2 } }",
            {"m": {"a": 1, "b": 2}},
        ),
        (
            "{ op: push, path: /l, value: { n: size(entity.lines) } }, { op: push, path: /l, value: x }",
            {"l": [{"n": 2}, "x"]},
        ),
        (
            "{ op: add, path: /n, value: 9, cap: { max: 5 } }, { op: sub, path: /m, value: 2, cap: { min: -1 } }",
            {"n": 5, "m": -1},
        ),
        (
            "{ op: set, path: /m, value: { a: 1, b: 2 } }, { op: remove, path: /m/a }, { op: remove, path: /x/y }",
            {"m": {"b": 2}},
        ),
        ("{ op: remove, path: /lines, where: it.qty > 1 }", {"lines": LINES[:1]}),
        ("{ op: filter, path: /lines, where: item.qty > 1 }", {"lines": LINES[1:]}),
        (
            "{ op: find, path: /lines, where: it.qty > 0, as: hit }, { op: set, path: /s, value: [hit.sku, hit] }",
            {"s": ["a", "hit"]},
        ),
        (
            "{ op: find, path: /lines, where: false, as: hit },"
            " { op: if, expr: hit == null, then: [{ op: add, path: /n, value: 1 }] }",
            {"n": 1},
        ),
        (
            "{ op: if, expr: 1 > 2, then: [{ op: reject, code: NO }], else: [{ op: add, path: /n, value: 1 }] }",
            {"n": 1},
        ),
        (
            "{ op: for_each, path: /lines, then: [{ op: push, path: /lines, value: it.qty }] }",
            {"lines": [*LINES, 1, 5]},
        ),
        (
            "{ op: for_each, path: 'map(entity.lines, it.sku)', then: [{ op: push, path: /l, value: it }] }",
            {"l": ["a", "b"]},
        ),
        (
            "{ op: set, path: /l, value: entity.lines }, { op: set, path: /l/0/qty, value: 7 }",
            {"l": [{"sku": "a", "qty": 7}, LINES[1]]},
        ),
    ],
)
def test_an_op_changes_the_entity(bench, ops, expected):
    box = bench.open(thing(f"{{ name: lines, type: array, default: {LINES} }}"), action("DO", ops))
    for key in ("first", "second"):
        box.intent("DO", {"key": key})

        assert box.entity("thing", key) == {"lines": LINES} | expected


def test_an_event_keeps_the_values_that_it_was_emitted_with(bench):
    ops = """
        { op: set, path: /l, value: [1, 2] },
        { op: emit_each, path: /l, event_type: EACH, payload: { item: it, all: entity.l } },
        { op: push, path: /l, value: 3 }"""
    box = bench.open(thing(), action("DO", ops))

    receipt = box.intent("DO", tenant="acme")

    assert receipt.events == box.events()
    assert [(e.seq, e.key, e.tenant, e.payload) for e in receipt.events] == [
        (1, "k", "acme", {"item": 1, "all": [1, 2]}),
        (2, "k", "acme", {"item": 2, "all": [1, 2]}),
    ]


def test_ts_rises_with_each_intent_while_the_clock_stands_still(bench):
    box = bench.open(thing(), COUNT)

    first, second, third = (box.intent("COUNT", {"by": 1}).events[0].ts for _ in range(3))

    assert (second, third) == (first + 1, first + 2)


def test_the_envelope_wins_over_the_input(bench):
    op = "{ op: set, path: /out, value: [event.type, event.id, event.payload.type, intent.id] }"
    box = bench.open(thing(), action("DO", op, "type: string, id: string"))
    box.intent("DO", {"type": "mine", "id": "mine too"}, id="i1")

    assert box.entity("thing", "k")["out"] == ["DO", "i1", "mine", "mine too"]


TYPED = """n: { type: int, required: true }, s: { type: string, default: x }, f: number, b: boolean, d: decimal,
    t: timestamp, o: object, l: { type: array, item_fields: { qty: { type: int, required: true } } }"""


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"n": None}, "n is required"),
        ({"n": "1"}, "n must be an integer"),
        ({"n": True}, "n must be an integer"),
        ({"n": 1.5}, "n must be an integer"),
        ({"s": 1}, "s must be text"),
        ({"f": "1"}, "f must be a number"),
        ({"b": 0}, "b must be true or false"),
        ({"d": "NaN"}, "d must be a decimal"),
        ({"d": "1e999"}, "d must be a decimal"),
        ({"t": "soon"}, "t must be a timestamp"),
        ({"o": []}, "o must be an object"),
        ({"l": [{"qty": 1}, {}]}, "l/1/qty is required"),
        ({"keyy": 1}, "keyy is not an input (did you mean `key`?)"),
        ({"key": ""}, "intent.key"),
        ({"key": "a\0b"}, "intent.key"),
    ],
)
def test_bad_input_is_rejected_by_name(bench, given, named):
    box = bench.open(thing(), action("DO", "{ op: set, path: /x, value: 1 }", TYPED))

    error = rejection(box, "DO", {"n": 1} | given)

    assert error.code == "INVALID_INPUT"
    assert named in error.message
    assert [event.payload["code"] for event in box.events("intent.rejected")] == ["INVALID_INPUT"]
    assert box.entity("thing", "k") is None


def test_numbers_in_plain_json_stay_exact(bench):
    box = bench.open(thing(), action("DO", "{ op: merge, path: /, value: event.payload }", TYPED))
    given = b'{"n": 123456789012345678901234567890, "d": 0.12345678901234567890120, "f": 0.1, "t": "2024-01-31"}'
    bench.produce("intents", b'{"type": "intent", "action": "DO", "input": %s}' % given)
    box.restart()

    assert repr(box.entity("thing", "k")) == repr(
        {"n": 123456789012345678901234567890, "d": Decimal("0.12345678901234567890120"), "f": 0.1, "t": "2024-01-31"}
        | {"key": "k", "s": "x"}
    )


@pytest.mark.parametrize(
    "op",
    [
        "{ op: set, path: /fees/total, value: free }",
        "{ op: set, path: /fees, value: { total: free } }",
        "{ op: merge, path: /fees, value: { total: [] } }",
        "{ op: set, path: /fees/total/x, value: 1 }",
        "{ op: add, path: /n, value: 0.5 }",
        "{ op: push, path: /n, value: 1 }",
        "{ op: push, path: /tags, value: 1 }",
    ],
)
def test_a_write_that_does_not_fit_its_type_is_rejected(bench, op):
    fields = (
        "{ name: fees/total, type: decimal }, { name: n, type: int }, { name: tags, type: array, item_type: string }"
    )
    box = bench.open(thing(fields), action("DO", op))

    error = rejection(box, "DO")

    assert error.code == "RULE_ERROR"
    assert op.split()[4].rstrip(",") in error.message


def test_a_field_added_later_gets_its_default_and_a_removed_one_does_not(bench):
    old = "{ name: n, type: int, default: 0 }, { name: note, type: string, default: hi }"
    forget = action("FORGET", "{ op: remove, path: /note }")
    box = bench.open(thing(old), COUNT, forget)
    box.intent("FORGET")

    box.restart(bench.app(thing(old + ", { name: fees/total, type: decimal, default: 0.00 }"), COUNT, forget))

    assert repr(box.entity("thing", "k")) == repr({"n": 0, "fees": {"total": Decimal("0.00")}})


def test_a_field_that_was_removed_and_written_again_takes_a_new_type(bench):
    again = action("AGAIN", "{ op: remove, path: /fee }, { op: set, path: /fee, value: 5 }")
    box = bench.open(thing("{ name: fee, type: int }"), again)
    box.intent("AGAIN")

    box.restart(bench.app(thing("{ name: fee, type: decimal }"), again))

    assert repr(box.entity("thing", "k")) == repr({"fee": Decimal(5)})


def test_an_intent_that_changes_nothing_makes_no_entity(bench):
    box = bench.open(thing("{ name: n, type: int, default: 0 }"), action("NOTHING", ""), COUNT)
    box.intent("NOTHING")
    assert box.entity("thing", "k") is None

    box.intent("COUNT", {"by": 0})
    assert box.entity("thing", "k") == {"n": 0}


def test_a_repeated_id_gets_its_first_answer_for_seven_days(bench):
    box = bench.open(thing(), COUNT)
    first = box.intent("COUNT", {"by": 1}, id="once")
    refused = rejection(box, "COUNT", {"by": "x"}, id="bad")
    box.restart()
    box.advance("6d")

    assert box.intent("COUNT", {"by": 1}, id="once") == first
    assert rejection(box, "COUNT", {"by": "x"}, id="bad").args == refused.args
    assert box.intent("COUNT", {"key": "other", "by": 5}, id="once").entity_id == "other"
    assert (box.entity("thing", "k"), len(box.events("intent.rejected"))) == ({"n": 1}, 1)
    box.advance("1d")
    box.intent("COUNT", {"by": 5}, id="once")
    assert box.entity("thing", "k") == {"n": 6}


def test_a_rejection_that_nobody_waits_for_is_dead_lettered(bench):
    box = bench.open(thing(), COUNT)
    rejection(box, "COUNT", {"by": "x"})
    bench.produce("intents", {"type": "intent", "action": "COUNT", "input": [1]})

    [cause] = bench.causes()
    assert cause.startswith("INVALID_INPUT: the input must be a JSON object")


def test_unknown_names_are_refused_with_a_suggestion(bench):
    box = bench.open(thing(), COUNT)

    with pytest.raises(SagastreamError, match="did you mean `COUNT`"):
        box.intent("CONUT")
    with pytest.raises(SagastreamError, match="did you mean `thing`"):
        box.entity("thign", "k")


def test_listeners_run_by_priority_after_saga_steps(bench):
    box = bench.open(
        thing(),
        *emits("E"),
        """
        sagas: { flow: { state: thing, state_path: flow, steps: [{ name: on, on: E, set: { word: saga } }] } }
        listeners:
          - { on: E, priority: 5, mutate: [{ op: set, field: log, value: "concat(entity.log, ' late')" }] }
          - on: E
            priority: -1
            mutate:
              - { op: set, field: log, value: "concat(entity.flow.word, ' early')" }
              - { op: increment, field: seen/total, value: event.payload.n }
              - { op: increment, field: seen/times }
        """,
    )
    box.intent("E", {"p": {"n": 4}})

    assert box.entity("thing", "k") == {
        "flow": {"word": "saga"},
        "log": "saga early late",
        "seen": {"total": 4, "times": 1},
    }


def test_a_rejection_leaves_no_trace_in_a_large_entity_that_has_just_changed(bench):
    ops = "{ op: push, path: /log, value: intent.n }, { op: if, expr: intent.n < 0, then: [{ op: reject, code: NO }] }"
    fields = f"{{ name: log, type: array }}, {{ name: padding, type: string, default: {'x' * 500} }}"
    box = bench.open(thing(fields), action("LOG", ops, "n: int"))

    for n in (1, 2):
        box.intent("LOG", {"n": n})
        box.intent("LOG", {"n": 9}, fork="trial")
        assert rejection(box, "LOG", {"n": -1}).code == "NO"
    box.intent("LOG", {"n": 3})

    assert box.entity("thing", "k")["log"] == [1, 2, 3]
