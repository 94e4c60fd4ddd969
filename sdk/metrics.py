"""Every metric of a pod's processor. No label holds an id."""

from collections.abc import Callable, Iterator, Mapping
from typing import Literal, NamedTuple

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics_core import Metric as Family

from sagastream.processors.stats import Stats
from sagastream.processors.workers.threads import STUCK
from sagastream.schemas.runs import FINAL_STATUSES
from sagastream.topics.log import Lag

PREFIX = "sagastream_"


class Reading(NamedTuple):
    stats: Stats
    lag: Lag
    partitions: int
    ready: bool


class Metric(NamedTuple):
    name: str
    help: str
    read: Callable[[Reading], float | Mapping[str, float]]  # by label value, if it has a label
    label: str | None = None

    @property
    def kind(self) -> Literal["counter", "gauge"]:
        return "counter" if self.name.endswith("_total") else "gauge"


def _attention(reading: Reading, which: int) -> int:
    # A copy, since the pod's thread changes the dictionary.
    return sum(counts[which] for counts in reading.stats.attention.copy().values())


def _held(reading: Reading) -> dict[str, float]:
    longest_last = sorted(reading.stats.held.copy().values(), key=lambda held: held[1])
    return {f"{topic}-{partition}": seconds for (topic, partition), seconds in longest_last}


METRICS = (
    Metric("ready", "1 while /readyz answers 200.", lambda it: it.ready),
    Metric("partitions", "Partitions that this pod owns and has restored.", lambda it: it.partitions),
    Metric("input_lag", "Input records that this pod has yet to take.", lambda it: it.lag.input),
    Metric("restore_backlog", "Changelog records that this pod has yet to restore.", lambda it: it.lag.restore),
    Metric("messages_total", "Input records taken.", lambda it: it.stats.messages),
    Metric("commits_total", "Turns committed.", lambda it: it.stats.commits),
    Metric("commit_seconds_total", "Time spent in those commits.", lambda it: it.stats.commit_seconds),
    Metric("aborts_total", "Commits that were aborted, and their work done again.", lambda it: it.stats.aborts),
    Metric("timer_lateness_seconds", "How late the last timer fired.", lambda it: it.stats.timer_lateness),
    Metric(
        "runs_ended_total",
        "Runs that ended, by final status.",
        lambda it: {status: it.stats.runs_ended[status] for status in FINAL_STATUSES},
        "status",
    ),
    Metric("runs_blocked", "Runs on this pod's partitions that are blocked.", lambda it: _attention(it, 0)),
    Metric(
        "runs_unresolved",
        "Runs on this pod's partitions with unresolved steps that won't clear by themselves.",
        lambda it: _attention(it, 1),
    ),
    Metric("deadline_held_seconds", "How long a due deadline has waited for this input to be read.", _held, "input"),
    Metric("dead_letters_total", "Dead letters that this pod's processor wrote.", lambda it: it.stats.dead_letters),
    Metric("stuck_threads", "Threads that are still in actions that timed out.", lambda it: len(STUCK)),
)


class _Collector:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading

    def collect(self) -> Iterator[Family]:
        for metric in METRICS:
            kind = CounterMetricFamily if metric.kind == "counter" else GaugeMetricFamily
            family = kind(PREFIX + metric.name, metric.help, labels=[metric.label] if metric.label else [])
            values = metric.read(self._reading)
            for label, value in values.items() if isinstance(values, Mapping) else [(None, values)]:
                family.add_metric([label] if label else [], value)
            yield family


def exposition(reading: Reading) -> bytes:
    """In Prometheus's text format, with the usual `process_*` metrics."""
    registry = CollectorRegistry()
    registry.register(_Collector(reading))
    ProcessCollector(registry=registry)
    return generate_latest(registry)
