"""The world that actions change. It decides each delivery's fate, and records each effect by idempotency key."""

import msgspec

from sagastream.schemas.errors import Failure
from sagastream.schemas.messages import Outcome

# Whether it takes effect, what it reports within its timeout, and what it reports afterwards.
_SUCCESS = (True, "completed", None)
_TROUBLES = (
    *[(False, "failed", None)] * 4,
    *[(False, "permanent", None)] * 2,
    *[(True, "timeout", "completed")] * 3,
    (False, "timeout", "failed"),
    (True, "timeout", None),
    (False, "timeout", None),
    (True, "unknown", None),
    (False, "unfit", None),
    (False, "stale", None),
)
_FAILURES = {status: msgspec.json.encode(Failure("Trouble", status)) for _, status, _ in _TROUBLES}


class World:
    def __init__(self, agenda, journal):
        self._agenda = agenda
        self._journal = journal
        self._slowness = agenda.random.choice((0.05, 0.3, 0.8))

    def perform(self, task, process, *, direct):
        """`process` gets the outcomes through its `report`, for as long as it is `alive`."""
        agenda, attempt = self._agenda, self._journal.attempt_of(task)
        trouble = attempt.node.undo_trouble if task.step_key else attempt.node.trouble
        takes_effect, first, second = agenda.random.choice(_TROUBLES) if agenda.fault(trouble) else _SUCCESS
        if first == "stale" and not direct:
            first = "failed"
        if first == "timeout":
            length = task.timeout + agenda.up_to(60_000)
            agenda.after(task.timeout, self._report, task, process, first)
        else:
            slow = agenda.fault(self._slowness)
            length = agenda.random.randrange(task.timeout) if slow else agenda.up_to(30)
        agenda.say(task.run_id, "runs", task.action, f"({task.step}.{task.delivery})", "for", length, "ms")
        if takes_effect:
            agenda.after(agenda.random.randint(0, length), self._take_effect, task, process)
        if last := second if first == "timeout" else first:
            agenda.after(length, self._report, task, process, last)

    def _take_effect(self, task, process):
        if process.alive or self._agenda.chance(0.5):  # a request may outlive its sender
            attempt = self._journal.attempt_of(task)
            self._agenda.say(task.run_id, "EFFECT of", task.action, f"({task.step}.{task.delivery})")
            if task.step_key:
                attempt.undone.add("blind" if task.blank else "real")
            else:
                attempt.applied = True

    def _report(self, task, process, status):
        if not process.alive:
            return
        attempt = self._journal.attempt_of(task)
        if status == "completed":
            value = msgspec.json.encode(f"{attempt.node.id} {task.key} {'.' * attempt.node.padding}")
        else:
            value = _FAILURES[status]
        if not task.step_key:
            attempt.reported.add(status)
            attempt.heard_from.add(task.delivery)
            if status not in ("timeout", "unknown"):
                attempt.silent.discard(task.delivery)
        self._agenda.say(task.run_id, "outcome", status, f"({task.step}.{task.delivery})")
        process.report(Outcome(task.run_id, task.incarnation, task.step, task.delivery, status, msgspec.Raw(value)))

    def lose(self, outcome):
        """The outcome died with its pod, unless a commit that seemed to abort had it."""
        if attempt := self._journal.runs[outcome.run_id].attempts.get(outcome.step):
            attempt.lost_outcome = True
