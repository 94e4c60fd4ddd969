"""What `continue_as_new` keeps of the old history: the steps that something may still have to be done about."""

from itertools import chain

from sagastream.processors.runs import listing
from sagastream.processors.runs.records import CarriedPage
from sagastream.processors.runs.run import Run
from sagastream.processors.runs.steps import (
    COMPLETED,
    UNLISTED,
    ActionRecord,
    ChildRecord,
    CompensationRecord,
    Step,
    Undoable,
)

# Each restart looks again at up to this many steps from earlier ones. Older ones go into pages, which are looked
# through whenever their number has doubled.
_PAGE = 64


def carry_over(run: Run) -> None:
    """Drops the other steps, but for the first start, by which a repeated start is judged."""
    head = run.head
    run.spill()
    if reviewing := head.carried_pages > 2 * head.reviewed_pages:
        _take_back_pages(run)
    steps = [run.step(number, Step) for number in chain(head.carried, range(head.first, head.count))]
    kept = {step.number for step in steps if _is_unsettled(step)}
    for step in reversed(steps):
        if isinstance(step, CompensationRecord):
            if step.number in kept:
                kept.add(step.of)
        elif isinstance(step, Undoable) and step.retries is not None and step.retries.heir in kept:
            kept.add(step.number)  # the outcomes of its executions still name it
    for step in steps:
        undone_stays = step.of in kept or 0 < step.of < steps[0].number
        if isinstance(step, CompensationRecord) and undone_stays and _is_latest_undo(run, step):
            kept.add(step.number)
    for step in steps:
        if step.number and step.number not in kept:
            if isinstance(step, Undoable):
                listing.set_listed(run, step, UNLISTED)
            run.drop_step(step.number)
    numbers = [step.number for step in steps if step.number in kept]
    while len(numbers) > _PAGE:
        run.tx.put(run.page_key(head.carried_pages), CarriedPage(numbers=tuple(numbers[:_PAGE])))
        numbers, head.carried_pages = numbers[_PAGE:], head.carried_pages + 1
    head.carried = tuple(numbers)
    if reviewing:
        head.reviewed_pages = head.carried_pages


def _take_back_pages(run: Run) -> None:
    head = run.head
    head.carried = tuple(run.carried())[::-1]
    for page in range(head.carried_pages):
        run.tx.delete(run.page_key(page))
    head.carried_pages = 0


def _is_unsettled(step: Step) -> bool:
    if not step.ended:
        return True
    if isinstance(step, ChildRecord):
        return bool(step.listed) or (step.in_flight and (step.stopping or step.disowned))
    if not isinstance(step, ActionRecord) or step.undo is None:
        return False  # whatever it did, nothing could be done about it
    return bool(step.listed) or (bool(step.tries.executions) and (step.disowned or step.undo.state == COMPLETED))


def _is_latest_undo(run: Run, compensation: CompensationRecord) -> bool:
    undone = run.find(compensation.of)
    return isinstance(undone, Undoable) and undone.undo is not None and undone.undo.step == compensation.number
