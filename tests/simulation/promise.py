"""The promise: every step that has an undo and may have taken effect was undone, or is named in `unresolved`.

And its converse: nothing else is undone or named.
"""

from collections import Counter

from sagastream.processors.runs.steps import SETTLING, WAITING, ActionRecord, ChildRecord, Undoable

_PLANNED_ERRORS = {"Planned", "Trouble", "Rejected", "SignalTimeout", "ActionExpired", "RunConflict", "TimeoutError"}
_PLANNED_ERRORS |= {"RunCancelled", "RunExpired", "ParentClosed", "DeliveriesExhausted", "LimitExceeded"}


def check_ending(run):
    """In the commit that has the run's final event."""
    error = run.end.payload.get("error")
    if error is not None and error["type"] not in _PLANNED_ERRORS:
        run.broke("unplanned error", f"ended with {run.head.error}\n{run.head.error.traceback}")
    heard = run.end.payload.get("result", [])[1:]
    if heard != [each for each, name in run.signals.items() if name == "go"][: len(heard)]:
        run.broke("signals", f"read {heard}, having accepted {run.signals}")
    for attempt in run.attempts.values():
        step = attempt.step
        attempt.undo_waited_at_end = isinstance(step, Undoable) and step.undo is not None and step.undo.state == WAITING
        if attempt.node is not None:
            _check_kept(attempt)
            _check_abandoned(attempt)
        if type(step) is ChildRecord and step.close_policy != "abandon":
            reported = attempt.succeeded or attempt.failed
            if not reported and (not attempt.closed or (run.head.rolled_back and attempt.current)):
                attempt.broke("child close", "is a child that is still in flight, though its parent has ended")


def check_at_rest(run, *, healed=None):
    """Once nothing is in flight. `healed` has each attempt's count of failed undos before a last `resume`."""
    if run.end is None or run.head.open:
        run.broke("stuck", f"is {run.head.status} with {[step for step in run.steps.values() if not step.ended]}")
    listed = [step for step in run.steps.values() if isinstance(step, Undoable) and step.listed]
    if Counter(step.name for step in listed) != (run.head.unresolved or {}):
        run.broke("unresolved", "names other steps than its history marks")
    if run.head.settling or any(step.listed == SETTLING for step in listed):
        run.broke("unresolved", "has a step that was to clear by itself, and so raises no alert")
    _check_manner_of_ending(run)
    _check_one_key(run)
    for attempt in run.attempts.values():
        if attempt.node is None:
            if attempt.listed:
                attempt.broke("padded", "is listed, though it never began")
            continue
        _check_kept(attempt)
        _check_service(attempt)
        _check_abandoned(attempt)
        _check_needed(attempt)
        _check_told(attempt)
        if attempt.listed and not _reason_to_list(attempt, healed):
            attempt.broke("padded", "is listed for no reason")


def _is_owed_an_undo(attempt):
    run, node = attempt.run, attempt.node
    if not node.undo or not (attempt.applied or (node.undo_on_failure and attempt.ran)):
        return False
    if run.head.rolled_back and attempt.current:
        return True
    if run.plainly_cancelled and not attempt.in_time and (attempt.succeeded_after_end or not attempt.succeeded):
        return False
    return attempt.block == "raised" or (attempt.failed and attempt.applied)


def _is_undone(attempt):
    """A blind undo may have come before the effect, so it is enough only until a success is known."""
    return "real" in attempt.undone or ("blind" in attempt.undone and not attempt.succeeded)


def _check_kept(attempt):
    if _is_owed_an_undo(attempt) and not (_is_undone(attempt) or attempt.listed or attempt.resolved):
        attempt.broke("promise", "took effect, and is neither undone nor unresolved")


def _check_service(attempt):
    """Once every request has landed, an undo that once ran counts for nothing. The effect is there or it isn't."""
    if _is_owed_an_undo(attempt) and attempt.effect.present and not (attempt.listed or attempt.resolved):
        attempt.broke("promise", "is applied at the service after its undo, and isn't unresolved")
    kept = attempt.in_time and attempt.undo is None and not _is_owed_an_undo(attempt)
    if kept and not (attempt.effect.present or attempt.resolved):
        attempt.broke("lost effect", "succeeded and was kept, but isn't applied at the service")


def _was_awaited_and_left(attempt):
    """Whether the code joined a child that it had started is taken from the record."""
    if not attempt.abandoned or (attempt.node.started and not attempt.step.awaited):
        return False
    return attempt.block == "raised" or (attempt.run.head.rolled_back and attempt.current)


def _check_abandoned(attempt):
    stays = not attempt.failed and not (attempt.succeeded and attempt.node.undo)
    if _was_awaited_and_left(attempt) and stays and not (attempt.listed or attempt.resolved):
        attempt.broke("abandoned child", "is a child that was awaited, and runs on or has completed, unlisted")


def _check_one_key(run):
    first = {}
    for attempt in run.attempts.values():
        if attempt.node is None or not attempt.effect.present or attempt.listed or attempt.resolved:
            continue
        if (other := first.setdefault(attempt.node.id, attempt)).effect is not attempt.effect:
            attempt.broke("two keys", f"is applied at the service, and so is the same call as step {other.number}")


def check_healthy(run):
    """In a schedule with no faults, only a parent's close ends a run early."""
    if run.head.error is not None and run.head.error.type != "ParentClosed":
        run.broke("healthy", f"ended {run.head.closing} with {run.head.error}")
    for attempt in run.attempts.values():
        step = attempt.step
        if type(step) is ActionRecord and (step.listed or (attempt.failed and not step.stopping)):
            attempt.broke("healthy", f"is listed or has failed, with {step.error}")


def _check_needed(attempt):
    run = attempt.run
    if attempt.undone and not attempt.applied and not attempt.node.undo_on_failure:
        attempt.broke("undo without its step", "never took effect")
    if attempt.undo is None or _is_owed_an_undo(attempt) or "blind" in attempt.undo_manners:
        return
    if attempt.failed and attempt.node.undo_on_failure and run.was_asked_to("resume"):  # while it was listed
        return
    if attempt.resolved and not attempt.undos:  # its undo was blocked, and a person skipped it
        return
    cut_short = attempt.block is None and run.head.closing != "completed"  # its block may have been about to raise
    if not cut_short or (attempt.succeeded_after_end and not attempt.undo_waited_at_end):
        attempt.broke("needless undo", "was undone, though its run kept it")


def _check_told(attempt):
    forgotten = attempt.step is None and not attempt.node.undo  # `continue_as_new` may drop what can't be undone
    if "completed" in attempt.reported and not (attempt.succeeded or attempt.lost_outcome or forgotten):
        attempt.broke("lost outcome", "reported a success that its run never recorded")
    if attempt.succeeded and not attempt.applied:
        attempt.broke("events", "succeeded without taking effect")
    if attempt.child and attempt.child.head.unresolved and attempt.step and not attempt.listed:
        attempt.broke("unresolved child", "is a child with unresolved steps that its parent doesn't list")
    if attempt.listed or attempt.resolved or forgotten:
        return
    if attempt.unknown and not attempt.succeeded and "blind" not in attempt.undone:
        attempt.broke("unknown outcome", "may have taken effect, and isn't unresolved")
    if any(each.outlived_undo and not each.ended for each in attempt.executions):
        attempt.broke("unknown outcome", "was undone beside an execution that never reported, and isn't unresolved")


def _reason_to_list(attempt, healed):
    if attempt.child is not None and attempt.child.head.unresolved:
        return True
    if attempt.doubtful and not attempt.succeeded and attempt.undo != "completed":
        return True
    if attempt.succeeded and attempt.undo == "completed" and (attempt.silent or attempt.lost_outcome):
        return True  # another execution may still take effect
    if attempt.succeeded and attempt.abandoned and not attempt.node.undo:
        return attempt.step.awaited and attempt.step.disowned
    others = attempt.run.attempts.values()
    retried = any(other.place == attempt.place and other.effect is not attempt.effect for other in others)
    acted = not attempt.was_undone and not attempt.reported.isdisjoint(("completed", "failed"))
    if retried and acted and attempt.run.was_asked_to("resolve"):
        return True  # it may be applied under two keys
    if healed is not None:
        failed = [other for other in others if other.undo_failures > healed[other]]
    else:
        failed = [other for other in others if other.undo_failures]
    if attempt in failed and attempt.undo == "failed":
        return attempt.applied or attempt.ran or attempt.doubtful
    halted = any(other.node.halts and other.place >= attempt.place for other in failed if other.node)
    may_be_owed = _is_owed_an_undo(attempt) and not (attempt.undo == "completed" and _is_undone(attempt))
    return halted and attempt.run.head.rolled_back and may_be_owed


def _check_manner_of_ending(run):
    """Only a plain cancel, of this run or from its parent under `cancel`, ends a run early without a rollback."""
    head = run.head
    plain = head.error is not None and head.error.message == "plain"
    if head.closing == "completed" or head.error.type not in ("RunCancelled", "ParentClosed"):
        if head.rolled_back == (head.closing == "completed"):
            run.broke("ending", f"is {head.closing}, with rolled_back={head.rolled_back}")
    elif head.error.type == "RunCancelled" and head.closing == "cancelled" and head.rolled_back == plain:
        run.broke("ending", f"got a {head.error.message} cancel, with rolled_back={head.rolled_back}")
    for attempt in run.attempts.values():
        child = attempt.child
        if child is None or child.head.error is None or child.head.error.type != "ParentClosed":
            continue
        policy = attempt.node.close_policy or ("cancel" if attempt.node.name == "flow_that_cancels" else "abandon")
        if child.head.closing != {"cancel": "cancelled", "fail": "failed"}.get(policy):
            attempt.broke("child close", f"is a child under {policy} that ended {child.head.closing}")
        plain = policy == "cancel" and run.plainly_cancelled
        maybe_closed_earlier = attempt.node.block or not attempt.current
        if child.head.rolled_back == plain and not (plain and maybe_closed_earlier):
            attempt.broke("child close", f"is a closed child with rolled_back={child.head.rolled_back}")
