"""Checkout through the clients, the command line and the gateway, on Kafka and embedded."""

import sys
import time
from collections.abc import Callable

from benchmarks import sizes
from benchmarks.deployment import Deployment, in_folder, on_kafka
from benchmarks.lab import Lab
from benchmarks.measures import Figures
from benchmarks.method import latency_warm_up, warm_up
from benchmarks.processes import HOST, Command, figures_of, run
from benchmarks.runs import Runs
from benchmarks.workloads import CHECKOUT, LARGE, Workload
from scripts.kafka import free_ports

Load = Callable[[Deployment, Runs, Workload, int], float]


def _program(module: str, *arguments: str, url: str | None = None) -> Load:
    def load(deployment: Deployment, runs: Runs, workload: Workload, count: int) -> float:
        untimed = latency_warm_up if "serial" in arguments else warm_up
        orders = runs.take(workload, untimed(count) + count)
        command: Command = [sys.executable, "-m", f"benchmarks.loads.{module}", *arguments, url or deployment.url]
        [figure] = figures_of([*command, workload.workflow, orders.start, count], deployment.env).values()
        return figure

    return load


def _produce(deployment: Deployment, runs: Runs, workload: Workload, count: int) -> float:
    """The whole command is timed, Python's start included."""

    def seconds(count: int) -> float:
        file = deployment.folder / "starts.jsonl"
        file.write_bytes(b"".join(line + b"\n" for _, line in runs.starts(workload, count)))
        began = time.perf_counter()
        run([*deployment.cli, "produce", file, "--wait"], deployment.env)
        return time.perf_counter() - began

    seconds(warm_up(count))
    return count / seconds(count)


def _both_sizes(lab: Lab, deployment: Deployment, load: Load, count: int) -> Figures:
    runs = Runs()
    for name, workload, full in (("rate", CHECKOUT, count), ("large_rate", LARGE, sizes.LARGE_RUNS)):
        rate = load(deployment, runs, workload, lab.size(full))
        runs.check(deployment.events())
        yield name, rate


def client(lab: Lab, mode: str) -> Figures:
    with on_kafka(lab, "checkout") as deployment:
        yield from _both_sizes(lab, deployment, _program("clients", mode), sizes.OTHER_RUNS)


def produce(lab: Lab) -> Figures:
    with on_kafka(lab, "checkout") as deployment:
        yield from _both_sizes(lab, deployment, _produce, sizes.RUNS)


def http(lab: Lab) -> Figures:
    [port] = free_ports(1)
    with on_kafka(lab, "checkout", pods=0) as deployment, deployment.pod(gateway=port) as pod:
        pod.wait_for_port(port)
        yield from _both_sizes(lab, deployment, _program("gateway", url=f"http://{HOST}:{port}"), sizes.HTTP_RUNS)


def embedded(lab: Lab) -> Figures:
    """A pod holds the folder, and the load reaches it from another process."""
    with in_folder(lab, "checkout") as deployment, deployment.pod():
        yield from _both_sizes(lab, deployment, _program("clients", "sync"), sizes.RUNS)


def in_process(lab: Lab, mode: str, figure: str, count: int) -> Figures:
    """The engine runs in the load's own process, as DBOS does."""
    runs = Runs()
    with in_folder(lab, "checkout") as deployment:
        value = _program("clients", mode)(deployment, runs, CHECKOUT, lab.size(count))
        runs.check(deployment.events())
    yield figure, value
