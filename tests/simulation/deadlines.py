"""Checks of when timers fire: deadlines after the input that came before them, and alarms without waiting for it."""

from sagastream.processors.runs.steps import EXPIRED, ActionRecord, WaitRecord
from sagastream.schemas.messages import Signal


def fired(run, step):
    """Given a step as it is being committed, before the run's facts have it. Gives its deadline, if that has fired."""
    before = run.steps.get(step.number)
    if before is None or not before.deadline:
        return None
    expired = isinstance(step, ActionRecord) and step.state == EXPIRED and not step.stopping
    return before.deadline if expired or (isinstance(step, WaitRecord) and step.fired) else None


def check_fired(run, what, due, oldest_unread, acknowledged):
    """Whatever the log took before a sleep or deadline fell due, on any partition, comes first."""
    if due > run.head.clock:
        run.broke("timer", f"had {what} fire early")
    if due > oldest_unread:
        run.broke("timer", f"had {what} fire before input that was written in time")
    for moment, message in acknowledged:
        if moment < due and not (isinstance(message, Signal) and message.id in run.signals):
            run.broke("overtaken", f"had {what} fire before {message}, which came {due - moment} ms earlier")


def check_clock(run, before):
    """The time that a run spends blocked doesn't count towards its timeout."""
    head = run.head
    if before is None or not before.deadline or before.first != head.first:
        run.expiry = head.deadline
        return
    if before.status == "blocked":
        run.expiry += head.clock - before.clock
    if head.closing == EXPIRED and head.clock < run.expiry:
        run.broke("stopped clock", f"expired {run.expiry - head.clock} ms early, for the time that it was blocked")


def check_no_alarm_waits(run, now):
    """Its pod has nothing to do but wait for other partitions' input. An alarm behind the step's own expiry is moot."""
    for step in run.steps.values():
        if 0 < step.alarm <= now and not 0 < step.deadline <= step.alarm:
            run.broke("alarm", f"keeps step {step.number} waiting behind a deadline that is held")
