"""Holds an app's `@app.lifespan` resources open, on the event loop that its async actions use."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import inspect
import weakref
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any, cast

from sagastream.app import App
from sagastream.processors.workers.event_loop import on_shared_loop, shared_loop

_holders: weakref.WeakSet[asyncio.Task[Any]] = weakref.WeakSet()


def in_lifespan() -> bool:
    """Whether the caller is a lifespan, so that its pod has yet to start, or has stopped."""
    return on_shared_loop() and asyncio.current_task() in _holders


@contextlib.contextmanager
def opened(app: App) -> Iterator[contextvars.Context]:
    """Gives the context variables that the lifespans have set, and no others, for actions and listeners."""
    if not app.lifespans:
        yield contextvars.Context()
        return
    ready: Future[Any] = Future()
    done: Future[None] = Future()
    holding = contextvars.Context().run(asyncio.run_coroutine_threadsafe, _hold(app, ready, done), shared_loop())
    try:
        concurrent.futures.wait([ready, holding], return_when=concurrent.futures.FIRST_COMPLETED)
        if ready.done():
            yield ready.result()
    finally:
        done.set_result(None)
        holding.result()


async def _hold(app: App, ready: Future[contextvars.Context], done: Future[None]) -> None:
    _holders.add(cast(asyncio.Task[None], asyncio.current_task()))
    # One task opens and closes everything, as task groups and cancel scopes require.
    async with contextlib.AsyncExitStack() as stack:
        for lifespan in app.lifespans:
            if inspect.isasyncgenfunction(lifespan):
                lifespan = contextlib.asynccontextmanager(lifespan)
            elif inspect.isgeneratorfunction(lifespan):
                lifespan = contextlib.contextmanager(lifespan)
            resource = lifespan(app) if inspect.signature(lifespan).parameters else lifespan()
            if isinstance(resource, contextlib.AbstractAsyncContextManager):
                await stack.enter_async_context(resource)
            else:
                stack.enter_context(resource)
        ready.set_result(contextvars.copy_context())
        await asyncio.wrap_future(done)
