"""Messages that wait: for the start of their run, or for a deploy that brings their code."""

from sagastream.processors.tx import Tx
from sagastream.schemas.errors import Failure, NotDeployed, Refusal
from sagastream.state.store import Stored
from sagastream.topics.log import Headers, Record

_TOTAL = "t"
_OVERHEAD_BYTES = 200  # so that tiny messages count too
_BATCH_BYTES = 1 << 20  # how much of one key's queue is retried or expired at a time


class Released(Record):
    """A held record on its way through again. If it is held once more, its time doesn't start over."""

    until: int = 0


class _Held(Stored, kw_only=True):
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: Headers | None
    until: int
    cause: Failure

    @property
    def size(self) -> int:
        return _OVERHEAD_BYTES + len(self.value or b"") + sum(len(value or b"") for _, value in self.headers or ())


class _Queue(Stored):
    """The messages held for one key are the rows `first` to `next` - 1."""

    first: int = 0
    next: int = 0
    retry_below: int = 0  # rows that new code hasn't been offered yet
    wants_code: bool = False


class _Total(Stored):
    size: int = 0


class Holding:
    prefixes = "H"

    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        self._empty = self._total().size == 0  # spares each start a lookup

    def hold(self, key: str, record: Record, cause: Refusal) -> None:
        tx = self._tx
        until = record.until if isinstance(record, Released) else tx.now + tx.settings.hold
        held = _Held(
            topic=record.topic,
            partition=record.partition,
            offset=record.offset,
            key=record.key,
            value=record.value,
            headers=record.headers,
            until=until,
            cause=Failure.of(cause),
        )
        size = self._total().size + held.size
        if size > tx.settings.max_held_bytes:
            too_much = tx.settings.exceeded("max_held_bytes", f"{cause}, and it can't be held. Held bytes", size)
            tx.dead_letter(record, Failure.of(too_much))
            return
        queue = tx.get(f"H{key}", _Queue) or _Queue()
        tx.put(f"h{queue.next}:{key}", held)
        queue.next += 1
        queue.wants_code |= isinstance(cause, NotDeployed)
        tx.put(f"H{key}", queue, min(queue.due or until, until), queue.wants_code)
        self._count(held.size)

    def release(self, key: str) -> None:
        """Applies, in order, what was held for a key whose run has now started."""
        if not self._empty and (queue := self._tx.get(f"H{key}", _Queue)) is not None:
            queue.retry_below = queue.next
            self._advance(key, queue, 0)

    def recover(self, record_key: str) -> None:
        self.release(record_key[1:])

    def wake(self, record_key: str) -> None:
        queue = self._tx.get(record_key, _Queue)
        assert queue is not None
        self._advance(record_key[1:], queue, queue.due)

    def _advance(self, key: str, queue: _Queue, expired: int) -> None:
        tx = self._tx
        size = 0
        while queue.first < queue.next:
            held = tx.get(f"h{queue.first}:{key}", _Held)
            assert held is not None
            retry = queue.first < queue.retry_below
            if size > _BATCH_BYTES or not (retry or held.until <= expired):
                tx.put(f"H{key}", queue, tx.now if retry else held.until, queue.wants_code)
                break
            record = Released(held.topic, held.partition, held.offset, held.key, held.value, held.headers, held.until)
            if retry:
                tx.send(record)
            else:
                tx.dead_letter(record, held.cause)
            tx.delete(f"h{queue.first}:{key}")
            queue.first += 1
            size += held.size
        else:
            tx.delete(f"H{key}")
        self._count(-size)

    def _total(self) -> _Total:
        return self._tx.get(_TOTAL, _Total) or _Total()

    def _count(self, size: int) -> None:
        total = self._total()
        total.size += size
        self._tx.put(_TOTAL, total)
        self._empty = False
