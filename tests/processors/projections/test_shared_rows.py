"""Rows that entities of several partitions change."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from support.entities import action, emits, thing
from support.rig import Rig, no_errors_logged, raw

from sagastream.schemas import wire
from sagastream.schemas.entity_messages import RowChange
from sagastream.topics import names
from sagastream.topics.log import BY_KEY
from sagastream.topics.memory import MemoryLog
from sagastream.topics.partitioning import partition_of

PARTITIONS = 4
FAR = [key for key in "abcdefghijklmnop" if partition_of(key.encode(), PARTITIONS) != partition_of(b"all", PARTITIONS)]
NEAR = next(key for key in "abcdefghijklmnop" if key not in FAR)
TOTALS = """
projections:
  totals:
    source_events: [PUT, TAKE, DROP]
    target: { table: totals, primary_key: [id] }
    fields: { id: TEXT, note: TEXT, n: INT, total: DECIMAL }
    derive: { id: all, note: event.note }
    mutations: { DROP: { op: delete } }
    aggregates:
      PUT: { n: { op: add, by: "isnull(event.by, 1)" }, total: { op: add, by: 0.1 } }
      TAKE: { n: { op: sub, by: 3, floor: 0 } }
"""
PARTS = [thing("{ name: text, type: string }"), *emits("PUT", "TAKE", "DROP"), TOTALS]


@pytest.fixture(autouse=True)
def quiet():
    with no_errors_logged():
        yield


def intent(name, key=FAR[0], **payload):
    value = {"type": "intent", "action": name, "input": {"key": key, "p": payload}}
    return names.INTENTS, BY_KEY, key.encode(), json.dumps(value).encode(), None


def in_one_turn(rig, outputs):
    rig.log.append(outputs)
    rig.settle()


def last_row(rig):
    rows = [json.loads(record.value) for record in rig.records(names.projection("totals")) if record.value]
    return rows[-1] if rows else None


def row_changes(rig):
    return [it for record in rig.records(names.INTENTS) if isinstance(it := wire.decode(record.value), RowChange)]


@pytest.fixture
def rig(bench):
    return Rig(bench.app(*PARTS), MemoryLog(PARTITIONS))


def test_a_turns_changes_to_one_row_share_few_messages_and_each_counts(rig):
    in_one_turn(rig, [intent("PUT", [NEAR, *FAR][number % 9]) for number in range(900)])
    in_one_turn(rig, [intent("PUT")])

    assert last_row(rig) == {"id": "all", "note": None, "n": 901, "total": "90.1", "_version": 901}
    assert len(row_changes(rig)) < 30


def test_only_the_change_that_does_not_fit_is_dead_lettered(rig):
    in_one_turn(rig, [intent("PUT", by=by) for by in (1, 2, 2**31 - 2, 4)])

    [letter] = rig.records(names.DEAD_LETTERS)
    change = wire.decode(letter.value)
    assert (json.loads(bytes(change.sums))[0], change.later) == (["n", "add", 2**31 - 2, None], "")
    assert last_row(rig) == {"id": "all", "note": None, "n": 7, "total": "0.3", "_version": 3}


def test_an_intent_that_is_rejected_after_its_change_was_made_adds_nothing(bench):
    ops = "{ op: emit, event_type: PUT, payload: { note: intent.p.note } }"
    rig = Rig(bench.app(*PARTS, action("COSTLY", ops, "p: object")), MemoryLog(PARTITIONS), max_rule_work=40)

    # The work that its event takes is within the limit, and its row change takes it over.
    in_one_turn(rig, [intent("PUT"), intent("COSTLY", note="x" * 900), intent("PUT")])

    assert [event.payload["code"] for event in rig.events("intent.rejected")] == ["LIMIT_EXCEEDED"]
    assert last_row(rig)["n"] == 2


def test_a_change_arrives_before_one_from_the_intent_that_it_submitted(bench):
    then = "{ op: submit, intent_type: PUT, payload: { key: " + NEAR + ", p: { note: second } } }"
    chain = action("CHAIN", "{ op: emit, event_type: PUT, payload: { note: first } }, " + then, "p: object")
    rig = Rig(bench.app(*PARTS, chain), MemoryLog(PARTITIONS))

    in_one_turn(rig, [intent("PUT"), intent("CHAIN")])

    assert last_row(rig)["note"] == "second"


def test_a_change_arrives_after_an_intent_that_was_submitted_before_it(bench):
    then = "{ op: submit, intent_type: DROP, payload: { key: " + NEAR + ", p: {} } }"
    chain = action("CHAIN", "{ op: emit, event_type: PUT, payload: { note: first } }, " + then, "p: object")
    rig = Rig(bench.app(*PARTS, chain), MemoryLog(PARTITIONS))

    in_one_turn(rig, [intent("CHAIN"), intent("PUT", note="third")])

    assert (last_row(rig)["note"], last_row(rig)["n"]) == ("third", 1)


def test_only_the_change_that_names_an_unknown_column_waits_for_a_deploy(rig):
    add = [["n", "add", 1, None]]
    later = "".join(json.dumps([{"id": "all"} | more, add]) + "\n" for more in ({"new": 1}, {}))

    rig.send(RowChange("totals", "all", raw({"id": "all"}), raw(add), False, later))
    assert (last_row(rig)["n"], rig.causes()) == (2, [])

    rig.advance("2h")
    assert rig.causes() == ["table totals has no column 'new'"]


@pytest.mark.parametrize(
    "odd", [{"later": "[1]"}, {"later": '[{}, [["n", "times", 2, null]]]'}, {"later": "[{}, []]", "delete": True}]
)
def test_a_malformed_message_is_dead_lettered(rig, odd):
    rig.send(replace(RowChange("totals", "all", raw({"id": "all"}), raw([]), False), **odd))

    [cause] = rig.causes()
    assert cause.startswith("not a valid RowChange")
    assert last_row(rig) is None


def test_a_sum_over_a_value_from_before_a_change_of_type_is_dead_lettered(bench):
    texts = TOTALS.replace("total: DECIMAL", "total: TEXT").replace("op: add, by: 0.1", "op: set, by: many")
    box = bench.open(*PARTS[:-1], texts)
    box.intent("PUT", {"key": "all"})

    box.restart(bench.app(*PARTS))
    box.intent("PUT", {"key": "all"})

    assert bench.causes() == ['totals.total: its stored value must be a decimal, not "many"']


payloads = st.fixed_dictionaries(
    {}, optional={"by": st.sampled_from([2, -5, 2**31 - 3, 1.5, "x"]), "note": st.sampled_from(["a\nb", "é" * 999, []])}
)


@settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from(["PUT", "PUT", "PUT", "TAKE", "DROP"]), payloads), max_size=15))
def test_changes_in_one_turn_come_to_what_they_do_singly_and_beside_the_row(bench, steps):
    app = bench.app(*PARTS)
    together, singly, beside = (Rig(app, MemoryLog(partitions)) for partitions in (PARTITIONS, PARTITIONS, 1))
    intents = [intent(name, **payload) for name, payload in steps]

    in_one_turn(together, intents)
    in_one_turn(beside, intents)
    for each in intents:
        in_one_turn(singly, [each])

    assert last_row(together) == last_row(singly) == last_row(beside)
    assert together.causes() == singly.causes() == beside.causes()
