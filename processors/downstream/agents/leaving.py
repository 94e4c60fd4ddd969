"""Stops a Faust app in bounded time and leaves nothing running. Faust waits without limit for events and brokers."""

import asyncio
import contextlib
import logging
import time
from typing import Any

from faust.transport.drivers.aiokafka import AIOKafkaConsumerThread

logger = logging.getLogger("sagastream.agents")

_LEAVING_SECONDS = 10  # for the last commit and for leaving the group, once the drain is over
_ENDING_SECONDS = 2  # for each step of what is done by force after that


class Interruptible(AIOKafkaConsumerThread):
    """The consumer's thread, which otherwise ends only once it has left its group."""

    _interrupted = False

    def interrupt(self) -> None:
        """Ends the thread, and leaves its loop open with the tasks where they were."""
        self._interrupted, self._close_thread_loop_on_stop = True, False
        with contextlib.suppress(RuntimeError):  # it has ended, and closed its loop
            self.thread_loop.call_soon_threadsafe(self.thread_loop.stop)
        if self._thread is not None:
            self._thread.join()

    def _start_thread(self) -> None:
        try:
            super()._start_thread()
        except RuntimeError:  # how asyncio reports a loop that was stopped
            if not self._interrupted:
                raise


def leave(app: Any, runner: asyncio.Runner, drain: float) -> None:
    """Gives the events in hand `drain` seconds to finish, and closes the runner."""
    if not app.started:
        return runner.close()
    reader, producer = app.consumer._thread, app.producer._producer
    stopped = runner.run(_stop(app, drain))
    if stopped and not (reader._thread and reader._thread.is_alive()):
        return runner.close()
    logger.warning("the agents couldn't leave in time, so what they hadn't committed will be read again")
    reader.interrupt()
    for agent in app.agents.values():
        agent._stopped.set()  # or it would report its cancellation as a crash
    # The app's tasks go first, since they call on the reader's loop as they end.
    _abandon(runner.get_loop(), producer and producer.client)
    _abandon(reader.thread_loop, reader._consumer and reader._consumer._client)
    runner.get_loop().close()
    reader.thread_loop.close()


async def _stop(app: Any, drain: float) -> bool:
    # Events that it is made to forget are read again, not committed.
    asyncio.get_running_loop().call_later(drain, app.consumer.unacked.clear)
    stopped, _ = await asyncio.wait([asyncio.ensure_future(app.stop())], timeout=drain + _LEAVING_SECONDS)
    return bool(stopped)


def _abandon(loop: asyncio.AbstractEventLoop, client: Any) -> None:
    """Ends the tasks of a loop that is at rest, and the connections of its Kafka client."""
    if loop.is_closed():
        return
    loop.set_exception_handler(lambda *_: None)  # each unfinished request would be reported whenever it is collected
    _cancel_tasks(loop)
    closing = [loop.create_task(loop.shutdown_asyncgens())]
    if client is not None:
        closing.append(loop.create_task(client.close()))
    loop.run_until_complete(asyncio.wait(closing, timeout=_ENDING_SECONDS))
    _cancel_tasks(loop)


def _cancel_tasks(loop: asyncio.AbstractEventLoop) -> None:
    """Again and again, since a service that is cancelled while it stops goes on to its next step."""
    deadline = time.monotonic() + _ENDING_SECONDS
    while (tasks := asyncio.all_tasks(loop)) and time.monotonic() < deadline:
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.wait(tasks, timeout=0.01))
