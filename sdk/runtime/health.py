"""What the probes say of a pod of several processes."""

import time
from collections.abc import Callable

from sagastream import metrics
from sagastream.probes import longest_standstill
from sagastream.processors.stats import Stats
from sagastream.runtime import totals
from sagastream.runtime.link import ChildLink
from sagastream.runtime.supervisor import Child, Supervisor
from sagastream.schemas.settings import Settings
from sagastream.topics.log import Lag

_MOST_FAILED_STARTS = 5
_ANSWER_SECONDS = 0.8  # under Kubernetes's default timeout for a probe; a late child's last report is used
_SILENT_SECONDS = 5.0


class CombinedHealth:
    """A pod is live, or ready, if each of its processes is."""

    def __init__(self, settings: Settings, supervisor: Supervisor) -> None:
        self._patience = longest_standstill(settings)
        self._supervisor = supervisor

    def why_not_live(self) -> str | None:
        return None if self._supervisor.draining else self._ask_each(self._why_not_live)

    def why_not_ready(self) -> str | None:
        return "draining" if self._supervisor.draining else self._ask_each(self._why_not_ready)

    def metrics(self) -> bytes:
        self._refresh()
        supervisor = self._supervisor
        ready = not supervisor.draining and not any(map(self._why_not_ready, supervisor.children))
        families = totals.parse(metrics.exposition(metrics.Reading(Stats(), Lag(0, 0, ready), 0, ready)))
        families += [family for child in supervisor.children for family in child.metrics()]
        own = totals.of_parent(len(supervisor.running()), supervisor.replaced)
        return totals.exposition(totals.combine(families) + own)

    def _ask_each(self, why_not: Callable[[Child], str | None]) -> str | None:
        self._refresh()
        reasons = [f"process {child.number}: {why}" for child in self._supervisor.children if (why := why_not(child))]
        return "; ".join(reasons) or None

    def _refresh(self) -> None:
        waits = [running.link.ask() for _, running in self._supervisor.running()]
        deadline = time.monotonic() + _ANSWER_SECONDS
        for wait in waits:
            wait(deadline - time.monotonic())

    def _why_not_live(self, child: Child) -> str | None:
        running = child.running
        if child.failed_starts >= _MOST_FAILED_STARTS and not (running and running.link.report.serving):
            return f"failed to start {child.failed_starts} times in a row"
        if running is None:
            return None
        return _silence(running.link, self._patience) or running.link.report.why_not_live

    def _why_not_ready(self, child: Child) -> str | None:
        if (running := child.running) is None:
            return "being replaced" if child.pause else "starting"
        return _silence(running.link, _SILENT_SECONDS) or running.link.report.why_not_ready


def _silence(link: ChildLink, patience: float) -> str | None:
    return f"has not answered for {seconds:.0f} s" if (seconds := link.silent_for()) > patience else None
