"""The load on Kafka, for us and the peers alike. It shares their cores, so while timing it parses nothing."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Self

from confluent_kafka import OFFSET_BEGINNING, Message, Producer

from benchmarks.broker import Broker
from benchmarks.processes import PATIENCE_SECONDS, Failed

Record = tuple[bytes, bytes]  # key and value
_TURN = 50


def of_type(*types: str) -> list[bytes]:
    """What marks an event of these types in its raw JSON."""
    return [f'"type":"{each}"'.encode() for each in types]


class Traffic:
    """Writes to an app's topics and follows one of them. `check` raises if a server has died."""

    def __init__(self, broker: Broker, app: str, check: Callable[[], None], follows: str = "events") -> None:
        self._app = app
        self._check = check
        self._consumer = broker.reader(f"{app}.{follows}", OFFSET_BEGINNING)
        unbounded = {"queue.buffering.max.messages": 0, "delivery.report.only.error": True}
        self._producer = Producer({**broker.config, **unbounded, "partitioner": "murmur2_random"})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._consumer.close()

    def send(self, records: Iterable[Record], to: str = "intents") -> None:
        topic, produce = f"{self._app}.{to}", self._producer.produce
        for key, value in records:
            produce(topic, value, key)
        if unsent := self._producer.flush(PATIENCE_SECONDS):
            raise Failed(f"{unsent} records never reached {topic}")

    def receive(self, marks: Sequence[bytes], count: int) -> None:
        """Returns once the marks have come `count` times."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while count > 0:
            if (first := self._consumer.poll(0.5)) is None:
                self._check()
                if time.monotonic() > deadline:
                    raise Failed(f"{count} of {b' or '.join(marks).decode()} never came")
                continue
            batch = b"".join(filter(None, map(Message.value, (first, *self._consumer.consume(10_000, 0)))))
            count -= sum(map(batch.count, marks))
            deadline = time.monotonic() + PATIENCE_SECONDS

    def seconds(self, records: Sequence[Record], marks: Sequence[bytes], count: int, to: str = "intents") -> float:
        """From the first record sent to the last mark received."""
        began = time.perf_counter()
        self.send(records, to)
        self.receive(marks, count)
        return time.perf_counter() - began

    def latencies(self, records: Iterable[Record], marks: Sequence[bytes]) -> Iterator[float]:
        """In seconds, with one record in flight. Each is sent when its time is asked for."""
        return (self.seconds([record], marks, 1) for record in records)


def median_millis(sides: Mapping[str, Iterator[float]], count: int) -> dict[str, float]:
    """Of each side's last `count` latencies. They take turns, so that a slow spell of the machine falls on all."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    while turn := [(name, it) for name, side in sides.items() for it in itertools.islice(side, _TURN)]:
        for name, seconds in turn:
            times[name].append(seconds)
    return {name: statistics.median(taken[-count:]) * 1e3 for name, taken in times.items()}
