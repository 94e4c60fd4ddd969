"""Events for other entities, follow-up intents, and workflows."""

import pytest
from support.entities import action, emits, rejection, thing

from sagastream import Context, Rejected

BOX = "state: { box: { entity_key: key, fields: [{ name: n, type: int, default: 0 }] } }"
PACKED = """
events: { PACKED: { state: box, entity_expr: event.box, kind: event, payload: { box: string, n: integer } } }
listeners: [{ on: PACKED, mutate: [{ op: increment, field: n, value: event.n }] }]
"""
FILL = action("FILL", "{ op: add, path: /n, value: intent.n }", "n: any", state="box")
SEND = action(
    "SEND",
    "{ op: add, path: /sent, value: 1 }, { op: submit, intent_type: FILL, target_stream: box_stream,"
    " target_entity: b1, payload: { key: intent.to, n: intent.n } }",
    "to: string, n: any",
)


def test_an_event_belongs_to_the_entity_that_entity_expr_names(bench):
    box = bench.open(thing(), BOX, PACKED, *emits("PACKED"))

    receipt = box.intent("PACKED", {"p": {"box": "k", "n": 2}})
    box.intent("PACKED", {"p": {"box": "", "n": 5}})

    assert (box.entity("box", "k"), box.entity("thing", "k")) == ({"n": 2}, {"n": 5})
    assert [(event.stream, event.seq) for event in box.events()] == [("box", 1), ("thing", 1)]
    assert [event.id for event in box.timeline("box", "k")] == [receipt.events[0].id]


def test_an_event_that_another_entity_refuses_is_dead_lettered(bench):
    box = bench.open(thing(), BOX, PACKED, *emits("PACKED"))

    box.intent("PACKED", {"p": {"box": "b1", "n": 0.5}})

    [cause] = bench.causes()
    assert "/n must be an integer" in cause
    assert (box.entity("box", "b1"), box.events()) == (None, [])


def test_a_submit_is_applied_once_and_its_rejection_is_published(bench):
    box = bench.open(thing(), BOX, FILL, SEND)

    for _ in range(2):
        box.intent("SEND", {"to": "b1", "n": 2}, id="once")
    box.intent("SEND", {"to": "b1", "n": "x"})

    assert (box.entity("thing", "k"), box.entity("box", "b1")) == ({"sent": 2}, {"n": 2})
    assert [(event.key, event.payload["action"]) for event in box.events("intent.rejected")] == [("b1", "FILL")]
    assert [cause.split(":")[0] for cause in bench.causes()] == ["RULE_ERROR"]


def test_a_target_entity_must_agree_with_the_action(bench):
    box = bench.open(thing(), BOX, FILL, SEND)

    assert "target_entity" in rejection(box, "SEND", {"to": "b2", "n": 2}).message
    assert box.entity("box", "b2") is None


def test_submits_and_events_stay_in_their_fork(bench):
    box = bench.open(thing(), BOX, FILL, SEND, PACKED, *emits("PACKED"))

    box.intent("SEND", {"to": "b1", "n": 2}, fork="trial")
    box.intent("PACKED", {"p": {"box": "b1", "n": 3}}, fork="trial")

    assert (box.entity("box", "b1", "trial"), box.entity("box", "b1"), box.events()) == ({"n": 5}, None, [])


def test_a_step_can_catch_a_rejection_and_is_judged_afresh(bench):
    guard = "{ op: if, expr: entity.n < 1, then: [{ op: reject, code: EMPTY }] }, { op: emit, event_type: TAKEN }"
    app = bench.app(BOX, FILL, action("TAKE", guard, state="box"))

    @app.workflow
    async def take(ctx: Context) -> list[str]:
        try:
            await ctx.action(app.intent("TAKE"))
        except Rejected as error:
            await ctx.action(app.intent("FILL"), n=1)
            receipt = await ctx.action(app.intent("TAKE"))
            return [error.code, receipt.events[0].type]
        return []

    assert bench.connect(app).start(take).result() == ["EMPTY", "TAKEN"]
    assert not bench.causes()


@pytest.fixture
def review(bench):
    app = bench.app(
        thing(),
        action(
            "ASK",
            "{ op: start, workflow: review, run_id: 'concat(\"r-\", entity.key)', args: { n: intent.n },"
            " on_completed: DONE, on_failed: FAILED }",
            "n: any",
        ),
        action("TELL", "{ op: signal, run_id: r-k, name: verdict, payload: { ok: intent.ok } }", "ok: boolean"),
        "listeners: [{ on: DONE, mutate: [{ op: set, field: result, value: event.result }] }]",
    )

    @app.workflow
    async def review(ctx: Context, n: int) -> int:
        if not (await ctx.signal("verdict"))["ok"]:
            raise ValueError("turned down")
        return n * 2

    return bench.connect(app)


def test_a_rule_starts_and_signals_a_run_and_hears_its_result(review):
    review.intent("ASK", {"n": 4}, tenant="acme")
    review.intent("ASK", {"n": 4})
    review.intent("TELL", {"ok": True})

    assert review.entity("thing", "k") == {"result": 8}
    assert [event.payload for event in review.events("DONE")] == [{"run_id": "r-k", "result": 8}]
    assert review.run("r-k").info().tenant == "acme"


def test_a_conflict_and_a_failure_emit_on_failed(review):
    review.intent("ASK", {"n": 4})
    review.intent("ASK", {"n": 5})
    review.intent("TELL", {"ok": False})

    conflict, failure = (event.payload for event in review.events("FAILED"))
    assert (conflict["error_type"], failure["error"]) == ("RunConflict", "ValueError: turned down")


def test_a_fork_reaches_no_workflow(review):
    review.intent("ASK", {"n": 4}, fork="trial")

    assert not review.events()
