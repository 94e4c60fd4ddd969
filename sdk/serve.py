"""A pod as a process: its ports, its start while the broker is down, and its drain."""

import contextlib
import errno
import functools
import gc
import logging
import queue
import signal
import socket
import threading
from collections.abc import Callable, Collection
from typing import TypeVar

from sagastream import engine, hosts
from sagastream.app import App
from sagastream.logs import redact
from sagastream.probes import Health, Probes
from sagastream.roles import AGENTS_NEED_KAFKA, CODE_ROLES, keep_sink_running, run_agents, run_sink
from sagastream.schemas.errors import Unavailable, UsageError
from sagastream.schemas.settings import PREFIX, Settings
from sagastream.session import Session

logger = logging.getLogger("sagastream.serve")

T = TypeVar("T")

_KNOCK_MILLIS = 3_000
_RETRY_SECONDS = 1.0
_YOUNG_OBJECTS = 100_000  # a turn makes many objects that outlive Python's 700, and nearly none in a cycle


def serve(app: App | str, settings: Settings, roles: Collection[str], queues: Collection[str] = ()) -> None:
    """Runs on the main thread until SIGTERM or SIGINT, and drains. Raises whatever stopped a role."""
    signals = _catch_signals()
    health = Health(settings)
    if "agents" in roles and not hosts.is_kafka(settings):
        logger.warning(AGENTS_NEED_KAFKA)
        roles = [role for role in roles if role != "agents"]
    with contextlib.ExitStack() as resources:
        probes = _listen("probes", settings, lambda settings: Probes(settings.probes, health))
        resources.callback(probes.close)
        _announce("probes", probes.socket)
        # Before any work begins, so that a pod with an unsafe or taken address does none.
        gateway = _bind_gateway(settings, resources) if "gateway" in roles else None

        processes = "processor" in roles
        log = hosts.open_log(app.catalog if isinstance(app, App) else app, settings, processes=processes)
        session = Session(app, settings, log, cache=hosts.cache_folder(settings), owns_log=True)
        resources.callback(session.close)
        # Only roles that run the app's code should open its lifespans.
        code = app if isinstance(app, App) and set(roles) & set(CODE_ROLES) else App(session.name)
        start = functools.partial(engine.Engine, code, log, settings, roles, queues or None)
        pod = session.engine = _once_reachable(session, start, health, signals)
        if pod is None:
            return
        resources.callback(pod.close)
        if "agents" in roles:
            pod.spawn("agents", functools.partial(run_agents, code, session))
        if "sink" in roles:
            pod.spawn("sink", functools.partial(run_sink if len(roles) == 1 else keep_sink_running, session))
        if gateway is not None:
            pod.spawn("gateway", functools.partial(gateway, session))
        health.engine = pod
        gc.freeze()
        gc.set_threshold(_YOUNG_OBJECTS)
        logger.info("serving app %s on %s as %s", session.name, settings.url, ", ".join(roles))

        while not pod.stopping.is_set():
            if name := _next_signal(signals, 0.25):
                logger.info("draining after %s, for up to %g s", name, settings.drain_timeout / 1000)
                break
    pod.check()
    logger.info("stopped")


def _catch_signals() -> queue.SimpleQueue[int]:
    """Through a `SimpleQueue`, since a handler that set an `Event` could deadlock with the thread it interrupts."""
    caught: queue.SimpleQueue[int] = queue.SimpleQueue()

    def catch(number: int, frame: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C doesn't wait for the drain
        caught.put(number)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, catch)
    return caught


def _next_signal(signals: queue.SimpleQueue[int], seconds: float) -> str | None:
    try:
        return signal.Signals(signals.get(timeout=seconds)).name
    except queue.Empty:
        return None


def _listen(setting: str, settings: Settings, bind: Callable[[Settings], T]) -> T:
    """Pods that share a machine all start on the default settings. A port that someone chose is never swapped."""
    address = getattr(settings, setting)
    try:
        return bind(settings)
    except OSError as error:
        if error.errno != errno.EADDRINUSE or setting in settings.model_fields_set:
            raise UsageError(
                f"can't listen on {address}: {error.strerror}. Set {PREFIX}{setting.upper()} to another host:port; "
                "port 0 picks a free one"
            ) from None
    logger.warning("%s is taken, so a free port is used for the %s", address, setting)
    return bind(settings.model_copy(update={setting: f"{address.rpartition(':')[0]}:0"}))


def _announce(what: str, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    logger.info("listening for the %s on %s", what, url)


def _once_reachable(
    session: Session, start: Callable[[], engine.Engine], health: Health, signals: queue.SimpleQueue[int]
) -> engine.Engine | None:
    """None if the pod was told to stop before Kafka answered."""
    if not hosts.is_kafka(session.settings):
        return start()
    # A log of its own with a short timeout, so that neither the cause nor a SIGTERM waits for the usual one.
    impatient = session.settings.model_copy(update={"call_timeout": _KNOCK_MILLIS})
    with contextlib.closing(hosts.open_log(session.name, impatient, processes=False)) as door:
        while True:
            try:
                _ = door.partitions
                return start()
            except Unavailable as error:
                health.waiting_for = redact(str(error))
                logger.warning("can't start yet, and will keep trying: %s", error)
            if _next_signal(signals, _RETRY_SECONDS):
                return None


def _bind_gateway(settings: Settings, resources: contextlib.ExitStack) -> Callable[[Session, threading.Event], None]:
    from sagastream.gateway.server import bind_gateway, serve_gateway

    listener = resources.enter_context(_listen("gateway", settings, bind_gateway))
    _announce("gateway", listener)
    return lambda session, stop: serve_gateway(session, stop, listener)
