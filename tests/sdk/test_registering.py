import functools
import threading

import pytest

from sagastream import App, RunFailed, UsageError
from sagastream.testing import Sandbox


@pytest.fixture
def app():
    return App("shop")


def with_wraps(function):
    @functools.wraps(function)
    async def wrapper(*args):
        return await function(*args)

    return wrapper


def without_wraps(function):
    async def wrapper(*args):
        return await function(*args)

    return wrapper


class AsObject:
    def __init__(self, function):
        self.function = function

    async def __call__(self, *args):
        return await self.function(*args)


@pytest.mark.parametrize("decorate", [with_wraps, without_wraps, AsObject, lambda it: with_wraps(without_wraps(it))])
def test_a_decorator_above_the_apps_own_is_named(app, decorate):
    @decorate
    @app.action
    async def charge() -> None: ...

    @decorate
    @app.workflow
    async def job(ctx) -> None: ...

    @app.workflow
    async def flow(ctx, child: bool) -> None:
        await (ctx.child(job) if child else ctx.action(charge))

    with Sandbox(app) as box:
        with pytest.raises(UsageError, match=r"job was wrapped .* put @app\.workflow above its other decorators"):
            box.start(job)
        with pytest.raises(RunFailed, match=r"job was wrapped .* put @app\.workflow above"):
            box.start(flow, True).result()
        with pytest.raises(RunFailed, match=r"charge was wrapped .* put @app\.action above"):
            box.start(flow, False).result()


def test_a_function_that_only_calls_an_action_is_not_taken_for_its_wrapper(app):
    @app.action
    def charge() -> None: ...

    async def forgotten(ctx) -> None:
        await ctx.action(charge)

    with Sandbox(app) as box, pytest.raises(UsageError, match=r"forgotten isn't an @app\.workflow"):
        box.start(forgotten)


def test_a_plain_wrapper_below_a_workflows_decorator_is_named(app):
    async def job(ctx) -> None: ...

    with pytest.raises(UsageError, match="decorator of workflow job must wrap it in an `async def`"):
        app.workflow(functools.wraps(job)(lambda ctx: job(ctx)))


@pytest.mark.parametrize("register", ["action", "workflow", "lifespan", "on"])
@pytest.mark.parametrize("form", [lambda it: it, with_wraps, classmethod])
def test_a_method_without_its_instance_is_refused_when_it_is_registered(app, register, form):
    decorator = app.on("*") if register == "on" else getattr(app, register)
    with pytest.raises(UsageError, match=rf"charge is a method.*app\.{register}.*\(instance\.charge\)"):

        class Bank:
            @decorator
            @form
            async def charge(self, cents): ...


def test_static_and_class_methods_are_actions_and_any_callable_can_be_mocked(app):
    class Bank:
        @app.action
        @staticmethod
        def above(cents: int) -> int:
            return cents

        @staticmethod
        @app.action
        def below(cents: int) -> int:
            return cents

        @classmethod
        def of_class(cls, cents: int) -> int:
            return cents

        def method(self, cents: int, lock: threading.Event | None = None) -> int:
            return cents

        def __call__(self, cents: int) -> int:
            return cents

    bank = Bank()
    partial = functools.partial(bank.method, lock=threading.Event())
    actions = [bank.above, Bank.below, *map(app.action, (Bank.of_class, partial, bank))]

    @app.workflow
    async def flow(ctx) -> list[int]:
        return [await ctx.action(action, 1) for action in actions]

    with Sandbox(app) as box:
        assert box.start(flow).result() == [1] * 5
        for action in actions:
            box.mock(action, lambda cents: cents + 1)
        assert box.start(flow).result() == [2] * 5


def test_another_instances_method_and_a_new_partial_say_what_to_write(app):
    class Bank:
        def charge(self, cents: int) -> None: ...

    charge = app.action(Bank().charge)

    @app.workflow
    async def flow(ctx, partial: bool) -> None:
        await (ctx.action(functools.partial(charge, 5)) if partial else ctx.action(Bank().charge, 5))

    with Sandbox(app) as box:
        with pytest.raises(RunFailed, match="charge wasn't registered with this instance"):
            box.start(flow, False).result()
        with pytest.raises(RunFailed, match="pass charge itself"):
            box.start(flow, True).result()
