"""A run as `info()` and `show` read it, a page of its history at a time."""

from collections.abc import Iterator
from itertools import chain, takewhile

import msgspec

from sagastream.processors.runs import diagnosis, reports, signals
from sagastream.processors.runs.run import Run
from sagastream.processors.runs.steps import (
    COMPLETED,
    SETTLING,
    ActionRecord,
    Call,
    ChildRecord,
    StartRecord,
    Step,
    Undoable,
)
from sagastream.processors.tx import to_json
from sagastream.schemas.durations import moment
from sagastream.schemas.messages import NULL
from sagastream.schemas.runs import HistoryEntry, RunInfo, RunPage
from sagastream.schemas.values.notes import ordinary

_SHOWN_BYTES = 1_024
_PAGE_BYTES = 256 << 10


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
        awaiting=reports.awaiting(run),
        result=None,
        error=reports.error_of(head),
        started_at=moment(head.started),
        ended_at=moment(head.ended) if head.ended else None,
        children=[],
        unresolved=[],
        history=[],
        held=None if position else diagnosis.why_held(run),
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
        carried = list(takewhile(position.__le__, run.carried()))
        for number in chain(reversed(carried), range(max(position, head.first), head.count)):
            yield number, _entry(run, run.step(number, Step))
    for signal in signals.unread(run, ~position):
        shown = _shown(signal.payload)
        yield ~signal.number, HistoryEntry(None, "signal", signal.name, "unread", moment(signal.received), result=shown)


def _entry(run: Run, step: Step) -> HistoryEntry:
    entry = HistoryEntry(
        step.number,
        step.kind,
        step.name,
        step.state,
        moment(step.started),
        moment(step.ended) if step.ended else None,
        step.tries.attempt if isinstance(step, Call) else 0,
        _shown(step.args if isinstance(step, StartRecord) else step.result),
        step.error,
        step.of or None,
        why=diagnosis.why(run, step),
    )
    if isinstance(step, Undoable):
        resolution = step.resolution
        if isinstance(step, ChildRecord):
            entry.child, entry.attempts = step.run_id, int(step.run_id is not None)
            resolution = resolution or step.resolution_below
        if resolution is not None:
            entry.note, entry.resolved_as = resolution.note, "applied" if resolution.applied else "undone"
        entry.undo, entry.effect = step.undo.action if step.undo else None, _effect(step)
        entry.unresolved, entry.settling = bool(step.listed), step.listed == SETTLING
    return entry


def _effect(step: Undoable) -> str | None:
    if step.resolution is not None:
        return "resolved"
    if step.undo is not None and step.undo.state == COMPLETED:
        return "undone"
    if step.result is not None:
        return "applied"
    if isinstance(step, ActionRecord):
        return "unknown" if step.ended and step.tries.doubtful else None
    assert isinstance(step, ChildRecord)
    if step.resolution_below is not None and not step.listed:
        return "resolved"
    return "unknown" if step.ended and step.in_flight else None


def _shown(value: bytes | None) -> msgspec.Raw | None:
    return msgspec.Raw(ordinary(value)) if value and len(value) <= _SHOWN_BYTES else None
