"""Answers each input after four Kafka transactions in a row, and does nothing else. Arguments: BROKER APP.

A checkout needs four: one for its start and one for each action's outcome. The input `fenced` makes each also send
the consumer's offsets, as a processor must if a former owner of the partition is never to commit.
"""

import sys

from confluent_kafka import Consumer, Producer, TopicPartition


def main(broker: str, app: str) -> None:
    common = {"bootstrap.servers": broker, "log_level": 0, "socket.nagle.disable": True}
    producer = Producer({**common, "transactional.id": app, "retry.backoff.ms": 1, "linger.ms": 0})
    producer.init_transactions()
    consumer = Consumer({**common, "group.id": app, "auto.offset.reset": "earliest", "enable.auto.commit": False})
    consumer.subscribe([f"{app}.intents"])
    while True:
        if (message := consumer.poll(1)) is None or message.error():
            continue
        position = TopicPartition(f"{app}.intents", message.partition() or 0, (message.offset() or 0) + 1)
        for topic in ("changelog", "changelog", "changelog", "events"):
            producer.begin_transaction()
            producer.produce(f"{app}.{topic}", message.value(), message.key())
            if message.value() == b"fenced":
                producer.send_offsets_to_transaction([position], consumer.consumer_group_metadata())
            producer.commit_transaction()


if __name__ == "__main__":
    main(*sys.argv[1:])
