"""A session that never processes messages, so that a look at an app can't run half-edited code on its runs."""

from collections.abc import Sequence
from functools import cached_property

from sagastream.processors.catalog import Catalog
from sagastream.processors.partition import Partition
from sagastream.processors.runs.coroutines import Coroutines
from sagastream.replay_check import scratch
from sagastream.schemas import wire
from sagastream.schemas.errors import Unavailable
from sagastream.schemas.messages import ReadRun, Reply, Request
from sagastream.session import Session
from sagastream.topics import names
from sagastream.topics.calls import Answer
from sagastream.topics.log import Record


class Onlooker(Session):
    """Where an embedded folder has no pod to ask, it answers reads from the folder's committed state."""

    @cached_property
    def unattended(self) -> bool:
        try:
            self.log.require_pod()
        except Unavailable:
            return True
        return False

    def send(self, requests: Sequence[tuple[str, Request]]) -> list[Answer]:
        can_answer = self.catalog is not None or all(isinstance(request, ReadRun) for _, request in requests)
        if can_answer and self.unattended:
            return [self._answer(request) for _, request in requests]
        return super().send(requests)

    def _answer(self, request: Request) -> Answer:
        (store,) = self.log.stores()
        tx = scratch(self.name, self.settings, store)
        partition = Partition(self.catalog or Catalog(self.name), tx, 1, Coroutines(0))
        request.caller = self.name
        topic, value = request.topic, wire.encode(request)
        while topic != names.REPLIES:  # a request for an unknown run goes round once more before it is refused
            partition.receive(Record(topic, 0, -1, None, value))
            topic, _, _, output, _ = tx.outputs[-1]
            value = output or b""
        answer, reply = Answer(), wire.decode(value)
        assert isinstance(reply, Reply)
        answer.reply = reply
        return answer
