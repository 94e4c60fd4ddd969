"""A client's connection to one app: its log, its replies, its lists, and on the embedded host its engine."""

import contextlib
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from sagastream import forks, hosts
from sagastream.app import App, topic_part
from sagastream.lifespans import in_lifespan
from sagastream.processors.catalog import Catalog, Version, Workflow
from sagastream.processors.runs.guard import in_workflow
from sagastream.processors.workers.attempt import running
from sagastream.processors.workers.event_loop import on_shared_loop
from sagastream.schemas.errors import UsageError
from sagastream.schemas.messages import Request
from sagastream.schemas.settings import Settings
from sagastream.schemas.tables import Table
from sagastream.topics.calls import Answer, Calls
from sagastream.topics.log import Log

if TYPE_CHECKING:
    from sagastream.engine import Engine
    from sagastream.processors.downstream.warehouses.queries import Queries

ENGINES: list[tuple[str, str]] = []  # the place of each engine in this process
CHECK_SECONDS = 0.5  # between a waiting call's looks at whether an answer can still come


def refuse_in_workflow() -> None:
    if in_workflow():
        raise UsageError(
            "workflow code can't use a client, since a replay would repeat the call. To run a workflow, write "
            "`await ctx.child(workflow, ...)`; for anything else, use the client inside an action"
        )


def refuse_on_loop(call: str) -> None:
    """For a call that waits for actions."""
    if on_shared_loop():
        raise UsageError(
            f"{call} would block the event loop of async actions, listeners and lifespans, and they may be what it "
            "waits for. There, use `async with sagastream.connect_async(app) as client` and await its calls; or make "
            "the action or listener a plain `def`"
        )


def place_of(app: App | str, settings: Settings) -> tuple[str, str]:
    return app if isinstance(app, str) else app.name, os.path.realpath(settings.url)


def inside_engine() -> bool:
    return running.get() is not None or threading.current_thread().name.startswith("sagastream-")


class Session:
    def __init__(
        self,
        app: App | str,
        settings: Settings,
        log: Log,
        *,
        cache: Path | None,
        threaded: bool = True,
        owns_log: bool = False,
    ) -> None:
        self.name = app if isinstance(app, str) else app.name
        self.catalog: Catalog | None = None if isinstance(app, str) else app.catalog
        self.workflows: dict[tuple[str, Version], Workflow] = {}  # those started by function, for their result types
        self.settings = settings
        self.log = log
        self.engine: Engine | None = None  # one that runs in this process, whose failure its calls should raise
        self.closed = False
        self._process = os.getpid()
        forks.leave_to_parent(self)
        # Closed last to first: actions that finish while an engine drains may still use this client.
        self.resources = contextlib.ExitStack()
        if owns_log:
            self.resources.callback(log.close)
        self.resources.callback(self._shut)
        self._cache = cache
        self._threaded = threaded
        self._lock = threading.Lock()
        self._calls: Calls | None = None
        self._queries: dict[tuple[str, ...], Queries] = {}

    @classmethod
    def open(cls, app: App | str, url: str | os.PathLike[str] | None, *, nested: bool) -> "Session":
        """A `nested` client is opened by an action, listener or lifespan, and leaves the engine to its pod."""
        if not isinstance(app, App):
            topic_part("an app's name", app)
        settings = Settings.load(url=os.fspath(url) if url else None)
        embedded = isinstance(app, App) and not hosts.is_kafka(settings)
        embedded = embedded and not (nested and place_of(app, settings) in ENGINES)
        if embedded:
            refuse_on_loop("connect(), which runs an engine on a folder,")
        log = hosts.open_log(app.catalog if isinstance(app, App) else app, settings, processes=embedded)
        session = cls(app, settings, log, cache=hosts.cache_folder(settings), owns_log=True)
        if embedded and isinstance(app, App):
            from sagastream.engine import Engine

            try:
                session.engine = Engine(app, log, settings)
            except BaseException:
                session.close()
                raise
            session.resources.callback(session.engine.close, patiently=True)
        return session

    @property
    def calls(self) -> Calls:
        """Made on first use, since a client that only lists needs no replies."""
        with self._lock:
            if self._calls is None:
                self._calls = Calls(self.log, threaded=self._threaded)
            return self._calls

    def refuse_in_own_lifespan(self) -> None:
        """For a call that a pod must answer. On Kafka another pod may."""
        if in_lifespan() and not hosts.is_kafka(self.settings) and place_of(self.name, self.settings) in ENGINES:
            raise UsageError(
                "nothing can answer a lifespan's call, since its pod runs only while the lifespan is at its `yield`: "
                "use `sagastream.connect_async`, and make the call in a task that the lifespan doesn't wait for"
            )

    def send(self, requests: Sequence[tuple[str, Request]]) -> list[Answer]:
        self.log.require_pod()
        return self.calls.send(requests)

    def queries(self, tables: list[Table]) -> "Queries":
        from sagastream.processors.downstream.warehouses.queries import Queries

        with self._lock:
            names = tuple(map(repr, tables))  # a deploy in a sandbox may keep a name and change the rest
            if names not in self._queries:
                self._queries[names] = Queries(self.log, self.name, tables, self.settings.warehouse, self._cache)
            return self._queries[names]

    @property
    def inherited(self) -> bool:
        """Whether this is a copy in a forked child, which has none of its threads and mustn't touch its files."""
        return self._process != os.getpid()

    def check(self) -> None:
        """Raises if no answer can come any more."""
        if self.inherited:
            raise UsageError(
                f"this client was opened in process {self._process}, and can't be used after a fork: connect again "
                "in the child, such as in gunicorn's post_fork hook or on Celery's worker_process_init signal"
            )
        if self.closed:
            raise UsageError("this client is closed: use its runs inside its `with` block, or connect again")
        if self.engine is not None:
            self.engine.check()

    def close(self) -> None:
        if not (self.closed or self.inherited):
            if self.engine is not None:
                refuse_on_loop("closing a client that runs an engine")
            self.resources.close()

    def _shut(self) -> None:
        self.closed = True
        for each in (self._calls, *self._queries.values()):
            if each is not None:
                each.close()
