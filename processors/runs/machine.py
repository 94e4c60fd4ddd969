"""The state machine of runs: what each message, timer and takeover does to one."""

from collections.abc import Callable
from typing import Any

import msgspec

from sagastream.processors.catalog import Catalog
from sagastream.processors.holding import Holding
from sagastream.processors.runs import actions, children, history, lifecycle, progress, reports, rollback, signals
from sagastream.processors.runs.coroutines import Coroutines
from sagastream.processors.runs.records import (
    ACTION,
    BLOCKED,
    CANCELLED,
    CHILD,
    COMPENSATION,
    EXPIRED,
    FAILED,
    INTENT,
    START,
    Head,
    Step,
)
from sagastream.processors.runs.run import Run
from sagastream.processors.tx import Tx, to_json
from sagastream.schemas.errors import Failure, InvalidInput, NotDeployed, Refusal, RunNotFound
from sagastream.schemas.limits import REMARK_CHARACTERS, check_name, check_payload
from sagastream.schemas.messages import (
    Cancel,
    ChildReport,
    Claim,
    Close,
    Grant,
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

_DELIVERED = (ACTION, INTENT, COMPENSATION)


class Runs:
    prefixes = "rsgic"

    def __init__(self, catalog: Catalog, tx: Tx, holding: Holding, live_bytes: int) -> None:
        self._catalog = catalog
        self._tx = tx
        self._holding = holding
        self._coroutines = Coroutines(live_bytes)
        self.messages: dict[type[Message], Callable[[str, Any], None]] = {
            Start: self._start,
            Outcome: self._outcome,
            Claim: self._claim,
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
        head = self._tx.get(f"r{run_id}", Head)
        return None if head is None else Run(self._catalog, self._tx, run_id, head)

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

    def _addressed(self, message: Outcome | Claim | ChildReport) -> tuple[Run | None, Step | None]:
        run = self.find(message.run_id)
        if run is None or run.head.incarnation != message.incarnation:
            return None, None
        return run, run.find(message.step)

    def _outcome(self, run_id: str, outcome: Outcome) -> None:
        run, step = self._addressed(outcome)
        if run is None:
            raise InvalidInput(f"this outcome is for a run {run_id!r:.200} that doesn't exist, or has been pruned")
        if step is not None and step.kind in _DELIVERED:
            if self._tx.source is not None:
                check_payload(self._tx.settings, "the outcome", bytes(outcome.value))
            self._apply(run, step, actions.report, outcome)

    def _child_report(self, run_id: str, report: ChildReport) -> None:
        run, step = self._addressed(report)
        if run is not None and step is not None and step.kind == CHILD:
            self._apply(run, step, children.receive, report)

    def _claim(self, run_id: str, claim: Claim) -> None:
        run, step = self._addressed(claim)
        if run is None or step is None:
            self._tx.reply(claim, Grant("drop"))
        else:
            self._tx.reply(claim, self._apply(run, step, actions.claim, claim))

    def _apply(self, run: Run, step: Step, change: Callable[[Run, Step, Any], object], message: Message) -> object:
        had_ended, had_result = step.ended, step.result is not None
        answer = change(run, step, message)
        if had_ended:
            progress.reconsider(run, step, had_result=had_result)
        elif step.kind == CHILD and not step.ended:
            rollback.relist(run, step)
        progress.advance(run, self._coroutines)
        return answer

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
        self._tx.reply(resume, bool(run.head.unresolved) or run.head.status == "blocked")
        if not signals.repeats(run, "resume", resume.id):
            self._unblock(run)
            if run.head.blocked_steps:
                for step in run.open_steps():
                    if step.state == BLOCKED:
                        actions.deliver(run, step)
            rollback.resume(run)
            progress.advance(run, self._coroutines)

    def _resolve(self, run_id: str, resolve: Resolve) -> None:
        run = self._open(run_id)
        if not signals.repeats(run, "resolve", resolve.id):
            rollback.resolve(run, resolve.step, resolve.note[:REMARK_CHARACTERS])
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
        return run, [run.step(int(number))]

    def wake(self, record_key: str) -> None:
        run, steps = self._owner(record_key)
        head = run.head
        # Only what was due by the record's own time: the partition's input may not be applied beyond that.
        due = head.due if record_key[0] == "r" else steps[0].due
        if head.ended and not head.open and not head.unresolved:
            lifecycle.prune(run)
            return
        if record_key[0] == "r" and 0 < head.deadline <= due:
            rollback.begin(run, EXPIRED, Failure("RunExpired", "the run expired: its timeout passed"))
        for step in steps:
            if 0 < step.wake <= due:
                self._wake_step(run, step)
        progress.advance(run, self._coroutines)

    def _wake_step(self, run: Run, step: Step) -> None:
        if step.kind in _DELIVERED:
            actions.wake(run, step)
        elif step.kind == START:
            lifecycle.begin(run, step)
        else:  # a wait, which its workflow's code ends
            step.wake, step.tick, run.stirred = 0, run.tick(), True
            run.change(step)
            if step.of:
                run.head.asking += (step.number,)

    def recover(self, record_key: str) -> None:
        run, steps = self._owner(record_key)
        if record_key[0] == "r":
            self._unblock(run)
        for step in steps:
            if not step.ended and step.kind in _DELIVERED:
                actions.recover(run, step)
        progress.advance(run, self._coroutines)

    def replay(self, record_key: str) -> None:
        """Runs a run's code against its history now, instead of when something next happens to it."""
        run = self._open(record_key[1:])
        if not run.head.closing and run.head.blocked is None:
            run.stirred = True
            progress.advance(run, self._coroutines)

    @staticmethod
    def _unblock(run: Run) -> None:
        if run.head.blocked is not None:
            run.head.blocked, run.stirred, run.republish = None, True, True

    def close(self) -> None:
        self._coroutines.close()
        self._tx.stats.attention.pop(self._tx.partition, None)
