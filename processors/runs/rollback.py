"""A rollback: stopping all forward work, and then undoing the steps in order. `listing.py` has what is left over."""

from collections.abc import Iterator

from sagastream.processors.runs import actions, children, listing, parking, undos
from sagastream.processors.runs.run import Run
from sagastream.processors.runs.steps import (
    CANCELLED,
    FAILED,
    UNTRIED,
    ActionRecord,
    ChildRecord,
    CompensationRecord,
    Step,
    Undo,
    Undoable,
)
from sagastream.schemas.errors import Failure
from sagastream.schemas.messages import Resume


def begin(run: Run, status: str, error: Failure) -> None:
    """Stops all forward work. The undos start once no step is open."""
    head = run.head
    head.closing, head.error, head.rolled_back = status, error, True
    stop_all(run, wait=True)
    head.cursor = head.count - 1 or -1


def stop_all(run: Run, *, wait: bool, plain_cancel: bool = False) -> None:
    head = run.head
    run.republish = True
    head.deadline, head.pending, head.blocked, head.misfit, head.waits, head.asking = 0, False, None, None, None, ()
    if head.open:
        if head.parked is not None:
            parking.clear(run)
        for step in run.open_steps():
            stop(run, step, wait=wait, plain_cancel=plain_cancel)


def stop(run: Run, step: Step, *, wait: bool, plain_cancel: bool = False) -> None:
    """Ends an open step, or with `wait` lets what is in flight settle first. A compensation is never stopped."""
    if isinstance(step, ActionRecord):
        actions.stop(run, step, wait=wait)
    elif isinstance(step, ChildRecord):
        children.close(run, step, wait=wait, plain_cancel=plain_cancel)
    elif not isinstance(step, CompensationRecord):
        run.end(step, CANCELLED)


def unwind(run: Run) -> bool:
    """Starts the next level of undos, latest step first. False when there is none left, or a failed one halts it."""
    head = run.head
    level: list[tuple[Undoable, Undo]] = []
    stack = _stack(run)
    for step, undo in stack:
        if level:
            if undo.level != level[0][1].level:
                break
        elif undo.state == FAILED and undo.halts and listing.is_undoable(step):
            for left, its_undo in stack:
                its_undo.owed = its_undo.owed or undos.is_needed(left)
                listing.relist(run, left)
            break
        if undos.is_needed(step):
            level.append((step, undo))
            if not undo.level:
                break
        else:
            listing.relist(run, step)
    top = level[0][0] if level else None
    head.cursor, head.cursor_attempt = (top.of or top.number, top.number) if top else (0, 0)
    for step, _ in level:
        undos.start(run, step)
    return bool(level)


def _stack(run: Run) -> Iterator[tuple[Undoable, Undo]]:
    head = run.head
    for number in range(head.cursor, head.first, -1):
        step = run.step(number, Step)
        if isinstance(step, Undoable) and step.undo is not None and not step.of:
            for attempt in attempts(run, step, head.cursor_attempt if number == head.cursor else 0):
                assert attempt.undo is not None
                yield attempt, attempt.undo


def attempts(run: Run, step: Undoable, start: int = 0) -> Iterator[Undoable]:
    """A declared step and its retries on signals, back from the latest or `start`. They share a place in the stack."""
    number = start or (step.retries.latest if step.retries else 0)
    while number > step.number:
        retry = run.step(number, Undoable)
        yield retry
        assert retry.retries is not None
        number = retry.retries.previous
    yield step


def resume(run: Run) -> None:
    head = run.head
    for step in list(listing.listed(run)):
        if isinstance(step, ChildRecord) and step.below and step.run_id is not None:
            run.tx.send(Resume(step.run_id))
        undo = step.undo
        if undo is None or (step.result is not None and not undo.owed):
            continue  # a completed child, listed only for its own steps, stays applied until something rolls it back
        if undo.state == FAILED:
            undo.state = UNTRIED
        if undos.is_needed(step) and not (head.rolled_back and step.number > head.first):
            undo.owed = True
            undos.start(run, step)
    if head.rolled_back and head.unresolved:
        head.cursor, head.cursor_attempt = head.count - 1, 0
