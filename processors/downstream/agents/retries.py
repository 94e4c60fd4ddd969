"""An agent that raises is started again with the same events, as a listener is, and then they are dead-lettered."""

import asyncio
import logging
from collections.abc import Awaitable
from typing import Any

import faust
from faust.types import TP, EventT

from sagastream.processors.downstream.agents.streams import Shift, Stream
from sagastream.processors.downstream.final_errors import is_final
from sagastream.processors.downstream.listeners import BACKOFF_SECONDS
from sagastream.schemas import errors, tracebacks

logger = logging.getLogger("sagastream.agents")

Failures = dict[tuple[TP, int], int]  # by partition and offset


class Agent(faust.Agent):
    app: Any

    def stream(self, *args: Any, **kwargs: Any) -> Any:
        stream: Any = super().stream(*args, **kwargs)
        stream.prefix = f"{self.app.conf.id}-{self.name}"  # keeps `group_by` topics under the app's ACL prefix
        stream.work_in(Shift())
        return stream

    async def _execute_actor(self, coro: Awaitable[Any], aref: Any) -> None:
        """Faust's supervisor can miss a crash for seconds, and restarts an agent on a stream that it has used up."""
        await super()._execute_actor(self._persist(coro, aref), aref)

    async def _persist(self, work: Awaitable[Any], actor: Any) -> None:
        failures: Failures = {}
        while (error := await _outcome(work, shift := actor.stream.shift)) is not None:
            for stream in shift.streams:
                await stream.stop()
            if self._on_error is not None:
                await self._on_error(self, error)
            failures, pause = await self._blame(shift, error, failures)
            await asyncio.sleep(pause)
            for stream in shift.streams:
                self._put_back(stream)
            work = self._renew(actor)

    def _renew(self, actor: Any) -> Awaitable[Any]:
        """Calls the agent's function with a new stream on the old channels, since it will build its chain again."""
        old = actor.stream
        fresh: Any = self(index=actor.index, active_partitions=actor.active_partitions, channel=old.channel)
        fresh.stream.shift.channels = old.shift.channels
        actor.stream, actor.it = fresh.stream, fresh.it
        for service in (old, fresh):
            self.beacon.discard(service.beacon)
        return actor if isinstance(actor, Awaitable) else self._slurp(actor, aiter(actor))

    async def _blame(self, shift: Shift, error: Exception, earlier: Failures) -> tuple[Failures, float]:
        """Counts a failure against the events in hand, gives up on those with no try left, and returns the pause."""
        outage = any(isinstance(it, errors.Unavailable) for it in tracebacks.leaves(error))
        final = is_final(error)
        trace = None if earlier or outage else error
        logger.warning("agent %s failed, and starts again: %r", self.name, error, exc_info=trace)
        stream = next((stream for stream in reversed(shift.streams) if stream.in_hand), None)
        if stream is None or outage:  # no event's fault
            return earlier, BACKOFF_SECONDS[1]
        failures: Failures = {}
        for event in _unfinished(stream):
            place = event.message.tp, event.message.offset
            if (count := earlier.get(place, 0) + 1) <= len(BACKOFF_SECONDS) and not final:
                failures[place] = count
            else:
                await self.app.dead_letter(event.message, error, f"agent {self.name}")
                await stream.ack(event)
        return failures, BACKOFF_SECONDS[max(failures.values()) - 1] if failures else 0

    def _put_back(self, stream: Stream) -> None:
        events = _unfinished(stream)
        stream.in_hand.clear()
        for event in events:
            # A rebalance drops what is queued, and would wait for ever for a message that still counts as in hand.
            self.app.consumer.unacked.discard(event.message)
        channel: Any = stream.channel
        channel.queue._queue.extendleft(reversed(events))


async def _outcome(work: Awaitable[Any], shift: Shift) -> Exception | None:
    """What ended the shift, or None if the agent returned."""
    shift.task = asyncio.ensure_future(work)
    try:
        await shift.task
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        return shift.error or RuntimeError("something that the agent awaited was cancelled")
    except Exception as error:
        return error
    return None


def _unfinished(stream: Stream) -> list[EventT[Any]]:
    return [event for event in stream.in_hand.values() if not event.message.acked]
