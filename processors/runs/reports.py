"""What others are told about a run: its status, and its row in the `runs` table."""

from itertools import chain, islice

from sagastream.processors.runs import children, parking
from sagastream.processors.runs.records import QUIET, Census, Head
from sagastream.processors.runs.run import Run, brief
from sagastream.processors.tx import Tx
from sagastream.schemas.durations import moment
from sagastream.schemas.errors import Failure
from sagastream.schemas.runs import RunSummary
from sagastream.schemas.tables import RUNS

_CENSUS = "c"
_SHOWN_NAMES = 100


class _Row(RunSummary, gc=False, rename={"row_version": "_version"}):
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


def error_of(head: Head) -> Failure | None:
    if head.status == "blocked":
        return head.blocked or head.step_blocker
    return head.misfit.why if head.misfit else head.error


def awaiting(run: Run) -> list[str]:
    head = run.head
    if not head.waits and head.parked is None:
        return []
    return list(dict.fromkeys(chain(head.waits or (), islice(parking.names(run), _SHOWN_NAMES))))[:_SHOWN_NAMES]


def publish(run: Run) -> None:
    """Writes the run's row if a column has changed."""
    head, tx = run.head, run.tx
    status, before = _status(head), head.published
    changed, head.status = status != head.status, status
    may_have_flags = status == "blocked" or head.unresolved or head.stopped or before is not QUIET
    if may_have_flags and (flags := children.flags(head)) != before:
        head.published = flags
        count(tx, flags.blocked - before.blocked, flags.needs_a_person - before.needs_a_person)
        if flags.blocked > before.blocked:
            run.emit("run.blocked", {"workflow": head.workflow, "error": brief(error_of(head))})
        children.report(run)
    if not changed and not run.republish:
        return
    error = error_of(head)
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
        awaiting(run),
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
