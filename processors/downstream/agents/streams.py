"""Streams that acknowledge an event only when their agent comes back for the next.

Faust acknowledges in a `finally`, so also when the agent raised or was cancelled half-way.
"""

import asyncio
import sys
from collections.abc import AsyncIterator
from typing import Any

import faust
from faust.types import TP, EventT, StreamT


class Shift:
    """One call of an agent's function, with the chain of streams that it builds."""

    def __init__(self) -> None:
        self.streams: list[Stream] = []
        self.channels: dict[str, Any] = {}  # those of `group_by` and `through`, which the next shift inherits
        self.task: asyncio.Task[Any] | None = None
        self.error: Exception | None = None  # from a part of the chain that runs in the background


class Stream(faust.Stream[Any]):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.in_hand: dict[int, EventT[Any]] = {}
        self.shift = Shift()

    def work_in(self, shift: Shift) -> None:
        self.shift = shift
        shift.streams.append(self)

    def clone(self, **kwargs: Any) -> Any:
        stream: Any = super().clone(**kwargs)
        stream.work_in(self.shift)
        return stream

    def _chain(self, **kwargs: Any) -> Any:
        if (channel := kwargs.get("channel")) is not None:
            # A subscribed channel gets a share of each record, and holds up commits unless someone reads it.
            kwargs["channel"] = self.shift.channels.setdefault(str(channel), channel)
            if kwargs["channel"] is not channel:
                self.app.topics.discard(channel)
        return super()._chain(**kwargs)

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for value in super().__aiter__():
            try:
                yield value
            except BaseException:
                self.current_event = None  # which is what Faust would acknowledge
                raise

    async def on_stop(self) -> None:
        self.current_event = None
        await super().on_stop()

    async def ack(self, event: EventT[Any]) -> bool:
        """`take` and its kin call this for their batch even as they are torn down."""
        if isinstance(sys.exception(), GeneratorExit | asyncio.CancelledError):
            return False
        return await super().ack(event)

    async def _passive_drainer(self, channel: Any, declare: bool = False) -> None:
        """Faust's own throws its error, or its cancellation, into a channel that outlives the shift."""
        try:
            if declare:
                await channel.maybe_declare()
            self._passive_started.set()
            async for _ in self:
                pass
        except Exception as error:
            if self.shift.task is None:
                raise
            self.shift.error = error
            self.shift.task.cancel()


class InHand(faust.Sensor):
    """Keeps each stream's `in_hand`: the events that it has taken from its channel and not acknowledged."""

    def on_stream_event_in(self, tp: TP, offset: int, stream: StreamT[Any], event: EventT[Any]) -> None:
        if isinstance(stream, Stream):
            in_hand = stream.in_hand
            while in_hand and in_hand[oldest := next(iter(in_hand))].message.acked:  # by `event.ack()`
                del in_hand[oldest]
            in_hand[id(event)] = event

    def on_stream_event_out(
        self, tp: TP, offset: int, stream: StreamT[Any], event: EventT[Any], state: Any = None
    ) -> None:
        if isinstance(stream, Stream):
            stream.in_hand.pop(id(event), None)
