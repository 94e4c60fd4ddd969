"""Each limit on a size. A `Rig` fails any commit with a record that is too large for Kafka."""

import json

from limits.apps import echo, effects, fetches, full, open_rig, parks, passes_on, picks, reads, repeats_result, steps
from limits.caps import assert_names, capped, refusal_of
from msgspec import Raw
from support.rig import raw

from sagastream.schemas import wire
from sagastream.schemas.entity_messages import ReadEntity
from sagastream.schemas.messages import Cancel, Intent, Signal, Start
from sagastream.topics import names

PAYLOAD = 512 << 10


def start_of_size(run_id, size):
    return Start("echo", run_id, Raw(b'{"value":"%b"}' % (b"x" * (size - 12))))


@capped
def test_arguments_signals_and_results_may_have_512_kib():
    rig = open_rig()
    rig.ask(start_of_size("at", PAYLOAD))
    rig.start(reads, count=1, names=1)
    rig.ask(Signal("run", "other", raw("x" * (PAYLOAD - 2))))
    rig.start(fetches, "fits", size=PAYLOAD)
    rig.start(fetches, "too large", size=PAYLOAD + 1)

    for request in (start_of_size("past", PAYLOAD + 1), Signal("run", "s0", raw("x" * (PAYLOAD - 1)))):
        assert_names(refusal_of(rig, request), "MAX_PAYLOAD_BYTES", PAYLOAD + 1, PAYLOAD)
    assert (len(rig.info("at").result), rig.info("fits").result) == (PAYLOAD - 12, PAYLOAD - 2)
    assert_names(rig.info("too large").result, "MAX_PAYLOAD_BYTES", PAYLOAD + 1, PAYLOAD)
    assert rig.events("run.completed")[-1].payload["unresolved"] == ["text"]

    rig.start(passes_on, "five")
    assert_names(rig.info("five").error, "MAX_PAYLOAD_BYTES", 2_000_016, PAYLOAD)


@capped
def test_a_snapshot_may_have_512_kib():
    rig = open_rig()
    half = (PAYLOAD - len('{"n":0,"text":""}')) // 2
    for size in (half, half + 1):
        rig.ask(Intent("APPEND", raw({"text": "x" * size})))

    assert_names(refusal_of(rig, Intent("APPEND", raw({"text": "x"}))), "MAX_PAYLOAD_BYTES", PAYLOAD + 1, PAYLOAD)
    assert len(raw(rig.ask(ReadEntity("counter", "k")))) == PAYLOAD


@capped
def test_a_payload_may_nest_100_deep():
    def start(levels):
        return Start("echo", str(levels), Raw(b'{"value":%b%b}' % (b"[" * (levels - 1), b"]" * (levels - 1))))

    rig = open_rig()
    rig.ask(start(100))

    assert rig.info("100").status == "completed"
    assert_names(refusal_of(rig, start(101)), "MAX_NESTING", 101, 100)
    rig.produce(b'{"type": "start", "workflow": "echo", "args": %b}' % (b"[" * 1_000_000))
    assert "1000001 is far over the limit (SAGASTREAM_MAX_NESTING)" in rig.causes()[0]


@capped
def test_names_may_have_1_kib_and_tags_16():
    rig = open_rig()
    rig.ask(Start("echo", "é" * 512, raw({"value": 1}), tags={"t": "x" * 16_383}, tenant="x" * 1_024))

    for request in (Start("echo", "x" * 1_025), Start("echo", "r", tenant="x" * 1_025), Cancel("x" * 1_025)):
        assert_names(refusal_of(rig, request), "MAX_NAME_BYTES", 1_025, 1_024)
    too_many = Start("echo", "r", raw({"value": 1}), tags={"t": "x" * 16_384})
    assert_names(refusal_of(rig, too_many), "MAX_TAG_BYTES", 16_385, 16_384)


@capped
def test_every_position_may_be_full_at_once():
    rig = open_rig()
    ballast = "x" * (PAYLOAD - 100)
    for run_id in ("completes", "rolls back"):
        start = Start("full", run_id.ljust(1_024), raw({"ballast": ballast}), tenant="\x01" * 1_024, trace="t" * 1_024)
        start.caller = "\U0001f4a5" * 1_024
        rig.send(start, *[Start(full.__name__, start.run_id, start.args, caller=start.caller)] * 20)

    rig.send(Signal("completes".ljust(1_024), "go", raw(ballast)), Cancel("rolls back".ljust(1_024), True, ballast))

    assert rig.info("completes".ljust(1_024)).result == ballast
    assert rig.info("rolls back".ljust(1_024)).status == "cancelled"
    assert (effects["retracted"], rig.causes()) == (3 * (PAYLOAD - 2 + len(ballast)), [])


@capped
def test_an_undo_that_would_repeat_a_result_too_often_is_refused_before_its_step_runs():
    rig = open_rig()

    rig.start(repeats_result)

    assert "RESULT" in rig.info().error.message
    assert not rig.events("action.completed")


@capped
def test_a_run_that_awaits_too_many_names_fails_and_rolls_back():
    rig = open_rig()

    rig.start(picks, "at", count=100)
    rig.start(picks, "past", count=5_000)
    rig.start(parks, "parked", count=4_000, names=4_000, width=1_000)

    assert (rig.info("at").status, rig.info("past").status, effects["undo"]) == ("waiting", "failed", 1)
    for run_id in ("past", "parked"):
        assert "SAGASTREAM_MAX_PAYLOAD_BYTES" in rig.info(run_id).error.message


@capped
def test_a_message_whose_record_would_not_fit_the_changelog_is_dead_lettered():
    rig = open_rig()
    rig.start(reads, count=1, names=1)
    signal = json.dumps({"type": "signal", "run_id": "run", "name": "s0", "payload": "x" * (PAYLOAD - 2)}).encode()

    rig.produce(signal.ljust(5 * PAYLOAD), names.SIGNALS)  # the largest input that a pod takes from Kafka

    [cause] = rig.causes()
    assert "is over the limit of 3144728, which follows from SAGASTREAM_MAX_PAYLOAD_BYTES" in cause
    rig.ask(Signal("run", "s0", raw(5)))
    rig.advance("1h")
    assert rig.info().result == 5


def check_held(limit):
    rig = open_rig(max_held_bytes=limit)
    signal = Signal("early", "other", raw("x" * 400_000))
    size = len(wire.encode(signal)) + 200  # each message counts for a little more than its bytes
    fit = limit // size
    for _ in range(fit):
        rig.send(signal)
    assert rig.causes() == []

    rig.send(signal)
    assert_names(rig.causes()[0], "MAX_HELD_BYTES", (fit + 1) * size, limit)

    rig.start(steps, "unrelated", count=1)
    rig.start(reads, "early", count=1, names=1)
    rig.send(Signal("again", "other", signal.payload))
    rig.start(echo, "again", value=1)
    assert len(rig.events("signal.received")) == fit
    assert "takes no more signals" in rig.causes()[1]


@capped
def test_messages_are_held_up_to_their_limit_and_then_make_room_again():
    check_held(32 << 20)
