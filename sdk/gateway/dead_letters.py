"""The calls on dead letters."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from msgspec import Meta, Struct

from sagastream.dead_letters import DeadLetter, Replayed, list_dead_letters, replay
from sagastream.gateway.answers import answer
from sagastream.gateway.openapi import shaped
from sagastream.gateway.requests import body_of, client_of

router = APIRouter(tags=["Dead letters"])


class Replay(Struct, forbid_unknown_fields=True):
    ids: Annotated[list[str], Meta(max_length=10_000)]


@router.get("/dead-letters")
@shaped(gives=list[DeadLetter])
async def dead_letters(request: Request, limit: Annotated[int, Query(ge=0, le=10_000)] = 100) -> Response:
    """What was refused and why, newest first."""
    return answer(await asyncio.to_thread(list_dead_letters, client_of(request).session, limit))


@router.post("/dead-letters/replay")
@shaped(takes=Replay, gives=list[Replayed])
async def replay_dead_letters(request: Request) -> Response:
    """Sends letters again, each at most once however often it is asked. If any can't be, none is sent."""
    body = await body_of(request, Replay)
    return answer(await asyncio.to_thread(replay, client_of(request).session, body.ids))
