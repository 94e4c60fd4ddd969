"""Each limit on a size. A `Rig` fails any commit with a record that is too large for Kafka."""

import json

import pytest
from limits.apps import (
    echo,
    effects,
    fetches,
    full,
    hoards,
    open_rig,
    parks,
    passes_on,
    picks,
    reads,
    repeats_result,
    steps,
)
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

    assert (rig.info("at").status, rig.info("past").status, effects["undo"]) == ("waiting", "failed", 1)
    assert "SAGASTREAM_MAX_PAYLOAD_BYTES" in rig.info("past").error.message


@capped
def test_parked_steps_may_await_more_names_than_one_record_could_hold():
    rig = open_rig()

    rig.start(parks, count=4_000, names=4_000, width=1_000)

    assert (rig.info().status, len(rig.info().awaiting)) == ("waiting", 100)


def assert_recorded_too_much(rig, limit, step_bytes):
    info = rig.info()
    actual = int(info.error.message.split(": ")[1].split()[0])
    assert_names(info.error, "MAX_RECORDED_BYTES", actual, limit)
    assert limit < actual < limit + step_bytes + 100
    assert (info.status, info.unresolved, effects["undo"]) == ("failed", [], effects["do"])


@pytest.mark.parametrize("how", ["block", "children", "tags", "values", "signals", "expired steps"])
@pytest.mark.parametrize("cache_bytes", [1, 1 << 20])
@capped
def test_a_run_that_records_too_much_between_two_waits_fails_and_rolls_back(how, cache_bytes):
    rig = open_rig(max_recorded_bytes=100_000, cache_bytes=cache_bytes)
    rig.start(hoards, how=how, count=10, size=10_000)
    rig.send(*[Signal("run", "ballast", raw("x" * 10_000))] * 10)
    rig.advance("1h")
    assert_recorded_too_much(rig, 100_000, 10_000)

    rig.start(hoards, "fits", how=how, count=9, size=10_000, rounds=3)
    rig.send(*[Signal("fits", "ballast", raw("x" * 10_000))] * 27)
    for _ in range(3):
        rig.advance("1h")
    assert rig.info("fits").status == "completed"


@capped
def test_a_block_of_5_gb_stops_at_64_mib():
    rig = open_rig()

    rig.start(hoards, how="block", count=10_000, size=500_000)
    rig.advance("1h")

    assert_recorded_too_much(rig, 64 << 20, 500_000)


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
