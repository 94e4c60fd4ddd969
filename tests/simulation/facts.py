"""What the simulator knows of runs and their steps, from the world and from what pods have committed."""

from simulation.agenda import Violation
from simulation.service import Effect

from sagastream.processors.runs.steps import ABANDONED, CANCELLED, SignalRecord


class RunFacts:
    def __init__(self, run_id, asked):
        self.id = run_id
        self.head = None  # as last committed
        self.steps = {}  # likewise, by number
        self.frozen = None  # once it is closing: each step's try at that time, by number
        self.frozen_at = 0
        self.failing_blocks = {}  # those with `fail_fast` in which a member has failed, by number
        self.attempts = {}  # by step number
        self.places = {}  # for each retry on a signal, the number of the step that the workflow declared
        self.seq = 0
        self.start = None  # its first event
        self.end = None  # its final event
        self.parent = None
        self.expiry = 0  # its deadline, moved on by the time that it has spent blocked
        self.signals = {}  # each one's name by its id, in the order of acceptance
        self.asked = asked  # what people have sent it: "resume" and "resolve"

    def attempt(self, number):
        if number not in self.attempts:
            self.attempts[number] = Attempt(self, number)
        return self.attempts[number]

    @property
    def parked(self):
        """The open signal waits of its failed steps."""
        return [step for step in self.steps.values() if type(step) is SignalRecord and step.of and not step.ended]

    @property
    def plainly_cancelled(self):
        return self.head.closing == CANCELLED and not self.head.rolled_back

    def was_asked_to(self, deed):
        """A parent passes these on."""
        return deed in self.asked or (self.parent is not None and self.parent.was_asked_to(deed))

    def broke(self, rule, how):
        raise Violation(f"{rule}: run {self.id} {how}")


class Attempt:
    """An action, intent or child as its workflow declared it, or one retry of that on a signal."""

    def __init__(self, run, number):
        self.run = run
        self.number = number
        self.node = None  # unknown for a step that nothing outside its run has heard of
        self.child = None
        self.heir = None  # the retry that has taken over its key and its executions

        # What really happened.
        self.effect = Effect()  # the service's own, once it has a key
        self.executions = []  # that began
        self.reported = set()  # statuses
        self.silent = set()  # deliveries that were sent and haven't said that they have ended
        self.heard_from = set()  # deliveries that have reported, if only a timeout
        self.lost_outcome = False
        self.withheld = False  # a pod didn't start a delivery, since its commit seemed to abort

        # What its run has announced.
        self.succeeded = False
        self.failed = False
        self.succeeded_after_end = False
        self.undo_waited_at_end = False  # from its record, since an undo is announced only when it begins
        self.closed = False
        self.undo = None  # the last of started, completed and failed
        self.was_undone = False  # at least once
        self.undo_failures = 0
        self.undos = {}  # the first task of each of its compensations, by step number
        self.resolution = None
        self.excused = False  # a person has taken its undo on themselves

    def pass_executions_to(self, heir):
        self.heir = heir
        heir.executions, heir.reported, heir.silent = self.executions, self.reported, self.silent
        heir.heard_from, heir.lost_outcome = self.heard_from, self.lost_outcome
        self.executions, self.reported, self.silent, self.heard_from, self.lost_outcome = [], set(), set(), set(), False
        self.effect = Effect()

    @property
    def holder(self):
        """The attempt that answers for its executions now."""
        return self if self.heir is None else self.heir.holder

    @property
    def step(self):
        """None once `continue_as_new` has dropped it."""
        return self.run.steps.get(self.number)

    @property
    def place(self):
        return self.run.places.get(self.number, self.number)

    @property
    def applied(self):
        return self.effect.applied

    @property
    def undone(self):
        return self.effect.undone

    @property
    def undo_manners(self):
        return {"blind" if task.blank else "real" for task in self.undos.values()}

    @property
    def current(self):
        return self.number > self.run.head.first

    @property
    def listed(self):
        return self.step is not None and bool(self.step.listed)

    @property
    def resolved(self):
        """Once the step is dropped, nothing shows whether a `resolve` reached it in that same commit."""
        return self.excused if self.step is not None else self.run.was_asked_to("resolve")

    @property
    def abandoned(self):
        return self.step is not None and self.step.state == ABANDONED

    @property
    def in_time(self):
        return self.succeeded and not self.failed and not self.abandoned

    @property
    def block(self):
        """How its parallel block ended: "raised", "returned", or None if it hasn't. "" outside a block."""
        return (self.run.head.tags or {}).get(f"block {self.node.block}") if self.node.block else ""

    @property
    def begun(self):
        return {each.task.delivery for each in self.executions}

    @property
    def ran(self):
        return not self.reported.isdisjoint(("failed", "refused", "permanent"))

    @property
    def unknown(self):
        """Its outcome is, unless an execution succeeded. An exception counts only if there is an undo."""
        statuses = ("cut", "unknown", "failed") if self.node.undo else ("cut", "unknown")
        return not self.reported.isdisjoint(statuses) or not all(each.ended for each in self.executions)

    @property
    def doubtful(self):
        """To its run, which may have missed an outcome, or can't tell that a delivery never began."""
        return self.unknown or self.lost_outcome or bool(self.silent)

    def broke(self, rule, how):
        self.run.broke(rule, f"step {self.number} (#{self.node and self.node.id}) {how}")
