from datetime import UTC, datetime
from decimal import Decimal

import pytest
from support.entities import action, emits, rejection, thing


def projection(fields, derive, more="", events="PUT, DROP", key="id", name="rows"):
    return f"""
    projections:
      {name}:
        source_events: [{events}]
        target: {{ table: rows, primary_key: [{key}] }}
        fields: {{ id: TEXT, {fields} }}
        derive: {{ id: "isnull(event.row, event.entity_id)", {derive} }}
        {more}
    """


PARTS = [thing("{ name: note, type: string }"), *emits("PUT", "DROP")]
DELETES = "mutations: { DROP: { op: delete } }"


def latest(bench):
    return {name: value for name, value in bench.published("rows")[-1][1].items() if name not in ("id", "_version")}


@pytest.fixture(params=[{}, {"row": "elsewhere"}], ids=["beside the entity", "sent to the row"])
def place(request):
    return request.param


def test_a_row_is_whole_and_has_the_types_of_its_topic(bench, place):
    kinds = {"t": "TEXT", "i": "INT", "b": "BIGINT", "f": "DOUBLE", "d": "DECIMAL", "o": "BOOLEAN", "s": "TIMESTAMP"}
    kinds |= {"j": "JSON", "unset": "TEXT"}
    fields = ", ".join(f"{name}: {kind}" for name, kind in kinds.items())
    box = bench.open(*PARTS, projection(fields, ", ".join(f"{name}: event.payload.{name}" for name in kinds)))
    given = {"t": 5, "i": 1, "b": 2**62, "f": 1, "d": "1.10", "o": False, "s": 86_400_000, "j": {"a": [2**70]}}

    box.intent("PUT", {"p": place | given})

    key = {"id": place.get("row", "k")}
    row = key | given | {"t": "5", "s": "1970-01-02T00:00:00Z", "unset": None}
    assert bench.published("rows") == [(key, row | {"_version": 1})]
    assert box.rows("rows") == [row | {"d": Decimal("1.10"), "s": datetime(1970, 1, 2, tzinfo=UTC)}]


def test_a_column_keeps_its_value_only_if_its_payload_field_is_not_carried(bench, place):
    derive = """a: event.payload.a, twice: event.a * 2, sum: event.a + event.b, b: event.b, note: entity.note,
        other: "isnull(event.a, 0)" """
    fields = "a: INT, twice: INT, sum: INT, b: INT, note: TEXT, other: INT, state: TEXT"
    more = "mutations: { PUT: { op: upsert, set: { note: first, state: open } } }"
    box = bench.open(*PARTS, projection(fields, derive, more))

    box.intent("PUT", {"p": place | {"a": 2, "b": 3}})
    box.intent("DROP", {"p": place | {"b": None}})

    assert latest(bench) == {"a": 2, "twice": 4, "sum": 5, "b": None, "note": None, "other": 0, "state": "open"}


def test_a_delete_is_a_marked_row_and_a_tombstone_and_versions_go_on(bench, place):
    box = bench.open(*PARTS, projection("a: INT", "a: event.a", DELETES))

    box.intent("PUT", {"p": place | {"a": 1}})
    box.intent("DROP", {"p": place})
    assert box.rows("rows") == []
    box.intent("DROP", {"p": place})
    box.intent("PUT", {"p": place})

    seen = [value and (value["a"], value["_version"], value.get("_deleted")) for _, value in bench.published("rows")]
    assert seen == [(1, 1, None), (1, 2, True), None, (None, 3, None)]


def test_the_last_of_put_delete_put_in_one_commit_wins(bench, place):
    ops = ", ".join(f"{{ op: emit, event_type: {name}, payload: intent.p }}" for name in ("PUT", "DROP", "PUT"))
    box = bench.open(*PARTS, action("ALL", ops, "p: object"), projection("seq: INT", "seq: event.seq", DELETES))

    box.intent("ALL", {"p": place})

    assert [row["seq"] for row in box.rows("rows")] == [3]


def test_a_projection_sees_the_entity_as_it_stands_after_each_event(bench):
    listener = "listeners: [{ on: PUT, mutate: [{ op: increment, field: n }] }]"
    twice = action("TWICE", "{ op: emit, event_type: PUT }, { op: emit, event_type: PUT }")
    box = bench.open(
        *PARTS, twice, listener, projection("seq: INT, n: INT", "seq: event.seq, n: entity.n", key="id, seq")
    )

    box.intent("TWICE")

    assert [(row["seq"], row["n"]) for row in box.rows("rows")] == [(1, 1), (2, 2)]


def test_aggregates_start_from_zero_and_many_entities_share_a_row(bench):
    aggregates = """aggregates:
          PUT:
            n: { op: add, by: 1 }
            total: { op: add, by: event.amount }
            big: { op: add, when: event.amount > 1 }
            last: { op: set, by: event.seq }
          DROP: { n: { op: sub, by: 5, floor: 0 }, drops: { op: add } }"""
    box = bench.open(*PARTS, projection("n: INT, total: DECIMAL, big: INT, last: INT, drops: INT", "", aggregates))

    for key in "abc":
        box.intent("PUT", {"key": key, "p": {"row": "a", "amount": 0.1}})
    assert latest(bench) == {"n": 3, "total": "0.3", "big": 0, "last": 1, "drops": 0}
    box.restart()
    box.intent("PUT", {"p": {"row": "a", "amount": 2}})
    box.intent("DROP", {"p": {"row": "a"}})
    assert latest(bench) == {"n": 0, "total": "2.3", "big": 1, "last": 1, "drops": 1}


def test_several_projections_feed_one_table(bench):
    first = projection("a: INT", "a: 1", events="PUT")
    box = bench.open(*PARTS, first, projection("b: INT", "b: 2", events="DROP", name="more"))

    box.intent("PUT")
    box.intent("DROP")

    assert box.rows("rows") == [{"id": "k", "a": 1, "b": 2}]


@pytest.mark.parametrize(
    ("kind", "value"),
    [("INT", 2**31), ("BIGINT", 2**63), ("INT", "x"), ("INT", 1.5), ("INT", True), ("TEXT", []), ("BOOLEAN", 1),
     ("DOUBLE", 10**399), ("DECIMAL", "x"), ("DECIMAL", 10**20), ("DECIMAL", "9" * 20 + "." + "9" * 19),
     ("TIMESTAMP", 10**18)],
    ids=lambda each: str(each)[:12],
)  # fmt: skip
def test_a_value_that_does_not_fit_dead_letters_its_change_and_the_table_goes_on(bench, place, kind, value):
    box = bench.open(*PARTS, projection(f"a: {kind}, seq: INT", "a: event.a, seq: event.seq"))

    box.intent("PUT", {"p": place | {"a": value}})
    box.intent("PUT", {"p": place})

    [cause] = bench.causes()
    assert cause.startswith(f"rows.a ({kind}) must be")
    assert [(row["seq"], row["_version"]) for _, row in bench.published("rows")] == [(2, 1)]
    assert len(box.events("PUT")) == 2


def test_a_null_key_or_an_oversized_row_is_dead_lettered(bench, place):
    box = bench.open(*PARTS, projection("n: INT, a: TEXT, b: TEXT", "n: event.n, a: event.a, b: event.a", key="id, n"))

    box.intent("PUT", {"p": place})
    box.intent("PUT", {"p": place | {"n": 1, "a": "x" * 300_000}})

    null, large = bench.causes()
    assert "rows.n is in the key" in null
    assert "MAX_PAYLOAD_BYTES" in large


def test_equal_keys_are_one_row_however_they_are_written(bench):
    box = bench.open(*PARTS, projection("d: DECIMAL, at: TIMESTAMP", "d: event.d, at: event.at", key="d, at"))

    box.intent("PUT", {"p": {"d": "1.50", "at": 0}})
    box.intent("PUT", {"p": {"d": 1.5, "at": "1970-01-01T01:00:00+01:00"}})

    assert [row["_version"] for _, row in bench.published("rows")] == [1, 2]


def test_a_rejected_intent_and_a_fork_write_no_row(bench):
    listener = "listeners: [{ on: DROP, mutate: [{ op: increment, field: n, value: 1 / event.a }] }]"
    both = action("BOTH", "{ op: emit, event_type: PUT }, { op: emit, event_type: DROP, payload: { a: 0 } }")
    box = bench.open(*PARTS, both, listener, projection("a: INT", "a: event.a"))

    assert "division by zero" in rejection(box, "BOTH").message
    box.intent("PUT", {"p": {"a": 1}}, fork="trial")

    assert box.rows("rows") == []


@pytest.mark.parametrize("between", [{"key": "other", "p": {"row": "k"}}, {"p": {"text": "x" * 2_000}}, {"p": {}}])
def test_a_row_keeps_its_values_and_version_whoever_changes_it_and_however_it_grows(bench, between):
    counts = "aggregates: { PUT: { n: { op: add } } }"
    box = bench.open(*PARTS, projection("a: INT, text: TEXT, n: INT", "a: event.a, text: event.text", counts))

    for given in ({"p": {"a": 7}}, {"p": {}}, between, {"p": {"text": ""}}, between, {"p": {}}):
        box.intent("PUT", given)
        box.intent("PUT", {"p": {"a": 0}}, fork="trial")

    assert [(row["a"], row["n"], row["_version"]) for _, row in bench.published("rows")] == [
        (7, n, n) for n in range(1, 7)
    ]


def test_entities_of_two_states_that_have_one_id_share_its_row(bench):
    other = ["state: { other: { entity_key: key } }", action("ALSO", "{ op: emit, event_type: PUT }", state="other")]
    box = bench.open(*PARTS, *other, projection("n: INT", "", "aggregates: { PUT: { n: { op: add } } }"))

    for name in ("PUT", "PUT", "ALSO", "PUT", "ALSO"):
        box.intent(name, {})

    assert box.rows("rows") == [{"id": "k", "n": 5}]


def test_an_expression_that_fails_costs_its_own_column_and_neither_the_intent_nor_the_row(bench, place):
    counts = """aggregates: { PUT: { n: { op: add }, sum: { op: add, by: event.a * 2 },
          big: { op: add, when: event.a > 1 }, less: { op: sub, by: event.a } } }"""
    fields = "twice: INT, seq: INT, n: INT, sum: INT, big: INT, less: INT"
    box = bench.open(*PARTS, projection(fields, "twice: event.a * 2, seq: event.seq", counts))

    box.intent("PUT", {"p": place | {"a": 3}})
    box.intent("PUT", {"p": place | {"a": None}})

    assert len(box.events("PUT")) == 2
    assert latest(bench) == {"twice": None, "seq": 2, "n": 2, "sum": 6, "big": 1, "less": -3}
    assert bench.causes() == [
        "projection rows, on PUT 2 of thing 'k': rows.twice: can't compute null * 2; rows.sum: can't compute null * 2; "
        "rows.big: can't compare null > 1; rows.less: can't sub null. The rest of the row was kept"
    ]


@pytest.mark.parametrize("event", ["PUT", "DROP"])
def test_a_key_that_cannot_be_computed_changes_no_row_and_other_tables_go_on(bench, event):
    other = projection("seq: INT", "seq: event.seq", name="other").replace("table: rows", "table: other")
    box = bench.open(*PARTS, projection("n: INT", "n: 10 / event.a", DELETES, key="id, n"), other)

    box.intent("PUT", {"p": {"a": 5}})
    box.intent(event, {"p": {"a": 0}})

    assert (box.rows("rows"), box.rows("other")) == ([{"id": "k", "n": 2}], [{"id": "k", "seq": 2}])
    [cause] = bench.causes()
    assert cause.endswith("rows.n: division by zero. No row was changed")


@pytest.mark.parametrize(("was", "now"), [("DECIMAL", "BIGINT"), ("DECIMAL", "DOUBLE"), ("INT", "DECIMAL")])
def test_a_total_goes_on_after_its_column_gets_another_numeric_type(bench, place, was, now):
    counts = "aggregates: { PUT: { n: { op: add, by: event.n } } }"
    box = bench.open(*PARTS, projection(f"n: {was}", "", counts))
    box.intent("PUT", {"p": place | {"n": 100}})

    box.restart(bench.app(*PARTS, projection(f"n: {now}", "", counts)))
    box.intent("PUT", {"p": place | {"n": 5}})

    assert (Decimal(latest(bench)["n"]), bench.causes()) == (105, [])


def test_a_projection_that_does_too_much_work_costs_its_column_and_not_the_intent(bench, monkeypatch):
    monkeypatch.setenv("SAGASTREAM_MAX_RULE_WORK", "1000")
    fan = action("FAN", "{ op: emit_each, path: intent.l, event_type: PUT }", "l: array")
    counts = "listeners: [{ on: PUT, mutate: [{ op: set, field: note, value: \"event.type + '!'\" }] }]"
    costly = projection("seq: INT, total: INT", "seq: event.seq, total: 'sum(map(intent.l, it))'")
    box = bench.open(*PARTS, fan, counts, costly)

    assert len(box.intent("FAN", {"l": [1] * 40}).events) == 40

    assert latest(bench) == {"seq": 40, "total": None}
    assert bench.causes() and all("rows.total" in cause and "MAX_RULE_WORK" in cause for cause in bench.causes())
    box.intent("FAN", {"l": [1, 2]})
    assert latest(bench) == {"seq": 42, "total": 3}
