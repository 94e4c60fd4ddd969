"""`retry_on_signal`: parking a failed step, and running it again as a new step for each signal."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import msgspec

from sagastream.processors.runs import parallel, signals
from sagastream.processors.runs.records import (
    ABANDONED,
    CANCELLED,
    CHILD,
    COMPLETED,
    EXPIRED,
    SIGNAL,
    WAITING,
    Step,
    Undo,
)
from sagastream.processors.runs.run import Run
from sagastream.schemas.errors import (
    ActionExpired,
    ActionFailed,
    ChildCancelled,
    ChildExpired,
    ChildFailed,
    Failure,
    Rejected,
)

Raised = ActionFailed | ChildFailed | ChildExpired | ChildCancelled


class Gate(NamedTuple):
    signal: str
    max_retries: int
    wait: int | None
    only: tuple[type[BaseException], ...] | None
    when: Callable[[Raised], object] | None


class Retriable(Protocol):
    """The builder of a step, from the workflow's live code."""

    @property
    def gate(self) -> Gate | None: ...

    def launch(self, run: Run, step: Step, retry: int) -> None: ...


def exception_for(step: Step) -> Raised:
    """What a step that didn't succeed raises in its workflow."""
    error = step.error
    assert error is not None
    if step.kind == CHILD:
        kind = ChildCancelled if step.state == CANCELLED else ChildExpired if step.state == EXPIRED else ChildFailed
        return kind(f"child {step.name} {step.state}", error)
    if error.code is not None:
        rejected = Rejected(error.code, error.message)
        rejected.error = error
        return rejected
    return (ActionExpired if step.state == EXPIRED else ActionFailed)(f"{step.name} {step.state}", error)


def may_retry(step: Step) -> bool:
    """Judged on the record alone. The workflow's own `only` and `when` come after."""
    if step.state == COMPLETED or not step.retries_left or step.stopping or not step.attempt:
        return False
    return step.kind != CHILD or not (step.state in (CANCELLED, ABANDONED) or step.child_unresolved)


def attend(run: Run, builders: Mapping[int, Retriable]) -> None:
    """Decides about each step that has failed or run out of time, and retries those whose signal has come."""
    asking, run.head.asking = [run.step(number) for number in run.head.asking], ()
    for failed in asking:
        if failed.kind != SIGNAL:
            _park_or_settle(run, failed, builders[failed.of or failed.number].gate)
    if asking and run.head.parked:
        signals.check_awaited(run, run.head.parked)
    _retry_signalled(run, builders)
    for wait in asking:
        if wait.kind == SIGNAL and not wait.ended:
            failed = run.step(wait.of)
            _unpark(run, wait, CANCELLED if failed.stopping else EXPIRED)
            parallel.settle(run, failed)
            run.stirred = True  # the next in line may have a signal


def _retry_signalled(run: Run, builders: Mapping[int, Retriable]) -> None:
    head = run.head
    for name in list(head.parked or ()):
        if not head.unread:
            break
        while head.parked and name in head.parked and (signal := signals.peek(run, name)):
            wait = run.step(head.parked[name][0])
            failed = run.step(wait.of)
            if failed.stopping or 0 < wait.tick < signal.tick:
                break
            signals.consume(run, signal)
            run.keep_result(wait, signal.payload)
            _unpark(run, wait, COMPLETED)
            _retry(run, failed, builders[failed.of or failed.number])


def _park_or_settle(run: Run, failed: Step, gate: Gate | None) -> None:
    if gate is None or failed.stopping or not _passes(gate, exception_for(failed)):
        parallel.settle(run, failed)
        return
    wait = run.add(SIGNAL, gate.signal)
    wait.of, wait.state = failed.number, WAITING
    wait.wake = 0 if gate.wait is None else run.tx.now + gate.wait
    failed.gate = wait.number
    run.change(failed)
    run.head.parked = run.head.parked or {}
    run.head.parked.setdefault(gate.signal, []).append(wait.number)
    run.republish = True


def _passes(gate: Gate, raised: Raised) -> bool:
    listed = gate.only is None or any(isinstance(raised, kind) or _was(raised.error, kind) for kind in gate.only)
    return listed and (gate.when is None or bool(gate.when(raised)))


def _was(error: Failure, kind: type[BaseException]) -> bool:
    for qualified in error.classes:
        # One file is `__main__` to the process that runs it, and has its own name in every other.
        module = qualified.removesuffix(f".{kind.__qualname__}")
        if module != qualified and (module == kind.__module__ or "__main__" in (module, kind.__module__)):
            return True
    return False


def _unpark(run: Run, wait: Step, state: str) -> None:
    parked = run.head.parked
    assert parked is not None
    parked[wait.name].remove(wait.number)
    if not parked[wait.name]:
        del parked[wait.name]
    run.head.parked = parked or None
    run.republish = True
    run.end(wait, state)


def _retry(run: Run, failed: Step, builder: Retriable) -> None:
    declared = run.step(failed.of) if failed.of else failed
    step = run.add(failed.kind, failed.name, failed.args)
    step.of, step.tolerated = declared.number, failed.tolerated
    step.retries_left = failed.retries_left - (failed.retries_left > 0)
    if failed.undo is not None:
        step.undo = Undo(*msgspec.structs.astuple(failed.undo)[:6])
    failed.args = None
    declared.retries += (step.number,)
    run.change(failed)
    run.change(declared)
    builder.launch(run, step, len(declared.retries))
