"""The calls on runs. Each docstring is that call's text on the OpenAPI page."""

import functools
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from msgspec import Meta, Raw, Struct, field
from pydantic import AwareDatetime, BaseModel, Field

from sagastream.gateway.answers import answer
from sagastream.gateway.client import GatewayClient, Outcome
from sagastream.gateway.openapi import shaped
from sagastream.gateway.requests import body_of, client_of
from sagastream.operations import lists, starts
from sagastream.operations.effects import Operation
from sagastream.operations.runs import ref, verbatim_info
from sagastream.schemas.durations import millis
from sagastream.schemas.errors import InvalidInput
from sagastream.schemas.messages import NO_ARGUMENTS, NULL
from sagastream.schemas.runs import RunInfo, RunSummary

router = APIRouter(tags=["Runs"])

_RUN = "/runs/{run_id:escaped}"
_LONGEST_WAIT = "10m"
_GOES_ON: dict[int | str, dict[str, Any]] = {202: {"description": "Durable, but not known to have ended"}}


class _Starting(Struct, kw_only=True, forbid_unknown_fields=True):
    workflow: str
    tags: dict[str, str | bool | int | float] | None = None
    tenant: str | None = None
    timeout: float | str | None = None
    delay: float | str | None = None
    version: int | str | None = None
    wait: float | str | None = None


class Start(_Starting, kw_only=True):
    args: Raw = field(default_factory=lambda: NO_ARGUMENTS)
    id: str | None = None


class StartMany(_Starting, kw_only=True):
    args: Annotated[list[Raw], Meta(max_length=10_000)]
    ids: list[str] | None = None


class Signal(Struct, forbid_unknown_fields=True):
    name: str
    payload: Raw = field(default_factory=lambda: NULL)
    id: str | None = None


class Cancel(Struct, forbid_unknown_fields=True):
    reason: str | None = None


class Resume(Struct, forbid_unknown_fields=True):
    pass


class Resolve(Struct, forbid_unknown_fields=True):
    step: str | int
    note: str = ""
    applied: bool = False


class Changed(Struct):
    changed: bool


class Filters(BaseModel, extra="forbid"):
    status: str | None = None
    workflow: str | None = None
    tag: list[str] = Field([], description="`key=value`. Repeat it to require several.")
    tenant: str | None = None
    awaiting: str | None = Field(None, description="A signal's name, `true` for any or `false` for none.")
    unresolved: bool | None = None
    before: AwareDatetime | None = Field(None, description="Started before this moment.")
    after: AwareDatetime | None = Field(None, description="Started after this moment.")
    limit: int = Field(100, ge=0, le=100_000)


@functools.lru_cache(maxsize=64)
def _seconds(wait: float | str) -> float:
    length = millis(wait)
    if length > millis(_LONGEST_WAIT):
        raise InvalidInput(f"a wait can be {_LONGEST_WAIT} at most; ask again for a run that takes longer")
    return length / 1000


def _start(client: GatewayClient, body: _Starting, args: list[Raw], ids: list[str] | None) -> Operation[list[Outcome]]:
    seconds = 0 if body.wait is None else _seconds(body.wait)
    started = yield from starts.start(
        client.session,
        body.workflow,
        args,
        ids=ids,
        tags=body.tags,
        tenant=body.tenant,
        timeout=body.timeout,
        delay=body.delay,
        version=body.version,
    )
    return (yield from client.outcomes(started, seconds)) if seconds else [Outcome(run.id) for run in started]


@router.post("/runs", responses=_GOES_ON)
@shaped(takes=Start, gives=Outcome)
async def start(request: Request) -> Response:
    """Starts a run. `args` maps parameter names to values. With `wait`, such as `"30s"`, it also waits for the end.
    The same `id` with the same arguments gives the existing run."""
    client, body = client_of(request), await body_of(request, Start)
    (outcome,) = await client.perform(_start(client, body, [body.args], None if body.id is None else [body.id]))
    return answer(outcome, 200 if outcome.status else 202)


@router.post("/batches", responses=_GOES_ON)
@shaped(takes=StartMany, gives=list[Outcome])
async def start_many(request: Request) -> Response:
    """Starts a run for each item of `args`, up to 10,000. `wait` covers them all."""
    client, body = client_of(request), await body_of(request, StartMany)
    outcomes = await client.perform(_start(client, body, body.args, body.ids))
    return answer(outcomes, 200 if all(outcome.status for outcome in outcomes) else 202)


@router.get(_RUN + "/result", responses=_GOES_ON)
@shaped(gives=Outcome)
async def result(request: Request, run_id: str, wait: str = "30s") -> Response:
    """Waits for a run's end. A run that failed is still a 200, with its `status` and `error`."""
    client = client_of(request)
    seconds = _seconds(f"{wait}s" if wait[-1:].isdigit() else wait)
    (outcome,) = await client.perform(client.outcomes([ref(client.session, run_id)], seconds))
    return answer(outcome, 200 if outcome.status else 202)


@router.get(_RUN)
@shaped(gives=RunInfo)
async def info(request: Request, run_id: str) -> Response:
    """A run as it stands now, with its history."""
    client = client_of(request)
    return answer(await client.perform(verbatim_info(client.session, ref(client.session, run_id))))


@router.get("/runs")
@shaped(gives=list[RunSummary])
async def runs(request: Request, filters: Annotated[Filters, Query()]) -> Response:
    """Runs that match every filter, newest first."""
    given = filters.model_dump()
    tags = given.pop("tag")
    if not all("=" in tag for tag in tags):
        raise InvalidInput("write a tag as key=value, as in ?tag=customer=c7")
    given["tags"] = dict(tag.split("=", 1) for tag in tags)
    given["awaiting"] = {"true": True, "false": False}.get(given["awaiting"], given["awaiting"])
    return answer(await client_of(request).runs(**given))


@router.get("/run-counts")
@shaped(gives=dict[str, int])
async def run_counts(request: Request) -> Response:
    """How many runs have each status. A status that no run has is left out."""
    client = client_of(request)
    return answer(await client.perform(lists.read(client.session, lambda queries: queries.run_counts())))


@router.post(_RUN + "/signal", status_code=204)
@shaped(takes=Signal)
async def signal(request: Request, run_id: str) -> None:
    """Sends a signal. A repeated `id` is delivered once."""
    body = await body_of(request, Signal)
    await client_of(request).run(run_id).signal(body.name, body.payload, body.id)


@router.post(_RUN + "/cancel")
@shaped(takes=Cancel, gives=Changed)
async def cancel(request: Request, run_id: str) -> Response:
    """Stops a run without undoing anything. `changed` is false if it had ended or was rolling back."""
    body = await body_of(request, Cancel)
    return answer(Changed(await client_of(request).run(run_id).cancel(body.reason)))


@router.post(_RUN + "/compensate")
@shaped(takes=Cancel, gives=Changed)
async def compensate(request: Request, run_id: str) -> Response:
    """Rolls a run back, to end as `cancelled`. `changed` is false if it had ended or was rolling back."""
    body = await body_of(request, Cancel)
    return answer(Changed(await client_of(request).run(run_id).compensate(body.reason)))


@router.post(_RUN + "/resume")
@shaped(gives=Changed)
async def resume(request: Request, run_id: str) -> Response:
    """Retries unresolved undos, or a blocked run. `changed` is false if there was nothing to retry."""
    await body_of(request, Resume)
    return answer(Changed(await client_of(request).run(run_id).resume()))


@router.post(_RUN + "/resolve", status_code=204)
@shaped(takes=Resolve)
async def resolve(request: Request, run_id: str) -> None:
    """Clears an unresolved step, by name or number, that a person has undone, or with `applied` lets stand."""
    body = await body_of(request, Resolve)
    await client_of(request).run(run_id).resolve(body.step, body.note, applied=body.applied)
