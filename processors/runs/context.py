"""`Context`: everything that workflow code can do."""

import contextlib
import logging
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator, Sequence
from datetime import datetime
from typing import Any, Concatenate, NoReturn, ParamSpec, TypeVar, overload

from typing_extensions import TypeForm

from sagastream.processors.catalog import FailurePolicy, Version, one_of
from sagastream.processors.runs.builders import ActionStep, Builder, ChildStep
from sagastream.processors.runs.invocation import SUSPEND, Continued, Group, Invocation
from sagastream.processors.runs.signals import check_awaited
from sagastream.processors.runs.steps import BlockRecord, Undoable
from sagastream.processors.runs.values import recorded_value
from sagastream.processors.runs.waits import First, SignalWait, Sleep, Wait
from sagastream.schemas.durations import Duration, moment
from sagastream.schemas.errors import UsageError
from sagastream.schemas.limits import TagValue, check_name, check_payload, check_tags, tag_texts
from sagastream.schemas.payloads import codec

P = ParamSpec("P")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
R = TypeVar("R")

_workflow_logger = logging.getLogger("sagastream.workflow")


class Context:
    __slots__ = ("_invocation",)

    def __init__(self, invocation: Invocation) -> None:
        self._invocation = invocation

    @property
    def run_id(self) -> str:
        return self._invocation.run.id

    @property
    def tenant(self) -> str | None:
        return self._invocation.run.head.tenant

    @property
    def version(self) -> Version:
        return self._invocation.workflow.version

    @property
    def log(self) -> "logging.LoggerAdapter[logging.Logger]":
        """A logger that is silent during replay."""
        return _Log(self._invocation)

    @overload
    def action(
        self, fn: Callable[P, Coroutine[Any, Any, R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> ActionStep[R]: ...
    @overload
    def action(self, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> ActionStep[R]: ...
    def action(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> ActionStep[Any]:
        """A step that runs an action. Await it for the result."""
        return ActionStep(self._invocation, fn, args, kwargs)

    def child(
        self, workflow: Callable[Concatenate["Context", P], Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> ChildStep[R]:
        """A step that runs another workflow. Await it for the result, or await its `start()` for a handle."""
        return ChildStep(self._invocation, workflow, args, kwargs)

    @overload
    def signal(self, name: str, Type: "TypeForm[R]", timeout: Duration | None = None) -> Wait[R]: ...
    @overload
    def signal(self, name: str, *, timeout: Duration | None = None) -> Wait[Any]: ...
    def signal(self, name: str, Type: Any = Any, timeout: Duration | None = None) -> Wait[Any]:
        """The next signal of this name. Raises `SignalTimeout`."""
        check_name(self._invocation.run.tx.settings, "a signal's name", name)
        if isinstance(Type, Duration):
            raise UsageError(f"the second argument of ctx.signal is a type: write timeout={Type!r}")
        return SignalWait(self._invocation, name, codec(Type), timeout)

    def sleep(self, until: Duration | datetime, /) -> Wait[None]:
        """A durable timer, for a duration or until a moment."""
        return Sleep(self._invocation, until)

    def first(self, *waits: Wait[Any]) -> Awaitable[tuple[int, Any]]:
        """The index and value of the first signal, sleep or child handle to be ready. The others stay unconsumed."""
        if not waits or not all(isinstance(wait, Wait) for wait in waits):
            raise UsageError(
                "ctx.first takes one or more of ctx.signal(...), ctx.sleep(...) and handles from "
                "`await ctx.child(...).start()`; to bound an action, write .expires_in(...)"
            )
        check_awaited(self._invocation.run, (wait.name for wait in waits if isinstance(wait, SignalWait)))
        return First(self._invocation, waits)

    @overload
    def parallel(self, a: Builder[A], b: Builder[B], /, *, fail_fast: bool = True) -> Awaitable[tuple[A, B]]: ...
    @overload
    def parallel(
        self, a: Builder[A], b: Builder[B], c: Builder[C], /, *, fail_fast: bool = True
    ) -> Awaitable[tuple[A, B, C]]: ...
    @overload
    def parallel(self, *steps: Builder[R], fail_fast: bool = True) -> Awaitable[tuple[R, ...]]: ...
    def parallel(self, *steps: Builder[Any], fail_fast: bool = True) -> Awaitable[tuple[Any, ...]]:
        """Runs actions and children at once, and gives their results in order. If one fails, the others are undone."""
        if not all(isinstance(step, Builder) for step in steps) or len(set(steps)) < len(steps):
            raise UsageError(
                "ctx.parallel takes distinct ctx.action(...) and ctx.child(...) calls that haven't been awaited, "
                "as in `await ctx.parallel(*steps)`; for signals and timers, write ctx.first(...)"
            )
        return _Parallel(self._invocation, steps, fail_fast)

    @contextlib.contextmanager
    def saga(
        self, on_compensation_failure: FailurePolicy | None = None, compensate_in_parallel: bool | None = None
    ) -> Iterator[None]:
        """Sets how the steps inside are undone. What is left out comes from the group around it, else the app."""
        invocation = self._invocation
        policy, level, depth = outer = invocation.group
        if on_compensation_failure is not None:
            policy = one_of("on_compensation_failure", on_compensation_failure, FailurePolicy)
        if compensate_in_parallel is not None:
            # Negative, since a block's level is its step number. Groups that begin at one step differ in depth.
            level = (level or -(invocation.position << 10 | depth)) if compensate_in_parallel else 0
        invocation.group = Group(policy, level, depth + 1)
        try:
            yield
        finally:
            invocation.group = outer

    def side_effect(self, key: str, fn: Callable[[], R]) -> R:
        """Calls `fn` once and records its value, which every replay then gets."""
        value: R = recorded_value(self._invocation, check_name(self._invocation.run.tx.settings, "a key", key), fn)
        return value

    def now(self) -> datetime:
        """The time in UTC, recorded. It never falls."""
        return self.side_effect("now", lambda: moment(self._invocation.run.head.clock))

    def uuid(self) -> uuid.UUID:
        """A random UUID, recorded."""
        tx = self._invocation.run.tx
        return self.side_effect("uuid", lambda: uuid.UUID(tx.new_id() + tx.new_id()[:8], version=4))

    def tag(self, key: str, value: TagValue) -> None:
        """Sets a tag that `client.runs` can search by."""
        invocation = self._invocation
        invocation.check_alive()
        run, tag = invocation.run, tag_texts({key: value})
        if not invocation.replaying and (tags := {**(run.head.tags or {}), **tag}) != run.head.tags:
            run.head.tags, run.republish = check_tags(run.tx.settings, tags), True

    def continue_as_new(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Starts this run over on the latest version, with new arguments and an empty history."""
        invocation = self._invocation
        invocation.check_alive()
        if invocation.replaying:
            invocation.stop(invocation.mismatch("asks for continue_as_new"))
        invocation.check_all_awaited()
        workflow = invocation.run.catalog.workflow(invocation.workflow.name)
        data = workflow.signature.encode(workflow.signature.bind(args, kwargs))
        invocation.stop(Continued(workflow, check_payload(invocation.run.tx.settings, "the arguments", data)))


class _Parallel:
    def __init__(self, invocation: Invocation, builders: Sequence[Builder[Any]], fail_fast: bool) -> None:
        self._invocation = invocation
        self._builders = builders
        self._fail_fast = fail_fast

    def __await__(self) -> Generator[Any, None, tuple[Any, ...]]:
        invocation, builders = self._invocation, self._builders
        if not builders:
            return ()
        for builder in builders:
            builder.prepare()
        name = f"of {len(builders)}"
        block = invocation.recorded(BlockRecord, name)
        new = block is None
        if block is None:
            invocation.check_history(len(builders) + 1)
            block = invocation.record(BlockRecord, name)
            block.size, block.fail_fast, block.pending = len(builders), self._fail_fast, len(builders)
        numbers = []
        for builder in builders:
            numbers.append(builder.declare(block.number).number)
            if new:
                invocation.check_bytes()
        while not block.ended:
            yield SUSPEND
            block = invocation.run.step(block.number, BlockRecord)
        if failed := block.failed:
            builders[failed - numbers[0]].value(invocation.run.step(failed, Undoable))
        steps = (invocation.run.step(number, Undoable) for number in numbers)
        return tuple(each.value(step) for each, step in zip(builders, steps, strict=True))


class _Log(logging.LoggerAdapter):  # type: ignore[type-arg]
    def __init__(self, invocation: Invocation) -> None:
        super().__init__(_workflow_logger, {"run_id": invocation.run.id, "workflow": invocation.workflow.name})
        self._invocation = invocation

    def isEnabledFor(self, level: int) -> bool:
        return not (self._invocation.replaying or self._invocation.dead) and super().isEnabledFor(level)

    def process(self, msg: Any, kwargs: Any) -> tuple[Any, Any]:
        return msg, {**kwargs, "extra": {**(self.extra or {}), **kwargs.get("extra", {})}}
