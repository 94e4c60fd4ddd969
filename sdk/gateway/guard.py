"""Who may call the gateway: the token, and the checks that keep other sites' pages out."""

import functools
import hmac
import ipaddress
import re

from starlette.types import ASGIApp, Receive, Scope, Send

from sagastream.gateway.answers import HttpProblem, refusal
from sagastream.schemas.errors import UsageError
from sagastream.schemas.settings import Settings

API = "/api"

RESPONSE_HEADERS = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
]

_HOST = re.compile(rb"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[0-9a-z.]+))(?::[0-9]+)?")


def is_loopback(host: str) -> bool:
    """No name but `localhost` counts, since whoever owns a name can point it anywhere."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def token_of(settings: Settings) -> bytes | None:
    token = (settings.token or "").strip()  # a secret read from a file often ends in a newline
    if not (token.isascii() and token.isprintable()):
        raise UsageError("SAGASTREAM_TOKEN must be printable ASCII, since it travels in a header")
    return token.encode() or None


@functools.lru_cache(maxsize=16)
def _names_loopback(host: bytes) -> bool:
    match = _HOST.fullmatch(host)
    return match is not None and is_loopback((match["address"] or match["name"]).decode())


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._token = token_of(settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Routes match the path as it was sent, so that the %2F in an id isn't taken for a separator.
        scope["path"] = scope["raw_path"].decode()
        try:
            self._check(scope["path"], dict(scope["headers"]))
        except HttpProblem as problem:
            await refusal(problem)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _check(self, path: str, headers: dict[bytes, bytes]) -> None:
        host = headers.get(b"host", b"").lower()
        # A page that rebinds its own name to this address lacks the token, so with one any name is safe.
        if self._token is None and not _names_loopback(host):
            raise HttpProblem(
                403, "this gateway answers only to localhost and 127.0.0.1. Set SAGASTREAM_TOKEN to use another name"
            )
        if not path.startswith(API):
            return  # the console's files hold no data, and must load in order to ask for the token
        origin = headers.get(b"origin")
        if (origin is not None and origin.lower() not in (b"http://" + host, b"https://" + host)) or headers.get(
            b"sec-fetch-site"
        ) in (b"cross-site", b"same-site"):
            raise HttpProblem(
                403, "a page on another site can't call this gateway. Behind a proxy, pass the Host header on unchanged"
            )
        if self._token is not None:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(given.strip(), self._token):
                raise HttpProblem(
                    401,
                    "the token is missing or wrong: send `Authorization: Bearer` and the gateway's SAGASTREAM_TOKEN",
                    {"www-authenticate": "Bearer"},
                )
