"""Reads the steps of format 1, which had one record for every kind. They are stored anew when they next change."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from sagastream.processors.runs import executions, steps
from sagastream.processors.runs.digests import digest
from sagastream.processors.runs.executions import Execution, Tries
from sagastream.processors.runs.records import Head, StoredStep
from sagastream.processors.runs.steps import AnyStep, Resolution, Retries, Undo
from sagastream.schemas.errors import Failure, PermanentError

_STEPS_AT = Head.__struct_fields__.index("steps")
_PERMANENT = f"{PermanentError.__module__}.{PermanentError.__qualname__}"


class _Undo(Struct, array_like=True):
    action: str
    args: bytes
    result_as: tuple[str, ...]
    halts: bool
    on_failure: bool
    level: int
    state: str
    step: int
    blind: bool
    overdue: bool


class _Step(Struct, array_like=True):
    due: int
    live: bool
    number: int
    kind: str
    name: str
    started: int
    state: str
    args: bytes | None
    ended: int
    result: bytes | None
    final: int
    attempt: int
    delivery: int
    sent: int
    unreported: tuple[int, ...]
    direct: bool
    undo: _Undo | None
    error: Failure | None
    ran: bool
    of: int
    key: str | None
    wake: int
    deadline: int
    tick: int
    choice: int
    block: int
    members: tuple[int, bool, int, int] | None
    close_policy: str | None
    tolerated: bool
    stopping: bool
    disowned: bool
    listed: bool
    child_unresolved: bool
    note: str | None
    lost: int
    unfit: int
    retries_left: int
    retries: int
    gate: int
    child_note: str | None
    link: int


def head(data: bytes) -> Head:
    """Its own fields are unchanged."""
    fields = msgspec.msgpack.decode(data)
    old, fields[_STEPS_AT] = msgspec.convert(fields[_STEPS_AT], list[_Step]), []
    upgraded = msgspec.convert(fields, Head)
    upgraded.steps = [_upgraded(step) for step in old]
    for at, step in enumerate(upgraded.steps):
        if isinstance(step, steps.ChildRecord) and _was_only_started(step, old[at + 1 :], upgraded.reached):
            step.awaited = False
    return upgraded


def _was_only_started(child: steps.ChildRecord, later: list[_Step], reached: int) -> bool:
    """The code has gone on past it, and hasn't waited for a child of its name."""
    joined = any(f"join {child.name}" in _alternatives(step) for step in later)
    return reached > child.number + 1 and not (child.block or child.of or joined)


def _alternatives(wait: _Step) -> list[str]:
    return wait.name.split(", ") if wait.kind == steps.FirstRecord.kind else [f"{wait.kind} {wait.name}"]


def stored_step(data: bytes) -> StoredStep:
    old = msgspec.msgpack.decode(data, type=_Step)
    return StoredStep(old.due, old.live, step=_upgraded(old))


def _upgraded(old: _Step) -> AnyStep:
    kind, particulars = _KINDS[old.kind]
    return kind(
        old.number, old.name, old.started, old.state, old.ended, old.result, old.error, old.of, **particulars(old)
    )


def _wait(old: _Step) -> dict[str, Any]:
    times_out = dict(enumerate(_alternatives(old))).get(old.choice, "").startswith("signal ")
    return {"deadline": old.wake, "choice": old.choice, "times_out": times_out, "fired": old.tick, "behind": old.link}


def _block(old: _Step) -> dict[str, Any]:
    return dict(zip(("size", "fail_fast", "pending", "failed"), old.members or (), strict=True))


def _undoable(old: _Step) -> dict[str, Any]:
    retries = None
    if old.retries_left or old.of:
        links = (0, old.link) if old.of else (old.link, 0)
        retries = Retries(old.retries_left, old.retries, *links, old.gate)
    return {
        "args": old.args,
        "digest": digest(old.args) if old.args else b"",
        "final": old.final,
        "undo": old.undo and _undo(old, old.undo),
        "block": old.block,
        "tolerated": old.tolerated,
        "retries": retries,
        "stopping": old.stopping,
        "disowned": old.disowned,
        "listed": steps.UNRESOLVED if old.listed else steps.UNLISTED,
        "resolution": _resolution(old.note),
    }


def _undo(step: _Step, old: _Undo) -> Undo:
    # "outrun" was a blind undo followed by the step's success, which then waited for `resume`.
    state = steps.FAILED if old.state == "outrun" else old.state
    since = old.step + 1 if old.blind and step.result is not None else 0
    plan = old.action, old.args, old.result_as, old.halts, old.on_failure, old.level
    return Undo(*plan, state, old.step, old.overdue, since)


def _resolution(note: str | None) -> Resolution | None:
    return None if note is None else Resolution(note, applied=False)


def _child(old: _Step) -> dict[str, Any]:
    return _undoable(old) | {
        "run_id": old.key if old.attempt else None,
        "close_policy": old.close_policy or "",
        "in_flight": bool(old.unreported),
        "reported": old.tick,
        "awaited": not old.ended,  # it wasn't recorded, and this errs on the side of listing the child
        "below": steps.UNRESOLVED if old.child_unresolved else steps.UNLISTED,
        "resolution_below": _resolution(old.child_note),
    }


def _call(old: _Step) -> dict[str, Any]:
    unreported = [_execution(old, delivery) for delivery in old.unreported]
    tries = Tries(old.attempt, old.delivery, unreported, _outcome(old), old.key, old.lost, old.unfit)
    deadline = 0 if old.ended else old.deadline
    return {"tries": tries, "deadline": deadline, "alarm": 0 if old.wake == deadline else old.wake}


def _execution(old: _Step, delivery: int) -> Execution:
    """Neither its holder nor its timeout was recorded. Whoever began it ran the earlier release, and so has left."""
    if delivery == old.delivery and old.state == steps.RUNNING:
        return Execution(delivery, 0, queued_as=0 if old.direct else old.sent)
    may_be_queued = delivery == old.delivery and (old.stopping or old.state == steps.EXPIRED)
    return Execution(delivery, 0, queued_as=delivery, state=executions.OVERDUE if may_be_queued else executions.LOST)


def _outcome(old: _Step) -> str:
    if old.result is not None:
        return executions.SUCCEEDED
    if not old.ran:
        return executions.UNSTARTED
    refused = old.kind == steps.IntentRecord.kind or (
        old.attempt == 1 and old.error and _PERMANENT in old.error.classes
    )
    return executions.REFUSED if refused else executions.RAISED


def _action(old: _Step) -> dict[str, Any]:
    return _undoable(old) | _call(old)


def _compensation(old: _Step) -> dict[str, Any]:
    return _call(old) | {"blind": (old.key or "").endswith("-blind-undo"), "block": old.block}


_PARTICULARS: dict[type[AnyStep], Callable[[_Step], dict[str, Any]]] = {
    steps.StartRecord: lambda old: {"args": old.args, "deadline": old.wake},
    steps.ValueRecord: lambda old: {"class_name": old.key},
    steps.BlockRecord: _block,
    steps.SignalRecord: _wait,
    steps.SleepRecord: _wait,
    steps.JoinRecord: _wait,
    steps.FirstRecord: _wait,
    steps.ActionRecord: _action,
    steps.IntentRecord: _action,
    steps.ChildRecord: _child,
    steps.CompensationRecord: _compensation,
}
_KINDS = {kind.kind: (kind, particulars) for kind, particulars in _PARTICULARS.items()}
