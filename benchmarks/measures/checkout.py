"""Workflows on Kafka, started with plain JSON by a plain Kafka client."""

from benchmarks import servers, sizes, workloads
from benchmarks.broker import Broker
from benchmarks.deployment import KafkaDeployment, on_kafka
from benchmarks.lab import Lab
from benchmarks.measures import Figures
from benchmarks.method import latency_warm_up, warm_up
from benchmarks.peers.floor import floors
from benchmarks.runs import ENDS, Runs, drive
from benchmarks.traffic import Traffic, median_millis
from benchmarks.workloads import Workload


def timed(
    deployment: KafkaDeployment, traffic: Traffic, runs: Runs, workload: Workload, count: int
) -> dict[str, float]:
    """The rate, and the costs of a run. The caller checks the runs."""
    drive(traffic, workload, runs.starts(workload, warm_up(count)))
    starts = runs.starts(workload, count)
    with deployment.costs(count) as costs:
        seconds = drive(traffic, workload, starts)
    return {"rate": count / seconds, **costs}


def throughput(
    lab: Lab, workload: Workload, count: int, pods: int = 1, broker: Broker | None = None, processes: int = 1
) -> Figures:
    runs = Runs()
    with on_kafka(lab, workload.app, pods, broker, processes) as deployment, deployment.traffic() as traffic:
        figures = timed(deployment, traffic, runs, workload, lab.size(count))
        runs.check(deployment.events())
    yield from figures.items()


def synced(lab: Lab) -> Figures:
    return throughput(lab, workloads.CHECKOUT, sizes.RUNS, broker=lab.shared(servers.syncing_kafka))


def latency(lab: Lab) -> Figures:
    """Ours, by turns with the two floors."""
    runs, samples = Runs(), lab.size(sizes.KAFKA_LATENCY_SAMPLES)
    count = latency_warm_up(samples) + samples
    with (
        on_kafka(lab, "checkout") as deployment,
        deployment.traffic() as traffic,
        floors(lab, lab.shared(servers.kafka), count) as sides,
    ):
        ours = traffic.latencies(runs.starts(workloads.CHECKOUT, count), ENDS)
        medians = median_millis({"p50": ours, **sides}, samples)
        runs.check(deployment.events())
    yield from medians.items()
