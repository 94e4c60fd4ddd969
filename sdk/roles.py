"""The roles that a pod can have, and those of them that run beside its engine."""

import contextlib
import logging
import threading
from collections.abc import Collection
from typing import TYPE_CHECKING

from sagastream import engine, hosts
from sagastream.app import App
from sagastream.client import Client
from sagastream.operations import lists
from sagastream.processors.spelling import suggestion
from sagastream.schemas.errors import SagastreamError, UsageError
from sagastream.schemas.settings import PREFIX, Settings
from sagastream.session import Session

if TYPE_CHECKING:
    from sagastream.processors.downstream.warehouses.sink import Sink

logger = logging.getLogger("sagastream.sink")

CODE_ROLES = (*engine.ROLES, "agents")
ROLES = (*CODE_ROLES, "sink", "gateway")
AGENTS_NEED_KAFKA = "Faust agents need Kafka and don't run on the embedded host: give --url kafka://host:9092"
_FIRST_RESTART_SECONDS, _LAST_RESTART_SECONDS = 2.0, 60.0


def choose_roles(app: App | str, settings: Settings, asked: Collection[str], queues: Collection[str]) -> list[str]:
    """Those asked for, or else every role that has something to do."""
    for role in asked:
        if role not in ROLES:
            raise UsageError(f"there is no role {role!r:.80}: use any of {','.join(ROLES)}")
    if "sink" in asked and settings.warehouse is None:
        raise UsageError(
            f"the sink role needs a warehouse: set {PREFIX}WAREHOUSE to duckdb:///file or postgresql://..."
        )
    idle = {"sink": settings.warehouse is None, "agents": isinstance(app, str) or not app.has_agents}
    roles = [role for role in ROLES if role in (asked or ROLES) and not idle.get(role)]
    if not roles:
        raise UsageError("the app has no agents: register one on app.faust(), or ask for another role")
    if roles == ["agents"] and not hosts.is_kafka(settings):
        raise UsageError(AGENTS_NEED_KAFKA)
    if queues and "worker" not in roles:
        raise UsageError("--queue chooses the queues of the worker role: add worker to --role")
    if isinstance(app, str):
        if roles[0] in CODE_ROLES:
            raise UsageError(f"the {roles[0]} role needs the app's code, and {app!r} is only a name: give --app FILE")
    elif unknown := [name for name in queues if name not in app.catalog.queues]:
        hint = suggestion(unknown[0], app.catalog.queues) or f"; it has {', '.join(app.catalog.queues)}"
        raise UsageError(f"app {app.name} has no queue {unknown[0]!r:.80}{hint}")
    return roles


def open_sink(session: Session) -> "Sink":
    """Without the app's code, it asks a pod which tables there are."""
    from sagastream.processors.downstream.warehouses.sink import Sink

    assert session.settings.warehouse is not None
    tables = Client(session).perform(lists.tables(session))
    return Sink(session.log, session.name, tables, session.settings.warehouse)


def run_sink(session: Session, stop: threading.Event) -> None:
    with contextlib.closing(open_sink(session)) as sink:
        sink.run(stop)


def keep_sink_running(session: Session, stop: threading.Event) -> None:
    """For a sink beside other roles, which a warehouse's trouble must not stop."""
    pause = _FIRST_RESTART_SECONDS
    while not stop.is_set():
        try:
            run_sink(session, stop)
        except Exception as error:
            message = "The sink has stopped until this is mended, and looks again in %g s. Other roles go on. %s: %s"
            logger.error(message, pause, type(error).__name__, error, exc_info=not isinstance(error, SagastreamError))
            stop.wait(pause)
            pause = min(pause * 2, _LAST_RESTART_SECONDS)


def run_agents(app: App, session: Session, stop: threading.Event) -> None:
    from sagastream.async_client import AsyncClient
    from sagastream.processors.downstream.agents import worker

    worker.run_agents(app.faust(), session.settings, session.log, lambda: AsyncClient(session), stop)
