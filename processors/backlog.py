"""Input that a turn had no room for. It waits in state, in order, since the turn commits all that was polled."""

from sagastream.processors.tx import Tx
from sagastream.state.store import Stored
from sagastream.topics.log import Record

_QUEUE = "Q"


class _Queue(Stored):
    """What waits is in the rows `first` to `next` - 1."""

    first: int = 0
    next: int = 0


class _Waiting(Stored, kw_only=True):
    record: Record


class Backlog:
    prefixes = "Qq"

    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        queue = self._queue()
        self.length = queue.next - queue.first

    def _queue(self) -> _Queue:
        return self._tx.get(_QUEUE, _Queue) or _Queue()

    def push(self, record: Record) -> None:
        tx, queue = self._tx, self._queue()
        tx.put(f"q{queue.next}", _Waiting(record=record))
        queue.next += 1
        tx.put(_QUEUE, queue)
        tx.keep()
        self.length += 1

    def pop(self) -> Record:
        tx, queue = self._tx, self._queue()
        waiting = tx.get(key := f"q{queue.first}", _Waiting)
        assert waiting is not None
        tx.delete(key)
        queue.first += 1
        self.length -= 1
        if self.length:
            tx.put(_QUEUE, queue)
        else:
            tx.delete(_QUEUE)
        tx.keep()
        return waiting.record
