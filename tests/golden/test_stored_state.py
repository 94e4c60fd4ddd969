"""Today's code takes over the state that earlier releases stored, and brings everything in it to its right end."""

import contextlib
import json

import pytest
from golden.depot import Depot
from golden.samples import embedded_log, read_records, unpack
from golden.scene import ORDER
from support.kafka import kafka_log
from support.rig import START, Rig, no_errors_logged, raw

from sagastream import Rejected
from sagastream.schemas.entity_messages import ReadEntity
from sagastream.schemas.messages import Cancel, Intent, Replay, Resume, Signal, Start
from sagastream.state import timers
from sagastream.topics import names
from sagastream.topics.kafka.changelog import BOOKMARK, unframe
from sagastream.topics.memory import MemoryLog

# Each run's status and result at its end, and the effects that it still had to have.
ENDS = {
    "waiting": ("completed", "now", []),
    "finished": ("completed", "done", []),
    "cancelled": ("cancelled", None, []),
    "delayed": ("completed", "now", ["+a"]),
    "expiring": ("expired", None, ["-a"]),
    "blocked": ("completed", "unblocked", []),
    "typed": ("completed", [ORDER["id"], "10.50", ORDER["placed"], [0, 255], 2**70, 2027, 4], []),
    "sleeping": ("completed", 1, []),
    "acting": ("completed", ["a", "b"], ["+b"]),
    "backing-off": ("completed", "a", ["+a"]),
    "parked": ("completed", "a", ["+a"]),
    "unwinding": ("failed", None, ["-b", "-a"]),
    "halted": ("failed", None, ["-b", "-a"]),
    "resolved": ("failed", None, []),
    "parent": ("completed", "now", []),
    "parent-child": ("completed", "now", []),
    "closing": ("cancelled", None, ["-p"]),
    "closing-child": ("cancelled", None, ["-a"]),
    "long": ("completed", [1, 2], []),
    "long-undone": ("cancelled", None, [f"-{number}" for number in reversed(range(12))]),
    "picking": ("completed", ["PICKED_UP"], []),
    "undeployed": ("completed", "a", ["+a"]),
    "early": ("completed", "held", ["+a"]),
    "for-p2": ("completed", "now", []),
}


@pytest.fixture(params=["memory", "embedded", "kafka"])
def taken_over(request, golden, tmp_path, app_name):
    depot, changelog = Depot(mended=True), read_records(golden / "changelog.jsonl")
    if request.param == "memory":
        log = MemoryLog()
        rows = unframe({record.key: record.value for record in changelog if record.key != BOOKMARK})
        log.state[0].write(rows | timers.index(rows))
    elif request.param == "embedded":
        unpack(golden / "embedded.tar.xz", tmp_path)
        log = embedded_log(depot.app, tmp_path)
    else:
        log = kafka_log(request.getfixturevalue("kafka"), app_name, tmp_path, partitions=1)
        log.append([(names.CHANGELOG, 0, record.key, record.value, None) for record in changelog])
    with (
        no_errors_logged(),
        contextlib.closing(log),
        contextlib.closing(Rig(depot.app, log, now=START + 60_000)) as rig,
    ):
        yield depot, rig


def test_runs_and_entities_go_on_from_where_they_were(taken_over, golden):
    depot, rig = taken_over
    waiting, halted = rig.info("waiting"), rig.info("halted")
    assert (waiting.awaiting, waiting.tags, waiting.tenant) == (["go"], {"customer": "7"}, "acme")
    assert (halted.unresolved, halted.error.message) == (["do", "do"], "out of stock")
    assert [entry.note for entry in rig.info("resolved").history if entry.note] == ["by hand"]

    # What was seen before is still known.
    assert rig.ask(Start("waits", "finished")) == "finished"
    assert rig.ask(Replay("0-0@0", "intents", None, b"", {})) is False
    rig.ask(Signal("long", "note", raw(3), "first"))
    picked_up = {"parcel_id": "p1", "fee": "2.50", "at": "2027-01-02T03:04:05Z", "note": {"a": [1]}}
    receipt = rig.ask(Intent("PICK_UP", raw(picked_up), "scan-1"))
    assert [event["type"] for event in receipt["events"]] == ["PICKED_UP"]
    with pytest.raises(Rejected, match="Already picked up"):
        rig.ask(Intent("PICK_UP", raw({"parcel_id": "p1"}), "scan-2"))
    assert receipt["repeat"]
    with pytest.raises(Rejected, match="ID_CONFLICT"):
        rig.ask(Intent("SCAN", raw({"parcel_id": "p1"}), "scan-1"))

    for run_id in ("waiting", "delayed", "typed", "parked", "parent-child", "long", "picking", "for-p2"):
        rig.ask(Signal(run_id, "go", raw("now")))
    for request in (Resume("halted"), Cancel("closing", True), Cancel("long-undone", True), Start("waits", "early")):
        rig.ask(request)
    rig.until(lambda: rig.info("undeployed").ended_at)
    rig.advance("2h")

    for run_id, expected in ENDS.items():
        info = rig.until(lambda run_id=run_id: (info := rig.info(run_id)).ended_at and not info.unresolved and info)
        assert (run_id, info.status, info.result, depot.effects.get(run_id, [])) == (run_id, *expected)
    assert "unread" not in [entry.status for entry in rig.info("long").history]
    assert depot.keys["acting"] == json.loads((golden / "keys.json").read_text())["acting"]
    rig.until(lambda: "there is no run 'nobody'" in rig.causes())

    def parcel(name, fork="main"):
        snapshot = rig.ask(ReadEntity("parcel", name, fork))
        return snapshot["_tmp"]["delivery"]["step"], snapshot["fees"], snapshot["scans"]

    rig.until(lambda: parcel("p1") == (-1, 2.5, 0))
    assert (parcel("p2"), parcel("p1", "try")[1:]) == ((2, 0, 3), (2.5, 1))
    rows = {record.key: json.loads(record.value) for record in rig.records(names.projection("progress"))}
    row = rows[b'{"parcel_id":"p1"}']
    assert (row["step"], row["fees"], row["note"], row["changes"], row["_version"]) == (-1, "2.50", {"a": [1]}, 2, 2)
