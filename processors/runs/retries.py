"""`retry_on_signal`: parking a failed step, and running it again as a new step for each signal."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import msgspec

from sagastream.processors.runs import parallel, parking, signals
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
    asking = [run.step(number) for number in run.head.asking]
    # Users' predicates come before any change, so that one that spins leaves the steps to be asked about again.
    gates = [None if step.kind == SIGNAL else _gate_for(step, builders[step.of or step.number]) for step in asking]
    run.head.asking = ()
    names: dict[str, None] = {}
    for step, gate in zip(asking, gates, strict=True):
        wait = step if step.kind == SIGNAL else _park_or_settle(run, step, gate)
        if wait is not None:
            names[wait.name] = None
    for name in names:
        _retry_signalled(run, name, builders)
    for wait in asking:
        if wait.kind == SIGNAL and not wait.ended and ((failed := run.step(wait.of)).stopping or wait.tick):
            parking.unpark(run, wait, CANCELLED if failed.stopping else EXPIRED)
            parallel.settle(run, failed)
    parking.ask_about(run, (name for name in names if signals.peek(run, name)))  # it is for the next in line


def _retry_signalled(run: Run, name: str, builders: Mapping[int, Retriable]) -> None:
    while (signal := signals.peek(run, name)) and (wait := parking.front(run, name)):
        failed = run.step(wait.of)
        if failed.stopping or 0 < wait.tick < signal.tick:
            break
        signals.consume(run, signal)
        run.keep_result(wait, signal.payload)
        parking.unpark(run, wait, COMPLETED)
        _retry(run, failed, builders[failed.of or failed.number])


def _park_or_settle(run: Run, failed: Step, gate: Gate | None) -> Step | None:
    """Gives the wait, if it parks the step."""
    if gate is None or failed.stopping:
        parallel.settle(run, failed)
        return None
    wait = run.add(SIGNAL, gate.signal)
    wait.of, wait.state = failed.number, WAITING
    wait.wake = 0 if gate.wait is None else run.tx.now + gate.wait
    failed.gate = wait.number
    run.change(failed)
    parking.park(run, wait)
    return wait


def _gate_for(failed: Step, builder: Retriable) -> Gate | None:
    """The step's `retry_on_signal`, if that covers this failure."""
    gate = builder.gate
    if gate is None or failed.stopping:
        return None
    raised = exception_for(failed)
    listed = gate.only is None or any(isinstance(raised, kind) or _was(raised.error, kind) for kind in gate.only)
    return gate if listed and (gate.when is None or gate.when(raised)) else None


def _was(error: Failure, kind: type[BaseException]) -> bool:
    for qualified in error.classes:
        # One file is `__main__` to the process that runs it, and has its own name in every other.
        module = qualified.removesuffix(f".{kind.__qualname__}")
        if module != qualified and (module == kind.__module__ or "__main__" in (module, kind.__module__)):
            return True
    return False


def _retry(run: Run, failed: Step, builder: Retriable) -> None:
    declared = run.step(failed.of) if failed.of else failed
    step = run.add(failed.kind, failed.name, failed.args)
    step.of, step.tolerated = declared.number, failed.tolerated
    step.retries_left = failed.retries_left - (failed.retries_left > 0)
    if failed.undo is not None:
        step.undo = Undo(*msgspec.structs.astuple(failed.undo)[:6])
    failed.args = None
    step.link, declared.link = failed.number, step.number
    declared.retries += 1
    run.change(failed)
    run.change(declared)
    builder.launch(run, step, declared.retries)
