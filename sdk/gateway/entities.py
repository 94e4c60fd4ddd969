"""The calls on entities, their sagas and their projections."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from msgspec import Raw, Struct, field

from sagastream.gateway.answers import JSON, HttpProblem, answer
from sagastream.gateway.openapi import shaped
from sagastream.gateway.requests import body_of, client_of
from sagastream.operations import lists
from sagastream.schemas.entity_messages import MAIN, Receipt, encode_exact
from sagastream.schemas.events import Event
from sagastream.schemas.messages import NO_ARGUMENTS
from sagastream.schemas.tables import SAGAS, Condition, Select

router = APIRouter(tags=["Entities"])

_ENTITY = "/entities/{stream:escaped}/{entity_id:escaped}"

Limit = Annotated[int, Query(ge=0, le=100_000)]
Row = dict[str, Any]


class Intent(Struct, forbid_unknown_fields=True):
    action: str
    input: Raw = field(default_factory=lambda: NO_ARGUMENTS)
    id: str | None = None
    fork: str = MAIN
    tenant: str | None = None


class SagaStep(Struct):
    """`oldest` and `median` say since when its entities have been in the step."""

    stream: str
    saga: str
    step: str
    ended: bool
    entities: int
    oldest: datetime
    median: datetime


def _exact(value: object) -> Response:
    return Response(encode_exact(value), media_type=JSON)


@router.post("/intents")
@shaped(takes=Intent, gives=Receipt)
async def intent(request: Request) -> Response:
    """Applies an entity's action, and gives its events. A rejection, or a conflict of ids, is a 409 with its `code`."""
    body = await body_of(request, Intent)
    client = client_of(request)
    return _exact(await client.intent(body.action, body.input, id=body.id, fork=body.fork, tenant=body.tenant))


@router.get(_ENTITY)
@shaped(gives=Row)
async def entity(request: Request, stream: str, entity_id: str, fork: str = MAIN) -> Response:
    """An entity's snapshot."""
    snapshot = await client_of(request).entity(stream, entity_id, fork)
    if snapshot is None:
        raise HttpProblem(404, f"no intent has changed a {stream} with the id {entity_id!r}")
    return _exact(snapshot)


@router.get(_ENTITY + "/timeline")
@shaped(gives=list[Event])
async def timeline(request: Request, stream: str, entity_id: str) -> Response:
    """An entity's events, oldest first."""
    return _exact(await client_of(request).timeline(stream, entity_id))


@router.get("/sagas")
@shaped(gives=list[SagaStep])
async def saga_steps(request: Request) -> Response:
    """How many entities sit in each step of each saga, and since when."""
    client = client_of(request)
    return answer(await client.perform(lists.read(client.session, lambda queries: queries.saga_steps())))


@router.get("/sagas/entities")
@shaped(gives=list[Row])
async def entities_in_step(request: Request, stream: str, saga: str, step: str, limit: Limit = 100) -> Response:
    """The entities in one step of a saga, those that have been there longest first."""
    where = (Condition("stream", "eq", stream), Condition("saga", "eq", saga), Condition("step", "eq", step))
    select = Select(SAGAS.name, where=where, order_by=(("since", False),), limit=limit)
    client = client_of(request)
    return answer(await client.perform(lists.select(client.session, select)))


@router.get("/tables/{table:escaped}")
@shaped(gives=list[Row])
async def rows(request: Request, table: str, limit: Limit = 1_000) -> Response:
    """A projection's rows, in the order of their primary key."""
    return answer(await client_of(request).rows(table, limit=limit))


@router.post("/queries/{name:escaped}")
@shaped(takes=Row, gives=list[Row])
async def query(request: Request, name: str) -> Response:
    """Runs a declared query. The body maps its inputs' names to values."""
    params = await body_of(request, dict[str, Raw])
    return answer(await client_of(request).query(name, **params))
