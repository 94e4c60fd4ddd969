"""`resolve`: a person has dealt with a step, so the run no longer lists it or undoes it."""

from sagastream.processors.runs import children, listing, undos
from sagastream.processors.runs.run import Run
from sagastream.processors.runs.steps import (
    BLOCKED,
    CANCELLED,
    RUNNING,
    ChildRecord,
    CompensationRecord,
    Resolution,
    Undoable,
)
from sagastream.schemas.errors import Failure, InvalidInput
from sagastream.schemas.limits import REMARK_CHARACTERS
from sagastream.schemas.messages import Resolve

_RESOLVED = Failure("Resolved", "a person dealt with the step instead")


def resolve(run: Run, request: Resolve) -> None:
    resolution = Resolution(request.note[:REMARK_CHARACTERS], request.applied)
    if request.from_parent:
        for step in list(listing.listed(run)):
            if not _is_being_undone(run, step):
                _resolve(run, step, resolution)
        children.report(run)  # the parent has taken them all for resolved
        return
    step = _named(run, request.step)
    if _is_being_undone(run, step):
        raise InvalidInput(
            f"step {step.number} ({step.name}) of run {run.id} is being undone right now, and that can't be stopped: "
            "wait for the undo to end, and resolve the step if it is still unresolved then"
        )
    _resolve(run, step, resolution)


def _named(run: Run, name: str) -> Undoable:
    """A step whose undo is blocked, else the latest unresolved one, else one whose undo is under way."""
    open_undos = [step for step in run.open_steps() if isinstance(step, CompensationRecord)]
    undone = [
        (each.state == BLOCKED, step)
        for each in open_undos
        if name in (each.name, str(each.number), (step := run.step(each.of, Undoable)).name, str(step.number))
    ]
    candidates = (
        [step for blocked, step in undone if blocked]
        or [step for step in listing.listed(run) if name in (step.name, str(step.number))]
        or [step for _, step in undone]
    )
    if not candidates:
        others = ", ".join(run.head.unresolved or ()) or "none"
        raise InvalidInput(f"run {run.id} has no unresolved step {name!r:.100}; it has {others:.1000}")
    return candidates[0]


def _running_undo(run: Run, step: Undoable) -> CompensationRecord | None:
    undo = step.undo
    return run.step(undo.step, CompensationRecord) if undo is not None and undo.state == RUNNING else None


def _is_being_undone(run: Run, step: Undoable) -> bool:
    """A blocked undo isn't, and no deploy may ever make it fit."""
    if isinstance(step, ChildRecord) and step.below and step.undoing:
        return True
    compensation = _running_undo(run, step)
    return compensation is not None and compensation.state != BLOCKED


def _resolve(run: Run, step: Undoable, resolution: Resolution) -> None:
    # A person who has dealt with a child's own steps hasn't thereby undone the child.
    only_below = isinstance(step, ChildRecord) and step.below and listing.reason(step) is None
    if isinstance(step, ChildRecord) and step.below:
        assert step.run_id is not None
        step.below, step.resolution_below = "", resolution
        run.tx.send(Resolve(step.run_id, "", resolution.note, applied=resolution.applied, from_parent=True))
    blocked = _running_undo(run, step)
    if blocked is not None:
        run.end(blocked, CANCELLED, _RESOLVED)
    if blocked is not None or not only_below:
        step.resolution = resolution
        if step.retries is not None and not resolution.applied:
            step.retries.spent = True
    run.head.weight += len(resolution.note)
    undos.review(run, step)
