"""The servers that last for a whole run. Get one with `lab.shared(...)`."""

import contextlib
from collections.abc import Iterator, Mapping

from benchmarks.broker import Broker
from benchmarks.lab import Lab
from benchmarks.peers.floor import floor_millis
from benchmarks.traffic import Traffic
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
    floor_millis(lab, broker, lab.size(200))
    with lab.scratch() as folder, broker.clearing(folder.name):
        broker.create(folder.name, ["events"])
        with Traffic(broker, folder.name, lambda: None) as traffic:
            records = [(b"%d" % number, b"!" + b"." * 200) for number in range(lab.size(300_000))]
            traffic.seconds(records, [b"!"], len(records), to="events")
