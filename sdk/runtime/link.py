"""How a pod's parent process starts a child, and the socket between them.

The child sends a `Report` as a line of JSON every second, and at once for each byte that the parent sends.
"""

import contextlib
import ctypes
import logging
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Self

import msgspec

from sagastream.probes import Health
from sagastream.schemas.errors import Halted, UsageError, storable

logger = logging.getLogger("sagastream.serve")

_VARIABLE = "_SAGASTREAM_CHILD"
_REPORT_SECONDS = 1.0
_PR_SET_PDEATHSIG = 1


class Report(msgspec.Struct, frozen=True):
    answers: int = 0  # how many of the parent's questions came before it
    serving: bool = False  # every role has started
    why_not_live: str | None = None
    why_not_ready: str | None = "starting"
    metrics: bytes = b""
    failure: str | None = None  # what stopped the child
    lasting: bool = False  # and would stop the next one too


class ChildStopped(Exception):
    """Its text is what a pod of one process would have logged as it stopped."""


class _Brief(msgspec.Struct):
    number: int
    link: int
    gateway: int | None


class Command:
    """The command that started this process. Make it before the app is loaded, which may change folder or variables."""

    def __init__(self) -> None:
        self._words = [sys.executable, *sys.orig_argv[1:]]
        self._folder = os.getcwd()
        self._variables = dict(os.environ)

    def start(self, number: int, link: socket.socket, gateway: socket.socket | None) -> subprocess.Popen[bytes]:
        """In a new interpreter, since threads and Kafka clients don't survive a fork. Call it on the main thread."""
        brief = _Brief(number, link.fileno(), gateway.fileno() if gateway else None)
        variables = {**self._variables, _VARIABLE: msgspec.json.encode(brief).decode()}
        sockets = [each.fileno() for each in (link, gateway) if each]
        folder = None if self._folder == os.getcwd() else self._folder  # a user may be barred from entering it anew
        # The child inherits the mask, so that a Ctrl-C can't interrupt its imports.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            return subprocess.Popen(self._words, cwd=folder, env=variables, pass_fds=sockets)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class ChildLink:
    """The parent's end."""

    def __init__(self, link: socket.socket) -> None:
        self.report = Report()
        self.metrics = b""  # the last that it could read
        self._socket = link
        self._heard: float | None = None
        self._questions = 0
        self._open = True
        self._changed = threading.Condition()
        self._reader = threading.Thread(target=self._read, name="sagastream-child", daemon=True)
        self._reader.start()

    def silent_for(self) -> float:
        """In seconds. A child that is still loading the app hasn't begun to report."""
        return 0 if self._heard is None else time.monotonic() - self._heard

    def ask(self) -> Callable[[float], object]:
        """Asks for a new report. Gives a function that waits for it, up to a number of seconds."""
        with self._changed:
            if self._heard is not None:
                with contextlib.suppress(OSError):  # it has ended, or has long stopped reading
                    self._questions += self._socket.send(b"?", socket.MSG_DONTWAIT)
            question = self._questions

        def wait(seconds: float) -> None:
            with self._changed:
                self._changed.wait_for(lambda: self.report.answers >= question or not self._open, seconds)

        return wait

    def close(self) -> None:
        """Once the child has ended. `report` is then its last."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # a process that an action forked may hold the other end
        self._reader.join()
        with self._changed:
            self._socket.close()

    def _read(self) -> None:
        # A child that is killed may leave half a line.
        with contextlib.suppress(OSError, msgspec.DecodeError), self._socket.makefile("rb") as lines:
            for line in lines:
                report = msgspec.json.decode(line, type=Report)
                with self._changed:
                    self.report, self._heard = report, time.monotonic()
                    self.metrics = report.metrics or self.metrics
                    self._changed.notify_all()
        with self._changed:
            self._open = False
            self._changed.notify_all()


class ParentLink:
    """The child's end. The child ends at once if the parent does, as a pod of one process would have."""

    def __init__(self, brief: _Brief) -> None:
        self.number = brief.number
        self.gateway = None if brief.gateway is None else _inherited(brief.gateway)
        self._socket = _inherited(brief.link)
        self._health: Health | None = None
        self._answers = 0
        self._sending = threading.Lock()
        self._finished = False
        if sys.platform == "linux":  # which works even if native code holds the interpreter
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        # Ctrl-C reaches the whole group, and the parent answers it. SIG_IGN would pass to programs that actions run.
        signal.signal(signal.SIGINT, lambda number, frame: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])

    @classmethod
    def find(cls) -> Self | None:
        """None unless a pod's parent started this process."""
        brief = os.environ.pop(_VARIABLE, None)
        return None if brief is None else cls(msgspec.json.decode(brief, type=_Brief))

    def report_on(self, health: Health) -> None:
        self._health = health
        threading.Thread(target=self._answer, name="sagastream-parent", daemon=True).start()

    def finish(self, error: Exception | None) -> None:
        """Sends the last report."""
        failure = None if error is None else storable(f"{type(error).__name__}: {error}")
        with self._sending, contextlib.suppress(OSError):
            self._finished = True
            self._send(self._report(), failure=failure, lasting=isinstance(error, Halted | UsageError))

    def _answer(self) -> None:
        waiting = select.poll()
        waiting.register(self._socket, select.POLLIN)
        with contextlib.suppress(OSError):
            while True:
                with self._sending:
                    if not self._finished:
                        self._send(self._report())
                if waiting.poll(_REPORT_SECONDS * 1000):
                    if not (questions := self._socket.recv(4_096)):
                        break
                    self._answers += len(questions)
        os.kill(os.getpid(), signal.SIGKILL)

    def _report(self) -> Report:
        if (health := self._health) is None:
            return Report()
        try:
            live, ready = (why and storable(why) for why in (health.why_not_live(), health.why_not_ready()))
            return Report(self._answers, health.engine is not None, live, ready, health.metrics())
        except Exception:
            logger.exception("a probe failed")
            return Report(self._answers, health.engine is not None, "a probe failed", "a probe failed")

    def _send(self, report: Report, **changes: object) -> None:
        self._socket.sendall(msgspec.json.encode(msgspec.structs.replace(report, **changes)) + b"\n")


def _inherited(descriptor: int) -> socket.socket:
    os.set_inheritable(descriptor, False)
    return socket.socket(fileno=descriptor)
