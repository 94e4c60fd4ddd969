"""Plays each execution of an action: how long it takes, when its request reaches the service, and what it reports."""

from collections import defaultdict

import msgspec

from sagastream.schemas.errors import Failure
from sagastream.schemas.messages import Outcome

_LONGEST_OVERRUN = 60_000
_LONGEST_LATENESS = 200_000  # with an overrun, still within SAGASTREAM_SETTLE

# When its request lands, what it reports within its timeout, and what it reports afterwards.
_NEVER, _IN_TIME, _LATE = "never", "in time", "late"
_SUCCESS = (_IN_TIME, "completed", None)
_TROUBLES = (
    *[(_NEVER, "failed", None)] * 2,
    *[(_IN_TIME, "failed", None)] * 2,
    (_LATE, "failed", None),
    *[(_NEVER, "refused", None)] * 3,
    *[(_NEVER, "permanent", None)] * 3,
    *[(_IN_TIME, "timeout", "completed")] * 5,
    *[(lands, "timeout", then) for lands in (_NEVER, _IN_TIME, _LATE) for then in ("failed", "cut")],
    (_NEVER, "timeout", "refused"),
    (_IN_TIME, "timeout", None),
    (_NEVER, "timeout", None),
    (_IN_TIME, "unknown", None),
    (_NEVER, "unfit", None),
    (_NEVER, "stale", None),
)
_OVERRUNS = tuple(fate for fate in _TROUBLES if fate[1] == "timeout" and fate[2] != "cut")
_CONFLICTS = ("refused", "permanent", "failed")  # how an action may pass on that its key is in progress
_FAILURES = {
    status: msgspec.json.encode(Failure("Trouble", status))
    for _, *statuses in _TROUBLES
    for status in statuses
    if status
}


class Execution:
    """Its process has `report`, `die`, `alive`, and a count of its `departures` from its group."""

    def __init__(self, task, process, attempt, overdue_at):
        self.task = task
        self.process = process
        self.attempt = attempt
        self.overdue_at = overdue_at
        self.has_reported = False  # if only a timeout
        self.ended = False
        self.outlived_undo = False  # it was running, in the group, when the last undo with a result landed
        self.had_company = False  # in its process
        self.in_transit = False  # its request has yet to land
        self._departures = process.departures

    @property
    def orphaned(self):
        """Its process has left the group, though it may be running still."""
        return not self.process.alive or self.process.departures != self._departures

    def __str__(self):
        return f"{self.task.action} ({self.task.step}.{self.task.delivery})"


class World:
    def __init__(self, agenda, journal):
        self._agenda = agenda
        self._journal = journal
        self._service = journal.service
        self._slowness = agenda.random.choice((0.05, 0.3, 0.8))
        self._executions = defaultdict(list)  # by key

    def perform(self, task, process, *, direct):
        agenda, attempt = self._agenda, self._journal.attempt_of(task)
        execution = Execution(task, process, attempt, agenda.now + task.timeout)
        self._check_alone(execution)
        self._executions[task.key].append(execution)
        if not task.step_key:
            attempt.executions.append(execution)
        lands, first, second = self._fate(execution, direct)
        if first == "timeout":
            length = task.timeout + self._overrun(second)
            agenda.after(task.timeout, self._report, execution, first)
        else:
            slow = first not in ("unfit", "stale") and not agenda.calm and agenda.chance(self._slowness)
            length = agenda.random.randrange(task.timeout) if slow else agenda.up_to(30)
        agenda.say(task.run_id, "runs", execution, "for", length, "ms under", task.key[20:], "on", process)
        if attempt.node.fatal and not task.step_key and agenda.fault(0.9):
            agenda.count("an action killed its process")
            agenda.after(agenda.random.randint(0, min(length, 50)), process.die)
        if lands != _NEVER:
            execution.in_transit = True
            landing = agenda.random.randint(0, length) if lands == _IN_TIME else length + self._lateness()
            agenda.after(landing, self._arrive, execution, lands == _LATE)
        if lands == _IN_TIME:
            agenda.after(length, self._service.release, task)
        else:  # a late request is held up on its way, and so isn't in progress
            self._service.release(task)
        if last := second if first == "timeout" else first:
            agenda.after(length, self._report, execution, last)
        return execution

    def _fate(self, execution, direct):
        agenda, node, task = self._agenda, execution.attempt.node, execution.task
        trouble = node.undo_trouble if task.step_key else node.trouble
        troubles = _TROUBLES
        if agenda.overlapping and task.attempt > 1:
            trouble /= 3
        elif agenda.overlapping and agenda.chance(0.6):
            troubles = _OVERRUNS
        lands, first, second = agenda.random.choice(troubles) if agenda.fault(trouble) else _SUCCESS
        if first == "stale" and not direct:
            first = "failed"
        if lands != _NEVER and not self._service.admits(node.service, task):
            agenda.count("the service refused a key in progress")
            return _NEVER, agenda.random.choice(_CONFLICTS), None
        return lands, first, second

    def _overrun(self, then):
        agenda = self._agenda
        if then == "cut":
            return agenda.up_to(1_000)
        return agenda.random.randint(1, 20_000) if agenda.overlapping else agenda.up_to(_LONGEST_OVERRUN)

    def _lateness(self):
        return self._agenda.up_to(_LONGEST_LATENESS)

    def _check_alone(self, execution):
        """A try may overlap the one before it, and a redelivery an execution that is overdue or orphaned."""
        task = execution.task
        for other in self._executions[task.key]:
            if other.ended or not other.process.alive:
                continue
            self._agenda.count("two executions overlapped")
            same_try = (other.task.step, other.task.attempt) == (task.step, task.attempt)
            if same_try and not other.orphaned and self._agenda.now < other.overdue_at:
                execution.attempt.broke("delivered again", f"runs as {execution} while {other.process} runs {other}")
        if self._agenda.gentle and self._executions[task.key]:
            execution.attempt.broke("delivered again", f"runs a second time, as {execution}, though nothing failed")

    def _arrive(self, execution, late):
        agenda = self._agenda
        if late or execution.process.alive:
            self._land(execution)
        elif agenda.chance(0.5):  # a request may outlive its sender
            agenda.after(self._lateness() - 1, self._land, execution)
        else:
            execution.in_transit = False

    def _land(self, execution):
        if not execution.in_transit:
            return
        execution.in_transit, task = False, execution.task
        if task.step_key and not task.blank:
            self._settle_by_success(task.step_key)
        changed = self._service.land(execution.attempt.node.service, task)
        self._agenda.say(task.run_id, "EFFECT of" if changed else "no new effect of", execution)
        if changed and not task.step_key and self._service.effect(task.key).undone:
            self._agenda.count("a request landed after its undo")

    def _settle_by_success(self, key):
        """The one gap in the promise: a success speaks for the executions that have ended or are orphaned.

        A request of theirs that landed after the undo would stay applied in silence, so here it lands just before.
        """
        for execution in self._executions.get(key, ()):
            execution.outlived_undo = not (execution.ended or execution.orphaned)
            if not execution.outlived_undo:
                self._land(execution)

    def _report(self, execution, status):
        task, process, attempt = execution.task, execution.process, execution.attempt.holder
        if not process.alive:
            return
        execution.has_reported, execution.ended = True, status != "timeout"
        if status == "completed":
            value = msgspec.json.encode(f"{attempt.node.id} {task.key} {'.' * attempt.node.padding}")
        else:
            value = _FAILURES[status]
        if not task.step_key:
            attempt.reported.add(status)
            attempt.heard_from.add(task.delivery)
            if execution.ended:
                attempt.silent.discard(task.delivery)
        self._agenda.say(task.run_id, "outcome", status, "of", execution)
        process.report(Outcome(task.run_id, task.incarnation, task.step, task.delivery, status, msgspec.Raw(value)))

    def withhold(self, task):
        """Its commit only seemed to abort, so its pod never starts it."""
        if not task.step_key:
            attempt = self._journal.attempt_of(task)
            attempt.silent.discard(task.delivery)
            attempt.withheld = True

    def lose(self, outcome):
        """The outcome died with its pod, unless a commit that seemed to abort had it."""
        if (attempt := self._journal.attempt_of(outcome)) and outcome.step not in attempt.undos:
            attempt.lost_outcome = True
