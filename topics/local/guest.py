"""A guest's end of the folder's socket."""

import contextlib
import socket
import threading
from typing import Any

from sagastream.schemas.errors import Halted, Unavailable
from sagastream.topics.local.bell import Bell
from sagastream.topics.local.folder import Folder, uninherited
from sagastream.topics.local.journal import Moved
from sagastream.topics.local.protocol import METHODS, Answer, Call, Hello, hang_up, raw, receive, send

_Grown: Any = list[str] | None  # None for any topic


def greet(folder: Folder, hello: Hello, timeout: float) -> socket.socket:
    """Raises `Moved` if nobody is listening."""
    connection = uninherited(socket.socket(socket.AF_UNIX))
    try:
        connection.settimeout(timeout)
        with folder.address() as address:
            connection.connect(address)
        send(connection, hello)
    except OSError:
        connection.close()
        raise Moved from None
    return connection


class Guest:
    """A connection to one holder. Once that is gone, it rings the bell and every call raises `Moved`."""

    def __init__(self, folder: Folder, name: str, bell: Bell, timeout: float) -> None:
        self._folder = folder
        self._bell = bell
        self._lock = threading.Lock()
        with contextlib.ExitStack() as opened:
            self._calls = opened.enter_context(greet(folder, Hello("call", name), timeout))
            self._news = greet(folder, Hello("watch", name), timeout)
            opened.pop_all()
        self._news.settimeout(None)
        threading.Thread(target=self._watch, name="sagastream-watch", daemon=True).start()

    def _watch(self) -> None:
        with self._news, contextlib.suppress(OSError):
            while True:
                self._bell.ring(receive(self._news, _Grown))
        hang_up(self._calls)
        self._bell.ring()

    def call(self, method: str, arguments: tuple[object, ...]) -> Any:
        call = Call(method, raw(arguments))
        with self._lock:
            try:
                send(self._calls, call)
                answer = receive(self._calls, Answer)
            except BaseException as error:
                hang_up(self._calls)  # or the next call would get this one's answer
                if isinstance(error, TimeoutError):
                    message = f"the process that holds {self._folder.path} doesn't answer; is it suspended?"
                    raise Unavailable(message) from None
                if isinstance(error, OSError):
                    raise Moved from None
                raise
        if answer.halted:
            raise Halted(answer.halted)
        return METHODS[method].result(answer.value)

    def close(self) -> None:
        hang_up(self._news)
        hang_up(self._calls)
        with self._lock:
            self._calls.close()
