"""An agent that raises is started again with the same events, as a listener is, and then they are dead-lettered."""

import logging
from typing import Any

import faust
from faust.types import TP, EventT

from sagastream.processors.downstream.agents.streams import Shift, Stream
from sagastream.processors.downstream.listeners import BACKOFF_SECONDS
from sagastream.schemas.errors import Unavailable

logger = logging.getLogger("sagastream.agents")


class Agent(faust.Agent[Any]):
    app: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._failures: dict[int, dict[tuple[TP, int], int]] = {}  # for each actor, of the records it last failed on

    def stream(self, *args: Any, **kwargs: Any) -> Any:
        stream: Any = super().stream(*args, **kwargs)
        stream.prefix = f"{self.app.conf.id}-{self.name}"  # keeps `group_by` topics under the app's ACL prefix
        stream.work_in(Shift())
        return stream

    async def _prepare_actor(self, aref: Any, beacon: Any) -> Any:
        actor: Any = await super()._prepare_actor(aref, beacon)
        actor.stream.shift.task = actor.actor_task
        return actor

    async def _replace_actor(self, service: Any, index: int) -> Any:
        shift: Shift = service.stream.shift
        for stream in shift.streams:
            await stream.stop()
        error = shift.error or service.crash_reason
        if isinstance(error, Exception):
            await self.sleep(await self._blame(shift, error, index))
        for stream in shift.streams:
            self._put_back(stream)
        # A new stream on the old channel, since the agent's function will build its chain again.
        channel = service.stream.channel
        actor: Any = await self._start_one(index=index, active_partitions=service.active_partitions, channel=channel)
        actor.stream.shift.channels = shift.channels  # its task hasn't run yet
        return actor

    async def _blame(self, shift: Shift, error: Exception, index: int) -> float:
        """Counts a failure against the events in hand, gives up on those with no try left, and says how long to wait."""
        stream = next((stream for stream in reversed(shift.streams) if stream.in_hand), None)
        if stream is None or isinstance(error, Unavailable):  # no event's fault
            return BACKOFF_SECONDS[1]
        earlier = self._failures.get(index, {})
        failures = self._failures[index] = {}
        for event in _unfinished(stream):
            place = event.message.tp, event.message.offset
            if (count := earlier.get(place, 0) + 1) <= len(BACKOFF_SECONDS):
                failures[place] = count
            else:
                await self.app.dead_letter(event.message, error, f"agent {self.name}")
                await stream.ack(event)
        if not failures:
            return 0
        logger.warning("agent %s failed, and will be given the same events again: %r", self.name, error)
        return BACKOFF_SECONDS[max(failures.values()) - 1]

    def _put_back(self, stream: Stream) -> None:
        events = _unfinished(stream)
        stream.in_hand.clear()
        for event in events:
            # A rebalance drops what is queued, and would wait for ever for a message that still counts as in hand.
            self.app.consumer.unacked.discard(event.message)
        channel: Any = stream.channel
        channel.queue._queue.extendleft(reversed(events))


def _unfinished(stream: Stream) -> list[EventT]:
    return [event for event in stream.in_hand.values() if not event.message.acked]
