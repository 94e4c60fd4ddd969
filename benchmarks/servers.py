"""The servers that last for a whole run. Get one with `lab.shared(...)`."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping

from confluent_kafka import Producer

from benchmarks.broker import Broker
from benchmarks.lab import Lab
from benchmarks.method import expect
from benchmarks.peers.floor import floors
from benchmarks.processes import await_quiet
from benchmarks.traffic import median_millis
from scripts.kafka import Cluster
from scripts.postgres import Postgres


@contextlib.contextmanager
def kafka(lab: Lab) -> Iterator[Broker]:
    with contextlib.nullcontext(Broker(lab.kafka)) if lab.kafka else _started(lab, {}) as broker:
        yield broker


def syncing_kafka(lab: Lab) -> contextlib.AbstractContextManager[Broker]:
    """Syncs every write to disk, those of its transaction log and offsets too."""
    return _started(lab, {"log.flush.interval.messages": 1})


def postgres(lab: Lab) -> Postgres:
    return Postgres()


@contextlib.contextmanager
def _started(lab: Lab, settings: Mapping[str, object]) -> Iterator[Broker]:
    with lab.scratch() as folder, Cluster(folder, settings=settings) as cluster:
        [node] = cluster.brokers
        assert node.process is not None
        broker = Broker(cluster.address, node.process.pid, node.folder / "data")
        _warm(lab, broker)
        yield broker


def _warm(lab: Lab, broker: Broker) -> None:
    """A new JVM is slow until it has compiled its hot paths. Neither we nor a peer should pay for that."""
    with floors(lab, broker, count := lab.size(800)) as sides:
        median_millis(sides, count)
    topics = ("intents", "changelog", "events")
    with lab.scratch() as folder, broker.clearing(app := folder.name):
        broker.create(app, topics)
        producer = Producer({**broker.config, "transactional.id": app, "retry.backoff.ms": 1})
        producer.init_transactions()
        for _ in range(lab.size(300)):
            producer.begin_transaction()
            for topic, key in itertools.product(topics, range(300)):
                producer.produce(f"{app}.{topic}", b"." * 200, b"%d" % key, headers={"name": b"value"})
            producer.commit_transaction()
        for topic in topics:
            expect(f"records in {topic}", sum(1 for _ in broker.values(f"{app}.{topic}")), lab.size(300) * 300)
    await_quiet(lab.size(20, 0))  # for the compiler to catch up
