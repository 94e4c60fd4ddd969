"""An app's processor, workers and listeners, each on a thread of this process."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Collection

from sagastream import lifespans
from sagastream.app import App
from sagastream.processors.downstream.listeners import Listeners
from sagastream.processors.pod import Pod
from sagastream.processors.quarantine import Quarantine
from sagastream.processors.workers.event_loop import shared_loop
from sagastream.processors.workers.executor import Executor
from sagastream.processors.workers.worker import Worker
from sagastream.schemas.durations import wall_clock
from sagastream.schemas.settings import Settings
from sagastream.session import ENGINES, place_of
from sagastream.topics.log import Lease, Log

logger = logging.getLogger("sagastream.engine")

ROLES = ("processor", "worker", "listener")
_IDLE_SECONDS = 0.5
_CLOSING_SECONDS = 0.005
_LAST_WORD_SECONDS = 2.0


class Engine:
    """Starts at once. If a thread fails, the others drain, and `failure` says why."""

    def __init__(
        self,
        app: App,
        log: Log,
        settings: Settings,
        roles: Collection[str] = ROLES,
        queues: Collection[str] | None = None,
    ) -> None:
        app.check()
        self.failure: BaseException | None = None
        self.stopping = threading.Event()
        self.pod: Pod | None = None
        self.lease: Lease | None = None
        self._settings = settings
        self._patient = False
        self._threads: list[threading.Thread] = []
        self._services: list[Worker | Listeners] = []
        catalog = app.catalog
        served = (catalog.queues if queues is None else list(queues)) if "worker" in roles else []
        quarantine = Quarantine()
        with contextlib.ExitStack() as resources:
            ENGINES.append(place := place_of(app, settings))
            resources.callback(ENGINES.remove, place)
            context = resources.enter_context(lifespans.opened(app))
            if served:
                self._services.append(Worker(log, catalog, settings, served, context, quarantine))
            if "listener" in roles:
                self._services.append(Listeners(log, catalog, settings, shared_loop(), context))
            if "processor" in roles:
                self.lease = log.lease()
                self._executor = Executor(catalog, settings, wall_clock, self.lease.wake, context)
                self.pod = Pod(
                    catalog, settings, self.lease, log.partitions, self._executor, served, quarantine=quarantine
                )
            self._resources = resources.pop_all()
        if self.pod is not None:
            caught_up = threading.Event()
            self.spawn("processor", lambda stop: self._process(caught_up))
            caught_up.wait()
        for service in self._services:
            self.spawn(type(service).__name__.lower(), service.run)

    def spawn(self, name: str, run: Callable[[threading.Event], object]) -> None:
        """Runs a service until the event that it is given is set."""

        def supervise() -> None:
            try:
                run(self.stopping)
            except BaseException as error:
                logger.debug("the %s stopped", name, exc_info=True)
                self.failure = self.failure or error
                self.stopping.set()

        thread = threading.Thread(target=supervise, name=f"sagastream-{name}", daemon=True)
        self._threads.append(thread)
        thread.start()

    def _process(self, caught_up: threading.Event) -> None:
        pod, lease, executor = self.pod, self.lease, self._executor
        assert pod is not None and lease is not None
        with contextlib.closing(lease), contextlib.closing(executor), contextlib.closing(pod):
            try:
                pod.turn(0)  # a deadline that passed while a folder was closed comes before this process's calls
            finally:
                caught_up.set()
            while not self.stopping.is_set():
                if (
                    not pod.turn(_CLOSING_SECONDS if self._patient else _IDLE_SECONDS)
                    and self._patient
                    and self._is_idle(pod)
                ):
                    self.stopping.set()
            self._drain(pod)

    def _drain(self, pod: Pod) -> None:
        """Running actions finish here. The steps that follow them are for whoever has their runs next."""
        pod.drain()
        deadline = time.monotonic() + self._settings.drain_timeout / 1000
        while (self._executor.busy() or pod.slots.outcomes) and (self._patient or time.monotonic() < deadline):
            pod.turn(_IDLE_SECONDS)
        pod.abandon()
        self._executor.close()
        deadline = time.monotonic() + _LAST_WORD_SECONDS
        while pod.slots.outcomes and time.monotonic() < deadline:
            pod.turn(0)

    def _is_idle(self, pod: Pod) -> bool:
        if self._executor.busy():
            return False
        return not pod.owned or (all(service.idle() for service in self._services) and not pod.turn(0))

    def check(self) -> None:
        if self.failure is not None:
            raise self.failure

    def close(self, *, patiently: bool = False) -> None:
        """Drains and stops. `patiently` first lets runs go on until they wait, and never leaves an action running."""
        self._patient = patiently
        if patiently and self.lease is not None:
            self.lease.wake()
            self.stopping.wait(self._settings.drain_timeout / 1000)
        self.stopping.set()
        if self.lease is not None:
            self.lease.wake()
        with self._resources:
            for thread in self._threads:
                thread.join()
