"""A pod's transactional producer."""

import contextlib
import time
from collections.abc import Mapping, Sequence

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition

from sagastream.schemas.durations import wall_clock
from sagastream.schemas.errors import Halted, Unavailable
from sagastream.state.store import Rows
from sagastream.topics.kafka import plan
from sagastream.topics.kafka.catalog import Catalog
from sagastream.topics.kafka.changelog import frame
from sagastream.topics.kafka.clients import check_lasting, connect, logger
from sagastream.topics.kafka.cluster import Committed
from sagastream.topics.kafka.outputs import Destinations, excerpt_letter, produce
from sagastream.topics.kafka.waiting import Deputy, Errand
from sagastream.topics.log import Aborted, Output, Place
from sagastream.topics.names import CHANGELOG

_LONGEST_TIMEOUT = 120_000
_READY_SECONDS = 1.0
# Records go first, so that registering their partitions overlaps with sending the offsets. But while the broker is
# still finishing the previous transaction, librdkafka retries that after a fixed 20 ms, and the offsets after 1 ms.
# So where commits are seen to pay that price often, the offsets go first for a while. And unless they seldom do, a
# transaction that follows another closely isn't begun early.
_REGISTER_RETRY_SECONDS = 0.02
_OFTEN, _SELDOM, _CAUTIOUS_COMMITS = 8, 40, 50
# librdkafka registers them from a timer of 1 ms, but sleeps for whole milliseconds after each thing that it is asked.
# A commit that is asked for just before the timer is due would delay it by another; one just after makes it fire.
REGISTER_SECONDS = 0.00103


class Transactions:
    def __init__(self, catalog: Catalog, topics: Sequence[str], transactional_id: str) -> None:
        self.id = transactional_id
        self.timeout = catalog.settings.transaction_timeout
        self._catalog = catalog
        self._deputy = Deputy()
        self._ended = 0.0
        self._cautious_commits = 0
        self._prompt_commits = _SELDOM  # since the last that paid for a retry
        self._registered_at: float | None = None  # of a transaction that `begin` has opened
        self._topics = Destinations(catalog)
        self._expected = [self._topics[name] for name in topics]
        self._producer = Errand(self._open)

    def _open(self) -> Producer:
        """A new producer under the same id, which settles whatever the last one left open."""
        producer = self._catalog.clients.transactor(self.id, self.timeout)
        connect(producer, self._expected)
        try:
            producer.init_transactions(self.timeout / 1000)
        except KafkaException as error:
            check_lasting(error.args[0], f"start transactions as {self.id}")
            raise Unavailable(f"can't start transactions on Kafka: {error.args[0].str()}") from None
        return producer

    def ready(self) -> bool:
        producer = self._producer.result()
        if producer is not None:
            with contextlib.suppress(KafkaException):  # the next commit fails with the same error
                producer.poll(0)  # its log lines queue up until they are served
        return producer is not None

    def begin(self, partition: int, key: bytes, state: bytes) -> bool:
        """Opens the next transaction with one changelog record, so that the client's timer runs while the pod works."""
        close_behind = time.monotonic() - self._ended < _REGISTER_RETRY_SECONDS
        producer = self._producer.result()
        if producer is None or (close_behind and self._prompt_commits < _SELDOM):
            return False
        with contextlib.suppress(KafkaException):  # the commit fails with the same error
            producer.begin_transaction()
            self._registered_at = time.monotonic() + REGISTER_SECONDS
            producer.produce(self._topics[CHANGELOG], frame(state), key, partition)
        return self._registered_at is not None

    def commit(
        self,
        outputs: Sequence[Output],
        records: Mapping[int, Rows],
        offsets: Mapping[Place, Committed],
        generation: object,
    ) -> dict[int, int]:
        """Gives the changelog offset of each partition's last record, if Kafka said. After `Aborted`, call `replace`.

        A write that was retried may be acknowledged without its offset, or with one that is too low.
        """
        patience = _READY_SECONDS
        if self._registered_at is not None and time.monotonic() - self._registered_at > self.timeout / 4000:
            self.abandon()  # a slow turn has used up time that the commit may need
            patience = self.timeout / 1000
        producer = self._producer.result(patience)
        if producer is None:
            raise Aborted("Kafka is unavailable")
        began = time.monotonic()
        deadline = began + self.timeout / 1000
        close_behind = began - self._ended < _REGISTER_RETRY_SECONDS
        offsets_first = close_behind and self._cautious_commits > 0
        last: dict[int, int] = {}
        try:
            registered_at, self._registered_at = self._registered_at, None
            if registered_at is None:
                producer.begin_transaction()
            if offsets_first:
                self._send_offsets(producer, offsets, generation, deadline)
            registered_at = registered_at or time.monotonic() + REGISTER_SECONDS
            self._write_changelog(producer, records, last)
            self._write_outputs(producer, outputs)
            if not offsets_first:
                self._send_offsets(producer, offsets, generation, deadline)
            if (early := registered_at - time.monotonic()) > 0:
                time.sleep(early)
            producer.commit_transaction(_until(deadline))
        except KafkaException as error:
            check_lasting(error.args[0], "commit a transaction")
            raise Aborted(error.args[0].str()) from None
        except Unavailable as error:
            raise Aborted(str(error)) from None
        self._ended = time.monotonic()
        if offsets_first:
            self._cautious_commits -= 1
        elif close_behind and self._ended - began > _REGISTER_RETRY_SECONDS:
            self._cautious_commits = _CAUTIOUS_COMMITS if self._prompt_commits < _OFTEN else 0
            self._prompt_commits = 0
        elif close_behind:
            self._prompt_commits += 1
        return last

    def _send_offsets(
        self, producer: Producer, offsets: Mapping[Place, Committed], generation: object, deadline: float
    ) -> None:
        if offsets:
            sent = [TopicPartition(self._topics[t], p, *it) for (t, p), it in offsets.items()]
            seconds = _until(deadline)
            # librdkafka ignores the timeout, and waits for ever if the group's coordinator has left the cluster.
            self._deputy.call(lambda: producer.send_offsets_to_transaction(sent, generation, seconds), seconds)

    def _write_changelog(self, producer: Producer, records: Mapping[int, Rows], last: dict[int, int]) -> None:
        def delivered(error: KafkaError | None, message: Message) -> None:
            if error is None and (offset := message.offset()) is not None and offset >= 0:
                last[message.partition() or 0] = offset

        send, topic = producer.produce, self._topics[CHANGELOG]
        for partition, rows in records.items():
            *most, (last_key, last_state) = rows.items()
            try:
                for key, state in most:
                    send(topic, None if state is None else frame(state), key, partition)
                send(topic, None if last_state is None else frame(last_state), last_key, partition, delivered)
            except KafkaException as error:
                if error.args[0].code() != KafkaError.MSG_SIZE_TOO_LARGE:
                    raise
                key, state = max(rows.items(), key=lambda row: len(row[1] or b""))
                raise Halted(
                    f"the state of {key!r} is {len(state or b'')} bytes, over the changelog's limit of "
                    f"{plan.record_bytes(self._catalog.settings)}. Raise SAGASTREAM_MAX_PAYLOAD_BYTES, and the "
                    "topics' max.message.bytes to what `sagastream topics` then prints."
                ) from None

    def _write_outputs(self, producer: Producer, outputs: Sequence[Output]) -> None:
        limit = plan.record_bytes(self._catalog.settings)
        for record in produce(producer, self._topics, outputs):
            logger.error("A record for %s is too large to write; see the dead letters", record.topic)
            produce(producer, self._topics, [excerpt_letter(self._catalog.app, record, limit, wall_clock())])

    def replace(self, *, more_time: bool) -> None:
        """After any failure. An old producer's late commit could otherwise land on its next transaction."""
        usual = self._catalog.settings.transaction_timeout
        if self._producer.result() is not None:
            self.timeout = max(usual, min(2 * self.timeout, _LONGEST_TIMEOUT)) if more_time else usual
            self.abandon()

    def abandon(self) -> None:
        """Gives up the open transaction, without waiting: the next producer's start aborts it."""
        self._registered_at = None
        if (producer := self._producer.result()) is not None:
            producer.purge(blocking=False)
            self._producer = Errand(self._open)

    def close(self) -> None:
        self._deputy.close()
        self._producer.cancel()
        del self._producer


def _until(deadline: float) -> float:
    left = deadline - time.monotonic()
    if left < 0.001:  # the broker may be aborting it already
        raise Aborted("it took longer than its timeout")
    return left
