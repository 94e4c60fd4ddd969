"""The gateway as an ASGI app: the API under /api, and the console beside it."""

import functools
import logging
from importlib import metadata, resources
from pathlib import PurePath

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from sagastream import hosts
from sagastream.gateway import dead_letters, entities, runs
from sagastream.gateway.answers import answer, refusal
from sagastream.gateway.client import GatewayClient
from sagastream.gateway.guard import API, Guard
from sagastream.gateway.openapi import document, shaped
from sagastream.gateway.requests import CLIENT, client_of
from sagastream.processors.catalog import Catalog
from sagastream.schemas.errors import SagastreamError

logger = logging.getLogger("sagastream.gateway")

_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}

_FORESEEN = (SagastreamError, HTTPException, RequestValidationError)
_BUSIEST = {f"{API}/runs": runs.start, f"{API}/intents": entities.intent}

_about = APIRouter(tags=["App"])


class DeclaredSaga(Struct):
    stream: str
    saga: str
    steps: list[str]


class About(Struct):
    """The lists are empty if the gateway runs without the app's code."""

    name: str
    host: str
    workflows: list[str]
    streams: list[str]
    intents: list[str]
    sagas: list[DeclaredSaga]
    tables: list[str]
    queries: list[str]


@_about.get("/app")
@shaped(gives=About)
async def about(request: Request) -> Response:
    """The app's name, whether its host is `kafka` or `embedded`, and the names that it declares."""
    session = client_of(request).session
    host = "kafka" if hosts.is_kafka(session.settings) else "embedded"
    catalog = session.catalog or Catalog(session.name)
    model = catalog.entities
    sagas = [
        DeclaredSaga(stream, name, [step for step in saga.steps if step is not None])
        for stream, state in model.states.items()
        for name, saga in state.sagas.items()
    ]
    tables = [table.name for table in catalog.tables]
    workflows = sorted(catalog.workflows)
    return answer(
        About(session.name, host, workflows, [*model.states], [*model.actions], sagas, tables, [*model.queries])
    )


def gateway_app(client: GatewayClient) -> ASGIApp:
    app = FastAPI(
        title="sagastream",
        version=metadata.version("sagastream"),
        description="The client's calls over HTTP.",
        openapi_url=None,  # FastAPI's own pages load their scripts from a CDN
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    for router in (runs.router, entities.router, dead_letters.router, _about):
        app.include_router(router, prefix=API)
    for kind in (*_FORESEEN, Exception):
        app.add_exception_handler(kind, _refuse)
    described = functools.cache(lambda: document(app))
    app.add_route(f"{API}/openapi.json", lambda _: answer(described()), include_in_schema=False)
    app.add_route("/docs", lambda _: RedirectResponse("./#/api"), include_in_schema=False)
    for file in (resources.files(__package__) / "console").iterdir():
        if media_type := _MEDIA_TYPES.get(PurePath(file.name).suffix):
            path = "/" if file.name == "index.html" else f"/console/{file.name}"
            app.routes.append(Route(path, Response(file.read_bytes(), media_type=media_type), methods=["GET"]))
    return Guard(_with_shortcuts(app, client), client.session.settings)


def _with_shortcuts(app: FastAPI, client: GatewayClient) -> ASGIApp:
    """The busiest calls need nothing from FastAPI's routing and middleware, so they skip its cost."""

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        scope[CLIENT] = client
        if scope["method"] != "POST" or (call := _BUSIEST.get(scope["path"])) is None:
            return await app(scope, receive, send)
        try:
            response = await call(Request(scope, receive))
        except Exception as error:
            response = refusal(error)
            if not isinstance(error, _FORESEEN):
                logger.exception("POST %s failed", scope["path"])
        await response(scope, receive, send)

    return dispatch


async def _refuse(request: Request, error: Exception) -> Response:
    return refusal(error)
