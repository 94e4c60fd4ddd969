"""The gateway's client. It hands users' JSON on as text, so that no number is rounded on the way."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Raw, field

from sagastream.async_client import AsyncClient
from sagastream.operations import Operations, RunRef
from sagastream.processors.catalog import Version, Workflow
from sagastream.schemas.errors import Failure, RunCancelled, RunExpired, RunFailed
from sagastream.schemas.limits import check_payload
from sagastream.schemas.messages import NULL
from sagastream.schemas.payloads import Codec
from sagastream.schemas.runs import RunPage
from sagastream.session import Session

_FAILED_AS = {RunFailed: "failed", RunCancelled: "cancelled", RunExpired: "expired"}


class Outcome(msgspec.Struct):
    """`status` is null until the run has ended."""

    run_id: str
    status: str | None = None
    result: Raw = field(default_factory=lambda: NULL)
    error: Failure | None = None


class _Verbatim(Codec):
    def decode(self, data: bytes) -> Raw:
        return Raw(data)


_VERBATIM = _Verbatim(Any)


class _VerbatimOperations(Operations):
    """Takes `Raw` wherever the client takes a value, and gives `Raw` results."""

    _page = staticmethod(msgspec.json.Decoder(RunPage, float_hook=Raw).decode)

    def _arguments(self, workflow: Workflow | None, call: Sequence[Any], named: Mapping[str, Any]) -> Raw:
        data = check_payload(self._settings, "the arguments", bytes(call[0]))
        if workflow is not None:
            workflow.signature.normalize(data)  # so that one wrong run keeps its whole batch from being sent
        return Raw(data)

    def _payload(self, what: str, value: object) -> Raw:
        return Raw(check_payload(self._settings, what, msgspec.json.encode(value)))

    def _result_codec(self, workflow: str, version: Version) -> Codec:
        return _VERBATIM


class GatewayClient(AsyncClient):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.operations = _VerbatimOperations(session)
        self._waits: set[asyncio.Timeout] = set()
        self._stopping = False

    async def outcomes(self, runs: Sequence[RunRef], seconds: float) -> list[Outcome]:
        """Waits until all have ended, the time is up or the gateway stops, and says how each stands then."""
        outcomes = [Outcome(run.id) for run in runs]
        try:
            async with asyncio.timeout(0 if self._stopping else seconds) as wait:
                self._waits.add(wait)
                for run, outcome in zip(runs, outcomes, strict=True):
                    await self._settle(run, outcome)
        except TimeoutError:
            for run, outcome in zip(runs, outcomes, strict=True):
                if outcome.status is None and run.ending is not None and run.ending.reply is not None:
                    await self._settle(run, outcome)
        finally:
            self._waits.discard(wait)
        return outcomes

    async def _settle(self, run: RunRef, outcome: Outcome) -> None:
        try:
            outcome.result, outcome.status = await self.perform(self.operations.result(run, None)), "completed"
        except (RunFailed, RunCancelled, RunExpired) as ended:
            outcome.error, outcome.status = ended.error, _FAILED_AS[type(ended)]

    def end_waits(self) -> None:
        self._stopping = True
        for wait in self._waits:
            if not wait.expired():
                wait.reschedule(0)
