"""Reading a request: ids in its path, and a JSON body of bounded size."""

from codecs import BOM_UTF8
from typing import TypeVar
from urllib.parse import unquote

import msgspec
from starlette.convertors import Convertor, register_url_convertor
from starlette.requests import Request

from sagastream.gateway.answers import JSON, HttpProblem
from sagastream.gateway.client import GatewayClient
from sagastream.schemas.errors import InvalidInput

T = TypeVar("T")

CLIENT = "sagastream.client"  # its key in a request's scope

_JSON = JSON.encode()


class _Escaped(Convertor[str]):
    regex = "[^/]+"

    def convert(self, value: str) -> str:
        try:
            return unquote(value, errors="strict")
        except UnicodeDecodeError:
            raise InvalidInput(f"{value:.80} in the path isn't percent-encoded UTF-8") from None


register_url_convertor("escaped", _Escaped())


def client_of(request: Request) -> GatewayClient:
    client: GatewayClient = request.scope[CLIENT]
    return client


async def body_of(request: Request, kind: type[T]) -> T:
    """An empty body reads as `{}`."""
    headers: dict[bytes, bytes] = dict(request.scope["headers"])
    data = await _read(request, int(headers.get(b"content-length", 0)))
    # A form on another site can post without the browser asking us first, but never as JSON.
    declared = headers.get(b"content-type", b"" if data else _JSON)
    if declared.partition(b";")[0].strip().lower() != _JSON:
        raise HttpProblem(415, f"the body must be JSON, sent with the header `Content-Type: {JSON}`")
    try:
        return msgspec.json.decode(data.removeprefix(BOM_UTF8).decode() or "{}", type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidInput(f"the request's body is wrong: {error!s:.300}") from None
    except RecursionError:
        raise InvalidInput("the request's body is nested far too deeply (SAGASTREAM_MAX_NESTING)") from None


async def _read(request: Request, declared: int) -> bytes:
    settings = client_of(request).session.settings
    chunks, size = [], 0
    while max(declared, size) <= settings.max_request_bytes:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise HttpProblem(400, "the connection closed before the body ended")
        chunks.append(message["body"])
        size += len(message["body"])
        if not message["more_body"] and size <= settings.max_request_bytes:
            return b"".join(chunks)
    raise settings.exceeded("max_request_bytes", "bytes in the request", max(declared, size))
