"""What the golden samples hold: every kind of message, and runs and entities left in every kind of state."""

from support.rig import raw

from sagastream.schemas.entity_messages import BindQuery, EntityEvent, FollowUp, ReadEntity, RowChange
from sagastream.schemas.errors import Failure
from sagastream.schemas.messages import (
    Asker,
    Cancel,
    ChildReport,
    Claim,
    Close,
    Custody,
    Describe,
    Intent,
    Outcome,
    ParentLink,
    ReadRun,
    Replay,
    Reply,
    Resolve,
    Resume,
    RunEnded,
    Signal,
    Start,
    Sweep,
    Task,
    Watch,
)

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
CALLER = {"caller": "someone", "call": 7}
ORDER = {
    "id": "8b1d1f0e-5a0c-4a53-9d3e-2f1c0b6a7e11",
    "total": "10.50",
    "placed": "2027-01-02T03:04:05.678000+01:00",
    "label": "AP8=",
    "serial": 2**70,
}

MESSAGES = [
    Reply(7, raw({"ok": True}), True),
    Describe(**CALLER),
    Sweep(b'{"type": "cancel", "run_id": "waiting", "caller": "someone"}', 2),
    Replay("0-1@5", "signals", b"waiting", b"{}", {"traceparent": TRACE.encode()}, **CALLER),
    Start(
        *("typed", "zoë", raw({"order": ORDER}), "id", 2, {"a": "x", "b": True, "c": 1, "d": 0.5}, "acme", "1h", 1.5),
        *(TRACE, ParentLink("parent", "inc", 2, 1, 1_900_000_000_000, "direct", "default")),
        *("p1", '["parcel","DELIVERED",null]'),
        **CALLER,
    ),
    Signal("waiting", "go", raw([1, "é"]), "id", **CALLER),
    Cancel("waiting", True, "fraud", "id", **CALLER),
    Resume("halted", "id", **CALLER),
    Resolve("halted", "do", "by hand", "id", **CALLER),
    ReadRun("long", 3, **CALLER),
    Watch("waiting", **CALLER),
    Close("parent-child", "inc", "cancelled", True),
    ChildReport("parent", "inc", 2, "failed", True, raw(Failure("ValueError", "no"))),
    RunEnded("p1", '["parcel","DELIVERED","LOST"]', "for-p1", "completed", raw(1)),
    Task("acting", "inc", 3, 1, "undo", raw({}), "inc-2-undo", 1, 300_000, 5, "acme", "inc-2", ["name"], TRACE),
    Outcome("acting", "inc", 3, 1, "failed", raw(Failure("ValueError", "no", "Traceback", ("a.B",), "slow", "CODE"))),
    Claim("acting", "inc", 3, 1, True, True, **CALLER),
    Custody("acting", "inc", 3, 1, 77, "abandoned", 300_005),
    Intent("PICK_UP", raw({"parcel_id": "p9"}), "id", "try", "acme", TRACE, Asker("acting", "inc", 3, 1), **CALLER),
    ReadEntity("parcel", "p1", "try", **CALLER),
    BindQuery("at_step", raw({"step": 1}), **CALLER),
    FollowUp("SCAN", raw({"parcel_id": "p1"}), "main", "acme", TRACE, 5, "family", False),
    EntityEvent("parcel", "p1", "main", "id", "LOST", raw({}), "acme", TRACE, "delivery", "moving"),
    RowChange("progress", "p1", raw({"parcel_id": "p1", "step": 1}), raw([["changes", "add", 1, None]]), False),
]


def _start(workflow, run_id, **more):
    return {"type": "start", "workflow": workflow, "run_id": run_id, **more}


def _signal(run_id, name, payload, **more):
    return {"type": "signal", "run_id": run_id, "name": name, "payload": payload, **more}


def _intent(action, parcel, id=None, fork="main", **given):
    return {"type": "intent", "action": action, "input": {"parcel_id": parcel, **given}, "id": id, "fork": fork}


INPUT = [
    _start("waits", "waiting", tags={"customer": 7}, tenant="acme"),
    _start("waits", "finished"),
    _signal("finished", "go", "done"),
    _start("waits", "cancelled"),
    {"type": "cancel", "run_id": "cancelled", "compensate": True, "reason": "fraud"},
    _start("waits", "delayed", delay="30m"),
    _start("waits", "expiring", timeout=3_600),
    _start("waits", "blocked"),
    _start("typed", "typed", args={"order": ORDER}, version=2),
    _start("sleeps", "sleeping"),
    _start("acts", "acting"),
    _start("backs_off", "backing-off"),
    _start("parks", "parked"),
    _start("unwinds", "unwinding", args={"halts": False}),
    _start("unwinds", "halted", args={"halts": True}),
    _start("unwinds", "resolved", args={"halts": True}),
    {"type": "resolve", "run_id": "resolved", "step": "2", "note": "by hand"},
    {"type": "resume", "run_id": "resolved", "id": "once"},
    _start("parent", "parent"),
    _start("parent", "closing"),
    _start("long", "long", args={"rounds": 1}),
    _signal("long", "note", 1, id="first"),
    _signal("long", "note", 2),
    _start("long", "long-undone", args={"rounds": 0}),
    _start("picks_up", "picking"),
    _start("later", "undeployed"),
    _signal("early", "go", "held"),
    _signal("nobody", "go", "unwanted"),
    _intent("PICK_UP", "p1", "scan-1", fee="2.50", at="2027-01-02T03:04:05Z", note={"a": [1]}),
    _intent("PICK_UP", "p1", "scan-2"),
    _intent("PICK_UP", "p2"),
    _intent("HAND_OVER", "p2"),
    _intent("SCAN", "p2", again=True),
    _intent("SCAN", "p1", fork="try"),
]


def stage(rig, messages=INPUT):
    """Leaves the runs and entities of `INPUT` where the samples have them."""
    rig.actions.stuck = {"slow", "slow_undo"}
    for message in messages:
        rig.produce(message, key=message.get("run_id", "").encode())
    rig.produce(b"not JSON", key=b"junk")
    rig.ask(Replay("0-0@0", "intents", b"junk", b"still not JSON", {}))
    waits = rig.catalog.workflows.pop("waits")  # as a deploy that lacks it would
    for partition in rig.pod.owned.values():
        partition.runs.close()
    rig.ask(Signal("blocked", "go", raw("unblocked")))
    rig.catalog.workflows["waits"] = waits
