"""A consumer that reads the partitions it is given, and knows exactly how far it has handed each out."""

import bisect
import contextlib
import time
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate, filterfalse

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from sagastream.schemas.errors import Halted, Unavailable
from sagastream.topics import names
from sagastream.topics.kafka.catalog import Catalog
from sagastream.topics.kafka.clients import check_lasting, connect, logger
from sagastream.topics.kafka.cluster import ATTEMPT_SECONDS
from sagastream.topics.log import Offsets, Place, Record

BATCH_BYTES = 16 << 20
_MOST_MESSAGES = 1_000_000  # that `consume` accepts
_OUT_OF_RANGE = (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE, KafkaError._LOG_TRUNCATION)
_UNREADABLE = (KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED, KafkaError._FATAL)


class Feed:
    def __init__(self, catalog: Catalog, *, may_skip: bool = False) -> None:
        self._prefix = catalog.full_name("")
        self._consumer = catalog.clients.fetcher(self._troubled, may_skip=may_skip)
        self._troubled_since: float | None = None
        self._short: dict[str | None, str] = {}  # by full name
        self._floors: Offsets = {}  # where each place started, or past the last record or end that it reached
        self._backlog: list[Message] = []  # consumed, but too much for the last batch
        # The consumer forgets a position some time after its place is removed, and reports the old one until then.
        self._stale: set[Place] = set()

    def add(self, starts: Offsets) -> None:
        self._short.update({self._prefix + topic: topic for topic, _ in starts})
        # Only the new ones, since each lookup waits for the fetch in flight.
        new = {topic for topic, _ in starts} - {topic for topic, _ in self._floors}
        connect(self._consumer, [self._prefix + topic for topic in new])
        self._floors.update(starts)
        self._consumer.incremental_assign([TopicPartition(self._prefix + t, p, at) for (t, p), at in starts.items()])

    def remove(self, places: Iterable[Place]) -> None:
        if gone := self._floors.keys() & places:
            self._consumer.incremental_unassign(self._partitions(gone))
            self._backlog = [message for message in self._backlog if self._place(message) not in gone]
            self._stale |= gone
            for place in gone:
                del self._floors[place]

    def clear(self) -> None:
        self.remove(self._floors)

    def take(self, timeout: float, limit: int, max_bytes: int = BATCH_BYTES) -> list[Message]:
        """Up to `limit` messages, and no more than the first that passes `max_bytes`."""
        messages = self._backlog or self._consume(timeout, min(limit, _MOST_MESSAGES))
        if len(messages) <= limit and sum(map(len, messages)) <= max_bytes:
            self._backlog = []
            return messages
        count = min(limit, bisect.bisect(list(accumulate(map(len, messages))), max_bytes) + 1)
        self._backlog = messages[count:]
        return messages[:count]

    def _consume(self, timeout: float, limit: int) -> list[Message]:
        try:
            messages = self._consumer.consume(limit, 0)
            # `consume` would wait out its timeout for a full batch.
            if not messages and timeout and (first := self._consumer.poll(timeout)) is not None:
                messages = [first, *self._consumer.consume(limit - 1, 0)]
        except KafkaException as error:
            raise Halted(f"the Kafka consumer failed: {error.args[0].str()}") from None
        if not messages:
            return messages
        if notices := list(filter(Message.error, messages)):
            messages = list(filterfalse(Message.error, messages))
        places = zip(map(Message.topic, messages), map(Message.partition, messages), strict=True)
        for last in dict(zip(places, messages, strict=True)).values():
            self._reach(self._place(last), (last.offset() or 0) + 1)
        for notice in notices:
            self._note(notice)
        return messages

    def _reach(self, place: Place, offset: int) -> None:
        """So that a position never moves back, whatever the consumer says: it gives -1001 for one that it lacks."""
        if place in self._floors:
            self._floors[place] = max(self._floors[place], offset)
            self._stale.discard(place)

    def _note(self, message: Message) -> None:
        error = message.error()
        assert error is not None
        where = f"{message.topic()} partition {message.partition()}"
        if error.code() == KafkaError._PARTITION_EOF:
            # Compaction can leave a partition ending in nothing that moves the consumer's own position.
            self._reach(self._place(message), message.offset() or 0)
        elif error.code() in _OUT_OF_RANGE:
            if (place := self._place(message)) in self._floors:
                raise passed_by_retention(where, self.positions([place])[place])
        elif error.code() in _UNREADABLE:
            raise Halted(f"can't read {where} at offset {message.offset()}: {error.str()}")
        elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:  # its group is never used
            check_lasting(error, f"read {message.topic()}")
            logger.warning("While reading %s: %s", where, error.str())

    def records(self, messages: Sequence[Message]) -> list[Record]:
        short, records = self._short, []
        for it in messages:
            try:
                headers = it.headers()
            except (SystemError, UnicodeDecodeError):  # a name that isn't UTF-8; a second call would crash
                headers = None
            records.append(Record(short[it.topic()], it.partition(), it.offset(), it.key(), it.value(), headers))  # type: ignore[arg-type]
        return records

    def positions(self, places: Collection[Place] | None = None) -> Offsets:
        """The offset below which everything has been taken, past transaction markers and aborted records."""
        places = self._floors if places is None else places
        if not places:
            return {}
        found = self._consumer.position(self._partitions(places))
        positions = {
            place: self._floors[place] if place in self._stale else max(self._floors[place], it.offset)
            for place, it in zip(places, found, strict=True)
        }
        for message in reversed(self._backlog):
            if (place := self._place(message)) in positions:
                positions[place] = message.offset() or 0
        return positions

    def _troubled(self, error: KafkaError) -> None:
        self._troubled_since = self._troubled_since or time.monotonic()

    def check_reachable(self, patience: float) -> None:
        """Raises if a connection failed `patience` seconds ago and there still is none. Silence alone says nothing."""
        if self._troubled_since is not None and time.monotonic() - self._troubled_since > patience:
            try:
                self._consumer.list_topics(self._prefix + names.INTENTS, ATTEMPT_SECONDS)
            except KafkaException as error:
                raise Unavailable(f"lost the connection to Kafka while reading: {error.args[0].str()}") from None
            self._troubled_since = None

    def lag(self) -> int:
        """As of the latest fetches."""
        lag = 0
        for place, position in self.positions().items():
            with contextlib.suppress(KafkaException):
                _, end = self._consumer.get_watermark_offsets(self._partitions([place])[0], cached=True)
                lag += max(0, end - position)
        return lag

    def close(self) -> None:
        self._consumer.close()

    def _partitions(self, places: Iterable[Place]) -> list[TopicPartition]:
        return [TopicPartition(self._prefix + topic, partition) for topic, partition in places]

    def _place(self, message: Message) -> Place:
        return self._short[message.topic()], message.partition() or 0


def passed_by_retention(where: str, offset: int) -> Halted:
    return Halted(
        f"{where} no longer has offset {offset}, which is the next to read: records were deleted before they were "
        "read, by retention or by hand, or the topic was truncated or re-created. Nothing was skipped. "
        "docs/kafka.md says how to go on without them."
    )
