"""The holder's end of the folder's socket: a thread for each connection."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable

import msgspec

from sagastream.schemas.errors import Halted
from sagastream.topics.local.bell import Bell, Waiter
from sagastream.topics.local.folder import Folder, uninherited
from sagastream.topics.local.journal import Journal, Moved
from sagastream.topics.local.protocol import METHODS, Answer, Call, Hello, hang_up, raw, receive, send


class Server:
    def __init__(self, folder: Folder, journal: Journal, bell: Bell, give_way: Callable[[Journal], None]) -> None:
        self._folder = folder
        self._journal = journal
        self._bell = bell
        self._give_way = give_way
        self._connections: set[socket.socket] = set()
        self._closed = threading.Event()
        self._listener = uninherited(socket.socket(socket.AF_UNIX))
        folder.socket.unlink(missing_ok=True)  # a killed holder's
        with folder.address() as address:
            self._listener.bind(address)
        self._listener.listen(128)
        self._acceptor = threading.Thread(target=self._accept, name="sagastream-folder", daemon=True)
        self._acceptor.start()

    def _accept(self) -> None:
        while not self._closed.is_set():
            try:
                connection = uninherited(self._listener.accept()[0])
            except OSError:  # out of descriptors, or the guest has gone already
                self._closed.wait(0.05)
                continue
            self._connections.add(connection)
            threading.Thread(target=self._serve, args=(connection,), name="sagastream-guest", daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError, Moved, Halted, msgspec.DecodeError):
            hello = receive(connection, Hello)
            if hello.purpose == "take over":
                self._give_way(self._journal)
            elif hello.purpose == "watch":
                self._report(connection)
            else:
                try:
                    self._answer(connection)
                finally:
                    self._journal.leave(hello.guest, False)
        self._connections.discard(connection)

    def _answer(self, connection: socket.socket) -> None:
        while True:
            call = receive(connection, Call)
            method = METHODS[call.method]
            try:
                answer = Answer(raw(method.function(self._journal, *method.arguments(call.arguments))))
            except Halted as error:
                answer = Answer(raw(None), str(error))
            send(connection, answer)

    def _report(self, connection: socket.socket) -> None:
        with contextlib.closing(Waiter(self._bell, None)) as waiter:
            seen: tuple[int, dict[str, int]] = (-1, {})
            while True:
                marks = self._journal.marks()
                grown = [topic for topic, end in marks[1].items() if end != seen[1].get(topic)]
                send(connection, grown if marks[0] == seen[0] else None)
                seen = marks
                waiter.wait(time.monotonic() + 10)  # sending now and then finds out that the guest has gone

    def close(self) -> None:
        """Call it once the journal is closed."""
        self._closed.set()
        hang_up(self._listener)  # wakes `accept` on Linux; elsewhere it takes a connection
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as knock, self._folder.address() as address:
            knock.connect(address)
        self._acceptor.join()
        self._listener.close()
        for connection in self._connections.copy():
            hang_up(connection)
        self._folder.socket.unlink(missing_ok=True)
