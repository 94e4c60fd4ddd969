import pytest
from support.entities import action, emits, rejection, thing

SAGA = """
sagas:
  flow:
    state: thing
    state_path: _tmp/flow
    steps:
      - { name: idle, set: { step: 0 } }
      - { name: moving, on: GO, set: { step: 1, by: event.payload.by }, timeout: { after: 2h, emit: LOST } }
      - { name: paused, on: PAUSE, when: { expr: event.really }, set: { step: 2 } }
      - { name: done, on: FINISH, from: [moving], set: { step: 3 }, end: true }
      - { name: lost, on: LOST, set: { step: -1 }, end: true }
"""
FIX = action("FIX", "{ op: merge, path: /_tmp/flow, value: intent.p }", "p: object")
TOUCH = action("TOUCH", "{ op: set, path: /_tmp/flowers, value: 1 }")
PARTS = [thing(), *emits("GO", "PAUSE", "FINISH"), FIX, TOUCH]


@pytest.fixture
def box(bench):
    return bench.open(*PARTS, SAGA)


def flow(box, fork="main"):
    return box.entity("thing", "k", fork)["_tmp"]["flow"]


def row(bench):
    last = bench.published("sagas")[-1][1]
    return last["step"], last["ended"]


def test_steps_merge_their_values_in_any_order(bench, box):
    box.intent("TOUCH")
    assert (flow(box), row(bench)) == ({"step": 0}, ("idle", False))

    box.intent("PAUSE", {"p": {"really": True}})
    box.intent("GO", {"p": {"by": "van"}})
    box.intent("PAUSE", {"p": {"really": False}})

    assert box.entity("thing", "k") == {"_tmp": {"flow": {"step": 1, "by": "van"}, "flowers": 1}}
    assert [(each["step"], each["ended"]) for each in box.rows("sagas")] == [("moving", False)]


def test_from_rejects_the_emitting_intent(box):
    assert rejection(box, "FINISH").code == "WRONG_SAGA_STATE"
    assert box.entity("thing", "k") is None
    assert not box.events("FINISH")


def test_an_ended_saga_ignores_its_events_until_a_rule_writes_its_object(bench, box):
    for name in ("GO", "FINISH", "FINISH", "TOUCH", "GO"):
        box.intent(name)
    assert (flow(box)["step"], row(bench)) == (3, ("done", True))

    box.intent("FIX", {"p": {"step": 0}})
    assert row(bench) == ("idle", False)
    box.intent("GO")
    assert flow(box)["step"] == 1


def test_a_correction_puts_the_saga_in_the_step_that_its_values_describe(bench, box):
    box.intent("GO")
    box.advance("2h")

    box.intent("FIX", {"p": {"step": 1}})
    box.intent("FINISH")

    assert row(bench) == ("done", True)


def test_a_listener_does_not_reopen_an_ended_saga(bench):
    box = bench.open(*PARTS, SAGA, "listeners: [{ on: PAUSE, mutate: [{ op: set, field: _tmp/flow/step, value: 0 }] }]")
    for name in ("GO", "FINISH", "PAUSE", "GO"):
        box.intent(name)

    assert (flow(box)["step"], row(bench)) == (0, ("done", True))


def test_reenter_makes_end_a_label(bench):
    box = bench.open(*PARTS, SAGA + "    reenter: true")
    for name in ("GO", "FINISH", "GO"):
        box.intent(name)

    assert (flow(box)["step"], row(bench)) == (1, ("moving", False))


def test_a_timeout_fires_once_if_the_saga_is_still_in_the_step(bench, box):
    box.intent("GO", tenant="acme")
    box.advance("1h")
    box.intent("GO")
    box.intent("FIX", {"p": {"note": "slow"}})
    box.restart()
    box.advance("59m")
    assert not box.events("LOST")

    box.advance("1m")
    assert row(bench) == ("lost", True)
    box.advance("1d")
    assert [(event.seq, event.tenant) for event in box.events("LOST")] == [(3, "acme")]


def test_leaving_a_step_cancels_its_timeout(box):
    box.intent("GO")
    box.advance("1h")
    box.intent("PAUSE", {"p": {"really": True}})
    box.intent("GO")
    box.advance("119m")
    assert not box.events("LOST")

    box.advance("1m")
    assert len(box.events("LOST")) == 1


def test_a_refused_timeout_is_dead_lettered(bench):
    box = bench.open(*PARTS, SAGA.replace("on: LOST,", "on: LOST, from: [paused],"))
    box.intent("GO")
    box.advance("1d")

    [cause] = bench.causes()
    assert cause.startswith("WRONG_SAGA_STATE")
    assert (flow(box)["step"], box.events("LOST")) == (1, [])


def test_a_timeout_lapses_if_another_has_just_moved_its_saga(bench):
    twin = SAGA.replace("flow", "twin")
    box = bench.open(*PARTS, SAGA, twin)
    box.intent("GO")
    box.advance("2h")

    assert len(box.events("LOST")) == 1


def test_the_sagas_row_is_written_only_when_it_changes(bench, box):
    for _ in range(3):
        box.intent("GO")

    assert [(value["step"], value["_version"]) for _, value in bench.published("sagas")] == [("moving", 1)]


def test_a_saga_added_later_starts_idle(bench):
    box = bench.open(*PARTS)
    box.intent("TOUCH")
    box.restart(bench.app(*PARTS, SAGA))

    assert flow(box) == {"step": 0}
    box.intent("GO")
    assert row(bench) == ("moving", False)


def test_a_fork_has_its_own_copy_timers_and_ids_and_publishes_nothing(bench, box):
    box.intent("GO", id="go")
    published = (box.events(), bench.published("sagas"))
    assert flow(box, "trial") == flow(box)

    receipt = box.intent("FIX", {"p": {"note": "x"}}, id="go", fork="trial")
    rejection(box, "GO", {"nope": 1}, fork="trial")
    assert (receipt.action, receipt.fork) == ("FIX", "trial")
    assert (box.events(), bench.published("sagas")) == published

    box.intent("FINISH")
    box.advance("2h")
    assert flow(box) == {"step": 3, "by": None}
    assert flow(box, "trial") == {"step": -1, "by": None, "note": "x"}
    assert not box.events("LOST")


def test_a_timeout_belongs_to_the_entity_that_its_entity_expr_names(bench):
    box = bench.open(*PARTS, SAGA, "events: { LOST: { entity_expr: entity._tmp.flow.by } }")
    box.intent("GO", {"p": {"by": "van"}})
    box.intent("GO", {"key": "alone"})
    box.advance("2h")

    assert {event.key for event in box.events("LOST")} == {"van", "alone"}
