"""What the simulator knows of runs and their steps, from the world and from what pods have committed."""

from simulation.agenda import Violation

from sagastream.processors.runs.records import ABANDONED, CANCELLED, SIGNAL


class RunFacts:
    def __init__(self, run_id):
        self.id = run_id
        self.head = None  # as last committed
        self.steps = {}  # likewise, by number
        self.frozen = None  # once it is closing: each step's try at that time, by number
        self.failing_blocks = {}  # those with `fail_fast` in which a member has failed, by number
        self.attempts = {}  # by step number
        self.seq = 0
        self.start = None  # its first event
        self.end = None  # its final event
        self.signals = {}  # each one's name by its id, in the order of acceptance
        self.resolves = 0  # sent to it

    def attempt(self, number):
        if number not in self.attempts:
            self.attempts[number] = Attempt(self, number)
        return self.attempts[number]

    @property
    def parked(self):
        """The open signal waits of its failed steps."""
        return [step for step in self.steps.values() if step.kind == SIGNAL and step.of and not step.ended]

    @property
    def plainly_cancelled(self):
        return self.head.closing == CANCELLED and not self.head.rolled_back

    def broke(self, rule, how):
        raise Violation(f"{rule}: run {self.id} {how}")


class Attempt:
    """An action, intent or child under one idempotency key."""

    def __init__(self, run, number):
        self.run = run
        self.number = number
        self.node = None  # unknown for a step that nothing outside its run has heard of
        self.child = None

        # What really happened.
        self.applied = False
        self.undone = set()  # "blind" and "real"
        self.reported = set()  # statuses
        self.silent = set()  # deliveries that were sent and haven't said what came of them
        self.heard_from = set()  # deliveries that have reported, if only a timeout
        self.lost_outcome = False

        # What its run has announced.
        self.succeeded = False
        self.failed = False
        self.succeeded_after_end = False
        self.closed = False
        self.undo = None  # the last of started, completed and failed
        self.undo_failures = 0
        self.undo_keys = {}  # by "blind" and "real"
        self.note = None
        self.excused = False  # a person has taken its undo on themselves

    @property
    def step(self):
        """None once `continue_as_new` has dropped it."""
        return self.run.steps.get(self.number)

    @property
    def current(self):
        return self.number > self.run.head.first

    @property
    def listed(self):
        return self.step is not None and self.step.listed

    @property
    def resolved(self):
        """Once the step is dropped, nothing shows whether a `resolve` reached it in that same commit."""
        return self.excused if self.step is not None else self.run.resolves > 0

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
    def ran(self):
        return not self.reported.isdisjoint(("failed", "permanent"))

    @property
    def doubtful(self):
        return bool(self.silent) or self.lost_outcome

    def broke(self, rule, how):
        self.run.broke(rule, f"step {self.number} (#{self.node and self.node.id}) {how}")
