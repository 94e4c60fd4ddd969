"""Outputs become Kafka records here, for transactions and plain appends alike."""

import threading
from collections.abc import Callable, Iterable, Sequence

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from sagastream.schemas.errors import Failure, LimitExceeded, Unavailable
from sagastream.schemas.settings import PREFIX
from sagastream.topics.dead_letters import dead_letter
from sagastream.topics.kafka import plan
from sagastream.topics.kafka.catalog import Catalog
from sagastream.topics.kafka.clients import check_lasting
from sagastream.topics.log import Output, Record

OnDelivery = Callable[[KafkaError | None, Message], None]

_EXCERPT_BYTES = 4_096
_HEADER_FRAME_BYTES = 10


class Destinations(dict[str, str]):
    """The full name of each topic, which is created when it is first looked up."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def __missing__(self, name: str) -> str:
        self._catalog.topic(name)
        return self.setdefault(name, self._catalog.full_name(name))


def produce(
    producer: Producer, topics: Destinations, outputs: Iterable[Output], on_delivery: OnDelivery | None = None
) -> list[Record]:
    """Queues the outputs, and returns those that are too large for any topic."""
    send, too_large = producer.produce, []
    for topic, partition, key, value, headers in outputs:
        try:
            # By position, since the client parses keywords slowly. BY_KEY is also its own value for "no partition".
            send(topics[topic], value, key, partition, on_delivery, None, 0, headers)  # type: ignore[arg-type]
        except KafkaException as error:
            if error.args[0].code() != KafkaError.MSG_SIZE_TOO_LARGE:
                raise
            too_large.append(Record(topic, partition, -1, key, value, headers))
    return too_large


def size_of(record: Record) -> int:
    headers = sum(len(name.encode()) + len(value) + _HEADER_FRAME_BYTES for name, value in record.headers or ())
    return len(record.key or b"") + len(record.value or b"") + headers


def over_limit(record: Record, limit: int) -> LimitExceeded:
    return LimitExceeded(
        f"bytes in a record of {record.topic}: {size_of(record)} is over the limit of {limit}, "
        f"which follows from {PREFIX}MAX_PAYLOAD_BYTES"
    )


def excerpt_letter(app: str, record: Record, limit: int, now: int) -> Output:
    """The dead letter of a record that no topic can hold. Its value is cut, so it can never be replayed."""
    value = b"excerpt: " + (record.value or b"")[:_EXCERPT_BYTES]
    excerpt = Record(record.topic, record.partition, record.offset, record.key and record.key[:_EXCERPT_BYTES], value)
    return dead_letter(app, excerpt, Failure.of(over_limit(record, limit)), now)


class Appender:
    """Writes outside any transaction. Threads that append at once share requests to the broker."""

    def __init__(self, catalog: Catalog) -> None:
        self._clients = catalog.clients
        self._limit = plan.record_bytes(catalog.settings)
        self._topics = Destinations(catalog)
        self._producer: Producer | None = None
        self._turn = threading.Condition()
        self._polling = False

    def append(self, outputs: Sequence[Output]) -> None:
        with self._turn:
            producer = self._producer = self._producer or self._clients.appender()
        reports: list[KafkaError | None] = []
        try:
            if too_large := produce(producer, self._topics, outputs, lambda error, _: reports.append(error)):
                raise over_limit(too_large[0], self._limit)
            while len(reports) < len(outputs):
                self._serve_reports(producer, lambda: len(reports) == len(outputs))
        except KafkaException as exception:
            reports.append(exception.args[0])
        if error := next(filter(None, reports), None):
            # An idempotent producer can fail for good, and a new one is cheap beside a failed write.
            self._producer = None
            check_lasting(error, "take a record")
            raise Unavailable(
                f"Kafka at {self._clients.servers} didn't confirm a write: {error.str()}. It may still have been made."
            )

    def _serve_reports(self, producer: Producer, done: Callable[[], bool]) -> None:
        """One thread polls for all, since one that polled beside it could sleep through its own report."""
        with self._turn:
            self._turn.wait_for(lambda: done() or not self._polling)
            if done():
                return
            self._polling = True
        try:
            producer.poll(0.1)
        finally:
            with self._turn:
                self._polling = False
                self._turn.notify_all()

    def close(self) -> None:
        self._producer = None
