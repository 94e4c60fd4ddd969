"""`/livez`, `/readyz` and `/metrics`, on a port of their own."""

import logging
import socket
import socketserver
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler
from typing import Protocol
from urllib.parse import urlsplit

from sagastream.engine import Engine
from sagastream.processors.stats import Stats
from sagastream.processors.workers.event_loop import LONGEST_BLOCK_MILLIS, shared
from sagastream.processors.workers.threads import why_too_many_stuck
from sagastream.schemas.errors import UsageError
from sagastream.schemas.settings import Settings
from sagastream.topics.log import Lag

logger = logging.getLogger("sagastream.probes")


class Checks(Protocol):
    """What the probes say. Each `why_not_*` gives None if all is well."""

    def why_not_live(self) -> str | None: ...

    def why_not_ready(self) -> str | None: ...

    def metrics(self) -> bytes: ...


def longest_standstill(settings: Settings) -> float:
    """In seconds. Longer than the slowest turn that a broker outage can cause."""
    return (3 * settings.transaction_timeout + settings.call_timeout) / 1000


class Health:
    """The checks of one process."""

    def __init__(self, settings: Settings) -> None:
        self.engine: Engine | None = None  # once every role has started
        self.waiting_for = "starting"
        self._settings = settings
        self._patience = longest_standstill(settings)

    def why_not_live(self) -> str | None:
        if self.engine is None or self.engine.stopping.is_set():
            return None
        if stuck := why_too_many_stuck(self._settings):
            return stuck
        if (blocked := shared().blocked_for()) > LONGEST_BLOCK_MILLIS:
            return f"the event loop of async actions has been blocked for {blocked // 1000} s"
        if self.engine.pod is None:
            return None
        still = time.monotonic() - self.engine.pod.stats.heartbeat
        return f"the processor's loop has stood still for {still:.0f} s" if still > self._patience else None

    def why_not_ready(self) -> str | None:
        if self.engine is None:
            return self.waiting_for
        if self.engine.stopping.is_set():
            return "draining"
        if self.engine.lease is not None and not (lag := self.engine.lease.lag()).ready:
            return f"restoring, with {lag.restore} records to go" if lag.restore else "joining the pods' group"
        return self.why_not_live()

    def metrics(self) -> bytes:
        from sagastream.metrics import Reading, exposition  # a pod that nobody scrapes starts sooner without it

        engine, ready = self.engine, self.why_not_ready() is None
        if engine is None or engine.pod is None or engine.lease is None:
            return exposition(Reading(Stats(), Lag(0, 0, ready), 0, ready))
        return exposition(Reading(engine.pod.stats, engine.lease.lag(), len(engine.pod.owned), ready))


class Probes(socketserver.ThreadingTCPServer):
    """Answers from the moment it is made. Raises `OSError` if it can't have the address."""

    allow_reuse_address = daemon_threads = True

    def __init__(self, address: str, health: Checks) -> None:
        host, _, port = address.rpartition(":")
        if not host or not port.isdecimal() or int(port) > 65_535:
            raise UsageError(f"SAGASTREAM_PROBES must be host:port, such as 127.0.0.1:8471; got {address!r:.80}")
        self.health = health
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host.strip("[]"), int(port)), _Handler)
        threading.Thread(target=self.serve_forever, args=(0.2,), name="sagastream-probes", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(sys.exception(), OSError):  # a prober that hangs up early is no news
            logger.exception("a probe failed")


class _Handler(BaseHTTPRequestHandler):
    server: Probes
    timeout = 5

    def do_GET(self) -> None:
        health, path = self.server.health, urlsplit(self.path).path
        if path == "/metrics":
            self._answer(200, health.metrics(), "; version=0.0.4")
        elif path in ("/livez", "/readyz"):
            trouble = health.why_not_live() if path == "/livez" else health.why_not_ready()
            self._answer(503 if trouble else 200, f"{trouble or 'ok'}\n".encode())
        else:
            self._answer(404, b"this port has /livez, /readyz and /metrics\n")

    def _answer(self, status: int, body: bytes, version: str = "") -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"text/plain{version}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """A line for each probe would drown the log."""
