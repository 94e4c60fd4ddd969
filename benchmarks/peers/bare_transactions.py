"""Answers each input after four Kafka transactions in a row, and does nothing else. Arguments: BROKER APP.

A checkout needs four: one for its start and one for each action's outcome. For the input `bare` each has one record.
For `full` each writes to the topics that a pod must, and sends the consumer's offsets, which fence a former owner.
"""

import sys
import time

from confluent_kafka import Consumer, Producer, TopicPartition

from sagastream.topics.kafka.transactions import REGISTER_SECONDS

_STEP = ("changelog", "events")
_ENDS = (*_STEP, "projection.runs")
WRITES = {b"bare": [["changelog"]] * 3 + [["events"]], b"full": [_ENDS, _STEP, _STEP, _ENDS]}


def main(broker: str, app: str) -> None:
    common = {"bootstrap.servers": broker, "log_level": 0, "socket.nagle.disable": True}
    producer = Producer({**common, "transactional.id": app, "retry.backoff.ms": 1, "linger.ms": 0})
    producer.init_transactions()
    consumer = Consumer({**common, "group.id": app, "auto.offset.reset": "earliest", "enable.auto.commit": False})
    consumer.subscribe([f"{app}.intents"])
    while True:
        if (message := consumer.poll(1)) is None or message.error():
            continue
        kind = message.value() or b""
        position = TopicPartition(f"{app}.intents", message.partition() or 0, (message.offset() or 0) + 1)
        for number, topics in enumerate(WRITES[kind], 1):
            producer.begin_transaction()
            registered_at = time.monotonic() + REGISTER_SECONDS
            for topic in topics:
                producer.produce(f"{app}.{topic}", kind if number == 4 else b"step", message.key())
            if kind == b"full":
                producer.send_offsets_to_transaction([position], consumer.consumer_group_metadata())
                time.sleep(max(0, registered_at - time.monotonic()))
            producer.commit_transaction()


if __name__ == "__main__":
    main(*sys.argv[1:])
