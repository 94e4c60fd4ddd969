"""Each limit on a count: accepted at the limit, and refused one past it."""

import pytest
from limits.apps import brood, effects, nests, open_rig, parks, queues, reads, steps
from limits.caps import assert_names, capped, refusal_of
from support.rig import raw

from sagastream.schemas.entity_messages import ReadEntity
from sagastream.schemas.messages import Cancel, Intent, ReadRun, Signal
from sagastream.schemas.runs import RunPage


def check_history(limit):
    rig = open_rig(max_history=limit)

    rig.start(steps, "at", count=limit - 1)  # the start is an entry too
    assert (rig.info("at").status, effects["undo"]) == ("completed", 0)

    rig.start(steps, "past", count=limit)
    assert (rig.info("past").status, effects["undo"]) == ("failed", limit - 1)
    assert_names(rig.info("past").error, "MAX_HISTORY", limit + 1, limit)

    entries, position = 0, 0
    while position is not None:
        page = rig.ask(ReadRun("past", position), RunPage)
        entries, position = entries + len(page.info.history), page.next
    assert entries == 2 * limit - 1


@capped
def test_a_run_fails_at_its_history_limit_and_still_rolls_back():
    check_history(3_000)


@capped
def test_retries_on_signals_count_as_history():
    rig = open_rig(max_history=50)
    rig.start(parks, count=1, names=1)

    for _ in range(30):
        rig.send(Signal("run", "s0"))

    assert rig.info().status == "failed"
    assert "is over the limit of 50 (SAGASTREAM_MAX_HISTORY)" in rig.info().error.message


@pytest.mark.parametrize("names", [1, 10_000])
@capped
def test_the_signal_after_10000_unread_is_refused_and_the_rest_are_read(names):
    rig = open_rig()
    rig.start(reads, count=10_000, names=names)
    rig.send(*(Signal("run", f"s{number % names}", raw(1), str(number)) for number in range(10_000)))

    assert_names(refusal_of(rig, Signal("run", "s0")), "MAX_UNREAD_SIGNALS", 10_001, 10_000)

    rig.advance("1h")
    assert (rig.info().result, rig.causes()) == (10_000, [])
    rig.advance("31d")
    assert not rig.log.state[0].rows


@capped
def test_children_nest_100_deep_and_the_next_level_rolls_them_all_back():
    rig = open_rig()

    rig.start(nests, "at", levels=100)
    rig.start(nests, "past", levels=101)

    assert (rig.info("at").result, rig.info("past").status, effects["undo"]) == (100, "failed", 101)
    assert_names(rig.info("past").error, "MAX_CHILD_DEPTH", 101, 100)


def check_brood(count, block):
    rig = open_rig()
    for name, stays in (("completes", False), ("undoes", False), ("closes", True)):
        rig.start(brood, name, count=count, block=block, stays=stays)

    rig.send(Cancel("undoes", True), Cancel("closes", True))
    rig.advance("1h")

    assert rig.info("completes").result == count
    assert [rig.info(name).status for name in ("undoes", "closes")] == ["cancelled"] * 2
    assert effects == {"do": 3 * count, "undo": 2 * count}


@pytest.mark.parametrize("block", [False, True])
@capped
def test_a_parent_of_many_children_completes_and_rolls_back(block):
    check_brood(1_000, block)


def check_parked(count, names):
    rig = open_rig()
    rig.start(parks, count=count, names=names)
    assert len(rig.info().awaiting) == min(names, 100)

    effects["mended"] = 1
    rig.send(*(Signal("run", f"s{number % names}") for number in range(count)))

    assert rig.info().result == count


@pytest.mark.parametrize("names", [1, 1_000])
@capped
def test_many_parked_steps_are_each_retried_by_one_signal(names):
    check_parked(1_000, names)


@capped
def test_awaiting_shows_100_names_and_is_exact_again_once_there_are_no_more():
    rig = open_rig()
    rig.start(parks, count=150, names=150)
    effects["mended"] = 1

    rig.send(*(Signal("run", f"s{number}") for number in range(0, 150, 3)))
    assert sorted(rig.info().awaiting) == sorted(f"s{number}" for number in range(150) if number % 3)

    rig.send(Cancel("run", True))
    rig.advance("31d")
    assert not rig.log.state[0].rows


@capped
def test_a_signal_passes_over_parked_steps_whose_wait_has_run_out():
    rig = open_rig()
    rig.start(queues, gates=[("a", "1d"), ("a", "1h"), ("b", "1h"), ("a", "1d"), ("a", "1h")])
    rig.advance("2h")
    assert rig.info().awaiting == ["a"]

    effects["mended"] = 1
    rig.send(Signal("run", "a"), Signal("run", "a"))

    assert rig.info().result == [None, "late", "late", None, "late"]


@capped
def test_an_intent_has_10000_outputs_at_most():
    rig = open_rig()

    refusal = refusal_of(rig, Intent("FAN", raw({"items": [0] * 10_001})))
    rig.ask(Intent("FAN", raw({"items": [0] * 10_000})))

    assert_names(refusal, "MAX_OUTPUTS", 10_001, 10_000)
    assert len(rig.events("FANNED")) == 10_000


@capped
def test_an_intent_has_10000_descendants_at_most():
    rig = open_rig()

    rig.send(Intent("DESCEND", raw({"left": 10_000})))
    assert rig.causes() == []
    rig.send(Intent("DESCEND", raw({"left": 10**9})))

    [cause] = rig.causes()
    assert_names(cause, "MAX_DESCENDANTS", 10_001, 10_000)
    assert rig.ask(ReadEntity("counter", "k"))["n"] == 2 * 10_001
