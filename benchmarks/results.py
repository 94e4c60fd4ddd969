"""A row's samples and verdict, and the JSON file that keeps them by row."""

import statistics
from datetime import datetime
from pathlib import Path

import msgspec

from benchmarks.rows import ROWS, Target

NOT_RUN, FAILED = "not run", "failed"
COSTS = {
    "pod_cpu_us": "Pod CPU, µs",
    "broker_cpu_us": "Broker CPU, µs",
    "load_cpu_us": "Load CPU, µs",
    "kafka_bytes": "Bytes written to Kafka",
}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


class Side(msgspec.Struct, omit_defaults=True):
    label: str
    samples: list[float]
    problem: str | None = None  # why there are none

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


class Result(msgspec.Struct, kw_only=True):
    title: str
    unit: str
    ours: Side
    beside: Side | None
    target: Target | None
    costs: dict[str, list[float]]  # of one run or intent
    scale: float
    machine: str
    at: datetime

    @property
    def ratio(self) -> float | None:
        if self.ours.samples and self.beside and self.beside.samples:
            return self.ours.median / self.beside.median
        return None

    @property
    def met(self) -> bool | None:
        if self.target is None or not self.ours.samples:
            return None
        figure = self.ratio if self.target.of_ratio else self.ours.median
        if figure is None:
            return None
        return figure >= self.target.bound if self.target.at_least else figure <= self.target.bound


def load(file: Path) -> dict[str, Result]:
    return msgspec.json.decode(file.read_bytes(), type=dict[str, Result])


def merge(file: Path, results: dict[str, Result]) -> None:
    """Replaces whole rows, so both sides of a ratio always come from one run. A row that wasn't reached stays."""
    merged = load(file) if file.exists() else {}
    merged |= {name: result for name, result in results.items() if result.ours.problem != NOT_RUN}
    file.parent.mkdir(parents=True, exist_ok=True)
    ordered = {name: merged[name] for name in ROWS if name in merged}
    file.write_bytes(msgspec.json.format(msgspec.json.encode(ordered), indent=1) + b"\n")
