"""Listening on the gateway's address, and serving until told to stop."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import uvicorn
import uvloop
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from sagastream.gateway.app import gateway_app
from sagastream.gateway.client import GatewayClient
from sagastream.gateway.guard import RESPONSE_HEADERS, is_loopback, token_of
from sagastream.schemas.errors import UsageError
from sagastream.schemas.settings import Settings
from sagastream.session import Session

_BACKLOG = 2_048
_THREADS = 32  # so that a few slow lists don't hold up the thread that sends
_GRACE_SECONDS = 2
_HEAD_BYTES = 64 << 10


def bind_gateway(settings: Settings) -> socket.socket:
    """Raises `UsageError` for an address that is malformed or unsafe, and `OSError` if it is taken."""
    host, port = _address(settings.gateway)
    if token_of(settings) is None and not is_loopback(host):
        raise UsageError(
            f"the gateway's address {settings.gateway} isn't loopback, so anyone who reaches it could start and cancel "
            "runs. Set SAGASTREAM_TOKEN to a long random text, or SAGASTREAM_GATEWAY to 127.0.0.1:8470"
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=_BACKLOG)


def _address(text: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{text}")
        if parts.netloc == text and parts.hostname and parts.port is not None and parts.username is None:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise UsageError("SAGASTREAM_GATEWAY must be a host and a port, such as 127.0.0.1:8470 or [::1]:8470")


def serve_gateway(session: Session, stop: threading.Event, sock: socket.socket) -> None:
    """Blocks until `stop` is set, then closes the socket. The session stays open."""
    loop = uvloop.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(_THREADS, thread_name_prefix="sagastream-gateway"))
    try:
        loop.run_until_complete(_serve(session, stop, sock))
    finally:
        loop.close()  # unlike asyncio.run, this doesn't wait for a thread that a dead broker or warehouse holds
        sock.close()


async def _serve(session: Session, stop: threading.Event, sock: socket.socket) -> None:
    client = GatewayClient(session)
    config = uvicorn.Config(
        gateway_app(client),
        http=_BoundedHead,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        headers=RESPONSE_HEADERS,
        backlog=_BACKLOG,
        timeout_keep_alive=75,  # longer than a load balancer's usual 60 s, so that it is the one to close
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    await _Server(config, client, stop).serve([sock])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, client: GatewayClient, stop: threading.Event) -> None:
        super().__init__(config)
        self._client = client
        self._stop = stop

    async def on_tick(self, counter: int) -> bool:
        if self._stop.is_set():
            self._client.end_waits()
            return True
        return await super().on_tick(counter)


class _BoundedHead(HttpToolsProtocol):
    """httptools would buffer a request's headers without limit, before any token is checked."""

    _head_bytes = 0  # since the last piece of a body, so that trailers count too

    def data_received(self, data: bytes) -> None:
        if self._head_bytes > _HEAD_BYTES:
            self.send_400_response(f"The request's headers are over {_HEAD_BYTES} bytes.")
            return
        self._head_bytes += len(data)
        super().data_received(data)

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()
