"""The metrics of a pod's processes, as those of one."""

from collections.abc import Callable, Iterable

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.parser import text_string_to_metric_families

from sagastream.metrics import PREFIX


def _rule(family: Family) -> Callable[[list[float]], float]:
    if family.type != "gauge":
        return sum
    if family.name in (f"{PREFIX}ready", "process_start_time_seconds"):
        return min
    # A delay is as bad as the worst, and the limit on open files is for each process.
    return max if family.name.endswith(("_seconds", "_fds")) else sum


def parse(exposition: bytes) -> list[Family]:
    return list(text_string_to_metric_families(exposition.decode()))


def combine(families: Iterable[Family]) -> list[Family]:
    """One family for each name, with one sample for each set of labels."""
    combined: dict[str, Family] = {}
    values: dict[tuple[str, str, tuple[tuple[str, str], ...]], list[float]] = {}
    for family in families:
        combined.setdefault(family.name, Family(family.name, family.documentation, family.type))
        for sample in family.samples:
            values.setdefault((family.name, sample.name, tuple(sample.labels.items())), []).append(sample.value)
    for (name, sample_name, labels), each in values.items():
        combined[name].add_sample(sample_name, dict(labels), _rule(combined[name])(each))
    return list(combined.values())


def counters(families: Iterable[Family]) -> list[Family]:
    """What outlives a process."""
    return [family for family in families if family.type != "gauge"]


def of_parent(running: int, replaced: int) -> list[Family]:
    return [
        GaugeMetricFamily(f"{PREFIX}processes", "Processes of this pod that are running, without the parent.", running),
        CounterMetricFamily(f"{PREFIX}processes_replaced_total", "Processes that ended and were replaced.", replaced),
    ]


class _Collected:
    def __init__(self, families: list[Family]) -> None:
        self._families = families

    def collect(self) -> list[Family]:
        return self._families


def exposition(families: list[Family]) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Collected(families))
    return generate_latest(registry)
