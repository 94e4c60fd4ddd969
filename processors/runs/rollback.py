"""The rollback rules.

The promise: when a rollback ends, every step that has an undo and may have taken effect was undone,
or the run names it in `unresolved`.
"""

from collections.abc import Iterator

from sagastream.processors.runs import actions, children, parking
from sagastream.processors.runs.records import (
    ACTION,
    BLOCKED,
    CANCELLED,
    CHILD,
    COMPENSATION,
    COMPLETED,
    FAILED,
    INTENT,
    OUTRUN,
    RUNNING,
    UNTRIED,
    Step,
)
from sagastream.processors.runs.run import Run, brief
from sagastream.processors.tx import to_json
from sagastream.schemas.errors import Failure, InvalidInput
from sagastream.schemas.intents import stored_as_input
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
    head.deadline, head.pending, head.blocked, head.waits, head.asking = 0, False, None, None, ()
    if head.open:
        if head.parked is not None:
            parking.clear(run)
        for step in run.open_steps():
            stop(run, step, wait=wait, plain_cancel=plain_cancel)


def stop(run: Run, step: Step, *, wait: bool, plain_cancel: bool = False) -> None:
    """Ends an open step, or with `wait` lets what is in flight settle first. A compensation is never stopped."""
    if step.kind in (ACTION, INTENT):
        actions.stop(run, step, wait=wait)
    elif step.kind == CHILD:
        children.close(run, step, wait=wait, plain_cancel=plain_cancel)
    elif step.kind != COMPENSATION:
        run.end(step, CANCELLED)


def needs_undo(step: Step) -> bool:
    return step.undo is not None and step.undo.state == UNTRIED and _is_undoable(step)


def _is_undoable(step: Step) -> bool:
    """Whether it has, or may have, an effect that its undo is meant for and that no person has dealt with."""
    undo = step.undo
    if undo is None or step.note is not None:
        return False
    return step.result is not None or (undo.on_failure and step.kind == ACTION and (step.ran or bool(step.unreported)))


def unwind(run: Run) -> bool:
    """Starts the next level of undos, latest step first. False when there is none left, or a failed one halts it."""
    head = run.head
    level: list[Step] = []
    stack = _stack(run)
    for step in stack:
        undo = step.undo
        assert undo is not None
        if level:
            if undo.level != _level(level[0]):
                break
        elif undo.state == FAILED and undo.halts and _is_undoable(step):
            for left in filter(needs_undo, stack):
                _mark_overdue(run, left)
            break
        if needs_undo(step):
            level.append(step)
            if not undo.level:
                break
    head.cursor, head.cursor_attempt = (level[0].of or level[0].number, level[0].number) if level else (0, 0)
    for step in level:
        start_undo(run, step)
    return bool(level)


def _level(step: Step) -> int:
    return step.undo.level if step.undo else 0


def _stack(run: Run) -> Iterator[Step]:
    head = run.head
    for number in range(head.cursor, head.first, -1):
        step = run.step(number)
        if step.undo is not None and not step.of:
            yield from attempts(run, step, head.cursor_attempt if number == head.cursor else 0)


def attempts(run: Run, step: Step, start: int = 0) -> Iterator[Step]:
    """A declared step and its retries on signals, back from the latest or `start`. They share a place in the stack."""
    number = start or step.link
    while number > step.number:
        retry = run.step(number)
        yield retry
        number = retry.link
    yield step


def start_undo(run: Run, step: Step) -> Step:
    undo = step.undo
    assert undo is not None
    args = undo.args
    if undo.result_as and step.result is not None:
        members = [to_json(name) + b":" + _result_for(run, step, undo.action, name) for name in undo.result_as]
        args = b"{%b}" % b",".join(members + [args[1:-1]] * (args != b"{}"))
    compensation = run.add(COMPENSATION, undo.action, args)
    undo.state, undo.step, undo.blind = RUNNING, compensation.number, step.result is None
    # `resume` repeats an undo under the same key, unless the first was blind and the result has come since.
    compensation.key = f"{run.head.incarnation}-{step.number}-{'blind-undo' if undo.blind else 'undo'}"
    compensation.of = step.number
    run.change(step)
    run.emit("compensation.started", {"step": step.number, "action": undo.action, "undoes": step.name})
    actions.begin(run, compensation)
    return compensation


def _result_for(run: Run, step: Step, undo: str, name: str) -> bytes:
    """A decimal is stored as text, which a numeric input refuses. Only the step's return type tells it from text."""
    catalog, result = run.catalog, step.result
    assert result is not None
    if (intent := catalog.entities.actions.get(undo)) is None or intent.inputs.takes(name, result):
        return result
    sources = catalog.workflows.get(step.name, {}).values() if step.kind == CHILD else [catalog.actions.get(step.name)]
    forms = {stored_as_input(result, source.signature.result) for source in sources if source is not None}
    return forms.pop() if len(forms) == 1 else result


def undo_ended(run: Run, compensation: Step) -> None:
    """A compensation has ended, or has succeeded after all."""
    step = run.find(compensation.of)
    if step is None or step.undo is None:
        return
    undo = step.undo
    payload: dict[str, object] = {"step": step.number, "action": undo.action, "undoes": step.name}
    if undo.state == COMPLETED or compensation.key != run.step(undo.step).key:
        return
    if compensation.result is not None:
        undo.state = OUTRUN if undo.blind and step.result is not None else COMPLETED
        run.emit("compensation.completed", payload)
    elif compensation.number == undo.step:
        undo.state = FAILED
        run.emit("compensation.failed", payload | {"error": brief(compensation.error)})
    undo.overdue = undo.overdue or undo.state in (FAILED, OUTRUN)
    run.change(step)
    relist(run, step)


def late_success(run: Run, step: Step) -> None:
    """A step has succeeded after it ended. If the run gave up on it, it is undone now, whatever the run is doing."""
    head, undo = run.head, step.undo
    plain_cancel = head.closing == CANCELLED and not head.rolled_back
    if undo is not None and step.disowned and not plain_cancel:
        step.note, undo.overdue = None, True
        if undo.state == UNTRIED:
            start_undo(run, step)
        elif undo.state == COMPLETED:
            undo.state = OUTRUN


def resume(run: Run) -> None:
    head = run.head
    for step in list(_listed(run)):
        if step.child_unresolved and step.key is not None:
            run.tx.send(Resume(step.key))
        undo = step.undo
        if undo is None or (step.result is not None and not undo.overdue):
            continue  # a completed child, listed only for its own steps, stays applied until something rolls it back
        if undo.state in (FAILED, OUTRUN):
            undo.state = UNTRIED
            run.change(step)
        if needs_undo(step) and not (head.rolled_back and step.number > head.first):
            _mark_overdue(run, step)
            start_undo(run, step)
    if head.rolled_back and head.unresolved:
        head.cursor, head.cursor_attempt = head.count - 1, 0


def resolve(run: Run, name: str, note: str) -> None:
    """Clears the latest unresolved step that has this name or number, or one whose undo is blocked."""
    for stuck in run.open_steps() if run.head.blocked_steps else ():
        if stuck.kind == COMPENSATION and stuck.state == BLOCKED:  # no deploy may ever make it fit
            undone = run.step(stuck.of)
            if name in (stuck.name, undone.name, str(stuck.number), str(undone.number)):
                undone.note = note
                run.change(undone)
                run.end(stuck, CANCELLED, Failure("Resolved", "a person dealt with the step instead"))
                return
    step = next((step for step in _listed(run) if name in (step.name, str(step.number))), None)
    if step is None:
        others = ", ".join(run.head.unresolved or ()) or "none"
        raise InvalidInput(f"run {run.id} has no unresolved step {name!r:.100}; it has {others:.1000}")
    if step.child_unresolved:  # a person who has dealt with the child's steps hasn't thereby undone the child
        step.child_unresolved, step.child_note = False, note
    if _is_unresolved(step):
        step.note = note
    run.head.weight += len(note)
    relist(run, step)


def _listed(run: Run) -> Iterator[Step]:
    return (step for step in (run.steps() if run.head.unresolved else ()) if step.listed)


def _mark_overdue(run: Run, step: Step) -> None:
    assert step.undo is not None
    step.undo.overdue = True
    run.change(step)
    relist(run, step)


def _is_unresolved(step: Step) -> bool:
    undo = step.undo
    if step.child_unresolved:
        return True
    if step.note is not None:
        return False
    if undo is not None and undo.overdue and undo.state != COMPLETED and _is_undoable(step):
        return True
    if not (step.disowned and step.unreported):
        return False
    # Its outcome is unknown. A child that is left running is no concern unless it has an undo.
    return step.kind != CHILD if undo is None else undo.state != COMPLETED


def relist(run: Run, step: Step) -> None:
    """Brings `unresolved` up to date for one step."""
    if _is_unresolved(step) == step.listed:
        return
    step.listed = not step.listed
    counts = run.head.unresolved or {}
    counts[step.name] = counts.get(step.name, 0) + (1 if step.listed else -1)
    if not counts[step.name]:
        del counts[step.name]
    run.head.unresolved = counts or None
    run.republish = True
    run.change(step)
