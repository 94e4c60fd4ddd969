"""When a declared step settles, and what that means for a parallel block around it."""

from sagastream.processors.runs import rollback, undos
from sagastream.processors.runs.run import Run
from sagastream.processors.runs.steps import (
    CANCELLED,
    COMPLETED,
    FAILED,
    BlockRecord,
    ChildRecord,
    CompensationRecord,
    Undoable,
)


def settle(run: Run, attempt: Undoable) -> None:
    """Makes this attempt's outcome the one that the workflow sees."""
    declared = run.step(attempt.of, Undoable) if attempt.of else attempt
    declared.final = attempt.number
    attempt.args = declared.args = None
    if not declared.block:
        run.can_resume = True
        return
    block = run.step(declared.block, BlockRecord)
    if raises(attempt):
        first_failure = not block.failed
        if first_failure or (not block.fail_fast and declared.number < block.failed):
            block.failed = declared.number
        if first_failure and block.fail_fast:
            _stop_members(run, block)
    block.pending -= 1
    if not block.pending and block.failed:
        for member in reversed(_members(run, block)):
            for each in filter(undos.is_needed, rollback.attempts(run, member)):
                undos.start(run, each).block = block.number
                block.pending += 1
    _end_if_done(run, block)


def raises(attempt: Undoable) -> bool:
    if attempt.state == COMPLETED:
        return False
    return not attempt.tolerated or (isinstance(attempt, ChildRecord) and attempt.state == CANCELLED)


def undo_ended(run: Run, compensation: CompensationRecord) -> None:
    block = run.find(compensation.block)
    if isinstance(block, BlockRecord) and not block.ended:
        block.pending -= 1
        _end_if_done(run, block)


def _end_if_done(run: Run, block: BlockRecord) -> None:
    if not block.pending:
        run.end(block, FAILED if block.failed else COMPLETED)
        run.can_resume = True


def _members(run: Run, block: BlockRecord) -> list[Undoable]:
    return [run.step(block.number + offset, Undoable) for offset in range(1, block.size + 1)]


def _stop_members(run: Run, block: BlockRecord) -> None:
    waits = []
    for member in _members(run, block):
        if member.final:
            continue
        attempt = next(rollback.attempts(run, member))
        if not attempt.ended:
            rollback.stop(run, attempt, wait=True)
            continue
        # It has failed, and `retry_on_signal` has parked it or is about to.
        attempt.stopping = True
        if attempt.retries is not None and attempt.retries.gate:
            waits.append(attempt.retries.gate)
    if waits:
        run.head.asking += tuple(waits)
        run.can_resume = True
