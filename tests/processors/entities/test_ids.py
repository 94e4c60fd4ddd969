"""Intents that come again with the same id."""

from decimal import Decimal

import pytest
from support.entities import action, rejection, thing

from sagastream import RejectedBefore
from sagastream.dead_letters import list_dead_letters, replaying

GUARD = "{ op: if, expr: '!entity.open', then: [{ op: reject, code: CLOSED }] }"
INPUT = "amount: decimal, note: any, times: { type: int, default: 1 }"
CREDIT = f"{GUARD}, {{ op: add, path: /balance, value: intent.amount }}, {{ op: emit, event_type: PAID }}"
FILES = [
    thing("{ name: balance, type: decimal, default: 0 }"),
    action("OPEN", "{ op: set, path: /open, value: true }"),
    action("REFUND", CREDIT, INPUT),
]
DEPOSIT = action("DEPOSIT", CREDIT, INPUT)
FIRST = '{"amount": 10.50, "note": {"a": [1, 0.5, "é"], "b": null}}'


@pytest.fixture
def box(bench):
    return bench.open(*FILES, DEPOSIT)


def produce(bench, input, action="DEPOSIT"):
    bench.produce("intents", f'{{"type": "intent", "action": "{action}", "input": {input}, "id": "d1"}}'.encode())


def replay_all(box):
    box.perform(replaying(box.session, [letter.id for letter in list_dead_letters(box.session)]))
    box.advance(0)


def balance(box):
    return box.entity("thing", "k")["balance"]


def test_a_repeat_says_that_it_is_one(box):
    refusals = [rejection(box, "DEPOSIT", {"amount": 1}, id="early") for _ in range(2)]
    box.intent("OPEN")
    receipts = [box.intent("DEPOSIT", {"amount": 1}, id="d1") for _ in range(2)]

    assert [(each.code, isinstance(each, RejectedBefore)) for each in refusals] == [("CLOSED", False), ("CLOSED", True)]
    assert [each.repeat for each in receipts] == [False, True]
    assert receipts[0] == receipts[1] != box.intent("DEPOSIT", {"amount": 1})
    assert balance(box) == 2


@pytest.mark.parametrize(
    "again",
    [
        FIRST,
        '{ "note":{"b":null,"a":[1,0.5,"\\u00e9"]},\n "amount":10.50 }',
        FIRST.replace("10.50", "1.05e1").replace("[1, 0.5", "[1.0, 0.50E0"),
        FIRST.replace("10.50", '"10.5"'),
        FIRST.replace("10.50", '10.50, "times": 1, "key": "k"'),
        FIRST.replace("10.50", '10.50, "times": null'),
    ],
)
def test_another_spelling_is_a_repeat(bench, box, again):
    box.intent("OPEN")
    produce(bench, FIRST)
    produce(bench, again)

    assert (balance(box), bench.causes()) == (Decimal("10.50"), [])


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("REFUND", FIRST),
        ("DEPOSIT", FIRST.replace("10.50", "10.500000000000000000001")),
        ("DEPOSIT", FIRST.replace("[1, 0.5", "[0.5, 1")),
        ("DEPOSIT", FIRST.replace("[1,", "[true,")),
        ("DEPOSIT", FIRST.replace("0.5,", '"0.5",')),
        ("DEPOSIT", FIRST.replace("10.50", '10.50, "times": 2')),
        ("DEPOSIT", FIRST.replace("10.50", '10.50, "unknown": 2')),
    ],
)
def test_another_action_or_input_is_a_conflict_even_when_replayed(bench, box, name, other):
    box.intent("OPEN")
    produce(bench, FIRST)
    produce(bench, other, name)
    replay_all(box)
    produce(bench, FIRST)

    assert [cause.split(":")[0] for cause in bench.causes()] == ["ID_CONFLICT"] * 2
    assert {(it.payload["code"], it.payload["intent_id"]) for it in box.events("intent.rejected")} == {
        ("ID_CONFLICT", "d1")
    }
    assert balance(box) == Decimal("10.50")


def test_the_id_of_a_rejected_intent_is_taken_too(box):
    rejection(box, "DEPOSIT", {"amount": 1}, id="d1")

    assert rejection(box, "DEPOSIT", {"amount": 2}, id="d1").code == "ID_CONFLICT"
    assert rejection(box, "DEPOSIT", {"amount": 1}, id="d1").code == "CLOSED"


@pytest.mark.parametrize(
    ("declared", "again"),
    [
        (INPUT.replace("default: 1", "default: 2") + ", fee: { type: int, default: 3 }", '{ "amount": 10.5 }'),
        ("amount: string", '{"amount": "10.50"}'),
        ("amount: int", '{"amount": "10.50"}'),
    ],
)
def test_a_deploy_makes_no_conflict_of_a_repeat(bench, box, declared, again):
    box.intent("OPEN")
    produce(bench, '{"amount": "10.50"}')
    box.restart(bench.app(*FILES, action("DEPOSIT", CREDIT, declared)))
    produce(bench, again)

    assert (balance(box), bench.causes()) == (Decimal("10.50"), [])


def test_a_replayed_letter_is_judged_afresh_and_applies_once(bench, box):
    produce(bench, FIRST)
    replay_all(box)
    assert bench.causes() == ["CLOSED: "] * 2
    box.advance("6d")
    box.intent("OPEN")
    produce(bench, FIRST)
    assert balance(box) == 0

    replay_all(box)
    replay_all(box)
    box.advance("2d")  # past the time at which the first answer would have been forgotten
    produce(bench, FIRST)

    assert (balance(box), len(box.events("PAID")), len(bench.causes())) == (Decimal("10.50"), 1, 2)


def test_two_letters_of_one_intent_apply_once(bench):
    box = bench.open(*FILES, action("DEPOSIT", CREDIT, "amount: int"))
    produce(bench, FIRST)
    produce(bench, FIRST)
    box.restart(bench.app(*FILES, DEPOSIT))
    box.intent("OPEN")

    replay_all(box)

    assert (balance(box), len(bench.causes())) == (Decimal("10.50"), 2)
