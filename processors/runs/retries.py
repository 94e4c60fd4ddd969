"""`retry_on_signal`: parking a failed step, and running it again as a new step for each signal."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from sagastream.processors.runs import listing, parallel, parking, signals
from sagastream.processors.runs.executions import Tries
from sagastream.processors.runs.run import Run
from sagastream.processors.runs.steps import (
    ABANDONED,
    CANCELLED,
    COMPLETED,
    EXPIRED,
    UNRESOLVED,
    UNTRIED,
    WAITING,
    ActionRecord,
    ChildRecord,
    Retries,
    SignalRecord,
    Step,
    Undo,
    Undoable,
)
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

    def launch(self, run: Run, step: Any, retry: int) -> None: ...


def exception_for(step: Step) -> Raised:
    """What a step that didn't succeed raises in its workflow."""
    error = step.error
    assert error is not None
    if isinstance(step, ChildRecord):
        kind = ChildCancelled if step.state == CANCELLED else ChildExpired if step.state == EXPIRED else ChildFailed
        return kind(f"child {step.name} {step.state}", error)
    if error.code is not None:
        rejected = Rejected(error.code, error.message)
        rejected.error = error
        return rejected
    return (ActionExpired if step.state == EXPIRED else ActionFailed)(f"{step.name} {step.state}", error)


def may_retry(step: Undoable) -> bool:
    """Judged on the record alone. The workflow's own `only` and `when` come after."""
    if step.state == COMPLETED or step.retries is None or not step.retries.left or step.stopping:
        return False
    if isinstance(step, ChildRecord):
        return step.run_id is not None and step.state not in (CANCELLED, ABANDONED) and step.below != UNRESOLVED
    return True


def attend(run: Run, builders: Mapping[int, Retriable]) -> None:
    """Decides about each step that has failed or run out of time, and retries those whose signal has come."""
    asking = [run.step(number, Step) for number in run.head.asking]
    # Users' predicates come before any change, so that one that spins leaves the steps to be asked about again.
    gates = [_gate_for(it, builders[it.of or it.number]) if isinstance(it, Undoable) else None for it in asking]
    run.head.asking = ()
    names: dict[str, None] = {}
    for step, gate in zip(asking, gates, strict=True):
        wait = _park_or_settle(run, step, gate) if isinstance(step, Undoable) else step
        if wait is not None:
            names[wait.name] = None
    for name in names:
        _retry_signalled(run, name, builders)
    for wait in asking:
        if isinstance(wait, SignalRecord) and not wait.ended:
            failed = run.step(wait.of, Undoable)
            if failed.stopping or wait.fired:
                parking.unpark(run, wait, CANCELLED if failed.stopping else EXPIRED)
                parallel.settle(run, failed)
    parking.ask_about(run, (name for name in names if signals.peek(run, name)))  # it is for the next in line


def _retry_signalled(run: Run, name: str, builders: Mapping[int, Retriable]) -> None:
    while (signal := signals.peek(run, name)) and (wait := parking.front(run, name)):
        failed = run.step(wait.of, Undoable)
        if failed.stopping or 0 < wait.fired < signal.tick:
            break
        signals.consume(run, signal)
        run.keep_result(wait, signal.payload)
        parking.unpark(run, wait, COMPLETED)
        _retry(run, failed, builders[failed.of or failed.number])


def _park_or_settle(run: Run, failed: Undoable, gate: Gate | None) -> SignalRecord | None:
    """Gives the wait, if it parks the step."""
    if gate is None or failed.stopping:
        parallel.settle(run, failed)
        return None
    wait = run.add(SignalRecord, gate.signal)
    wait.of, wait.state, wait.times_out = failed.number, WAITING, True
    wait.deadline = 0 if gate.wait is None else run.tx.now + gate.wait
    _retries_of(failed).gate = wait.number
    parking.park(run, wait)
    return wait


def _gate_for(failed: Undoable, builder: Retriable) -> Gate | None:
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


def _retries_of(step: Undoable) -> Retries:
    assert step.retries is not None
    return step.retries


def _retry(run: Run, failed: Undoable, builder: Retriable) -> None:
    declared = run.step(failed.of, Undoable) if failed.of else failed
    step = run.add(type(failed), failed.name, len(failed.args or b""))
    step.of, step.tolerated, step.args, failed.args = declared.number, failed.tolerated, failed.args, None
    left, family = _retries_of(failed).left, _retries_of(declared)
    step.retries = Retries(left - (left > 0), previous=failed.number)
    family.count, family.latest = family.count + 1, step.number
    if (undo := failed.undo) is not None:
        step.undo = Undo(undo.action, run.undo_args_of(failed), undo.result_as, undo.halts, undo.on_failure, undo.level)
        run.head.weight += len(step.undo.args)
    if isinstance(step, ChildRecord) and isinstance(declared, ChildRecord):
        step.awaited = declared.awaited
    elif isinstance(step, ActionRecord) and isinstance(failed, ActionRecord) and _may_be_applied(failed):
        _pass_on_key(run, failed, step)
    elif failed.resolution is not None or _retries_of(failed).spent:
        _retries_of(failed).replaced = True
    builder.launch(run, step, family.count)


def _may_be_applied(failed: ActionRecord) -> bool:
    """If not, its key must not be used again: a service that remembers keys would skip the retry."""
    if failed.resolution is not None:
        return failed.resolution.applied
    if _retries_of(failed).spent or (failed.undo is not None and failed.undo.state != UNTRIED):
        return False
    return failed.tries.doubtful or failed.result is not None


def _pass_on_key(run: Run, failed: ActionRecord, retry: ActionRecord) -> None:
    """Under one key there is one effect, which is now the retry's to undo or to list."""
    key, tries = run.key_of(failed), failed.tries
    _retries_of(failed).heir = retry.number
    retry.tries = Tries(delivery=tries.delivery, key=key)
    if failed.result is None:
        retry.tries.executions, retry.tries.outcome = tries.executions, tries.outcome
        failed.tries = Tries(tries.attempt, tries.delivery, key=tries.key)
        listing.relist(run, failed)
