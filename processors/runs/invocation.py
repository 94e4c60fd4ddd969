"""A workflow's live coroutine. Its calls of `ctx` take their recorded steps while there are any, then record more."""

import contextlib
import contextvars
import logging
from collections.abc import Coroutine
from typing import Any, NamedTuple, NoReturn, TypeVar

from sagastream.processors.catalog import Workflow
from sagastream.processors.runs import retries
from sagastream.processors.runs.digests import Differences
from sagastream.processors.runs.guard import FOREIGN_AWAIT, Spinning, guarded
from sagastream.processors.runs.run import Run
from sagastream.processors.runs.steps import Step
from sagastream.schemas.errors import Failure, Halted, InvalidInput, Refusal, UsageError
from sagastream.schemas.limits import check_payload
from sagastream.schemas.payloads import Codec

S = TypeVar("S", bound=Step)

logger = logging.getLogger("sagastream.runs")

SUSPEND: Any = object()  # what our awaitables yield
_COROUTINE_BYTES = 4_000


class Returned(NamedTuple):
    result: bytes


class Raised(NamedTuple):
    error: Failure


class Blocked(NamedTuple):
    why: Failure


class Continued(NamedTuple):
    workflow: Workflow
    args: bytes


Verdict = Returned | Raised | Blocked | Continued


class Awaited:
    """What a `ctx` call returns for the workflow to await. Dropping it without that is a mistake."""

    _invocation: "Invocation"

    def __del__(self) -> None:
        if self._invocation.unawaited and (call := self._invocation.unawaited.pop(id(self), None)):
            self._invocation.forgotten = call


class Group(NamedTuple):
    """The settings of the innermost `ctx.saga`."""

    on_compensation_failure: str
    level: int
    depth: int = 0


class Invocation:
    __slots__ = (
        "busy",
        "coroutine",
        "dead",
        "differences",
        "forgotten",
        "gated",
        "group",
        "position",
        "run",
        "stamp",
        "unawaited",
        "variables",
        "verdict",
        "weight",
        "workflow",
    )
    coroutine: Coroutine[Any, Any, Any]

    def __init__(self, run: Run, workflow: Workflow) -> None:
        self.run = run  # replaced for each message
        self.workflow = workflow
        self.position = run.head.first + 1  # the next step to look at
        self.stamp = run.head.stamp
        self.weight = _COROUTINE_BYTES  # roughly the memory that it holds
        self.group = Group(run.catalog.on_compensation_failure, 0)
        self.variables = contextvars.Context()  # its own, so that a decimal context, say, reaches no other run
        self.unawaited: dict[int, str] = {}  # how each `Awaited` was written, by its id
        self.forgotten: str | None = None
        self.gated: dict[int, retries.Retriable] = {}
        self.differences: Differences | None = None
        self.busy = False  # inside a side effect
        self.dead = False  # its calls of `ctx` raise GeneratorExit, so nothing more is recorded
        self.verdict: Verdict | None = None

    @property
    def progress(self) -> object:
        return self.stamp, self.position

    @property
    def patience(self) -> int:
        return self.run.tx.settings.spin_timeout

    @property
    def replaying(self) -> bool:
        return self.position < self.run.head.reached

    def resume(self, run: Run) -> Verdict | None:
        """Runs the code until it has to wait, which gives None, or until it is over."""
        self.run = run
        self.stamp = run.head.stamp = run.head.stamp + 1
        try:
            self.variables.run(guarded, self, self._advance)
        except Spinning:
            message = f"ran for over {self.patience / 1000:g} s without a ctx call (SAGASTREAM_SPIN_TIMEOUT)"
            self.verdict = Blocked(Failure("Spinning", f"after step {self.position - 1} the workflow {message}"))
        if self.verdict is not None:
            self.close()
        return self.verdict

    def _advance(self) -> None:
        try:
            yielded = self.coroutine.send(None)
            while yielded is not SUSPEND:
                yielded = self.coroutine.throw(UsageError(FOREIGN_AWAIT))
            if self.run.head.asking and not self.dead:
                self.busy = True
                retries.attend(self.run, self.gated)
                self.busy = False
                self.check_history(0)
                self.check_bytes()
        except StopIteration as stop:
            self.verdict = self.verdict or self._returned(stop.value)
        except (Spinning, Halted, MemoryError, KeyboardInterrupt):
            raise
        except BaseException as error:
            self.verdict = self.verdict or self._raised(error)

    def _returned(self, value: object) -> Verdict:
        if self.replaying:
            return self.mismatch("returns")
        try:
            self.check_all_awaited()
            result = self.workflow.signature.result.encode(value)
            return Returned(check_payload(self.run.tx.settings, "the result", result))
        except Refusal as error:
            return Raised(Failure.of(type(error)(f"the result of {self.workflow.name} can't be stored: {error}")))
        except UsageError as error:
            return Raised(Failure.of(error))

    def _raised(self, error: BaseException) -> Verdict:
        failure = Failure.of(error)
        return self.mismatch(f"raises {failure}", failure.traceback) if self.replaying else Raised(failure)

    def check_all_awaited(self) -> None:
        if call := self.forgotten or next(iter(self.unawaited.values()), None):
            raise _never_awaited(call)

    def check_alive(self) -> None:
        if self.dead:
            raise GeneratorExit
        if self.busy:
            raise UsageError("ctx can't be used inside a side effect or a `when`: call it from the workflow itself")

    def recorded(self, kind: type[S], name: str) -> S | None:
        """The step that this call made before, or None once the history is used up."""
        if self.dead or self.busy:
            self.check_alive()
        if self.position >= self.run.head.reached:
            if self.forgotten is not None:
                self.stop(Raised(Failure.of(_never_awaited(self.forgotten))))
            return None
        step = self._next_recorded()
        if step.name != name or type(step) is not kind:
            self.stop(self.mismatch(f"asks for {kind.kind} {name}".rstrip()))
        self.position += 1
        return step

    def _next_recorded(self) -> Step:
        while (step := self.run.step(self.position, Step)).of:
            self.position += 1
        return step

    def mismatch(self, instead: str, traceback: str = "") -> Blocked:
        step = self._next_recorded()
        recorded = f"{step.kind} {step.name}".rstrip()
        message = f"step {step.number} was recorded as {recorded}, but the code now {instead}"
        return Blocked(Failure("NonDeterminism", message, traceback, step=step.name))

    def record(self, kind: type[S], name: str, weight: int = 0) -> S:
        run = self.run
        head, limit = run.head, run.tx.settings.max_history
        if head.count - head.first >= limit // 10:
            self.check_history(1)
            if head.count - head.first == limit // 10:
                logger.warning("run %s has %d history entries; use ctx.continue_as_new", run.id, limit // 10)
        step = run.add(kind, name, weight)
        self.position = head.reached = head.count
        return step

    def check_history(self, more: int) -> None:
        head, settings = self.run.head, self.run.tx.settings
        if (entries := head.count - head.first + more) > settings.max_history:
            self.stop(Raised(Failure.of(settings.exceeded("max_history", "history entries of the run", entries))))

    def check_bytes(self, more: int = 0) -> None:
        """All that one message records is one transaction. Call this wherever the code can go on without waiting.

        The head's weight serves as the count, since a message that leaves more than a little in it resets it.
        """
        settings = self.run.tx.settings
        if (size := self.run.head.weight + more) > settings.max_recorded_bytes and not self.replaying:
            too_much = settings.exceeded("max_recorded_bytes", "bytes that the run recorded between two waits", size)
            self.stop(Raised(Failure.of(too_much)))

    def decode(self, step: Step, codec: Codec) -> Any:
        result = self.run.result_of(step)
        self.weight += len(result)
        try:
            return codec.decode(result)
        except InvalidInput as error:
            message = f"the value recorded at step {step.number} ({step.kind} {step.name}) doesn't fit the code"
            self.stop(Blocked(Failure("UndecodableValue", f"{message}: {error}", step=step.name)))

    def stop(self, verdict: Verdict) -> NoReturn:
        """Ends the code from inside, in a way that its `except` and `finally` can't undo."""
        self.verdict, self.dead = self.verdict or verdict, True
        raise GeneratorExit

    def close(self) -> None:
        self.dead = True
        if self.coroutine.cr_frame is not None:  # type: ignore[attr-defined]
            with contextlib.suppress(Exception, GeneratorExit, Spinning):
                self.variables.run(guarded, self, self.coroutine.close)
        self.gated.clear()
        self.unawaited.clear()


def _never_awaited(call: str) -> UsageError:
    return UsageError(f"{call} was never awaited, so it didn't happen: write `await {call}`")
