"""Which step a saga is in. Its steps are ordinary rules; this is the bookkeeping that they and corrections share."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from sagastream.processors.entities.records import Mark
from sagastream.processors.entities.rules import Frame
from sagastream.processors.entities.values import equal, member
from sagastream.schemas.durations import moment


@dataclass(frozen=True)
class Step:
    name: str | None  # None for the start of a saga that declares no idle step
    constants: dict[str, Any] = field(default_factory=dict)  # what its `set` writes whatever the event
    end: bool = False
    after: int = 0  # ms until its timeout; 0 for none
    emit: str = ""

    def matches(self, values: Any) -> bool:
        return all(equal(member(values, key), constant) for key, constant in self.constants.items())


@dataclass(frozen=True)
class Saga:
    name: str
    path: tuple[str, ...]
    idle: Step
    steps: dict[str | None, Step]  # the idle one too

    def overlaps(self, path: tuple[str, ...]) -> bool:
        """Whether a path is the saga's own, lies under it or holds it."""
        return path[: len(self.path)] == self.path[: len(path)]

    def enter(self, frame: Frame, step: Step, *, ended: bool) -> None:
        """Entering the step that it is in keeps `since`, and a deadline that hasn't come yet."""
        mark = frame.record.sagas[self.name]
        if mark.step != step.name or not mark.since:
            mark.step, mark.since, mark.deadline = step.name, frame.ts, 0
        if step.after and not mark.deadline:
            mark.deadline = frame.now + step.after
        mark.ended = ended
        frame.moved |= {self.name}

    def begin(self, frame: Frame) -> None:
        frame.record.sagas[self.name] = Mark()
        self.enter(frame, self.idle, ended=False)

    def correct(self, frame: Frame) -> None:
        """A rule wrote the saga's object: it is open again, in the step that the object now describes."""
        mark = frame.record.sagas[self.name]
        step = next(self._described(reduce(member, self.path, frame.state), mark))
        if mark.ended or step.name != mark.step:
            self.enter(frame, step, ended=False)

    def _described(self, values: Any, mark: Mark) -> Iterator[Step]:
        """The steps that it may be in, likeliest first."""
        current = self.steps.get(mark.step, self.idle)
        if current.constants and current.matches(values):
            yield current
        if equal(values or {}, self.idle.constants):
            yield self.idle
        if not current.constants and not mark.ended:
            yield current
        fitting = (step for step in self.steps.values() if step.constants and step.matches(values))
        yield from sorted(fitting, key=lambda step: -len(step.constants))
        yield self.idle if mark.ended else current


def next_row(stream: str, entity_id: str, saga: str, mark: Mark) -> dict[str, Any]:
    """The saga's next row in the `sagas` table."""
    mark.version += 1
    place = {"stream": stream, "entity_id": entity_id, "saga": saga}
    return place | {"step": mark.step, "since": moment(mark.since), "ended": mark.ended, "_version": mark.version}
