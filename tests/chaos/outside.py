"""An app as another service sees it: JSON in and events out, through plain Kafka clients."""

import contextlib
import json
import time
from collections import Counter

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition

from sagastream.schemas.events import decode_event
from sagastream.schemas.runs import FINAL_STATUSES

PATIENCE = 120
FINAL_EVENTS = {f"run.{status}" for status in FINAL_STATUSES}


class Sender:
    """With librdkafka's own partitioner, CRC32, unless `partitioner` names another."""

    def __init__(self, address, app, **properties):
        self.acknowledged_at = {}  # by key, for its latest message
        self._app = app
        config = {"bootstrap.servers": address, "enable.idempotence": True, "log_level": 0}
        self._producer = Producer(config | properties)

    def send(self, topic, key, **message):
        self._producer.produce(f"{self._app}.{topic}", json.dumps(message), key, on_delivery=self._delivered)
        self.poll()

    def start(self, workflow, run_id, **args):
        self.send("intents", run_id, type="start", workflow=workflow, run_id=run_id, args=args)

    def signal(self, run_id, name, payload):
        self.send("signals", run_id, type="signal", run_id=run_id, name=name, payload=payload)

    def cancel(self, run_id, *, compensate=False):
        self.send("intents", run_id, type="cancel", run_id=run_id, compensate=compensate)

    def intent(self, action, key, **fields):
        self.send("intents", key, type="intent", action=action, input=fields)

    def _delivered(self, error, message):
        assert error is None, error
        self.acknowledged_at[message.key().decode()] = time.time()

    def poll(self):
        self._producer.poll(0)

    def flush(self):
        assert self._producer.flush(PATIENCE) == 0


class Tail:
    """The committed records of a topic, from its beginning."""

    def __init__(self, address, topic):
        config = {"bootstrap.servers": address, "group.id": topic, "enable.auto.commit": False, "log_level": 0}
        config |= {"isolation.level": "read_committed", "enable.partition.eof": True}
        # A slow reader would count against the pods in the times that are reported.
        config |= {"fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 10, "reconnect.backoff.max.ms": 500}
        self._consumer = Consumer(config)
        found = self._consumer.list_topics(topic, PATIENCE).topics[topic]
        assert found.partitions, found.error
        self._partitions = [TopicPartition(topic, number, OFFSET_BEGINNING) for number in found.partitions]
        self._consumer.assign(self._partitions)
        self._reached = Counter()

    def take(self):
        records = []
        for message in self._consumer.consume(10_000, 0.05):
            if message.error() is None:
                records.append(message)
            elif message.error().code() == KafkaError._PARTITION_EOF:
                self._reached[message.partition()] = message.offset()
        return records

    def rest(self):
        """All that had been committed before the call."""
        ends = {it.partition: self._consumer.get_watermark_offsets(it, PATIENCE)[1] for it in self._partitions}
        deadline = time.monotonic() + PATIENCE
        while any(self._reached[partition] < end for partition, end in ends.items()):
            assert time.monotonic() < deadline, f"reached only {self._reached} of {ends}"
            yield from self.take()

    def close(self):
        self._consumer.close()


def dead_letters(address, app):
    with contextlib.closing(Tail(address, f"{app}.dead-letters")) as tail:
        return [(dict(letter.headers())["cause"], letter.value()[:200]) for letter in tail.rest()]


class Events:
    """Follows the `events` topic. Each key's events must be numbered 1, 2, 3, and a run must end once."""

    def __init__(self, address, app, on_event):
        self.count = self.rejections = 0
        self.seq = Counter()  # by stream and key; a run has no stream
        self.started_at, self.endings = {}, {}
        self.blocked = set()  # at any time
        self.flaws = []
        self._on_event = on_event
        self._tail = Tail(address, f"{app}.events")

    def until(self, condition, seconds=PATIENCE):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, f"it didn't come about in {seconds} s; {len(self.endings)} runs ended"
            self._note(self._tail.take())

    def started(self, run_ids):
        self.until(lambda: all(self.seq[None, run_id] for run_id in run_ids))

    def ended(self, run_ids):
        """The final event of each."""
        self.until(lambda: all(run_id in self.endings for run_id in run_ids))
        return [self.endings[run_id] for run_id in run_ids]

    def catch_up(self):
        self._note(self._tail.rest())

    def _note(self, records):
        for record in records:
            event = decode_event(record.value())
            self.count += 1
            if event.type == "intent.rejected":  # it changes nothing, so it has no number
                self.rejections += 1
                continue
            if event.seq != (last := self.seq[event.stream, event.key]) + 1:
                self.flaws.append(f"{event} follows event {last} of its key")
            self.seq[event.stream, event.key] = event.seq
            if event.type == "run.started":
                self.started_at[event.key] = event.ts / 1000
            if event.type == "run.blocked":
                self.blocked.add(event.key)
            if event.type in FINAL_EVENTS and self.endings.setdefault(event.key, event) is not event:
                self.flaws.append(f"{event} is a second ending")
            self._on_event(event)

    def close(self):
        self._tail.close()
