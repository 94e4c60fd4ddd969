"""A Kafka broker as the harness sees it: an app's topics, its group, and what it cost the broker."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, ConsumerGroupState, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from benchmarks.processes import PATIENCE_SECONDS, Failed, cpu_seconds

PARTITIONS = 12  # our default, and so the peers' too


class Broker:
    """`pid` and `data` are known only for a broker that the harness started."""

    def __init__(self, address: str, pid: int | None = None, data: Path | None = None) -> None:
        self.address = address
        self.config: dict[str, Any] = {"bootstrap.servers": address, "log_level": 0, "socket.nagle.disable": True}
        self._pid = pid
        self._data = data
        self._admin = AdminClient(self.config)

    def topics(self, app: str) -> list[str]:
        """Those that a peer makes for itself have the app's name in the middle."""
        return [name for name in self._admin.list_topics(timeout=PATIENCE_SECONDS).topics if app in name]

    def create(self, app: str, names: Iterable[str]) -> None:
        for created in self._admin.create_topics([NewTopic(f"{app}.{name}", PARTITIONS, 1) for name in names]).values():
            created.result()

    @contextlib.contextmanager
    def clearing(self, app: str) -> Iterator[None]:
        """Deletes the app's topics afterwards, so that compacting them slows no later measurement."""
        try:
            yield
        finally:
            if topics := self.topics(app):
                for deleted in self._admin.delete_topics(topics).values():
                    deleted.result()

    def members(self, group: str) -> int:
        """How many hold partitions; 0 during a rebalance."""
        found = self._admin.describe_consumer_groups([group])[group]
        if found.exception() is not None or found.result().state != ConsumerGroupState.STABLE:
            return 0
        return sum(bool(member.assignment.topic_partitions) for member in found.result().members)

    def reader(self, topic: str, offset: int, *, ends: bool = False) -> Consumer:
        """Reads committed records only. With `ends`, each partition's end arrives as an error."""
        tuning = {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100, "enable.partition.eof": ends}
        reading = {"group.id": "bench-load", "enable.auto.commit": False, "isolation.level": "read_committed"}
        consumer = Consumer({**self.config, **reading, **tuning})
        consumer.list_topics(topic, PATIENCE_SECONDS)
        consumer.assign([TopicPartition(topic, partition, offset) for partition in range(PARTITIONS)])
        return consumer

    def values(self, topic: str) -> Iterator[bytes]:
        """All that is committed so far, in order for each key. A tombstone is empty."""
        unfinished = set(range(PARTITIONS))
        with contextlib.closing(self.reader(topic, OFFSET_BEGINNING, ends=True)) as consumer:
            while unfinished:
                if (first := consumer.poll(PATIENCE_SECONDS)) is None:
                    raise Failed(f"{topic} can't be read to its end")
                for message in (first, *consumer.consume(5_000, 0)):
                    if (error := message.error()) is None:
                        yield message.value() or b""
                    elif error.code() == KafkaError._PARTITION_EOF:
                        unfinished.discard(message.partition() or 0)
                    else:
                        raise KafkaException(error)

    def usage(self, app: str) -> dict[str, float]:
        """The broker's CPU so far, and the size of the app's topics with Kafka's own offsets and transactions."""
        if self._pid is None or self._data is None:
            return {}
        logs = [log for prefix in (f"{app}.", "__") for log in self._data.glob(f"{prefix}*/*.log")]
        return {"broker_cpu_us": cpu_seconds(self._pid) * 1e6, "kafka_bytes": sum(log.stat().st_size for log in logs)}
