"""One execution of an action: its arguments in, its outcome out, and what `sagastream.current()` tells it."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import msgspec

from sagastream.processors.catalog import Action
from sagastream.schemas.errors import Failure, PermanentError, Refusal, UsageError, is_permanent
from sagastream.schemas.limits import check_payload
from sagastream.schemas.messages import Outcome, Status, Task
from sagastream.schemas.settings import Settings
from sagastream.schemas.tracebacks import leaves

running: ContextVar[Task | None] = ContextVar("sagastream.task", default=None)


@dataclass(frozen=True)
class Current:
    idempotency_key: str  # the same for every try and redelivery of one step
    attempt: int
    run_id: str
    tenant: str | None
    step_key: str | None  # in a compensation, the idempotency key of the step being undone
    traceparent: str | None


def current() -> Current:
    """Facts about the action that is running."""
    task = running.get()
    if task is None:
        raise UsageError("sagastream.current() works only while a run executes an action; a workflow has ctx.run_id")
    return Current(task.key, task.attempt, task.run_id, task.tenant, task.step_key, task.trace)


def outcome(task: Task, status: Status, failure: Failure) -> Outcome:
    value = msgspec.Raw(msgspec.json.encode(failure))
    return Outcome(task.run_id, task.incarnation, task.step, task.delivery, status, value)


class Attempt:
    __slots__ = ("action", "allowed", "deadline", "ended", "future", "task", "timed_out")

    def __init__(self, task: Task, action: Action) -> None:
        self.task = task
        self.action = action
        self.deadline = 0  # set when it starts
        self.allowed = 0  # more milliseconds, for the time in which others blocked the event loop
        self.timed_out = False
        self.ended = False  # set by its thread, if it has one
        self.future: asyncio.Task[Any] | None = None  # while it is on the event loop

    def arguments(self) -> dict[str, Any] | Outcome:
        """Sets up the caller's context for the action, and gives its arguments, or the reason not to call it."""
        task = self.task
        running.set(task)
        if task.trace is not None:
            from opentelemetry import context, propagate  # slow to import, and only traced runs need it

            context.attach(propagate.extract({"traceparent": task.trace}))
        try:
            return self.action.signature.decode(bytes(task.args), task.blank or ())
        except (Refusal, UsageError) as error:
            return outcome(task, "unfit", Failure.of(error))

    def returned(self, result: object, settings: Settings) -> Outcome:
        task = self.task
        try:
            value = check_payload(settings, "the result", self.action.signature.result.encode(result))
        except Refusal as error:
            message = f"{task.action} ran, but its result can't be stored: {error}"
            return outcome(task, "unknown", msgspec.structs.replace(Failure.of(error), message=message))
        return Outcome(task.run_id, task.incarnation, task.step, task.delivery, "completed", msgspec.Raw(value))

    def raised(self, error: BaseException) -> Outcome:
        frames = error.__traceback__
        failure = Failure.of(error.with_traceback(frames and frames.tb_next))  # the first frame is the executor's
        return outcome(self.task, self._status(error), failure)

    def _status(self, error: BaseException) -> Status:
        """One `PermanentError` in a group stops the tries, but only a group of nothing but refusals is a refusal."""
        if self.timed_out and self.future is not None:
            return "cut"  # by us, so even a refusal doesn't show that it had no effect
        refused = all(isinstance(each, (PermanentError, *self.action.no_effect)) for each in leaves(error))
        if is_permanent(error):
            return "permanent" if refused else "unknown"
        return "refused" if refused else "failed"
