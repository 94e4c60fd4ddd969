"""Reading a request: ids in its path, and a JSON body of bounded size."""

from typing import TypeVar
from urllib.parse import unquote

import msgspec
from starlette.convertors import Convertor, register_url_convertor
from starlette.requests import ClientDisconnect, Request

from sagastream.gateway.answers import JSON, HttpProblem
from sagastream.gateway.client import GatewayClient
from sagastream.schemas.errors import InvalidInput

T = TypeVar("T")


class _Escaped(Convertor[str]):
    regex = "[^/]+"

    def convert(self, value: str) -> str:
        try:
            return unquote(value, errors="strict")
        except UnicodeDecodeError:
            raise InvalidInput(f"{value:.80} in the path isn't percent-encoded UTF-8") from None


register_url_convertor("escaped", _Escaped())


def client_of(request: Request) -> GatewayClient:
    client: GatewayClient = request.app.state.client
    return client


async def body_of(request: Request, kind: type[T]) -> T:
    """An empty body reads as `{}`."""
    data = await _read(request)
    # A form on another site can post without the browser asking us first, but never as JSON.
    declared = request.headers.get("content-type", "" if data else JSON)
    if declared.partition(";")[0].strip().lower() != JSON:
        raise HttpProblem(415, f"the body must be JSON, sent with the header `Content-Type: {JSON}`")
    try:
        return msgspec.json.decode(data.decode("utf-8-sig") or "{}", type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidInput(f"the request's body is wrong: {error!s:.300}") from None
    except RecursionError:
        raise InvalidInput("the request's body is nested far too deeply (SAGASTREAM_MAX_NESTING)") from None


async def _read(request: Request) -> bytearray:
    settings = client_of(request).session.settings
    data = bytearray()
    size = int(request.headers.get("content-length", 0))
    if size <= settings.max_request_bytes:
        try:
            async for chunk in request.stream():
                data += chunk
                if (size := len(data)) > settings.max_request_bytes:
                    break
            else:
                return data
        except ClientDisconnect:
            raise HttpProblem(400, "the connection closed before the body ended") from None
    raise settings.exceeded("max_request_bytes", "bytes in the request", size)
