"""A record that a topic can't decode is dead-lettered before Faust acknowledges it, and its agents never see it."""

from collections import defaultdict
from typing import Any

import faust
from faust.exceptions import ValueDecodeError
from faust.transport import conductor
from faust.types import TP, Message


class Topic(faust.Topic):
    app: Any

    @property
    def _is_changelog(self) -> bool:
        """Faust's own handling stays for these, since a table that skipped a change would be wrong."""
        return self.internal and not self.acks

    def _compile_decode(self) -> None:
        super()._compile_decode()
        decode = self.decode

        async def decode_or_dead_letter(message: Message, *, propagate: bool = True) -> Any:
            try:
                return await decode(message, propagate=True)
            except Exception as error:  # a user's own schema may raise anything, which would end the consumer
                await self.app.dead_letter(message, error, "the agents")
                raise ValueDecodeError(str(error)) from error

        if not self._is_changelog:
            self.decode = decode_or_dead_letter  # type: ignore[method-assign]

    async def throw(self, exc: BaseException) -> None:
        """Faust would throw the error into each agent, where it would count against the events in hand."""
        if self._is_changelog or not isinstance(exc, ValueDecodeError):
            await super().throw(exc)


class Conductor(conductor.Conductor):
    """Faust gives up on a record for all its readers once one of them can't decode it. Here each schema has a turn."""

    def _build_handler(self, tp: TP, channels: Any) -> Any:
        by_schema = defaultdict(set)
        for channel in channels:
            by_schema[id(channel.schema)].add(channel)
        build = super()._build_handler
        if len(by_schema) <= 1:
            return build(tp, channels)
        handlers = [build(tp, alike) for alike in by_schema.values()]

        async def deliver(message: Message) -> None:
            message.incref()  # or the first readers could finish it before the last have it
            for handler in handlers:
                await handler(message)
            message.ack(self.app.consumer)

        return deliver
