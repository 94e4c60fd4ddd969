"""A run as `info()` and `show` read it, a page of its history at a time."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain

import msgspec

from sagastream.processors.runs import reports, signals
from sagastream.processors.runs.records import ACTION, CHILD, COMPLETED, INTENT, START, Step
from sagastream.processors.runs.run import Run
from sagastream.processors.tx import to_json
from sagastream.schemas.durations import moment
from sagastream.schemas.messages import NULL
from sagastream.schemas.runs import HistoryEntry, RunInfo, RunPage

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
