"""`App`: where a team registers its actions, workflows, listeners and entities."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Collection, Coroutine, Mapping
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, cast, overload

from sagastream.processors import callables
from sagastream.processors.catalog import (
    Action,
    Catalog,
    ClosePolicy,
    Connection,
    FailurePolicy,
    Version,
    Workflow,
    one_of,
)
from sagastream.processors.entities.model import Model
from sagastream.processors.spelling import suggestion
from sagastream.schemas.durations import Duration, millis
from sagastream.schemas.entity_messages import Receipt
from sagastream.schemas.errors import UsageError
from sagastream.schemas.events import Event
from sagastream.schemas.limits import TagValue, tag_texts

if TYPE_CHECKING:
    from sagastream.async_client import AsyncClient
    from sagastream.processors.downstream.agents.app import FaustApp

F = TypeVar("F", bound=Callable[..., Any])
W = TypeVar("W", bound=Callable[..., Coroutine[Any, Any, Any]])
L = TypeVar("L", bound=Callable[[Event], object])
ErrorClasses = type[Exception] | Collection[type[Exception]]

_TOPIC_PART = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,99}")


class ActionOptions(TypedDict, total=False):
    name: str | None
    tries: int | None
    backoff: Duration
    timeout: Duration
    connection: Connection | None
    queue: str | None
    no_effect: ErrorClasses


class WorkflowOptions(TypedDict, total=False):
    name: str | None
    version: Version
    timeout: Duration | None
    tags: Mapping[str, TagValue] | None
    connection: Connection | None
    queue: str | None
    close_policy: ClosePolicy | None


class App:
    """The options are defaults for the app's workflows and actions. `entities` is a YAML file, or a folder of them."""

    def __init__(
        self,
        name: str | None = None,
        *,
        entities: str | os.PathLike[str] | None = None,
        timeout: Duration | None = None,
        close_policy: ClosePolicy = "abandon",
        on_compensation_failure: FailurePolicy = "stop",
        connection: Connection = "direct",
        queue: str = "default",
        no_effect: ErrorClasses = (),
    ) -> None:
        model = Model.empty()
        if entities is not None:
            from sagastream.processors.entities.loader import load  # the YAML and expression parsers load slowly

            model = load(entities)
        self.catalog = Catalog(
            topic_part("an app's name", model.app if name is None else name),
            model,
            None if timeout is None else millis(timeout),
            one_of("close_policy", close_policy, ClosePolicy),
            one_of("on_compensation_failure", on_compensation_failure, FailurePolicy),
            one_of("connection", connection, Connection),
            topic_part("a queue's name", queue),
        )
        self._no_effect = _error_classes(no_effect)
        self.lifespans: list[Callable[..., Any]] = []
        self._faust: FaustApp[AsyncClient] | None = None
        for action in model.actions:
            self.catalog.add_action(Action(action, _stand_in(action), intent=True))

    @property
    def name(self) -> str:
        return self.catalog.name

    @overload
    def action(self, function: F, /, **options: Unpack[ActionOptions]) -> F: ...
    @overload
    def action(self, /, **options: Unpack[ActionOptions]) -> Callable[[F], F]: ...
    def action(
        self,
        function: Any = None,
        /,
        *,
        name: str | None = None,
        tries: int | None = None,
        backoff: Duration = "1s",
        timeout: Duration = "5m",
        connection: Connection | None = None,
        queue: str | None = None,
        no_effect: ErrorClasses = (),
    ) -> Any:
        """Registers an `async` or plain function, bound method or other callable as an action. It stays as it is.

        `tries` defaults to 1 as a step and 5 as a compensation. `backoff` is the first wait between tries, which
        doubles up to a minute. `timeout` bounds one try. `no_effect` adds to the app's exception classes which
        show that a try changed nothing; after any other but `PermanentError`, it may have taken effect.
        """
        if tries is not None and (not isinstance(tries, int) or tries < 1):
            raise UsageError(f"tries counts the first try too, so it is a whole number from 1; got {tries!r}")
        if not millis(timeout):
            raise UsageError("an action's timeout must be longer than zero")
        harmless = self._no_effect + _error_classes(no_effect)
        options = (tries, millis(backoff), millis(timeout), *_routing(connection, queue), harmless)
        scope = _local_classes()

        def register(function: F) -> F:
            target = _callable(function, "action")
            self.catalog.add_action(Action(_name_of(target, name), target, *options, scope=scope))
            return function

        return register if function is None else register(function)

    @overload
    def workflow(self, function: W, /, **options: Unpack[WorkflowOptions]) -> W: ...
    @overload
    def workflow(self, /, **options: Unpack[WorkflowOptions]) -> Callable[[W], W]: ...
    def workflow(
        self,
        function: Any = None,
        /,
        *,
        name: str | None = None,
        version: Version = None,
        timeout: Duration | None = None,
        tags: Mapping[str, TagValue] | None = None,
        connection: Connection | None = None,
        queue: str | None = None,
        close_policy: ClosePolicy | None = None,
    ) -> Any:
        """Registers `async def f(ctx, ...)` as a workflow. `close_policy` applies when it runs as a child."""
        if version == "" or type(version) not in (int, str, type(None)):
            raise UsageError(f"a version is a whole number or text that isn't empty; got {version!r}")
        options = (
            version,
            None if timeout is None else millis(timeout),
            tag_texts(tags),
            *_routing(connection, queue),
            None if close_policy is None else one_of("close_policy", close_policy, ClosePolicy),
        )
        scope = _local_classes()

        def register(function: W) -> W:
            target = _callable(function, "workflow")
            workflow = Workflow(_name_of(target, name), target, *options, scope=scope)
            if not callables.is_async(target) and any(map(inspect.iscoroutinefunction, callables.wrapped_by(target))):
                raise UsageError(f"a decorator of workflow {workflow.name} must wrap it in an `async def` function")
            if not callables.is_async(target) or not inspect.signature(target).parameters:
                raise UsageError(f"write the workflow as `async def {workflow.name}(ctx: Context, ...)`")
            self.catalog.add_workflow(workflow)
            return function

        return register if function is None else register(function)

    def intent(self, action: str) -> Callable[..., Receipt]:
        """An entity's action, to use wherever an action can stand: `ctx.action(reserve, sku=s)`."""
        known = self.catalog.entities.actions
        if action not in known:
            raise UsageError(f"the entities of app {self.name} have no action {action!r}{suggestion(action, known)}")
        return self.catalog.actions[action].function

    def on(self, event_type: str) -> Callable[[L], L]:
        """Registers a listener for a lifecycle or entity event, or for "*". It is called at least once for each."""
        if not isinstance(event_type, str):
            raise UsageError('name the event to listen to, as in @app.on("run.failed")')
        if event_type != "*":
            self.catalog.check_event_type(event_type)

        def register(listener: L) -> L:
            self.catalog.listeners.append((event_type, _callable(listener, f"on({event_type!r})")))
            return listener

        return register

    def lifespan(self, function: F) -> F:
        """Registers a generator, async or plain, that opens a pod's resources, yields, and closes them."""
        inner = inspect.unwrap(target := _callable(function, "lifespan"))
        if not (inspect.isasyncgenfunction(inner) or inspect.isgeneratorfunction(inner)):
            raise UsageError("a lifespan opens its resources, then has a `yield`, and then closes them")
        self.lifespans.append(target)
        return function

    def faust(self) -> "FaustApp[AsyncClient]":
        """The app's one Faust app, with `events`, `projection(table)` and a `client`. `serve` runs its agents."""
        if self._faust is None:
            from sagastream.processors.downstream.agents.app import FaustApp  # Faust loads slowly

            self._faust = FaustApp(self.catalog)
        return self._faust

    @property
    def has_agents(self) -> bool:
        return self._faust is not None and self._faust.has_work

    def check(self) -> None:
        """Raises `UsageError` if an annotation can't be used. They are read late, so that they may refer ahead."""
        for definition in self.catalog.definitions:
            _ = definition.signature


def topic_part(what: str, name: str | None) -> str:
    if not isinstance(name, str) or not _TOPIC_PART.fullmatch(name):
        raise UsageError(
            f"{what} is part of topic names: use up to 100 letters, digits, '.', '_' and '-'; got {name!r}"
        )
    return name


def _routing(connection: str | None, queue: str | None) -> tuple[str | None, str | None]:
    return (
        None if connection is None else one_of("connection", connection, Connection),
        None if queue is None else topic_part("a queue's name", queue),
    )


def _error_classes(given: Any) -> tuple[type[Exception], ...]:
    classes = tuple(given) if isinstance(given, tuple | list | set | frozenset) else (given,)
    for each in classes:
        if not (isinstance(each, type) and issubclass(each, Exception)):
            raise UsageError(
                "no_effect takes a subclass of Exception, or a tuple of them, as in "
                f"no_effect=(ConnectionRefusedError, CardDeclined); got {each!r:.100}"
            )
        if issubclass(each, BaseExceptionGroup):
            raise UsageError(f"a group is judged by the errors in it, so give no_effect their classes; got {each!r}")
    return classes


def _callable(function: Any, decorator: str) -> Callable[..., Any]:
    if isinstance(function, staticmethod):
        return function.__func__
    if callables.lacks_instance(function):
        name = callables.name_of(function)
        raise UsageError(
            f"{name} is a method, and a pod would have no `self` or `cls` to call it with: make the instance first, "
            f"and register its bound method, as in `app.{decorator}(instance.{name})`"
        )
    if not callable(function):
        named = f' or @app.{decorator}(name="...")' if decorator in ("action", "workflow") else ""
        raise UsageError(f"write @app.{decorator}{named} above a function; got {function!r}")
    return cast(Callable[..., Any], function)


def _name_of(function: object, name: str | None) -> str:
    if name is not None and not isinstance(name, str):
        raise UsageError(f"a name is text; got {name!r:.100}")
    return name or callables.name_of(function)


def _local_classes() -> dict[str, type]:
    """Those of the function that called a decorator, which annotations may name under `__future__.annotations`."""
    frame = sys._getframe(2)
    names = {} if frame.f_locals is frame.f_globals else frame.f_locals
    return {name: value for name, value in names.items() if isinstance(value, type)}


def _stand_in(action: str) -> Callable[..., Any]:
    def intent(**input: Any) -> Any:
        raise UsageError(f"{action} is an entity's action: write ctx.action(...) or client.intent({action!r}, ...)")

    intent.__name__ = action
    return intent
