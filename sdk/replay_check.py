"""Before a deploy: would this code carry on the live runs, and could it run their stored undos? It changes nothing."""

from collections.abc import Iterator, Sequence
from random import Random
from typing import TypeVar

import msgspec

from sagastream.processors.catalog import Catalog
from sagastream.processors.runs import coroutines, undo_arguments
from sagastream.processors.runs.guard import start_watchdog
from sagastream.processors.runs.invocation import Blocked, Invocation, Returned
from sagastream.processors.runs.run import Run
from sagastream.processors.runs.steps import COMPLETED, ActionRecord, BlockRecord, ChildRecord, Step, Undoable
from sagastream.processors.slots import Slots
from sagastream.processors.stats import Stats
from sagastream.processors.tx import Tx
from sagastream.schemas.durations import wall_clock
from sagastream.schemas.errors import InvalidInput
from sagastream.schemas.settings import Settings
from sagastream.state.store import Store
from sagastream.topics.log import Log

S = TypeVar("S", bound=Step)


class Mismatch(msgspec.Struct):
    run_id: str
    workflow: str
    step: str | None  # None if the code can't even begin the run
    reason: str


class Findings(msgspec.Struct):
    checked: int = 0
    mismatches: list[Mismatch] = msgspec.field(default_factory=list)
    warnings: list[Mismatch] = msgspec.field(default_factory=list)  # steps that this code calls with other arguments


class _Rehearsal(Invocation):
    """Ends at the first new wait or side effect. New calls are made, though never sent: one may repeat an old one."""

    __slots__ = ()

    def recorded(self, kind: type[S], name: str) -> S | None:
        step = super().recorded(kind, name)
        return step if step or issubclass(kind, Undoable | BlockRecord) else self.stop(Returned(b""))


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
        for key, _ in store.scan(b"r", b"s"):
            run = Run.load(catalog, tx, key[1:].decode())
            assert run is not None
            if not run.head.ended or run.head.open or run.head.unresolved:
                findings.checked += 1
                unfit = [Mismatch(run.id, run.head.workflow, *each) for each in _unfit_steps(run)]
                if run.head.closing is None:
                    _rehearse(run, findings)
                findings.mismatches += unfit
            tx.discard()
    return findings


def _rehearse(run: Run, findings: Findings) -> None:
    verdict: object = coroutines.begin(run, _Rehearsal)
    changed: Sequence[Step] = ()
    if isinstance(invocation := verdict, Invocation):
        verdict = invocation.resume(run) if run.head.reached > run.head.first else None
        invocation.close()
        changed = invocation.differences.steps if invocation.differences else ()
    if isinstance(verdict, Blocked):
        findings.mismatches.append(Mismatch(run.id, run.head.workflow, verdict.why.step, verdict.why.message))
    elif run.head.misfit is not None:
        findings.mismatches.append(Mismatch(run.id, run.head.workflow, None, run.head.misfit.why.message))
    elif changed:
        more = f", as are {len(changed) - 1} later steps" if len(changed) > 1 else ""
        reason = f"step {changed[0].number} is now called with other arguments than it ran with{more}"
        findings.warnings.append(Mismatch(run.id, run.head.workflow, changed[0].name, reason))


def _unfit_steps(run: Run) -> Iterator[tuple[str, str]]:
    for step in reversed(list(run.steps())):
        if isinstance(step, ActionRecord) and not step.ended and (why := _unfit(run, step.name, step.args or b"{}")):
            yield step.name, f"step {step.number} is in flight, but {why}"
        if isinstance(step, Undoable) and step.undo is not None and _may_be_undone(run, step):
            args, blank = undo_arguments.of(run, step, blind=step.result is None)
            if why := _unfit(run, step.undo.action, args, blank or ()):
                yield step.name, f"step {step.number} couldn't be undone: {why}"


def _may_be_undone(run: Run, step: Undoable) -> bool:
    assert step.undo is not None
    if step.resolution is not None or (not step.listed and (run.head.ended or step.undo.state == COMPLETED)):
        return False
    may_report = (
        step.in_flight if isinstance(step, ChildRecord) else isinstance(step, ActionRecord) and step.tries.executions
    )
    return step.result is not None or not step.ended or bool(may_report) or step.undo.on_failure


def _unfit(run: Run, name: str, args: bytes, blank: Sequence[str] = ()) -> str | None:
    action = run.catalog.actions.get(name)
    if action is None:
        return f"this code has no action {name!r}"
    try:
        action.signature.decode(args, blank)
    except InvalidInput as error:
        return str(error)
    return None
