"""What people feel between loads: an idle pod, the command line's start, and a unit test."""

import statistics
import sys
import time

from benchmarks.deployment import on_kafka
from benchmarks.lab import Lab
from benchmarks.measures import Figures
from benchmarks.measures.checkout import timed
from benchmarks.method import expect
from benchmarks.processes import Command, cpu_seconds, figures_of, run
from benchmarks.runs import Runs
from benchmarks.workloads import CHECKOUT


def idle(lab: Lab) -> Figures:
    """Percent of a core, a second after the last run ended."""
    runs, seconds = Runs(), lab.size(5, 2)
    with on_kafka(lab, "checkout") as deployment:
        [pod] = deployment.pods
        with deployment.traffic() as traffic:
            timed(deployment, traffic, runs, CHECKOUT, 100)
        time.sleep(1)
        before = cpu_seconds(pod.pid)
        time.sleep(seconds)
        used = cpu_seconds(pod.pid) - before
        pod.check()
        runs.check(deployment.events())
    yield "percent", used / seconds * 100


def _median_seconds(command: Command, prints: str) -> float:
    times = []
    for _ in range(6):
        began = time.perf_counter()
        output = run(command)
        times.append(time.perf_counter() - began)
        expect(f"{prints!r} is printed", prints in output, True)
    return statistics.median(times[1:])


def help_text(lab: Lab) -> Figures:
    yield "seconds", _median_seconds([sys.executable, "-m", "sagastream", "--help"], "serve")
    yield "python", _median_seconds([sys.executable, "-c", "print('ready')"], "ready")


def sandbox(lab: Lab) -> Figures:
    command = [sys.executable, "-m", "benchmarks.loads.sandbox", lab.size(100)]
    yield from figures_of(command, {"BENCH_APP": "shop"}).items()
