"""The least latency that Kafka allows a checkout, under the same load program as ours."""

import sys

from benchmarks.broker import Broker
from benchmarks.lab import Lab
from benchmarks.method import expect, latency_warm_up
from benchmarks.processes import Server
from benchmarks.traffic import Traffic


def floor_millis(lab: Lab, broker: Broker, samples: int) -> dict[str, float]:
    """The median with one record in each transaction, and with all that a pod must write."""
    with lab.scratch() as folder, broker.clearing(app := folder.name):
        broker.create(app, ["intents", "changelog", "events", "projection.runs"])
        command = [sys.executable, "-m", "benchmarks.peers.bare_transactions", broker.address, app]
        with Server(command, folder / "relay.log") as relay, Traffic(broker, app, relay.check) as traffic:

            def median(kind: bytes) -> float:
                return traffic.median_millis(lambda count: [(b"%d" % n, kind) for n in range(count)], [kind], samples)

            figures = {"p50": median(b"bare"), "full_p50": median(b"full")}
        expect("steps", len(list(broker.values(f"{app}.changelog"))), (3 + 4) * (latency_warm_up(samples) + samples))
        return figures
