"""Waiting for the first of some signals, timers and children. A lone signal, sleep or handle is the case of one."""

from collections.abc import Callable, Generator, Sequence
from datetime import datetime
from typing import Any, Generic, TypeVar

from sagastream.processors.runs import children, signals
from sagastream.processors.runs.invocation import SUSPEND, Awaited, Blocked, Invocation
from sagastream.processors.runs.records import Misfit
from sagastream.processors.runs.run import Run
from sagastream.processors.runs.steps import (
    COMPLETED,
    EXPIRED,
    WAITING,
    ChildRecord,
    FirstRecord,
    JoinRecord,
    SignalRecord,
    SleepRecord,
    Step,
    WaitRecord,
)
from sagastream.schemas.durations import NEVER, Duration, epoch_millis, millis
from sagastream.schemas.errors import Failure, InvalidInput, SignalTimeout
from sagastream.schemas.payloads import Codec

R_co = TypeVar("R_co", covariant=True)


class Wait(Awaited, Generic[R_co]):
    kind: type[WaitRecord]
    name = ""
    misfits: Sequence[tuple[signals.Unread, Failure]] = ()  # early signals that `ready` last passed over

    def __init__(self, invocation: Invocation) -> None:
        self._invocation = invocation

    def __await__(self) -> Generator[Any, None, R_co]:
        _, value = yield from first_of(self._invocation, self.kind, self.name, [self])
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
    kind = SignalRecord

    def __init__(self, invocation: Invocation, name: str, codec: Codec, timeout: Duration | None) -> None:
        super().__init__(invocation)
        self.name = name
        self._codec = codec
        self._timeout = None if timeout is None else millis(timeout)
        invocation.unawaited[id(self)] = f"ctx.signal({name!r})"

    def deadline(self, now: int) -> int | None:
        return None if self._timeout is None else now + self._timeout

    def ready(self, run: Run) -> int | None:
        """A signal that came before this wait was acknowledged unseen, so it is kept even if it doesn't fit."""
        self.misfits = misfits = list[tuple[signals.Unread, Failure]]()
        for signal in signals.named(run, self.name):
            try:
                self._found = signal, self._codec.normalize(signal.payload)
            except InvalidInput as error:
                if signal.number >= run.judged_from:
                    signals.reject(run, signal, signals.misfit(run, signal, error))
                else:
                    misfits.append((signal, signals.misfit(run, signal, error)))
            else:
                return misfits[0][0].tick if misfits else signal.tick  # it takes the place of the first of those
        return None

    def take(self, run: Run, step: Step) -> None:
        signal, payload = self._found
        self._invocation.check_bytes(len(payload))
        for misfit, why in self.misfits:
            signals.reject(run, misfit, why)
            signals.repeats(run, "signal", signal.id)  # in case the two share it
        signals.consume(run, signal)
        run.keep_result(step, payload)

    def value(self, step: Step) -> R_co:
        if step.result is None:
            raise SignalTimeout(f"no signal {self.name!r} came in time")
        result: R_co = self._invocation.decode(step, self._codec)
        return result


class Sleep(Wait[None]):
    kind = SleepRecord

    def __init__(self, invocation: Invocation, until: Duration | datetime) -> None:
        super().__init__(invocation)
        self._moment = max(epoch_millis(until), 1) if isinstance(until, datetime) else 0
        self._length = 0 if isinstance(until, datetime) else millis(until)
        invocation.unawaited[id(self)] = "ctx.sleep(...)"

    def deadline(self, now: int) -> int | None:
        """Fixed when it is first awaited, so that one that loses in `ctx.first` runs on."""
        self._moment = self._moment or now + self._length
        return self._moment

    def value(self, step: Step) -> None:
        return None


class Handle(Wait[R_co]):
    """A child that has been started. Await it for the child's result."""

    kind = JoinRecord

    def __init__(self, invocation: Invocation, child: ChildRecord, outcome: Callable[[ChildRecord], R_co]) -> None:
        super().__init__(invocation)
        self.id = child.run_id or ""
        self.name = child.name
        self._number = child.number
        self._outcome = outcome

    def ready(self, run: Run) -> int | None:
        declared = run.step(self._number, ChildRecord)
        if declared.final:
            return run.step(declared.final, ChildRecord).reported
        children.await_(run, declared)
        return None

    def value(self, step: Step) -> R_co:
        return self._outcome(self._invocation.run.step(self._number, ChildRecord))


class First:
    def __init__(self, invocation: Invocation, waits: Sequence[Wait[Any]]) -> None:
        self._invocation = invocation
        self._waits = waits

    def __await__(self) -> Generator[Any, None, tuple[int, Any]]:
        name = ", ".join(f"{wait.kind.kind} {wait.name}".rstrip() for wait in self._waits[:20])
        return first_of(self._invocation, FirstRecord, name, self._waits)


def first_of(
    invocation: Invocation, kind: type[WaitRecord], name: str, waits: Sequence[Wait[Any]]
) -> Generator[Any, None, Any]:
    for wait in waits:
        invocation.unawaited.pop(id(wait), None)
    recorded = invocation.recorded(kind, name)
    step = recorded or invocation.record(kind, name)
    deadlines = [(due, index) for index, wait in enumerate(waits) if (due := wait.deadline(step.started)) is not None]
    if recorded is None:
        step.state = WAITING
        step.deadline, step.choice = min(deadlines, default=(0, 0))
        step.times_out = waits[step.choice].kind is SignalRecord
    while not step.ended and not _decide(invocation, step, waits):
        yield SUSPEND
        step = invocation.run.step(step.number, kind)
    return step.choice, waits[step.choice].value(step)


def _decide(invocation: Invocation, step: WaitRecord, waits: Sequence[Wait[Any]]) -> bool:
    """Ends the step if something is ready. When several things are, the one that happened first wins."""
    run = invocation.run
    head = run.head
    ready = min(((tick, i) for i, wait in enumerate(waits) if (tick := wait.ready(run)) is not None), default=None)
    run.judged_from = NEVER  # later waits haven't been shown to anyone
    misfit = next((why for wait in waits for signal, why in wait.misfits if not 0 < step.fired < signal.tick), None)
    if ready is not None and not 0 < step.fired < ready[0]:
        step.choice = ready[1]
        waits[step.choice].take(run, step)
        run.end(step, COMPLETED)
    elif step.fired and misfit is None:
        run.end(step, EXPIRED if waits[step.choice].kind is SignalRecord else COMPLETED)
    waiting = not step.ended and any(wait.kind is not JoinRecord for wait in waits)
    names = tuple(wait.name for wait in waits if wait.kind is SignalRecord) if waiting else None
    if names != head.waits:
        head.waits, run.republish = names, True
    _show_misfit(run, None if step.ended else misfit)
    if head.misfit is not None and (step.fired or 0 < head.deadline <= head.clock):
        invocation.stop(Blocked(head.misfit.why))
    return bool(step.ended)


def _show_misfit(run: Run, why: Failure | None) -> None:
    head = run.head
    if why is not None:
        advice = "It came before this wait, and is kept: send one that fits, deploy code that it fits, or resume"
        why = Failure("SignalMisfit", f"{why.message:.3000}. {advice} the run to drop it")
        head.misfit, run.republish = Misfit(why, head.misfit.since if head.misfit else head.clock), True
    elif head.misfit is not None:
        head.misfit, run.republish = None, True
