"""The state machine of runs: what each message, timer and takeover does to one."""

from collections.abc import Callable
from typing import Any

import msgspec

from sagastream.processors.catalog import Catalog
from sagastream.processors.holding import Holding
from sagastream.processors.runs import (
    actions,
    children,
    claims,
    clock,
    history,
    lifecycle,
    progress,
    reports,
    resolving,
    rollback,
    signals,
    undos,
)
from sagastream.processors.runs.coroutines import Coroutines
from sagastream.processors.runs.run import Run
from sagastream.processors.runs.steps import (
    BLOCKED,
    CANCELLED,
    EXPIRED,
    FAILED,
    ActionRecord,
    Call,
    ChildRecord,
    CompensationRecord,
    StartRecord,
    Step,
    Undoable,
    WaitRecord,
)
from sagastream.processors.tx import Tx, to_json
from sagastream.schemas.errors import Failure, InvalidInput, NotDeployed, Refusal, RunNotFound
from sagastream.schemas.limits import REMARK_CHARACTERS, check_name, check_payload
from sagastream.schemas.messages import (
    Cancel,
    ChildReport,
    Claim,
    Close,
    Custody,
    Message,
    Outcome,
    ReadRun,
    Resolve,
    Resume,
    RunEnded,
    Signal,
    Start,
    Watch,
)
from sagastream.state import timers


class Runs:
    prefixes = "rsvukgic"

    def __init__(self, catalog: Catalog, tx: Tx, holding: Holding, coroutines: Coroutines) -> None:
        self._catalog = catalog
        self._tx = tx
        self._holding = holding
        self._coroutines = coroutines
        self.messages: dict[type[Message], Callable[[str, Any], None]] = {
            Start: self._start,
            Outcome: self._outcome,
            Claim: self._claim,
            Custody: self._custody,
            ChildReport: self._child_report,
            Close: self._close,
            Signal: self._signal,
            Cancel: self._cancel,
            Resume: self._resume,
            Resolve: self._resolve,
            Watch: self._watch,
            ReadRun: self._read,
        }
        reports.count(tx)

    def key(self, message: Any) -> str:
        run_id: str | None = message.run_id
        if run_id is None:  # a start; its `id` stands in, so that a repeat is harmless
            run_id = message.id
            while run_id is None:
                if self._tx.locate(new_id := self._tx.new_id()) == self._tx.partition:
                    run_id = new_id
        return run_id

    def handle(self, key: str, message: Any) -> None:
        self.messages[type(message)](key, message)

    def find(self, run_id: str) -> Run | None:
        return Run.load(self._catalog, self._tx, run_id)

    def _open(self, run_id: str) -> Run:
        run = self.find(run_id)
        if run is None:
            check_name(self._tx.settings, "a run's id", run_id)
            raise RunNotFound(f"there is no run {run_id!r:.200}")
        return run

    def _start(self, run_id: str, start: Start) -> None:
        tx = self._tx
        try:
            run = self.find(run_id)
            if run is None:
                run = lifecycle.create(self._catalog, tx, run_id, start)
                self._holding.release(run_id)
            else:
                lifecycle.check_repeat(run, start)
            if start.entity is not None:
                lifecycle.watch_for_entity(run, start.entity, start.token or "")
        except Refusal as refusal:
            if (start.parent is None and start.entity is None) or isinstance(refusal, NotDeployed):
                raise
            tx.discard()
            self._refuse_start(run_id, start, msgspec.Raw(to_json(Failure.of(refusal))))
            return
        if start.caller is not None:
            tx.reply(start, run_id)
            lifecycle.watch(run, start.caller, start.call + 1)
        progress.advance(run, self._coroutines)

    def _refuse_start(self, run_id: str, start: Start, failure: msgspec.Raw) -> None:
        if (link := start.parent) is not None:
            self._tx.send(ChildReport(link.run_id, link.incarnation, link.step, children.REFUSED, False, failure))
        else:
            self._tx.send(RunEnded(start.entity or "", start.token or "", run_id, FAILED, failure))

    def _addressed(self, message: Outcome | Claim | Custody | ChildReport) -> Run | None:
        run = Run.load(self._catalog, self._tx, message.run_id)
        return run if run is not None and run.head.incarnation == message.incarnation else None

    @staticmethod
    def _call(run: Run, message: Outcome | Claim | Custody) -> Call | None:
        step = run.find(message.step)
        while isinstance(step, ActionRecord) and step.retries and step.retries.heir:
            if step.tries.find(message.delivery):
                break
            step = run.find(step.retries.heir)  # which took the execution over, with the key
        return step if isinstance(step, Call) else None

    def _outcome(self, run_id: str, outcome: Outcome) -> None:
        run = self._addressed(outcome)
        if run is None:
            raise InvalidInput(f"this outcome is for a run {run_id!r:.200} that doesn't exist, or has been pruned")
        if (step := self._call(run, outcome)) is not None:
            if self._tx.source is not None:
                check_payload(self._tx.settings, "the outcome", bytes(outcome.value))
            actions.report(run, step, outcome)
            progress.advance(run, self._coroutines)

    def _custody(self, run_id: str, custody: Custody) -> None:
        if (run := self._addressed(custody)) is not None and (step := self._call(run, custody)) is not None:
            actions.note_custody(run, step, custody)
            progress.advance(run, self._coroutines)

    def _claim(self, run_id: str, claim: Claim) -> None:
        grant = claims.DROP
        if (run := self._addressed(claim)) is not None and (step := self._call(run, claim)) is not None:
            grant = claims.answer(run, step, claim)
            if grant is not claims.WAIT:  # which changes nothing, and is asked again and again
                progress.advance(run, self._coroutines)
        self._tx.reply(claim, grant)

    def _child_report(self, run_id: str, report: ChildReport) -> None:
        if (run := self._addressed(report)) is not None and isinstance(step := run.find(report.step), ChildRecord):
            children.receive(run, step, report)
            progress.advance(run, self._coroutines)

    def _close(self, run_id: str, close: Close) -> None:
        run = self.find(run_id)
        if run is not None and run.head.incarnation == close.incarnation:
            why = Failure("ParentClosed", "its parent closed while it was in flight")
            if lifecycle.cancel(run, close.status, why, compensate=close.compensate):
                progress.advance(run, self._coroutines)

    def _signal(self, run_id: str, signal: Signal) -> None:
        run = self._open(run_id)
        signals.accept(run, signal)
        self._tx.reply(signal)
        progress.advance(run, self._coroutines)

    def _cancel(self, run_id: str, cancel: Cancel) -> None:
        run = self._open(run_id)
        why = Failure("RunCancelled", (cancel.reason or "the run was cancelled")[:REMARK_CHARACTERS])
        self._tx.reply(cancel, lifecycle.cancel(run, CANCELLED, why, compensate=cancel.compensate))
        progress.advance(run, self._coroutines)

    def _resume(self, run_id: str, resume: Resume) -> None:
        run = self._open(run_id)
        head = run.head
        self._tx.reply(resume, bool(head.unresolved) or head.status == "blocked" or head.misfit is not None)
        if not signals.repeats(run, "resume", resume.id):
            if head.misfit is not None:
                run.judged_from = 0
            self._unblock(run)
            if head.blocked_steps:
                for step in run.open_steps():
                    if step.state == BLOCKED and isinstance(step, Call):
                        actions.deliver(run, step)
            rollback.resume(run)
            progress.advance(run, self._coroutines)

    def _resolve(self, run_id: str, resolve: Resolve) -> None:
        run = self._open(run_id)
        if not signals.repeats(run, "resolve", resolve.id):
            resolving.resolve(run, resolve)
            progress.advance(run, self._coroutines)
        self._tx.reply(resolve)

    def _watch(self, run_id: str, watch: Watch) -> None:
        run = self._open(run_id)
        if watch.caller is not None:
            lifecycle.watch(run, watch.caller, watch.call)
            if not run.head.ended:
                run.save()

    def _read(self, run_id: str, read: ReadRun) -> None:
        self._tx.reply(read, history.page(self._open(run_id), read.position))

    def _owner(self, record_key: str) -> tuple[Run, list[Step]]:
        """The run that a record belongs to, and the steps that the record holds."""
        if record_key[0] == "r":
            run = self._open(record_key[1:])
            return run, list(run.head.steps)
        number, _, run_id = record_key[1:].partition(":")
        run = self._open(run_id)
        return run, [run.step(int(number), Step)]

    def wake(self, record_key: str) -> None:
        # Only what was due by the record's own time: the input may not be applied beyond that.
        record = self._tx.schedule_of(record_key.encode())
        assert record is not None
        due, is_alarm = timers.time_of(record.due)
        run, steps = self._owner(record_key)
        head, stopped = run.head, clock.is_stopped(run.head)
        if record_key[0] == "r" and not is_alarm:
            if head.ended and not head.open and not head.unresolved:
                lifecycle.prune(run)
                return
            if 0 < head.deadline <= due and not stopped:
                self._time_out(run)
        for step in steps:
            if not is_alarm and 0 < step.deadline <= due and not (stopped and step.expires):
                self._deadline(run, step)
            elif 0 < step.alarm <= due:
                self._alarm(run, step)
        progress.advance(run, self._coroutines)

    @staticmethod
    def _time_out(run: Run) -> None:
        if (misfit := run.head.misfit) is not None:
            run.head.blocked = misfit.why
        else:
            rollback.begin(run, EXPIRED, Failure("RunExpired", "the run expired: its timeout passed"))

    @staticmethod
    def _deadline(run: Run, step: Step) -> None:
        if isinstance(step, Call):
            actions.expire(run, step)
        elif isinstance(step, StartRecord):
            lifecycle.begin(run, step)
        elif isinstance(step, WaitRecord):  # its workflow's code ends it
            step.deadline, step.fired, run.can_resume = 0, run.tick(), True
            if step.of:
                run.head.asking += (step.number,)

    @staticmethod
    def _alarm(run: Run, step: Step) -> None:
        if isinstance(step, StartRecord):
            lifecycle.begin(run, step)
        elif isinstance(step, Undoable) and step.ended:
            undos.settle(run, step)
        elif isinstance(step, CompensationRecord) and not step.tries.attempt:
            undos.review(run, run.step(step.of, Undoable))
        elif isinstance(step, Call):
            actions.ring(run, step)

    def recover(self, record_key: str) -> None:
        run, steps = self._owner(record_key)
        if record_key[0] == "r":
            self._unblock(run)
        for step in steps:
            if isinstance(step, Call):
                actions.recover(run, step)
        progress.advance(run, self._coroutines)

    def replay(self, record_key: str) -> None:
        """Runs a run's code against its history now, instead of when something next happens to it."""
        run = self._open(record_key[1:])
        if not run.head.closing and run.head.blocked is None:
            run.can_resume = True
            progress.advance(run, self._coroutines)

    @staticmethod
    def _unblock(run: Run) -> None:
        if run.head.blocked is not None or run.head.misfit is not None:
            run.head.blocked, run.can_resume, run.republish = None, True, True

    def close(self) -> None:
        self._coroutines.drop(self._tx)
        self._tx.stats.attention.pop(self._tx.partition, None)
