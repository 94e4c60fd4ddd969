"""When a declared step settles, and what that means for a parallel block around it."""

from sagastream.processors.runs import rollback
from sagastream.processors.runs.records import CANCELLED, CHILD, COMPLETED, FAILED, Step
from sagastream.processors.runs.run import Run


def settle(run: Run, attempt: Step) -> None:
    """Makes this attempt's outcome the one that the workflow sees."""
    declared = run.step(attempt.of) if attempt.of else attempt
    declared.final = attempt.number
    attempt.args = declared.args = None
    run.change(declared)
    if attempt is not declared:
        run.change(attempt)
    if not declared.block:
        run.stirred = True
        return
    block = run.step(declared.block)
    members = block.members
    assert members is not None
    if raises(attempt):
        first_failure = not members.failed
        if first_failure or (not members.fail_fast and declared.number < members.failed):
            members.failed = declared.number
        if first_failure and members.fail_fast:
            _stop_members(run, block)
    members.pending -= 1
    run.change(block)
    if not members.pending and members.failed:
        for member in reversed(_members(run, block)):
            for each in filter(rollback.needs_undo, rollback.attempts(run, member)):
                rollback.start_undo(run, each).block = block.number
                members.pending += 1
    _end_if_done(run, block)


def raises(attempt: Step) -> bool:
    if attempt.state == COMPLETED:
        return False
    return not attempt.tolerated or (attempt.kind == CHILD and attempt.state == CANCELLED)


def undo_ended(run: Run, compensation: Step) -> None:
    block = run.find(compensation.block)
    if block is not None and block.members is not None and not block.ended:
        block.members.pending -= 1
        run.change(block)
        _end_if_done(run, block)


def _end_if_done(run: Run, block: Step) -> None:
    assert block.members is not None
    if not block.members.pending:
        run.end(block, FAILED if block.members.failed else COMPLETED)
        run.stirred = True


def _members(run: Run, block: Step) -> list[Step]:
    assert block.members is not None
    return [run.step(block.number + offset) for offset in range(1, block.members.size + 1)]


def _stop_members(run: Run, block: Step) -> None:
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
        run.change(attempt)
        if attempt.gate:
            waits.append(attempt.gate)
    if waits:
        run.head.asking += tuple(waits)
        run.stirred = True
