"""Membership of a consumer group. It fetches nothing, so records flow only once their owner is ready for them."""

from collections.abc import Callable, Collection, Mapping

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from sagastream.schemas.errors import Halted
from sagastream.topics.kafka.catalog import Catalog
from sagastream.topics.kafka.clients import check_lasting, logger
from sagastream.topics.kafka.cluster import Committed
from sagastream.topics.log import Place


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
        """The callbacks run inside `poll` and `close`. A revoke is always of everything."""
        self.places: list[Place] | None = None  # None during a rebalance
        self.generation: object = None  # what a transaction shows to prove that `places` are still ours
        self._prefix = catalog.full_name("")
        self._name = catalog.full_name(name)
        self._on_assign = on_assign
        self._on_revoke = on_revoke
        self._consumer = catalog.clients.member(self._name, client_id)
        # Kafka expires a live group's offsets for topics that it doesn't subscribe to.
        subscription = [self._prefix + topic for topic in topics]
        self._consumer.subscribe(subscription, on_assign=self._assigned, on_revoke=self._revoked)

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self.places = [(it.topic.removeprefix(self._prefix), it.partition) for it in partitions]
        self.generation = consumer.consumer_group_metadata()
        consumer.assign([])
        self._on_assign()

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self.places = None
        self._on_revoke()

    def poll(self) -> None:
        try:
            messages = self._consumer.consume(100, 0)
        except KafkaException as error:
            raise Halted(f"the member of {self._name} failed: {error.args[0].str()}") from None
        for message in messages:
            if problem := message.error():
                check_lasting(problem, f"join the group {self._name}")
                if problem.code() == KafkaError._FATAL:
                    raise Halted(f"the member of {self._name} failed: {problem.str()}")
                logger.warning("In the group %s: %s", self._name, problem.str())

    def commit(self, offsets: Mapping[Place, Committed], *, wait: bool) -> bool:
        """Outside any transaction. With `wait`, says whether all were committed."""
        if not offsets:
            return True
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
        self._consumer.close()
