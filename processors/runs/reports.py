"""What others are told about a run: its status, its row in the `runs` table, and its history."""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime
from itertools import chain, islice

import msgspec

from sagastream.processors.runs import children, parking, signals
from sagastream.processors.runs.records import ACTION, CHILD, COMPLETED, INTENT, START, Census, Head, Step
from sagastream.processors.runs.run import Run, brief
from sagastream.processors.tx import Tx, to_json
from sagastream.schemas.durations import moment
from sagastream.schemas.errors import Failure
from sagastream.schemas.messages import NULL
from sagastream.schemas.runs import HistoryEntry, RunInfo, RunPage
from sagastream.schemas.tables import RUNS

_CENSUS = "c"
_SHOWN_BYTES = 1_024
_SHOWN_NAMES = 100
_PAGE_BYTES = 256 << 10


class _Row(msgspec.Struct, gc=False, rename={"row_version": "_version"}):
    run_id: str
    workflow: str
    version: str | None
    status: str
    tenant: str | None
    tags: dict[str, str]
    parent: str | None
    awaiting: list[str]
    unresolved: list[str]
    error: str | None
    started_at: datetime
    updated_at: datetime
    ended_at: datetime | None
    row_version: int


def _status(head: Head) -> str:
    if head.ended:
        return head.closing or ""
    if head.blocked is not None or head.blocked_steps:
        return "blocked"
    if head.closing:
        return "compensating"
    if head.pending:
        return "pending"
    return "running" if head.waits is None and head.parked is None else "waiting"


def _error(head: Head) -> Failure | None:
    return (head.blocked or head.step_blocker) if head.status == "blocked" else head.error


def _awaiting(run: Run) -> list[str]:
    head = run.head
    if not head.waits and head.parked is None:
        return []
    return list(dict.fromkeys(chain(head.waits or (), islice(parking.names(run), _SHOWN_NAMES))))[:_SHOWN_NAMES]


def publish(run: Run) -> None:
    """Writes the run's row if a column has changed."""
    head, tx = run.head, run.tx
    status = _status(head)
    if status == head.status and not run.republish:
        return
    head.status = status
    error = _error(head)
    if (flags := (status == "blocked", bool(head.unresolved))) != head.published:
        was, head.published = head.published, flags
        count(tx, flags[0] - was[0], flags[1] - was[1])
        if flags[0] > was[0]:
            run.emit("run.blocked", {"workflow": head.workflow, "error": brief(error)})
        if flags[1] != was[1]:
            children.report(run)
    # From the clock, so that it also rises when a later run reuses a pruned id.
    head.row_version = max(head.row_version + 1, head.clock)
    now = moment(head.clock)
    row = _Row(
        run.id,
        head.workflow,
        None if head.version is None else str(head.version),
        status,
        head.tenant,
        head.tags or {},
        head.parent.run_id if head.parent else None,
        _awaiting(run),
        list(head.unresolved or ()),
        None if error is None else str(error).replace("\0", "\\x00"),
        now if head.started == head.clock else moment(head.started),
        now,
        now if head.ended == head.clock else moment(head.ended) if head.ended else None,
        head.row_version,
    )
    tx.write_row(RUNS, (run.id,), row)


def count(tx: Tx, blocked: int = 0, unresolved: int = 0) -> None:
    """Changes the partition's count of runs that need a person, and shows it in the pod's stats."""
    census = tx.get(_CENSUS, Census) or Census()
    if blocked or unresolved:
        census.blocked += blocked
        census.unresolved += unresolved
        tx.put(_CENSUS, census)
    tx.stats.attention[tx.partition] = (census.blocked, census.unresolved)


def page(run: Run, position: int) -> RunPage:
    """Positions from 0 are step numbers, and negative ones count signals."""
    head = run.head
    info = RunInfo(
        run_id=run.id,
        workflow=head.workflow,
        version=head.version,
        status=head.status,
        tenant=head.tenant,
        tags=head.tags or {},
        parent=head.parent.run_id if head.parent else None,
        awaiting=_awaiting(run),
        result=None,
        error=_error(head),
        started_at=moment(head.started),
        ended_at=moment(head.ended) if head.ended else None,
        children=[],
        unresolved=[],
        history=[],
    )
    size, following = 0, None
    for at, entry in _entries(run, position):
        if size > _PAGE_BYTES:
            following = at
            break
        size += len(to_json(entry))
        info.history.append(entry)
    return RunPage(info, msgspec.Raw(head.result) if head.result and not position else NULL, following)


def _entries(run: Run, position: int) -> Iterator[tuple[int, HistoryEntry]]:
    head = run.head
    if position >= 0:
        for number in chain(
            head.carried[bisect_left(head.carried, position) :], range(max(position, head.first), head.count)
        ):
            yield number, _entry(run.step(number))
    for signal in signals.unread(run, ~position):
        shown = _shown(signal.payload)
        yield ~signal.number, HistoryEntry(None, "signal", signal.name, "unread", moment(signal.received), result=shown)


def _entry(step: Step) -> HistoryEntry:
    return HistoryEntry(
        step.number,
        step.kind,
        step.name,
        step.state,
        moment(step.started),
        moment(step.ended) if step.ended else None,
        step.attempt,
        _shown(step.args if step.kind == START else step.result),
        step.error,
        step.of or None,
        step.key if step.kind == CHILD and step.attempt else None,
        step.undo.action if step.undo else None,
        _effect(step) if step.kind in (ACTION, INTENT, CHILD) else None,
        step.listed,
        step.child_note if step.note is None else step.note,
    )


def _effect(step: Step) -> str | None:
    if step.note is not None:
        return "resolved"
    if step.undo is not None and step.undo.state == COMPLETED:
        return "undone"
    if step.result is not None:
        return "applied"
    if step.child_note is not None and not step.listed:
        return "resolved"
    return "unknown" if step.ended and step.unreported else None


def _shown(value: bytes | None) -> msgspec.Raw | None:
    return msgspec.Raw(value) if value is not None and len(value) <= _SHOWN_BYTES else None
