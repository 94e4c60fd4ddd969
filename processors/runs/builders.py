"""What `ctx.action` and `ctx.child` return: a step's options, until it is awaited."""

from collections.abc import Callable, Generator, Iterable, Mapping
from datetime import datetime
from types import MappingProxyType
from typing import Any, ClassVar, Generic, NoReturn, ParamSpec, Self, TypeVar, overload

from sagastream.processors.catalog import Action, ClosePolicy, FailurePolicy, Workflow, one_of
from sagastream.processors.runs import actions, children, digests, parallel
from sagastream.processors.runs.definitions import definition_of
from sagastream.processors.runs.invocation import SUSPEND, Awaited, Blocked, Invocation
from sagastream.processors.runs.retries import Gate, exception_for
from sagastream.processors.runs.run import Run
from sagastream.processors.runs.steps import (
    COMPLETED,
    FAILED,
    UNLIMITED,
    ActionRecord,
    ChildRecord,
    IntentRecord,
    Retries,
    Undo,
    Undoable,
)
from sagastream.processors.runs.waits import Handle
from sagastream.schemas.durations import Duration, epoch_millis, millis
from sagastream.schemas.errors import Failure, Refusal, UsageError
from sagastream.schemas.limits import TagValue, check_name, check_payload, tag_texts

R_co = TypeVar("R_co", covariant=True)
F = TypeVar("F")
P = ParamSpec("P")


class _Result:
    def __repr__(self) -> str:
        return "RESULT"


RESULT: Any = _Result()
"""As an argument of `compensate_with`, stands for the result of the step that is undone."""

_RECORDS: dict[str, type[Undoable]] = {kind.kind: kind for kind in (ActionRecord, IntentRecord, ChildRecord)}
_MOST_RESULTS = 3  # each is a copy in the undo's arguments, which must fit in one record


class Builder(Awaited, Generic[R_co]):
    """Each method sets an option and returns the builder. Nothing happens until it is awaited."""

    _defined_as: ClassVar[Any]
    _definition: Action | Workflow
    _undo: tuple[object, tuple[Any, ...], dict[str, Any]] | None = None
    _on_compensation_failure: str | None = None
    _on_failure = False
    _expires_in: int | None = None
    _expires_at = 0
    _tolerated = False
    _fallback: Any = None
    gate: Gate | None = None

    def __init__(self, invocation: Invocation, function: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._invocation = invocation
        self._definition = definition = definition_of(invocation, function, self._defined_as)
        self._args = args
        self._kwargs = kwargs
        self._group = invocation.group
        invocation.unawaited[id(self)] = definition.call

    def compensate_with(self, function: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> Self:
        """The action that undoes this step in a rollback. `RESULT` as an argument stands for this step's result."""
        self._undo = (function, args, kwargs)
        return self

    def on_compensation_failure(self, policy: FailurePolicy) -> Self:
        """Whether a rollback stops or goes on if this step's undo fails."""
        self._on_compensation_failure = one_of("on_compensation_failure", policy, FailurePolicy)
        return self

    def expires_in(self, duration: Duration) -> Self:
        """A deadline over queueing and all tries."""
        self._expires_in, self._expires_at = millis(duration), 0
        return self

    def expires_at(self, moment: datetime) -> Self:
        self._expires_in, self._expires_at = None, max(epoch_millis(moment), 1)
        return self

    def retry_on_signal(
        self,
        name: str,
        max_retries: int | None = None,
        wait: Duration | None = None,
        only: Iterable[type[BaseException]] | type[BaseException] | None = None,
        when: Callable[[Any], object] | None = None,
    ) -> Self:
        """Parks the step if it fails; each signal of this name runs it again. `when` gets what the step would raise."""
        classes = None if only is None else (only,) if isinstance(only, type) else tuple(only)
        if not all(isinstance(each, type) and issubclass(each, BaseException) for each in classes or ()):
            raise UsageError(f"`only` lists exception classes, as in only=[TimeoutError]; got {only!r}")
        if max_retries is not None and not (isinstance(max_retries, int) and max_retries >= 0):
            raise UsageError(f"max_retries is None or a whole number from 0; got {max_retries!r}")
        check_name(self._invocation.run.tx.settings, "a signal's name", name)
        most = UNLIMITED if max_retries is None else max_retries
        self.gate = Gate(name, most, None if wait is None else millis(wait), classes, when)
        return self

    def __await__(self) -> Generator[Any, None, R_co]:
        invocation = self._invocation
        step = self.declare()
        number = step.number
        while not step.final:
            yield SUSPEND
            step = invocation.run.step(number, Undoable)
        return self.value(step)

    def prepare(self) -> None:
        """Raises for a mistake in the calling code, before anything is recorded."""
        invocation = self._invocation
        invocation.check_alive()
        if id(self) not in invocation.unawaited:
            raise UsageError(f"{self._definition.call} was awaited twice: keep its result, or make the call again")
        if self._on_failure and self._undo is None:
            raise UsageError(
                f"{self._definition.call} has compensate_on_failure() but no undo: add .compensate_with(...)"
            )
        if self._undo is not None and not invocation.replaying:
            definition_of(invocation, self._undo[0], Action)

    def declare(self, block: int = 0) -> Undoable:
        """Takes the recorded step, or records and launches a new one."""
        self.prepare()
        invocation = self._invocation
        del invocation.unawaited[id(self)]
        step = invocation.recorded(_RECORDS[self._definition.kind], self._definition.name)
        if step is None:
            step = self._record(block)
        elif step.digest:
            self._compare_arguments(step)
        if step.retries is not None and not step.final:
            invocation.gated[step.number] = self
        return step

    def _encode(self) -> bytes:
        signature = self._definition.signature
        return signature.encode(signature.bind(self._args, self._kwargs))

    def _record(self, block: int) -> Undoable:
        invocation, definition = self._invocation, self._definition
        run, kind = invocation.run, _RECORDS[definition.kind]
        try:
            args = check_payload(run.tx.settings, "the arguments", self._encode())
            undo = None if self._undo is None else self._plan_undo(*self._undo, self._group.level or block)
            self._check(run)
        except Refusal as error:  # recorded, so that a replay takes the same branch
            step = invocation.record(kind, definition.name)
            step.block, step.tolerated = block, self._tolerated
            run.end(step, FAILED, Failure.of(error))
            return step
        digest = digests.digest(args)
        if invocation.differences and (other := invocation.differences.repeated_by(kind.kind, definition.name, digest)):
            self._reordered(other, invocation.position)
        step = invocation.record(kind, definition.name, len(args) + len(undo.args) if undo else len(args))
        step.args, step.digest, step.undo, step.block, step.tolerated = args, digest, undo, block, self._tolerated
        if self.gate is not None and self.gate.max_retries:
            step.retries = Retries(self.gate.max_retries)
        if (witness := run.catalog.witness) is not None:
            witness[run.head.incarnation, step.number] = args
        self.launch(run, step, 0)
        return step

    def _compare_arguments(self, step: Undoable) -> None:
        invocation = self._invocation
        try:
            args = self._encode()
        except Refusal:
            return
        if (witness := invocation.run.catalog.witness) is not None:
            self._insist_on(witness.setdefault((invocation.run.head.incarnation, step.number), args), args, step)
        if (digest := digests.digest(args)) != step.digest:
            invocation.differences = invocation.differences or digests.Differences()
            if other := invocation.differences.add(step, digest):
                self._reordered(other, step.number)

    def _insist_on(self, before: bytes, args: bytes, step: Undoable) -> None:
        """In a test, the same code must replay a step with the same arguments."""
        signature = self._definition.signature
        if args != before and signature.decode(args) != signature.decode(before):
            self._diverged(
                f"step {step.number} ({step.kind} {step.name}) was replayed with other arguments: "
                f"{before.decode():.200}, and then {args.decode():.200}. Use ctx.now(), ctx.uuid() or ctx.side_effect"
            )

    def _reordered(self, earlier: int, later: int) -> NoReturn:
        self._diverged(
            f"the calls of {self._definition.name} at steps {earlier} and {later} have changed places, so one would be "
            "made twice and the other never. Restore their order, and don't loop over a set. If the run has made "
            "calls in both orders, neither fits it: roll it back"
        )

    def _diverged(self, message: str) -> NoReturn:
        self._invocation.stop(Blocked(Failure("NonDeterminism", message, step=self._definition.name)))

    def _plan_undo(self, function: object, args: tuple[Any, ...], kwargs: dict[str, Any], level: int) -> Undo:
        action = definition_of(self._invocation, function, Action)
        values = action.signature.bind(args, kwargs)
        result_as = tuple([name for name, value in values.items() if value is RESULT])
        if len(result_as) > _MOST_RESULTS:
            raise Refusal(f"RESULT may stand for {_MOST_RESULTS} arguments of {action.name}, not {len(result_as)}")
        for name in result_as:
            del values[name]
        data = action.signature.encode(values, result_as)
        check_payload(self._invocation.run.tx.settings, "the undo's arguments", data)
        halts = (self._on_compensation_failure or self._group.on_compensation_failure) == "stop"
        return Undo(action.name, data, result_as, halts, self._on_failure, level)

    def _check(self, run: Run) -> None:
        """Raises a `Refusal` if the step can't start."""

    def _deadline(self, run: Run) -> int:
        return self._expires_at if self._expires_in is None else run.head.clock + self._expires_in

    def launch(self, run: Run, step: Any, retry: int) -> None:
        raise NotImplementedError

    def value(self, declared: Undoable) -> R_co:
        """What the settled step returns or raises."""
        invocation = self._invocation
        step = declared if declared.final == declared.number else invocation.run.step(declared.final, Undoable)
        if invocation.gated:
            invocation.gated.pop(declared.number, None)
        if step.state == COMPLETED:
            result: R_co = invocation.decode(step, self._definition.signature.result)
        else:
            invocation.check_bytes()  # a step can fail without any wait
            if parallel.raises(step):
                raise exception_for(step)
            result = self._fallback
        return result

    def _tolerate(self, fallback: object) -> Any:
        self._tolerated, self._fallback = True, fallback
        return self


class ActionStep(Builder[R_co]):
    _defined_as = Action

    def compensate_on_failure(self) -> Self:
        """Also undoes this step if it fails or its outcome is unknown. `RESULT` is then None."""
        self._on_failure = True
        return self

    @overload
    def continue_on_failure(self) -> "ActionStep[R_co | None]": ...
    @overload
    def continue_on_failure(self, fallback: F) -> "ActionStep[R_co | F]": ...
    def continue_on_failure(self, fallback: object = None) -> Any:
        """Returns the fallback instead of raising."""
        return self._tolerate(fallback)

    def launch(self, run: Run, step: ActionRecord, retry: int) -> None:
        step.deadline = self._deadline(run)
        actions.begin(run, step)


class ChildStep(Builder[R_co]):
    _defined_as = Workflow
    _definition: Workflow
    _started = False  # by `start`, and so not awaited until its handle is
    _id: str | None = None
    _close_policy: str | None = None
    _tags: Mapping[str, str] = MappingProxyType({})

    def with_id(self, id: str) -> Self:
        """Names the child run. Its retries on signals are `<id>.2`, `<id>.3` and so on."""
        self._id = check_name(self._invocation.run.tx.settings, "a child's id", id)
        return self

    def with_tags(self, tags: Mapping[str, TagValue]) -> Self:
        self._tags = {**self._tags, **tag_texts(tags)}
        return self

    def close_policy(self, policy: ClosePolicy) -> Self:
        """What happens to the child if it is still in flight when this run closes."""
        self._close_policy = one_of("close_policy", policy, ClosePolicy)
        return self

    @overload
    def continue_on_failure(self) -> "ChildStep[R_co | None]": ...
    @overload
    def continue_on_failure(self, fallback: F) -> "ChildStep[R_co | F]": ...
    def continue_on_failure(self, fallback: object = None) -> Any:
        """Returns the fallback if the child fails or expires. A cancelled child still raises."""
        return self._tolerate(fallback)

    async def start(self) -> Handle[R_co]:
        """Starts the child and gives a handle at once, to await later."""
        self._started = True
        step = self.declare()
        assert isinstance(step, ChildRecord)
        self._invocation.check_bytes()
        return Handle(self._invocation, step, self.value)

    def _check(self, run: Run) -> None:
        if (depth := children.depth(run) + 1) > run.tx.settings.max_child_depth:
            raise run.tx.settings.exceeded("max_child_depth", "levels of children", depth)

    def launch(self, run: Run, step: ChildRecord, retry: int) -> None:
        step.awaited = step.awaited or not self._started
        step.run_id = f"{self._id}.{retry + 1}" if self._id and retry else self._id
        step.close_policy = self._close_policy or ""
        if self._tags:  # they go out with its start
            run.head.weight += sum(len(key) + len(value) for key, value in self._tags.items())
        children.begin(run, step, self._definition, self._tags, self._deadline(run))
