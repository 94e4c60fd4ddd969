"""Runs a Faust app on a thread of a pod, in place of Faust's own worker, which wants the process to itself."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import faust

from sagastream.processors.downstream.agents.app import FaustApp
from sagastream.processors.downstream.agents.leaving import leave
from sagastream.processors.inbox import RETRY_SECONDS
from sagastream.schemas.errors import Halted, Unavailable
from sagastream.schemas.settings import Settings
from sagastream.topics.log import Log

logger = logging.getLogger("sagastream.agents")

C = TypeVar("C")

_CHECK_SECONDS = 0.1
_QUIET_SECONDS = 10


class _Seldom(logging.Handler):
    """While a broker is down, aiokafka logs dozens of errors a second. One now and then says as much."""

    _next = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + _QUIET_SECONDS
            logger.warning("the agents' Kafka client: %s", record.getMessage())


def _quieten() -> None:
    for name in ("faust", "mode", "aiokafka"):  # they report each step of each rebalance, in tables
        logging.getLogger(name).setLevel(logging.WARNING)
    client = logging.getLogger("aiokafka")
    client.handlers, client.propagate = [_Seldom()], False


def run_agents(app: FaustApp[C], settings: Settings, log: Log, connect: Callable[[], C], stop: threading.Event) -> None:
    """Until `stop` is set. `connect` makes the agents' client, on their event loop."""
    if settings.log_level in ("info", "warning"):
        _quieten()

    async def bind() -> None:
        client = connect()
        while not stop.is_set():
            try:
                return app.bind(settings, log, client)
            except Unavailable as error:
                logger.warning("the agents can't start yet, and will keep trying: %s", error)
                await asyncio.sleep(RETRY_SECONDS)

    run_until(app, bind, stop, settings.drain_timeout / 1000)


def run_until(app: faust.App, prepare: Callable[[], Awaitable[None]], stop: threading.Event, drain: float) -> None:
    async def work() -> None:
        await prepare()
        if stop.is_set():
            return
        starting = asyncio.ensure_future(app.start())  # which lasts until the tables are recovered
        # A stop can break a start that is under way, which asyncio would report whenever the task is collected.
        starting.add_done_callback(lambda done: done.cancelled() or done.exception())
        while not stop.is_set():
            if error := app.crash_reason or (starting.done() and starting.exception()):
                raise Halted(f"the Faust agents stopped: {error!r}") from error
            await asyncio.sleep(_CHECK_SECONDS)

    runner = asyncio.Runner()
    try:
        runner.run(work())
    finally:
        leave(app, runner, drain)
