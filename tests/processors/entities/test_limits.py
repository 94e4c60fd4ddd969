import pytest
from support.entities import action, rejection, thing

COUNT = "{ op: add, path: /n, value: 1 }"


def submit(name, payload=""):
    return f"{{ op: submit, intent_type: {name}, payload: {{ {payload} }} }}"


def assert_over(box, setting, *args):
    before = box.entity("thing", "k")
    error = rejection(box, *args)
    assert error.code == "LIMIT_EXCEEDED"
    assert f"SAGASTREAM_{setting}" in error.message
    assert box.entity("thing", "k") == before
    return error.message


def test_a_snapshot_cannot_outgrow_the_payload_limit(bench):
    box = bench.open(thing(), action("PUSH", "{ op: push, path: /l, value: intent.s }", "s: string"))
    box.intent("PUSH", {"s": "x" * 300_000})

    assert "524288" in assert_over(box, "MAX_PAYLOAD_BYTES", "PUSH", {"s": "x" * 300_000})
    box.intent("PUSH", {"s": "small"})


def test_a_snapshot_cannot_nest_without_bound(bench):
    box = bench.open(thing(), action("WRAP", "{ op: set, path: /x, value: [entity.x] }"))
    for _ in range(99):
        box.intent("WRAP")

    assert "101" in assert_over(box, "MAX_NESTING", "WRAP")


def test_outputs_are_limited_and_a_long_receipt_is_cut(bench):
    box = bench.open(thing(), action("FAN", "{ op: emit_each, path: intent.l, event_type: E }", "l: array"))

    receipt = box.intent("FAN", {"l": [0] * 10_000}, id="kept")

    assert 0 < len(receipt.events) == 10_000 - receipt.omitted < 10_000
    assert len(box.events("E")) == 10_000
    assert "10001" in assert_over(box, "MAX_OUTPUTS", "FAN", {"l": [0] * 10_001})


@pytest.mark.parametrize(
    "body",
    [
        "{ op: for_each, path: intent.l, then: [{ op: for_each, path: intent.l, then: [] }] }",
        "{ op: set, path: /s, value: \"concat(entity.s, entity.s, 'x')\" }",
        "{ op: set, path: /s, value: \"isnull(entity.s, 'x') + isnull(entity.s, 'x')\" }",
        "{ op: push, path: /l, value: entity.l }",
    ],
)
def test_rules_that_explode_are_stopped(bench, monkeypatch, body):
    monkeypatch.setenv("SAGASTREAM_MAX_RULE_WORK", "50000")
    box = bench.open(thing(), action("DO", f"{{ op: for_each, path: intent.l, then: [{body}] }}", "l: array"))

    assert_over(box, "MAX_RULE_WORK", "DO", {"l": [0] * 1_000})


@pytest.mark.parametrize("copies", [1, 2, 7])
def test_a_cycle_of_submits_ends_after_exactly_the_limit(bench, monkeypatch, copies):
    monkeypatch.setenv("SAGASTREAM_MAX_DESCENDANTS", "200")
    box = bench.open(thing(), action("LOOP", ", ".join([COUNT, *[submit("LOOP")] * copies])))

    box.intent("LOOP")

    assert box.entity("thing", "k") == {"n": 201}
    assert {"SAGASTREAM_MAX_DESCENDANTS" in cause for cause in bench.causes()} == {True}


def test_a_lopsided_tree_may_use_the_whole_limit(bench):
    more = f"{submit('GROW', 'left: 0')}, {submit('GROW', 'left: intent.left - 1')}"
    box = bench.open(thing(), action("GROW", f"{COUNT}, {{ op: if, expr: intent.left, then: [{more}] }}", "left: int"))

    box.intent("GROW", {"left": 5_000})

    assert (box.entity("thing", "k"), bench.causes()) == ({"n": 10_001}, [])
