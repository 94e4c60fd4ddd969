"""The least latency that Kafka allows a checkout, under the same load program as ours."""

import contextlib
import sys
from collections.abc import Iterator

from benchmarks.broker import Broker
from benchmarks.lab import Lab
from benchmarks.method import expect
from benchmarks.processes import Server
from benchmarks.traffic import Traffic


@contextlib.contextmanager
def floors(lab: Lab, broker: Broker, count: int) -> Iterator[dict[str, Iterator[float]]]:
    """`count` latencies with one record in each transaction, and as many with all that a pod must write."""
    with lab.scratch() as folder, broker.clearing(app := folder.name):
        broker.create(app, ["intents", "changelog", "events", "projection.runs"])
        command = [sys.executable, "-m", "benchmarks.peers.bare_transactions", broker.address, app]
        with Server(command, folder / "relay.log") as relay, Traffic(broker, app, relay.check) as traffic:

            def side(kind: bytes) -> Iterator[float]:
                return traffic.latencies([(b"%d" % n, kind) for n in range(count)], [kind])

            yield {"floor_p50": side(b"bare"), "full_p50": side(b"full")}
        expect("steps", len(list(broker.values(f"{app}.changelog"))), (3 + 4) * count)
