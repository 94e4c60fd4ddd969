"""Who holds the folder, and how everyone else reaches its journal.

Whoever has the pod lock is owed the folder, and asks a holder without it to give way. While nobody has the pod lock,
the first to need the folder takes it. All the others are guests of the holder.
"""

import contextlib
import threading
import time
import uuid
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from sagastream.schemas.errors import Unavailable
from sagastream.topics.local.bell import Bell
from sagastream.topics.local.folder import Folder
from sagastream.topics.local.guest import Guest, greet
from sagastream.topics.local.journal import Journal, Moved
from sagastream.topics.local.protocol import Hello
from sagastream.topics.local.server import Server

STANDBY_SECONDS = 0.05  # how often a pod that stands by tries the lock
_RETRY_SECONDS = 0.005

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


class Access:
    def __init__(self, folder: Folder, timeout: float, *, processes: bool) -> None:
        self.name = uuid.uuid4().hex
        self.bell = Bell()
        self._folder = folder
        self._timeout = timeout
        self._lock = threading.RLock()
        self._route: Journal | Guest | None = None
        self._server: Server | None = None
        self._leader: object = None
        self._closed = False
        self._defer_until = 0.0
        if processes:
            folder.pod_lock.acquire()

    def call(self, method: Callable[[Journal, *Arguments], Result], *arguments: *Arguments) -> Result:
        """Calls a method of the journal, wherever that is. It is called again if the folder changes hands meanwhile."""
        deadline = 0.0
        while True:
            route = self._route
            try:
                if route is None:
                    route = self._find()
                if isinstance(route, Journal):
                    return method(route, *arguments)
                result: Result = route.call(method.__name__, arguments)
                return result
            except Moved:
                self._leave(route)
            deadline = deadline or time.monotonic() + self._timeout
            if time.monotonic() > deadline:
                raise Unavailable(f"another process holds {self._folder.path} and doesn't answer; is it suspended?")
            time.sleep(_RETRY_SECONDS)

    def _find(self) -> Journal | Guest:
        """One try. Raises `Moved` while the folder is between holders."""
        with self._lock:
            folder = self._folder
            if self._closed:
                raise Unavailable(f"this connection to {folder.path} is closed")
            if self._route is None:
                try:
                    folder.check_format()
                    owed = folder.pod_lock.held
                    free = owed or (time.monotonic() >= self._defer_until and not folder.pod_lock.taken())
                    if free and folder.holder_lock.acquire():
                        self._route = self._hold()
                    elif owed:
                        greet(folder, Hello("take over", self.name), self._timeout).close()
                        raise Moved
                    else:
                        self._route = Guest(folder, self.name, self.bell, self._timeout)
                except OSError as error:
                    raise Unavailable(f"can't use {folder.path}: {error.strerror}") from error
                self.bell.ring()
            return self._route

    def _hold(self) -> Journal:
        with contextlib.ExitStack() as undo:
            undo.callback(self._folder.holder_lock.release)
            journal = undo.enter_context(contextlib.closing(Journal(self._folder.database, self.bell)))
            self._server = Server(self._folder, journal, self.bell, self._give_way)
            undo.pop_all()
        return journal

    def _give_way(self, journal: Journal) -> None:
        with self._lock:
            if not self._folder.pod_lock.held:
                self._leave(journal)

    def _leave(self, route: Journal | Guest | None) -> None:
        with self._lock:
            if route is None or route is not self._route:
                return
            self._route = None
            route.close()
            if self._server:
                self._server.close()
                self._server = None
                self._folder.holder_lock.release()
            # A pod that stands by gets the first go, which saves a second hand-over.
            self._defer_until = time.monotonic() + 2 * STANDBY_SECONDS
        self.bell.ring()

    def lead(self, lease: object) -> Journal | None:
        """The journal, once this lease has the pod lock and its process the folder. Doesn't wait."""
        with self._lock, contextlib.suppress(Moved):
            if not self._closed and (self._leader not in (None, lease) or not self._folder.pod_lock.acquire()):
                return None
            self._leader = lease
            if isinstance(self._route, Guest):
                self._leave(self._route)
            route = self._find()
            assert isinstance(route, Journal)
            return route
        return None

    def resign(self, lease: object) -> None:
        with self._lock:
            if self._leader in (None, lease):
                self._leader = None
                self._folder.pod_lock.release()

    def require_pod(self) -> None:
        """Waits only as long as a pod that stands by could need to take the lock."""
        deadline = time.monotonic() + 10 * STANDBY_SECONDS
        while not (self._folder.pod_lock.held or self._folder.pod_lock.taken()):
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"no process with the app's code is running on {self._folder.path}, so nothing would answer: "
                    "start `sagastream serve`, or give the app itself (--app, or connect(app)) instead of its name"
                )
            time.sleep(STANDBY_SECONDS)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._leave(self._route)
            self._folder.close()
