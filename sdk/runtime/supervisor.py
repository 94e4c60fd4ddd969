"""The parent of a pod's processes. It starts, replaces and drains them."""

import logging
import signal
import socket
import subprocess
import threading
import time
from typing import NamedTuple

from prometheus_client.metrics_core import Metric as Family

from sagastream.runtime import totals
from sagastream.runtime.link import ChildLink, ChildStopped, Command, Report
from sagastream.runtime.signals import Signals
from sagastream.schemas.settings import Settings

logger = logging.getLogger("sagastream.serve")

_LOOK_SECONDS = 0.1
_FIRST_PAUSE_SECONDS, _LAST_PAUSE_SECONDS = 0.5, 30.0
_STEADY_SECONDS = 60.0  # a process that lasted this long is replaced after the first pause again


class Running(NamedTuple):
    process: subprocess.Popen[bytes]
    link: ChildLink
    since: float


class Child:
    """One of the pod's numbered processes, and those that had its number before."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.running: Running | None = None
        self.due = 0.0  # when the next one starts
        self.pause = 0.0
        self.has_served = False
        self.failed_starts = 0  # in a row
        self._counted: list[Family] = []  # by the earlier ones
        self._lock = threading.RLock()  # so that a scrape counts a process that ends exactly once

    def metrics(self) -> list[Family]:
        with self._lock:
            return totals.combine(self._counted + totals.parse(self.running.link.metrics if self.running else b""))

    def retire(self, ended: Running) -> Report:
        """Keeps its counters, and gives its last report."""
        ended.link.close()
        with self._lock:
            self._counted, self.running = totals.counters(self.metrics()), None
        return ended.link.report


class Supervisor:
    def __init__(self, count: int, settings: Settings, command: Command, gateway: socket.socket | None) -> None:
        self.children = [Child(number) for number in range(1, count + 1)]
        self._settings = settings
        self._command = command
        self._gateway = gateway
        self.draining = False
        self._failure: str | None = None
        self.replaced = 0

    def run(self, signals: Signals) -> None:
        """Until a signal comes. Raises `ChildStopped` if a child met something that a new one wouldn't mend."""
        try:
            while self._failure is None:
                for child in self.children:
                    if child.running is None and time.monotonic() >= child.due:
                        self._start(child)
                if name := signals.next(_LOOK_SECONDS):
                    logger.info("draining after %s, for up to %g s", name, self._settings.drain_timeout / 1000)
                    break
                for child, running in self.running():
                    if running.process.poll() is not None:
                        self._replace(child, running)
        finally:
            self._drain()
        if self._failure is not None:
            raise ChildStopped(self._failure)

    def running(self) -> list[tuple[Child, Running]]:
        return [(child, running) for child in self.children if (running := child.running)]

    def _start(self, child: Child) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            process = self._command.start(child.number, theirs, self._gateway)
        child.running = Running(process, ChildLink(ours), time.monotonic())
        logger.info("started process %d with pid %d", child.number, process.pid)

    def _replace(self, child: Child, ended: Running) -> None:
        last = child.retire(ended)
        child.has_served |= last.serving
        # Code that raises on its first start is a bad deploy, and should be seen as one.
        if last.failure is not None and (last.lasting or not child.has_served):
            logger.warning("process %d can't go on, so the pod drains", child.number)
            self._failure = self._failure or last.failure
            return
        steady = time.monotonic() - ended.since > _STEADY_SECONDS
        child.pause = min(max(0 if steady else 2 * child.pause, _FIRST_PAUSE_SECONDS), _LAST_PAUSE_SECONDS)
        child.due = time.monotonic() + child.pause
        child.failed_starts = 0 if last.serving else child.failed_starts + 1
        self.replaced += 1
        level = logging.ERROR if ended.process.returncode else logging.WARNING
        logger.log(level, "process %d %s, and is replaced in %g s", child.number, _ending(ended), child.pause)

    def _drain(self) -> None:
        self.draining = True
        if self._gateway is not None:
            self._gateway.close()  # or callers would queue for children that no longer accept them
        for _, running in self.running():
            running.process.terminate()
        patience = (self._settings.drain_timeout + 2 * self._settings.call_timeout) / 1000  # time to commit and leave
        deadline = time.monotonic() + patience
        while draining := self.running():
            time.sleep(_LOOK_SECONDS / 4)
            for child, running in draining:
                if running.process.poll() is not None:
                    self._drained(child, running)
                elif time.monotonic() > deadline:
                    running.process.kill()
                    self._failure = self._failure or f"process {child.number} hadn't drained after {patience:g} s"

    def _drained(self, child: Child, ended: Running) -> None:
        failure = child.retire(ended).failure
        # SIGTERM itself ends only a child that has yet to start work, or has finished it.
        if failure is None and ended.process.returncode not in (0, -signal.SIGTERM):
            failure = f"process {child.number} {_ending(ended)} while it drained"
        self._failure = self._failure or failure


def _ending(ended: Running) -> str:
    code = ended.process.returncode
    return f"exited with {code}" if code >= 0 else f"was ended by signal {-code} ({signal.strsignal(-code)})"
