"""Runs a Faust app on a thread of a pod, in place of Faust's own worker, which wants the process to itself."""

import asyncio
import logging
import threading
from collections.abc import Callable
from typing import TypeVar

import faust

from sagastream.processors.downstream.agents.app import FaustApp
from sagastream.processors.inbox import RETRY_SECONDS
from sagastream.schemas.errors import Halted, Unavailable
from sagastream.schemas.settings import Settings
from sagastream.topics.log import Log

logger = logging.getLogger("sagastream.agents")

C = TypeVar("C")

_CHECK_SECONDS = 0.1


def run_agents(app: FaustApp[C], settings: Settings, log: Log, connect: Callable[[], C], stop: threading.Event) -> None:
    """Until `stop` is set. `connect` makes the agents' client, on their event loop."""
    if settings.log_level == "info":  # they report each step of each rebalance, in tables
        for name in ("faust", "mode", "aiokafka"):
            logging.getLogger(name).setLevel(logging.WARNING)

    async def run() -> None:
        client = connect()
        while not stop.is_set():
            try:
                app.bind(settings, log, client)
            except Unavailable as error:
                logger.warning("the agents can't start yet, and will keep trying: %s", error)
                await asyncio.sleep(RETRY_SECONDS)
            else:
                return await run_until(app, stop, settings.drain_timeout / 1000)

    asyncio.run(run())


async def run_until(app: faust.App, stop: threading.Event, drain_seconds: float) -> None:
    starting = asyncio.ensure_future(app.start())  # which lasts until the tables are recovered
    try:
        while not stop.is_set():
            if error := app.crash_reason or (starting.done() and starting.exception()):
                raise Halted(f"the Faust agents stopped: {error!r}") from error
            await asyncio.sleep(_CHECK_SECONDS)
    finally:
        # Faust waits without limit for the events in hand. Those it is made to forget are read again, not committed.
        asyncio.get_running_loop().call_later(drain_seconds, lambda: app.consumer.unacked.clear())
        await app.stop()
        starting.cancel()
