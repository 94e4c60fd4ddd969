"""One run while a message is applied to it: its steps, wherever they are stored, and its events."""

from collections.abc import Iterator
from itertools import chain

import msgspec

from sagastream.processors.catalog import Catalog
from sagastream.processors.runs.records import BLOCKED, RUNNING, Head, Step
from sagastream.processors.tx import Tx
from sagastream.schemas.errors import Failure
from sagastream.schemas.events import Event

# A short run is one record. Past either bound its steps move to records of their own, so a step's cost stays flat.
_INLINE_STEPS = 8
_INLINE_BYTES = 2_048


class Run:
    __slots__ = ("_changed", "_inline_from", "catalog", "head", "id", "just_ended", "republish", "stirred", "tx")

    def __init__(self, catalog: Catalog, tx: Tx, run_id: str, head: Head) -> None:
        self.catalog = catalog
        self.tx = tx
        self.id = run_id
        self.head = head
        self.just_ended: list[Step] = []  # steps whose ending the run has yet to act on
        self.stirred = False  # its code may be able to go on
        self.republish = False  # a column of its row, other than the status, has changed
        self._changed: dict[int, Step] = {}  # steps that have records of their own
        self._inline_from = head.count - len(head.steps)
        if tx.now > head.clock:
            head.clock = tx.now

    def find(self, number: int) -> Step | None:
        """None for a step that `continue_as_new` has dropped."""
        if number < self._inline_from:
            return self.tx.get(self.step_key(number), Step)
        return self.head.steps[number - self._inline_from] if number < self.head.count else None

    def step(self, number: int) -> Step:
        if number >= self._inline_from:
            return self.head.steps[number - self._inline_from]
        step = self.find(number)
        assert step is not None, f"run {self.id} has no step {number}"
        return step

    def step_key(self, number: int) -> str:
        return f"s{number}:{self.id}"

    def steps(self) -> Iterator[Step]:
        """Every step, latest first."""
        head = self.head
        return map(self.step, chain(range(head.count - 1, head.first - 1, -1), reversed(head.carried)))

    def open_steps(self) -> list[Step]:
        found: list[Step] = []
        steps = self.steps()
        while len(found) < self.head.open:
            if not (step := next(steps)).ended:
                found.append(step)
        return found

    def add(self, kind: str, name: str, args: bytes | None = None) -> Step:
        """Opens the next step."""
        head = self.head
        step = Step(0, False, head.count, kind, name, head.clock, RUNNING, args)
        head.steps.append(step)
        head.count += 1
        head.open += 1
        if args is not None:
            head.weight += len(args)
        return step

    def change(self, step: Step) -> None:
        """Call this for each step that a message changes, other than by `add` or `end`."""
        if step.number < self._inline_from:
            self._changed[step.number] = step

    def keep_result(self, step: Step, result: bytes) -> None:
        step.result = result
        step.unreported = ()
        self.head.weight += len(result)

    def end(self, step: Step, state: str, error: Failure | None = None) -> None:
        head = self.head
        if step.state == BLOCKED:
            head.blocked_steps -= 1
        step.state, step.ended, step.wake, step.direct = state, head.clock, 0, False
        if error is not None:
            error = error if error.step else msgspec.structs.replace(error, step=step.name)
            head.weight += len(error.traceback)
        step.error = error
        head.open -= 1
        self.change(step)
        self.just_ended.append(step)

    def tick(self) -> int:
        self.head.tick += 1
        return self.head.tick

    def key_of(self, step: Step) -> str:
        """An action's or compensation's idempotency key."""
        return step.key or f"{self.head.incarnation}-{step.number}"

    def emit(self, kind: str, payload: dict[str, object]) -> None:
        head = self.head
        head.seq += 1
        event = Event(f"{head.incarnation}.{head.seq}", kind, self.id, head.seq, head.clock, head.tenant, payload)
        self.tx.emit(event, head.trace)

    def drop_step(self, number: int) -> None:
        """Deletes a step that has a record of its own."""
        self._changed.pop(number, None)
        self.tx.delete(self.step_key(number))

    def spill(self) -> None:
        """Gives each step inside the head a record of its own."""
        head = self.head
        for step in head.steps:
            self._changed[step.number] = step
            self.tx.put(self.step_key(step.number), step)
        head.steps, head.weight, self._inline_from = [], 0, head.count

    def save(self) -> None:
        head, tx = self.head, self.tx
        if head.weight > _INLINE_BYTES or len(head.steps) > _INLINE_STEPS:
            self.spill()
        if self._changed:
            for number, step in self._changed.items():
                tx.put(self.step_key(number), step, step.wake, step.direct or step.state == BLOCKED)

        due, live = head.deadline, head.blocked is not None
        if head.open:
            for step in head.steps:
                if not step.ended:
                    if step.wake and not 0 < due < step.wake:
                        due = step.wake
                    live = live or step.direct or step.state == BLOCKED
        elif head.ended and not head.unresolved:
            due = head.clock + tx.settings.retention
        tx.put(f"r{self.id}", head, due, live)


def brief(error: Failure | None) -> dict[str, str | None] | None:
    """An error as events carry it."""
    if error is None:
        return None
    return {"type": error.type, "message": error.message, "step": error.step, "code": error.code}
