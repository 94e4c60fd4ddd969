"""Membership of a consumer group. It fetches nothing, so records flow only once their owner is ready for them."""

import contextlib
import time
from collections.abc import Callable, Collection, Mapping

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from sagastream.schemas.errors import Halted
from sagastream.topics.kafka.catalog import Catalog
from sagastream.topics.kafka.clients import check_lasting, logger
from sagastream.topics.kafka.cluster import Committed
from sagastream.topics.log import Place
from sagastream.topics.names import CHANGELOG

_Callback = Callable[[Consumer, list[TopicPartition]], None]

_ALARMING = (KafkaError._ALL_BROKERS_DOWN, KafkaError._AUTHENTICATION, KafkaError._SSL)
_WARN_EVERY_SECONDS = 30


class Group:
    def __init__(
        self,
        catalog: Catalog,
        name: str,
        client_id: str,
        topics: Collection[str],
        *,
        on_assign: Callable[[], None],
        on_revoke: Callable[[], None],
    ) -> None:
        """The callbacks run inside `poll`. A revoke is always of everything."""
        self.name = client_id  # as `Cluster.members` gives it
        self.places: list[Place] | None = None  # None during a rebalance
        self.generation: object = None  # what a transaction shows to prove that `places` are still ours
        self._prefix = catalog.full_name("")
        self._name = catalog.full_name(name)
        self._on_assign = on_assign
        self._on_revoke = on_revoke
        self._member = self._handed_over = self._closing = False
        self._failure: BaseException | None = None
        self._next_warning = 0.0
        self._consumer = catalog.clients.member(self._name, client_id, self._troubled)
        # Kafka expires a live group's offsets for topics that it doesn't subscribe to.
        self._subscribe(topics)

    def _subscribe(self, topics: Collection[str]) -> None:
        self._consumer.subscribe(
            [self._prefix + topic for topic in topics],
            on_assign=self._guarded(self._assigned),
            on_revoke=self._guarded(self._revoked),
            on_lost=self._guarded(self._expelled),
        )

    def _guarded(self, callback: _Callback) -> _Callback:
        """The client garbles an exception that leaves a callback, and calls them while it is too closed to use."""

        def guarded(consumer: Consumer, partitions: list[TopicPartition]) -> None:
            try:
                if not self._closing:
                    callback(consumer, partitions)
            except BaseException as error:
                self._failure = error

        return guarded

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self.generation = consumer.consumer_group_metadata()
        self._member = True
        consumer.assign([])
        if not self._handed_over:
            self.places = [(it.topic.removeprefix(self._prefix), it.partition) for it in partitions]
            self._on_assign()

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if not self._handed_over:
            self.places = None
            self._on_revoke()

    def _expelled(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        logger.warning("Dropped out of the group %s, after an outage or a long pause. Joining again", self._name)
        self._member = False
        self._revoked(consumer, partitions)

    def _troubled(self, error: KafkaError) -> None:
        if error.code() in _ALARMING and time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + _WARN_EVERY_SECONDS
            logger.warning("Can't reach Kafka; still trying: %s", error.str())

    def poll(self) -> None:
        try:
            messages = self._consumer.consume(100, 0)
        except KafkaException as error:
            raise Halted(f"the member of {self._name} failed: {error.args[0].str()}") from None
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure
        for message in messages:
            if problem := message.error():
                check_lasting(problem, f"join the group {self._name}")
                if problem.code() == KafkaError._FATAL:
                    raise Halted(f"the member of {self._name} failed: {problem.str()}")
                logger.warning("In the group %s: %s", self._name, problem.str())

    def hand_over(self) -> None:
        """Gives up every place for good, with a last call of `on_revoke`, and stays a member. Go on polling."""
        if not self._handed_over:
            self._handed_over, self.places = True, []
            self._on_revoke()
            self._subscribe([CHANGELOG])  # a member must subscribe to something, and no group works on this topic

    def commit(self, offsets: Mapping[Place, Committed], *, wait: bool) -> bool:
        """Outside any transaction. With `wait`, says whether all were committed."""
        if not offsets or not self._member:
            return False
        partitions = [TopicPartition(self._prefix + t, p, it.offset, it.note) for (t, p), it in offsets.items()]
        try:
            if wait:
                return not any(it.error for it in self._consumer.commit(offsets=partitions, asynchronous=False))
            self._consumer.commit(offsets=partitions, asynchronous=True)
        except KafkaException as error:
            check_lasting(error.args[0], f"commit offsets for {self._name}")
            return False
        return True

    def close(self) -> None:
        """librdkafka can hang for good, with the interpreter's lock held, if it closes while a callback is due."""
        self._closing = True
        with contextlib.suppress(KafkaException):
            self._consumer.consume(100, 0)
            self._consumer.unsubscribe()
            self._consumer.consume(100, 0)
        self._consumer.close()
