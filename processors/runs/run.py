"""One run while a message is applied to it: its steps, wherever they are stored, and its events."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, TypeVar

import msgspec

from sagastream.processors.catalog import Catalog
from sagastream.processors.runs import upgrade
from sagastream.processors.runs.records import CarriedPage, Head, StoredStep, Value
from sagastream.processors.runs.steps import BLOCKED, COMPLETED, ELSEWHERE, ActionRecord, Call, Step, Undoable
from sagastream.processors.tx import Tx
from sagastream.schemas.durations import NEVER
from sagastream.schemas.errors import Failure
from sagastream.schemas.events import Event
from sagastream.state import timers

S = TypeVar("S", bound=Step)

# A short run is one record. Past either bound its steps move to records of their own, so a step's cost stays flat.
_INLINE_STEPS = 8
_INLINE_BYTES = 2_048
# A larger value then leaves its step too, so that a change of the step's state doesn't write the value again.
_VALUE_BYTES = 4_096
_RESULT, _UNDO_ARGS = "v", "u"

_pack = msgspec.msgpack.Encoder().encode


class Run:
    """Change its head and steps in place. `save` finds what has changed."""

    __slots__ = (
        "_inline_from",
        "_outside",
        "can_resume",
        "catalog",
        "head",
        "id",
        "judged_from",
        "just_ended",
        "late_news",
        "republish",
        "tx",
    )

    def __init__(self, catalog: Catalog, tx: Tx, run_id: str, head: Head) -> None:
        self.catalog = catalog
        self.tx = tx
        self.id = run_id
        self.head = head
        self.just_ended: list[Step] = []  # steps whose ending the run has yet to act on
        self.late_news: list[tuple[Step, str, bool]] = []  # see `hear`
        self.can_resume = False  # its code may be able to go on
        self.republish = False  # a column of its row, other than the status, has changed
        self.judged_from = NEVER  # signals from this number on are dead-lettered if they don't fit their wait
        self._outside: dict[int, tuple[StoredStep, bytes]] = {}  # steps with records of their own, and how each was
        self._inline_from = head.count - len(head.steps)
        if tx.now > head.clock:
            head.clock = tx.now

    @classmethod
    def load(cls, catalog: Catalog, tx: Tx, run_id: str) -> "Run | None":
        head = tx.get(f"r{run_id}", Head, upgrade.head)
        return None if head is None else cls(catalog, tx, run_id, head)

    def find(self, number: int) -> Step | None:
        """None for a step that `continue_as_new` has dropped."""
        if number >= self._inline_from:
            return self.head.steps[number - self._inline_from] if number < self.head.count else None
        if (known := self._outside.get(number)) is not None:
            return known[0].step
        stored = self.tx.get(self._key("s", number), StoredStep, upgrade.stored_step)
        if stored is None:
            return None
        self._outside[number] = stored, _pack(stored.step)
        return stored.step

    def step(self, number: int, kind: type[S]) -> S:
        step = self.head.steps[number - self._inline_from] if number >= self._inline_from else self.find(number)
        assert isinstance(step, kind), f"run {self.id} has no {kind.__name__} {number}"
        return step

    def carried(self) -> Iterator[int]:
        """The numbers of the steps that `continue_as_new` carried over, latest first."""
        yield from reversed(self.head.carried)
        for number in reversed(range(self.head.carried_pages)):
            page = self.tx.get(self.page_key(number), CarriedPage)
            assert page is not None
            yield from reversed(page.numbers)

    def page_key(self, number: int) -> str:
        return self._key("k", number)

    def _key(self, prefix: str, number: int) -> str:
        return f"{prefix}{number}:{self.id}"

    def steps(self) -> Iterator[Step]:
        """Every step, latest first."""
        numbers = chain(range(self.head.count - 1, self.head.first - 1, -1), self.carried())
        return (self.step(number, Step) for number in numbers)

    def open_steps(self) -> list[Step]:
        found: list[Step] = []
        steps = self.steps()
        while len(found) < self.head.open:
            if not (step := next(steps)).ended:
                found.append(step)
        return found

    def add(self, kind: type[S], name: str, weight: int = 0) -> S:
        """Opens the next step, which will hold this many bytes of users' values."""
        head = self.head
        step: Any = kind(head.count, name, head.clock)
        head.steps.append(step)
        head.count += 1
        head.open += 1
        head.weight += weight
        return step  # type: ignore[no-any-return]

    def keep_result(self, step: Step, result: bytes) -> None:
        step.result = result
        self.head.weight += len(result)

    def result_of(self, step: Step) -> bytes:
        assert step.result is not None
        return step.result or self._value(_RESULT, step)

    def undo_args_of(self, step: Undoable) -> bytes:
        assert step.undo is not None
        return step.undo.args or self._value(_UNDO_ARGS, step)

    def _value(self, prefix: str, step: Step) -> bytes:
        value = self.tx.get(self._key(prefix, step.number), Value)
        assert value is not None
        return value.data

    def end(self, step: Step, state: str, error: Failure | None = None) -> None:
        head = self.head
        if step.state == BLOCKED:
            head.blocked_steps -= 1
        step.state, step.ended, step.deadline, step.alarm = state, head.clock, 0, 0
        if error is not None:
            error = error if error.step else msgspec.structs.replace(error, step=step.name)
            head.weight += len(error.traceback)
        step.error = error
        head.open -= 1
        self.just_ended.append(step)

    def hear(self, step: Step, news: str, *, first_success: bool = False) -> None:
        """Notes the new state of an execution or child whose step had already ended, for the run to act on."""
        self.late_news.append((step, news, first_success))

    def tick(self) -> int:
        self.head.tick += 1
        return self.head.tick

    def key_of(self, step: Call) -> str:
        """An action's or compensation's idempotency key."""
        return step.tries.key or f"{self.head.incarnation}-{step.number}"

    def emit(self, kind: str, payload: dict[str, object]) -> None:
        head = self.head
        head.seq += 1
        event = Event(f"{head.incarnation}.{head.seq}", kind, self.id, head.seq, head.clock, head.tenant, payload)
        self.tx.emit(event, head.trace)

    def drop_step(self, number: int) -> None:
        """Deletes a step that has a record of its own. It is read first, since its timers go with it."""
        if (step := self.find(number)) is not None:
            if step.result == ELSEWHERE:
                self.tx.delete(self._key(_RESULT, number))
            if isinstance(step, Undoable) and step.undo is not None and step.undo.args == ELSEWHERE:
                self.tx.delete(self._key(_UNDO_ARGS, number))
        self._outside.pop(number, None)
        self.tx.delete(self._key("s", number))

    def spill(self) -> None:
        """Gives each step inside the head a record of its own."""
        head = self.head
        for step in head.steps:
            self._outside[step.number] = StoredStep(step=step), b""
        head.steps, head.weight, self._inline_from = [], 0, head.count

    def save(self) -> None:
        head, tx = self.head, self.tx
        own_deadline = 0 if head.stopped else head.deadline
        if head.ended and not head.open and not head.unresolved:
            own_deadline = head.clock + tx.settings.retention
        deadline, alarm, live = own_deadline, 0, False
        for step in head.steps:
            if step.state == COMPLETED and not (type(step) is ActionRecord and step.tries.executions):
                continue  # as most are
            if step.deadline and not 0 < deadline < step.deadline:
                deadline = self._deadline(step) or deadline
            if step.alarm and not 0 < alarm < step.alarm:
                alarm = step.alarm
            live = live or step.live
        # A record has one timer, and a deadline that is held must not keep another step's alarm waiting.
        if head.weight > _INLINE_BYTES or len(head.steps) > _INLINE_STEPS or 0 < deadline <= alarm:
            self.spill()
            deadline, alarm, live = own_deadline, 0, False
        if self._outside:
            for stored, before in self._outside.values():
                self._save_step(stored, before)
        live = live or head.blocked is not None or head.misfit is not None
        tx.put(f"r{self.id}", head, timers.due(deadline, alarm) if alarm else deadline, live)

    def _deadline(self, step: Step) -> int:
        return 0 if self.head.stopped and step.expires else step.deadline

    def _save_step(self, stored: StoredStep, before: bytes) -> None:
        step = stored.step
        due, live = timers.due(self._deadline(step), step.alarm), step.live
        if due == stored.due and live == stored.live and before and _pack(step) == before:
            return
        if step.result is not None and len(step.result) > _VALUE_BYTES:
            step.result = self._move_out(_RESULT, step, step.result)
        if isinstance(step, Undoable) and step.undo is not None and len(step.undo.args) > _VALUE_BYTES:
            step.undo.args = self._move_out(_UNDO_ARGS, step, step.undo.args)
        self.tx.put(self._key("s", step.number), stored, due, live)

    def _move_out(self, prefix: str, step: Step, data: bytes) -> bytes:
        self.tx.put(self._key(prefix, step.number), Value(data=data))
        return ELSEWHERE


def brief(error: Failure | None) -> dict[str, str | None] | None:
    """An error as events carry it."""
    if error is None:
        return None
    return {"type": error.type, "message": error.message, "step": error.step, "code": error.code}
