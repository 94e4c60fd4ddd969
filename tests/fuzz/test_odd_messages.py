"""Messages that are well formed, but hold what no client or pod would write."""

import json

import pytest
from golden.depot import Depot
from msgspec import Raw
from support.rig import Rig, no_errors_logged, raw

from sagastream.schemas import wire
from sagastream.schemas.entity_messages import BindQuery, EntityEvent, RowChange
from sagastream.schemas.messages import ChildReport, Intent, Outcome, ParentLink, Replay, RunEnded, Start, Sweep

START = {"type": "start", "workflow": "waits", "run_id": "other"}
LINK = {"run_id": "p", "incarnation": "i", "step": 1, "depth": 1, "deadline": 0, "connection": "kafka", "queue": "q"}


@pytest.fixture
def rig():
    rig = Rig(Depot(mended=True).app)
    rig.actions.stuck = {"slow"}
    rig.ask(Start("acts", "run"))
    with no_errors_logged():
        yield rig


def outcome(rig, status, value):
    [task] = rig.actions.taken
    return Outcome(task.run_id, task.incarnation, task.step, task.delivery, status, Raw(value))


def nested_sweeps(count):
    message = Start("waits", "other")
    for _ in range(count):
        message = Sweep(wire.encode(message), 1)
    return message


def row_change(values, sums):
    return RowChange("progress", "p1", raw(values), raw(sums), False)


ODD = {
    "a call past 64 bits": ({"type": "resume", "run_id": "run", "caller": "c", "call": 2**64}, "$.call"),
    "a call with no number after it": (START | {"caller": "c", "call": 2**63 - 1}, "$.call"),
    "a long caller": (START | {"caller": "c" * 1_000_000}, "$.caller"),
    "a long run id": ({"type": "cancel", "run_id": "r" * 2_000_000}, "SAGASTREAM_MAX_NAME_BYTES"),
    "a long trace": ({"type": "intent", "action": "SCAN", "trace": "t" * 1_000_000}, "$.trace"),
    "a parent in JSON": (START | {"parent": LINK}, "`parent`"),
    "an entity in JSON": (START | {"entity": "p1", "token": "?"}, "`entity`"),
    "a queue that can't be a topic": (Start("waits", "other", parent=ParentLink(**LINK | {"queue": "a b"})), "queue"),
    "a deadline past any clock": (Start("waits", "other", parent=ParentLink(**LINK | {"deadline": 2**63 - 1})), "dead"),
    "input that isn't JSON": (Intent("SCAN", Raw(b"{")), "valid"),
    "a result that isn't JSON": (lambda rig: outcome(rig, "completed", b'1,"forged":2'), "valid"),
    "a result that isn't UTF-8": (lambda rig: outcome(rig, "completed", b'"\xff"'), "utf-8"),
    "an unknown status": (lambda rig: outcome(rig, "fine", b"1"), "$.status"),
    "a failure that is a number": (lambda rig: outcome(rig, "failed", b"1"), "object"),
    "a child's failure that is a number": (ChildReport("run", "i", 1, "failed", False, raw(1)), "object"),
    "a token that isn't ours": (RunEnded("p1", "?", "run", "completed"), "valid"),
    "a payload that is a list": (EntityEvent("parcel", "p1", "main", "i", "LOST", raw([]), None), "object"),
    "parameters that are a list": (BindQuery("at_step", raw([])), "object"),
    "a row that is a number": (row_change(1, []), "object"),
    "a sum with a part missing": (row_change({}, [["changes"]]), "array"),
    "a replay into the changelog": (Replay("0-0@0", "changelog", b"rrun", b"junk", {}), "$.source"),
    "sweeps inside sweeps": (nested_sweeps(2_000), "sweep"),
}


@pytest.mark.parametrize("name", ODD)
def test_it_is_dead_lettered_with_its_cause_and_the_run_goes_on(rig, name):
    message, cause = ODD[name]
    message = message(rig) if callable(message) else message

    rig.produce(message if isinstance(message, dict) else wire.encode(message))

    assert [cause in text for text in rig.causes()] == [True], rig.causes()
    rig.send(outcome(rig, "completed", b'"b"'))
    assert rig.info().result == ["a", "b"]


def test_a_failure_from_a_foreign_worker_is_cut_to_size(rig):
    long = "x" * 100_000
    failure = {"type": long, "message": long, "traceback": long + "end", "classes": ["c"] * 10_000, "step": long}

    rig.send(outcome(rig, "failed", json.dumps(failure).encode()))

    error = rig.info().error
    assert len(raw(error)) < 30_000 and error.traceback.endswith("end")
