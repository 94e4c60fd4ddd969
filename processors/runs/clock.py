"""A run's clock stops while it is blocked, so that a bad deploy makes nothing time out.

That covers its own timeout, its steps' expiries and its signals' timeouts. A sleep ends when it was meant to.
"""

from sagastream.processors.runs.records import Head
from sagastream.processors.runs.run import Run
from sagastream.processors.runs.steps import ChildRecord


def is_stopped(head: Head) -> bool:
    return head.closing is None and (head.blocked is not None or head.blocked_steps > 0 or head.stalled_children > 0)


def follow_child(run: Run, step: ChildRecord) -> None:
    """A parent that awaits a blocked child is held up by the same deploy."""
    stalls = step.stalled and step.awaited and not step.ended
    run.head.stalled_children += stalls - step.stalls_parent
    step.stalls_parent = stalls


def keep_time(run: Run) -> None:
    """Notes when the clock stops, and moves the deadlines on when it starts again."""
    head = run.head
    if is_stopped(head):
        head.stopped = head.stopped or (head.misfit.since if head.misfit else head.clock)
    elif head.stopped:
        since, head.stopped = head.stopped, 0
        if head.misfit is not None:
            head.misfit.since = head.clock
        if head.deadline:
            head.deadline += head.clock - since
        for step in run.open_steps():
            if step.deadline and step.expires:
                step.deadline += head.clock - max(since, step.started)
