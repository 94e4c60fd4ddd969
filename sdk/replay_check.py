"""Before a deploy: would this code carry on the live runs, and could it run their stored undos? It changes nothing."""

from collections.abc import Iterator
from random import Random

import msgspec

from sagastream.processors.catalog import Catalog
from sagastream.processors.runs import coroutines, rollback
from sagastream.processors.runs.execution import Blocked, Execution, Returned
from sagastream.processors.runs.guard import start_watchdog
from sagastream.processors.runs.records import ACTION, COMPLETED, INTENT, Head, Step
from sagastream.processors.runs.run import Run
from sagastream.processors.slots import Slots
from sagastream.processors.stats import Stats
from sagastream.processors.tx import Tx
from sagastream.schemas.durations import wall_clock
from sagastream.schemas.errors import InvalidInput
from sagastream.schemas.settings import Settings
from sagastream.state.store import Store
from sagastream.topics.log import Log

_head = msgspec.msgpack.Decoder(Head).decode


class Mismatch(msgspec.Struct):
    run_id: str
    workflow: str
    step: str | None  # None if the code can't even begin the run
    reason: str


class Findings(msgspec.Struct):
    checked: int = 0
    mismatches: list[Mismatch] = msgspec.field(default_factory=list)


class _Rehearsal(Execution):
    """Ends where the history does, before a side effect or a step that is new."""

    __slots__ = ()

    def recorded(self, kind: str, name: str) -> Step:
        return super().recorded(kind, name) or self.stop(Returned(b""))


def scratch(app: str, settings: Settings, store: Store) -> Tx:
    """A view of a store whose changes and outputs nobody commits."""
    tx = Tx(app, settings, 0, store, Slots(), Stats(), Random())
    tx.now = wall_clock()
    return tx


def check_replay(catalog: Catalog, settings: Settings, log: Log) -> Findings:
    start_watchdog()
    findings = Findings()
    for store in log.stores():
        tx = scratch(catalog.name, settings, store)
        for key, value in store.scan(b"r", b"s"):
            head = _head(value)
            if not head.ended or head.open or head.unresolved:
                run = Run(catalog, tx, key[1:].decode(), head)
                findings.checked += 1
                findings.mismatches += (Mismatch(run.id, head.workflow, *each) for each in _mismatches(run))
                tx.discard()
    return findings


def _mismatches(run: Run) -> Iterator[tuple[str | None, str]]:
    if run.head.closing is None and (blocked := _rehearse(run)):
        yield blocked.why.step, blocked.why.message
    for step in reversed(list(run.steps())):
        if not step.ended and step.kind in (ACTION, INTENT) and (why := _unfit(run, step)):
            yield step.name, f"step {step.number} is in flight, but {why}"
        if (undo := step.undo) is not None and _may_be_undone(run, step):
            compensation = rollback.start_undo(run, step)  # for the very arguments that a rollback would pass
            if why := _unfit(run, compensation, undo.result_as if undo.blind else ()):
                yield step.name, f"step {step.number} couldn't be undone: {why}"


def _rehearse(run: Run) -> Blocked | None:
    execution = coroutines.begin(run, _Rehearsal)
    if isinstance(execution, Blocked):
        return execution
    verdict = execution.resume(run) if run.head.reached > run.head.first else None
    execution.close()
    return verdict if isinstance(verdict, Blocked) else None


def _may_be_undone(run: Run, step: Step) -> bool:
    assert step.undo is not None
    if step.undo.state == COMPLETED or step.note is not None or (run.head.ended and not step.listed):
        return False
    return step.result is not None or not step.ended or bool(step.unreported) or step.undo.on_failure


def _unfit(run: Run, step: Step, blank: tuple[str, ...] = ()) -> str | None:
    action = run.catalog.actions.get(step.name)
    if action is None:
        return f"this code has no action {step.name!r}"
    try:
        action.signature.decode(step.args or b"{}", blank)
    except InvalidInput as error:
        return str(error)
    return None
