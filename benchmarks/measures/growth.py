"""Whether costs stay flat as runs wait, histories grow and children multiply."""

import itertools
import statistics
from collections import Counter

import msgspec

from benchmarks import sizes
from benchmarks.deployment import KafkaDeployment, on_kafka
from benchmarks.lab import Lab
from benchmarks.measures import Figures
from benchmarks.measures.checkout import timed
from benchmarks.method import expect
from benchmarks.runs import ENDS, Runs, signal_record, start_record
from benchmarks.traffic import Traffic, of_type
from benchmarks.workloads import CHECKOUT, PARKED, Workload

_CHUNK = 50_000
_WOKEN = 100


def waiting(lab: Lab) -> Figures:
    """Filling the store takes minutes, so it is done once, with three checkouts before and three after."""
    runs, count, figures = Runs(), lab.size(sizes.WAITING_RUNS, _WOKEN), []
    with on_kafka(lab, "checkout") as deployment, deployment.traffic() as traffic:
        [pod] = deployment.pods

        def checkouts(name: str) -> None:
            for _ in range(3):
                figures.append((name, timed(deployment, traffic, runs, CHECKOUT, lab.size(sizes.RUNS))["rate"]))
                figures.append((f"{name}_megabytes", pod.resident_megabytes()))

        checkouts("empty")
        woken = runs.starts(PARKED._replace(story=lambda _: ["run.completed"], result=lambda order: order), _WOKEN)
        traffic.seconds(woken, of_type("run.started"), _WOKEN)
        for done in range(_WOKEN, count, _CHUNK):
            starts = runs.starts(PARKED, min(_CHUNK, count - done))
            traffic.seconds(starts, of_type("run.started"), len(starts))
        checkouts("full")
        signals = [signal_record(run_id.decode(), "approval") for run_id, _ in woken]
        traffic.seconds(signals, ENDS, _WOKEN, to="signals")
        runs.check(deployment.events())
    yield from figures


def _run(traffic: Traffic, workflow: str, number: int, ends: int, **arguments: object) -> float:
    return traffic.seconds([start_record(Workload("growth", workflow, lambda _: arguments), number)], ENDS, ends)


def _census(deployment: KafkaDeployment) -> tuple[Counter[str], list[list[list[float]]]]:
    """How many events there are of each type, and the results of the `lengthy` runs."""
    types: Counter[str] = Counter()
    results = {}
    for event in map(msgspec.json.decode, deployment.events()):
        types[event["type"]] += 1
        if event["type"] == "run.completed" and event["payload"]["workflow"] == "lengthy":
            results[event["key"]] = event["payload"]["result"]
    return types, [results[run_id] for run_id in sorted(results)]


def lengthy(lab: Lab, length: int, children: bool) -> Figures:
    """The median time from one step to the next, early and late in one run."""
    window = lab.size(sizes.LATENCY_SAMPLES)
    lengths = (10 + window, lab.size(length, 10 + window))  # the first is the warm-up
    steps = [each - 1 + window for each in lengths]
    with on_kafka(lab, "growth") as deployment, deployment.traffic() as traffic:
        for number, each in enumerate(lengths):
            ends = 1 + children * steps[number]
            _run(traffic, "lengthy", number, ends, children=children, length=each, window=window)
        types, results = _census(deployment)
    expect("completed actions", types["action.completed"], sum(steps))
    expect("completed runs", types["run.completed"], 2 + children * sum(steps))
    for name, stamps in zip(("early", "late"), results[-1], strict=True):
        yield name, statistics.median(after - before for before, after in itertools.pairwise(stamps)) * 1e3


def fan_out(lab: Lab, roll_back: bool) -> Figures:
    """Microseconds for each child of one `ctx.parallel`, with a tenth of the children and with all."""
    many = lab.size(sizes.CHILDREN, 100)
    counts = {"warm-up": many // 10, "few": many // 10, "many": many}
    with on_kafka(lab, "growth") as deployment, deployment.traffic() as traffic:
        figures = {
            name: _run(traffic, "parent", number, 1 + count, children=count, roll_back=roll_back) / count * 1e6
            for number, (name, count) in enumerate(counts.items())
        }
        types, _ = _census(deployment)
    children, parents = sum(counts.values()), len(counts)
    counted = [types[each] for each in ("child.completed", "compensation.completed", "run.completed", "run.failed")]
    expected = [children, children, children, parents] if roll_back else [children, 0, children + parents, 0]
    expect("completed children, undos, completed runs and failed runs", counted, expected)
    yield from ((name, figures[name]) for name in ("few", "many"))
