"""Waiting for the first of some signals, timers and children. A lone signal, sleep or handle is the case of one."""

from collections.abc import Callable, Generator, Sequence
from datetime import datetime
from typing import Any, Generic, TypeVar

from sagastream.processors.runs import signals
from sagastream.processors.runs.execution import SUSPEND, Awaited, Execution
from sagastream.processors.runs.records import COMPLETED, EXPIRED, FIRST, JOIN, SIGNAL, SLEEP, WAITING, Step
from sagastream.processors.runs.run import Run
from sagastream.schemas.durations import Duration, epoch_millis, millis
from sagastream.schemas.errors import InvalidInput, SignalTimeout
from sagastream.schemas.payloads import Codec

R_co = TypeVar("R_co", covariant=True)


class Wait(Awaited, Generic[R_co]):
    kind: str
    name = ""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution

    def __await__(self) -> Generator[Any, None, R_co]:
        _, value = yield from first_of(self._execution, self.kind, self.name, [self])
        result: R_co = value
        return result

    def deadline(self, now: int) -> int | None:
        return None

    def ready(self, run: Run) -> int | None:
        """The tick at which it became ready, if it has."""
        return None

    def take(self, run: Run, step: Step) -> None:
        """It has won: records on the step whatever `value` needs."""

    def value(self, step: Step) -> R_co:
        raise NotImplementedError


class SignalWait(Wait[R_co]):
    kind = SIGNAL

    def __init__(self, execution: Execution, name: str, codec: Codec, timeout: Duration | None) -> None:
        super().__init__(execution)
        self.name = name
        self._codec = codec
        self._timeout = None if timeout is None else millis(timeout)
        execution.unawaited[id(self)] = f"ctx.signal({name!r})"

    def deadline(self, now: int) -> int | None:
        return None if self._timeout is None else now + self._timeout

    def ready(self, run: Run) -> int | None:
        while (signal := signals.peek(run, self.name)) is not None:
            try:
                self._codec.decode(signal.payload)
            except InvalidInput as error:
                signals.reject(run, signal, error)
            else:
                return signal.tick
        return None

    def take(self, run: Run, step: Step) -> None:
        signal = signals.peek(run, self.name)
        assert signal is not None
        self._execution.check_bytes(len(signal.payload))
        signals.consume(run, signal)
        run.keep_result(step, signal.payload)

    def value(self, step: Step) -> R_co:
        if step.result is None:
            raise SignalTimeout(f"no signal {self.name!r} came in time")
        result: R_co = self._execution.decode(step, self._codec)
        return result


class Sleep(Wait[None]):
    kind = SLEEP

    def __init__(self, execution: Execution, until: Duration | datetime) -> None:
        super().__init__(execution)
        self._moment = max(epoch_millis(until), 1) if isinstance(until, datetime) else 0
        self._length = 0 if isinstance(until, datetime) else millis(until)
        execution.unawaited[id(self)] = "ctx.sleep(...)"

    def deadline(self, now: int) -> int | None:
        """Fixed when it is first awaited, so that one that loses in `ctx.first` runs on."""
        self._moment = self._moment or now + self._length
        return self._moment

    def value(self, step: Step) -> None:
        return None


class Handle(Wait[R_co]):
    """A child that has been started. Await it for the child's result."""

    kind = JOIN

    def __init__(self, execution: Execution, child: Step, outcome: Callable[[Step], R_co]) -> None:
        super().__init__(execution)
        self.id = child.key or ""
        self.name = child.name
        self._number = child.number
        self._outcome = outcome

    def ready(self, run: Run) -> int | None:
        final = run.step(self._number).final
        return run.step(final).tick if final else None

    def value(self, step: Step) -> R_co:
        return self._outcome(self._execution.run.step(self._number))


class First:
    def __init__(self, execution: Execution, waits: Sequence[Wait[Any]]) -> None:
        self._execution = execution
        self._waits = waits

    def __await__(self) -> Generator[Any, None, tuple[int, Any]]:
        name = ", ".join(f"{wait.kind} {wait.name}".rstrip() for wait in self._waits[:20])
        return first_of(self._execution, FIRST, name, self._waits)


def first_of(execution: Execution, kind: str, name: str, waits: Sequence[Wait[Any]]) -> Generator[Any, None, Any]:
    for wait in waits:
        execution.unawaited.pop(id(wait), None)
    recorded = execution.recorded(kind, name)
    step = recorded or execution.record(kind, name)
    deadlines = [(due, index) for index, wait in enumerate(waits) if (due := wait.deadline(step.started)) is not None]
    if recorded is None:
        step.state = WAITING
        step.wake, step.choice = min(deadlines, default=(0, 0))
    while not step.ended and not _decide(execution.run, step, waits):
        yield SUSPEND
        step = execution.run.step(step.number)
    return step.choice, waits[step.choice].value(step)


def _decide(run: Run, step: Step, waits: Sequence[Wait[Any]]) -> bool:
    """Ends the step if something is ready. When several things are, the one that happened first wins."""
    head = run.head
    ready = min(((tick, i) for i, wait in enumerate(waits) if (tick := wait.ready(run)) is not None), default=None)
    if ready is not None and not 0 < step.tick < ready[0]:
        step.choice = ready[1]
        waits[step.choice].take(run, step)
        run.end(step, COMPLETED)
    elif step.tick:
        run.end(step, EXPIRED if waits[step.choice].kind == SIGNAL else COMPLETED)
    waiting = not step.ended and any(wait.kind != JOIN for wait in waits)
    names = tuple(wait.name for wait in waits if wait.kind == SIGNAL) if waiting else None
    if names != head.waits:
        head.waits, run.republish = names, True
    return bool(step.ended)
