"""The gateway's client. It hands results on as text, so that no number is rounded on the way."""

from collections.abc import Sequence

from msgspec import Raw, Struct, field

from sagastream.async_client import AsyncClient
from sagastream.operations.effects import Deadline, Operation
from sagastream.operations.runs import RunRef, ending
from sagastream.schemas.errors import Failure, decode_failure
from sagastream.schemas.messages import NULL
from sagastream.schemas.values.notes import ordinary


class Outcome(Struct):
    """`status` is null until the run has ended."""

    run_id: str
    status: str | None = None
    result: Raw = field(default_factory=lambda: NULL)
    error: Failure | None = None


class GatewayClient(AsyncClient):
    stopping = False

    def outcomes(self, runs: Sequence[RunRef], seconds: float) -> Operation[list[Outcome]]:
        """Waits until all have ended, the time is up or the gateway stops, and says how each stands then."""
        deadline = _UntilStopped(self, seconds)
        outcomes = []
        for run in runs:
            # Even a wait of no time is a pass of the event loop, which a batch would make for each of its runs.
            too_late = run.ending is not None and run.ending.reply is None and not deadline.left()
            ended = None if too_late else (yield from ending(self.session, run, deadline))
            if ended is None:
                outcomes.append(Outcome(run.id))
            elif ended.status == "completed":
                outcomes.append(Outcome(run.id, ended.status, Raw(ordinary(bytes(ended.value)))))
            else:
                outcomes.append(Outcome(run.id, ended.status, error=decode_failure(ended.value)))
        return outcomes

    def end_waits(self) -> None:
        self.stopping = True
        self._waiter.end_lasting_waits()


class _UntilStopped(Deadline):
    __slots__ = ("_client",)

    def __init__(self, client: GatewayClient, seconds: float) -> None:
        super().__init__(seconds)
        self._client = client

    def left(self) -> float:
        return 0.0 if self._client.stopping else super().left()
