"""`Sandbox`: a client on the real engine, with a log in memory and a virtual clock."""

import asyncio
import contextlib
import dataclasses
import threading
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

from sagastream import lifespans
from sagastream.app import App
from sagastream.client import Client, RunHandle
from sagastream.operations.runs import RunRef
from sagastream.processors.catalog import REGISTERED, Catalog
from sagastream.processors.downstream.listeners import Audience
from sagastream.processors.pod import Pod
from sagastream.processors.spelling import suggestion
from sagastream.processors.workers.attempt import running
from sagastream.processors.workers.event_loop import on_shared_loop, shared_loop
from sagastream.schemas import wire
from sagastream.schemas.durations import Duration, epoch_millis, millis, moment, wall_clock
from sagastream.schemas.errors import ResultTimeout, UsageError
from sagastream.schemas.events import Event, decode_event
from sagastream.schemas.messages import Task
from sagastream.schemas.runs import RunInfo
from sagastream.schemas.settings import Settings
from sagastream.session import Session
from sagastream.testing.stage import Call, Stage
from sagastream.topics import names
from sagastream.topics.calls import Answer
from sagastream.topics.log import Offsets, Record
from sagastream.topics.memory import MemoryLog

R = TypeVar("R")
ActionName = Callable[..., Any] | str


class Sandbox(Client):
    """Each call returns when nothing more can happen without time or input.

    Every run is replayed from its history at each step, so code that isn't deterministic turns its run `blocked`.
    """

    def __init__(self, app: App, now: datetime | None = None) -> None:
        self._now = wall_clock() if now is None else epoch_millis(now)
        # With no room for anything in the caches, every step is a replay from stored bytes.
        self._settings = Settings.load().model_copy(update={"cache_bytes": 0, "warehouse": None})
        self._log = MemoryLog()
        self._stage = Stage(self._settings, lambda: self._now)
        self._read: Offsets = {}  # how far tasks and events have been taken
        self._turning = threading.RLock()
        self._pod_resources = contextlib.ExitStack()
        self._pod_catalog: Catalog | None = None
        self._app = app
        super().__init__(Session(app, self._settings, self._log, cache=None, threaded=False))
        self.session.resources.callback(self._stage.raise_verdict)  # of a mock that ended after its timeout
        self.session.resources.callback(self._stage.close)
        self.session.resources.push(self._pod_resources)
        self._deploy(app)

    def _deploy(self, app: App) -> None:
        app.check()
        self._pod_resources.close()
        if self._pod_catalog is None or app is not self._app:
            self._pod_catalog = dataclasses.replace(app.catalog, witness={})
        self._app = app
        self.session.catalog = app.catalog
        self._context = self._pod_resources.enter_context(lifespans.opened(app))
        self._stage.deploy(app.catalog, self._context)
        lease = self._log.lease()
        self._pod = Pod(self._pod_catalog, self._settings, lease, 1, self._stage, app.catalog.queues, lambda: self._now)
        self._pod_resources.callback(self._pod.close)
        self._settle()

    def _settle(self) -> None:
        # An action that uses this client mustn't wait for itself, nor a listener for the loop that it is on.
        in_action = running.get() is not None or on_shared_loop()
        while True:
            if not in_action:
                self._stage.wait()
                self._stage.raise_verdict()
            with self._turning:
                worked = self._pod.turn(0) | self._serve_queues()
                self.session.calls.receive(0)
            if not worked and (in_action or not (self._stage.busy() or self._call_listeners())):
                break
        while self.session.calls.receive(0):
            pass

    def _unread(self, topic: str) -> list[Record]:
        records = self._log.records[topic, 0]
        start, self._read[topic, 0] = self._read.get((topic, 0), 0), len(records)
        return records[start:]

    def _serve_queues(self) -> bool:
        topics = [topic for topic, _ in self._log.records if topic.startswith(names.TASKS)]
        messages = [wire.decode(record.value) for topic in topics for record in self._unread(topic)]
        self._stage.submit([message for message in messages if isinstance(message, Task)])
        return bool(messages)

    def _call_listeners(self) -> bool:
        if not (records := self._unread(names.EVENTS)) or not self._app.catalog.listeners:
            return False
        audience = Audience(self._app.catalog)
        self._context.copy().run(
            audience.deliver, records, lambda call: asyncio.run_coroutine_threadsafe(call, shared_loop()).result()
        )
        return True

    def _check_loop(self, effect: object) -> None:
        """Its calls do their own work, and so never wait."""

    def _wait(self, answer: Answer, seconds: float) -> None:
        self._settle()
        if answer.reply is None:
            raise _Parked

    def _handle(self, run: RunRef) -> RunHandle[Any]:
        return _SandboxRun(self, run)

    @property
    def now(self) -> datetime:
        return moment(self._now)

    def advance(self, duration: Duration) -> None:
        """Moves the clock on, and fires each timer at its own time."""
        end = self._now + millis(duration)
        self._settle()  # an action that timed out in real time may have reported since
        while (due := min(self._pod.wake_at, self._stage.next_timeout)) <= end:
            self._now = max(self._now, due)
            self._settle()
        self._now = end

    def restart(self, app: App | None = None) -> None:
        """Drops everything that is in memory, as a crash would. With another app, it is a deploy."""
        self._deploy(app or self._app)
        # A real pod finds a mismatch when a run next moves. A test wants to know now.
        self._pod.owned[0].replay_all()
        self._settle()

    def mock(self, action: ActionName, replacement: Callable[..., Any]) -> None:
        """Runs `replacement`, async or plain, in the action's place. Its result is converted as the action's is.

        A failed `assert` in it is raised by the sandbox's call that ran it. Other errors fail the try.
        """
        self._stage.mock(self._name(action), replacement)

    def hold(self, action: ActionName) -> None:
        """From now on the action runs, but its outcomes are kept in flight."""
        self._stage.held.add(self._name(action))

    def release(self, action: ActionName) -> None:
        """Delivers the held outcomes, and holds no more."""
        self._stage.held.discard(self._name(action))
        self._settle()

    def calls(self, action: ActionName | None = None) -> list[Call]:
        """Each execution of the action, or of all actions, in order."""
        name = None if action is None else self._name(action)
        return [call for call in self._stage.calls if name in (None, call.action)]

    def events(self, type: str | None = None) -> list[Event]:
        """Every event so far, or those of one type, in order."""
        events = [decode_event(record.value or b"") for record in self._log.records[names.EVENTS, 0]]
        chosen = [event for event in events if type in (None, event.type)]
        if type is not None and not chosen:  # a typo would pass a test that expects none
            self._app.catalog.check_event_type(type)
        return chosen

    def _name(self, action: ActionName) -> str:
        catalog = self._app.catalog
        found = catalog.by_function.get(action) or REGISTERED.get(action)
        name = found.name if found else action if isinstance(action, str) else getattr(action, "__name__", "?")
        known = catalog.actions.get(name)
        if known is None and (found is None or name in catalog.workflows):
            raise UsageError(f"app {catalog.name} has no action {name!r}{suggestion(name, catalog.actions)}")
        if known is not None and known.intent:
            raise UsageError(f"{name} is an entity's action, which the engine applies itself: check box.entity(...)")
        return name


class _Parked(Exception):
    pass


class _SandboxRun(RunHandle[R]):
    def result(self, timeout: Duration | None = None) -> R:
        try:
            return super().result(timeout)
        except _Parked:
            info = self.info()
        raise ResultTimeout(f"run {self.id} is {info.status}: {_why_parked(info)}")


def _why_parked(info: RunInfo) -> str:
    if info.status == "blocked":
        return str(info.error)
    awaited = [
        f"{entry.kind} {entry.name}".rstrip()
        for entry in info.history
        if entry.ended_at is None and entry.number is not None
    ]
    return f"it awaits {', '.join(awaited[:10])}. Use run.signal(...), box.advance(...) or box.release(...)"
