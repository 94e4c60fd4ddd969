"""The Kafka log in tests, and the plain clients that play everyone else on the cluster."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic
from support.logs import PATIENCE, until

from sagastream.schemas.settings import Settings
from sagastream.state.store import Changes
from sagastream.topics.kafka.log import KafkaLog
from sagastream.topics.log import Layout

STATE = b"\x90"  # the smallest stored record


def kafka_log(address, app, state, **settings):
    """A setting given as None is left at its default."""
    settings = Settings.load(**{"url": f"kafka://{address}", "partitions": 2, "state": str(state), **settings})
    return KafkaLog(Layout(app, settings, ["default"]))


def put(*keys, state=STATE):
    return Changes(dict.fromkeys(keys, state), {})


def keys_of(store):
    return [key for key, _ in store.scan(b"\x20", b"\xff")]


class Pod:
    """Drives a lease, and keeps what it was given."""

    def __init__(self, log):
        self.log = log
        self.lease = log.lease()
        self.stores, self.records, self.lost = {}, [], []
        self.members = set()

    def poll(self, limit=1_000):
        poll = self.lease.poll(0.02, limit, alert=False)
        for partition in poll.lost:
            self.lost.append(partition)
            del self.stores[partition]
            self.records = [record for record in self.records if record.partition != partition]
        self.stores.update(poll.gained)
        if poll.gained:
            self.members = set(poll.members)
        assert {record.partition for record in poll.records} <= self.stores.keys()
        self.records += poll.records
        return poll

    def until(self, condition):
        until(lambda: self.poll() and condition())
        return self

    def ready(self):
        return self.until(lambda: len(self.stores) == self.log.partitions)

    def take(self, count):
        """The values of the records polled since the last `take`, once there are `count`."""
        self.until(lambda: len(self.records) >= count)
        records, self.records = self.records, []
        return [record.value for record in records]

    def begin(self, partition):
        """Opens a transaction on a partition that has only been claimed, and waits until the broker has its record."""
        assert self.lease.begin(partition)
        until(lambda: self.log.ends(["changelog"])["changelog", partition] > 2)

    def close(self):
        if self.lease is not None:
            self.lease.close()
            self.lease = None


class Site(contextlib.ExitStack):
    """One app on one cluster. Whatever it opens ends with it."""

    def __init__(self, address, app, folder):
        super().__init__()
        self.address, self.app, self.folder = address, app, folder
        self.admin = AdminClient({"bootstrap.servers": address, "log_level": 0})

    def log(self, disk="disk", **settings):
        return self.enter_context(contextlib.closing(kafka_log(self.address, self.app, self.folder / disk, **settings)))

    def pod(self, disk="disk", **settings):
        return self.enter_context(contextlib.closing(Pod(self.log(disk, **settings))))

    def process(self, script, disk="disk", **settings):
        """Runs `script` with a `log` in a process of its own."""
        arguments = f"{self.address!r}, {self.app!r}, {str(self.folder / disk)!r}, **{settings!r}"
        program = f"from support.kafka import *\nlog = kafka_log({arguments})\n{textwrap.dedent(script)}"
        process = subprocess.Popen(
            [sys.executable, "-u", "-c", program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "PYTHONPATH": str(Path(__file__).parent.parent)},
        )
        self.enter_context(process)
        self.callback(process.send_signal, signal.SIGKILL)
        return process

    def name(self, topic):
        return f"{self.app}.{topic}"

    def producer(self, **properties):
        return Producer({"bootstrap.servers": self.address, "log_level": 0, **properties})

    def open_transaction(self, topic, key, value, partition=0):
        """A producer whose record has reached the broker, and whose transaction is still open."""
        producer = self.producer(
            **{"transactional.id": f"other-{os.urandom(8).hex()}", "transaction.timeout.ms": 200_000}
        )
        producer.list_topics(self.name(topic))
        producer.init_transactions(PATIENCE)
        producer.begin_transaction()
        producer.produce(self.name(topic), value, key, partition)
        assert producer.flush(PATIENCE) == 0
        return producer

    def topics(self):
        return {name for name in self.admin.list_topics(timeout=PATIENCE).topics if name.startswith(self.name(""))}

    def create(self, topic, partitions, config=None):
        self.admin.create_topics([NewTopic(self.name(topic), partitions, 1, config=config or {})])[
            self.name(topic)
        ].result()
        until(lambda: self.name(topic) in self.topics())

    def delete_topics(self, *topics):
        """These, or else all."""
        doomed = set(map(self.name, topics)) or self.topics()
        for answer in self.admin.delete_topics(list(doomed)).values():
            answer.result()
        until(lambda: not doomed & self.topics())

    def settings(self, topic):
        [answer] = self.admin.describe_configs([ConfigResource("topic", self.name(topic))]).values()
        return {name: entry.value for name, entry in answer.result().items()}

    def configure(self, topic, settings):
        entries = [ConfigEntry(name, it, incremental_operation=AlterConfigOpType.SET) for name, it in settings.items()]
        resource = ConfigResource("topic", self.name(topic), incremental_configs=entries)
        self.admin.incremental_alter_configs([resource])[resource].result()
        until(lambda: settings.items() <= self.settings(topic).items())

    def delete_records(self, topic, below, partition=0):
        [answer] = self.admin.delete_records([TopicPartition(self.name(topic), partition, below)]).values()
        answer.result()

    def watermarks(self, topic, partition=0):
        with contextlib.closing(Consumer({"bootstrap.servers": self.address, "group.id": "none"})) as consumer:
            return consumer.get_watermark_offsets(TopicPartition(self.name(topic), partition), PATIENCE)

    def committed(self, topic, group="processors", partition=0):
        asked = ConsumerGroupTopicPartitions(self.name(group), [TopicPartition(self.name(topic), partition)])
        [answer] = self.admin.list_consumer_group_offsets([asked]).values()
        return answer.result().topic_partitions[0]

    def move_offset(self, topic, offset, group="processors", partition=0, note=""):
        place = TopicPartition(self.name(topic), partition, offset, note)
        moved = ConsumerGroupTopicPartitions(self.name(group), [place])
        [answer] = self.admin.alter_consumer_group_offsets([moved]).values()
        assert not answer.result().topic_partitions[0].error


def to(topic, value, partition=0):
    return topic, partition, b"k", value, None


class Interrupted(list):
    """Outputs that call `interruption` in the middle of the commit, when its changelog records have been sent."""

    def __init__(self, outputs, interruption):
        super().__init__(outputs)
        self._interruption = interruption

    def __iter__(self):
        yield from super().__iter__()
        interruption, self._interruption = self._interruption, lambda: None
        interruption()
