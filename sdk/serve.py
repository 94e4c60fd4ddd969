"""A pod as a process: its ports, its start while the broker is down, and its drain."""

import contextlib
import errno
import functools
import gc
import logging
import signal
import socket
from collections.abc import Callable, Collection
from typing import TypeVar

from sagastream import engine, hosts, logs
from sagastream.app import App
from sagastream.probes import Health, Probes
from sagastream.roles import AGENTS_NEED_KAFKA, CODE_ROLES, keep_sink_running, run_agents, run_sink
from sagastream.runtime import sizing
from sagastream.runtime.link import Command, ParentLink
from sagastream.runtime.signals import Signals
from sagastream.schemas.errors import Unavailable, UsageError
from sagastream.schemas.settings import PREFIX, Settings
from sagastream.session import Session
from sagastream.topics.log import Log

logger = logging.getLogger("sagastream.serve")

T = TypeVar("T")

_KNOCK_MILLIS = 3_000
_RETRY_SECONDS = 1.0
_YOUNG_OBJECTS = 100_000  # a turn makes many objects that outlive Python's 700, and nearly none in a cycle


def serve(
    app: App | str, settings: Settings, roles: Collection[str], queues: Collection[str], command: Command
) -> None:
    """Runs on the main thread until SIGTERM or SIGINT, and drains. Raises whatever stopped a role."""
    signals = Signals(signal.SIGTERM, signal.SIGINT)
    health = Health(settings)
    if "agents" in roles and not hosts.is_kafka(settings):
        logger.warning(AGENTS_NEED_KAFKA)
        roles = [role for role in roles if role != "agents"]
    count = sizing.wanted(settings, roles)
    with contextlib.ExitStack() as resources:
        probes = _listen("probes", settings, lambda settings: Probes(settings.probes, health))
        resources.callback(probes.close)
        _announce("probes", probes.socket)
        # Before any work begins, so that a pod with an unsafe or taken address does none.
        gateway = resources.enter_context(_bind_gateway(settings)) if "gateway" in roles else None

        # Gateways share no partitions, so as many run as were asked for by number.
        if count > 1 and (settings.processes == "auto" or set(roles) & set(CODE_ROLES)):
            name = app if isinstance(app, str) else app.name
            if (partitions := _once_reachable(name, settings, lambda door: door.partitions, health, signals)) is None:
                return
            count = sizing.within_partitions(count, partitions, settings)
        if count > 1:
            from sagastream.runtime.health import CombinedHealth
            from sagastream.runtime.supervisor import Supervisor

            logs.set_process(0)
            supervisor = Supervisor(count, settings, command, gateway)
            probes.health = CombinedHealth(settings, supervisor)
            supervisor.run(signals)
        else:
            _run_roles(app, settings, roles, queues, gateway, health, signals)
    logger.info("stopped")


def serve_child(
    app: App | str, settings: Settings, roles: Collection[str], queues: Collection[str], parent: ParentLink
) -> None:
    """As one of a pod's processes, until SIGTERM. The parent has the ports."""
    health = Health(settings)
    parent.report_on(health)
    # More sinks would only stand by, and keep a DuckDB file from its readers.
    roles = [role for role in roles if role != "sink" or parent.number == 1]
    _run_roles(app, settings, roles, queues, parent.gateway, health, Signals(signal.SIGTERM))


def _run_roles(
    app: App | str,
    settings: Settings,
    roles: Collection[str],
    queues: Collection[str],
    gateway: socket.socket | None,
    health: Health,
    signals: Signals,
) -> None:
    if gateway is not None:  # before any work begins, which a slow import would hold up
        from sagastream.gateway.server import serve_gateway
    log = hosts.open_log(app.catalog if isinstance(app, App) else app, settings, processes="processor" in roles)
    session = Session(app, settings, log, cache=hosts.cache_folder(settings), owns_log=True)
    with contextlib.closing(session):
        # Only roles that run the app's code should open its lifespans.
        code = app if isinstance(app, App) and set(roles) & set(CODE_ROLES) else App(session.name)
        start = functools.partial(engine.Engine, code, log, settings, roles, queues or None)
        kafka = hosts.is_kafka(settings)
        pod = _once_reachable(session.name, settings, lambda door: start(), health, signals) if kafka else start()
        if pod is None:
            return
        session.engine = pod
        with contextlib.closing(pod):
            if "agents" in roles:
                pod.spawn("agents", functools.partial(run_agents, code, session))
            if "sink" in roles:
                pod.spawn("sink", functools.partial(run_sink if len(roles) == 1 else keep_sink_running, session))
            if gateway is not None:
                pod.spawn("gateway", functools.partial(serve_gateway, session, sock=gateway))
            health.engine = pod
            gc.freeze()
            gc.set_threshold(_YOUNG_OBJECTS)
            logger.info("serving app %s on %s as %s", session.name, settings.url, ", ".join(roles))

            while not pod.stopping.is_set():
                if name := signals.next(0.25):
                    logger.info("draining after %s, for up to %g s", name, settings.drain_timeout / 1000)
                    break
    pod.check()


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
    app: str, settings: Settings, start: Callable[[Log], T], health: Health, signals: Signals
) -> T | None:
    """None if the pod was told to stop before Kafka answered."""
    # A log of its own with a short timeout, so that neither the cause nor a SIGTERM waits for the usual one.
    impatient = settings.model_copy(update={"call_timeout": _KNOCK_MILLIS})
    with contextlib.closing(hosts.open_log(app, impatient, processes=False)) as door:
        while True:
            try:
                _ = door.partitions
                return start(door)
            except Unavailable as error:
                health.waiting_for = logs.redact(str(error))
                logger.warning("can't start yet, and will keep trying: %s", error)
            if signals.next(_RETRY_SECONDS):
                return None


def _bind_gateway(settings: Settings) -> socket.socket:
    from sagastream.gateway.server import bind_gateway

    listener = _listen("gateway", settings, bind_gateway)
    _announce("gateway", listener)
    return listener
