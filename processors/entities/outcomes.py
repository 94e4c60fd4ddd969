"""How the end of a run that a rule started comes back to its entity as an event."""

from typing import Any

import msgspec

from sagastream.processors.entities.inputs import decode_numbers
from sagastream.schemas.errors import Failure
from sagastream.schemas.messages import RunEnded

# The run's own failure is in its history, but these mean that it never started.
_REFUSED_STARTS = ("RunConflict", "InvalidInput", "LimitExceeded", "NotDeployed")

OUTCOME_FIELDS = {"on_completed": ("run_id", "result"), "on_failed": ("run_id", "status", "error", "error_type")}


class Token(msgspec.Struct, array_like=True):
    """Travels with the start. Repeats of one start have equal tokens, so they share one outcome."""

    stream: str
    on_completed: str | None
    on_failed: str | None


def write_token(token: Token) -> str:
    return msgspec.json.encode(token).decode()


def read_outcome(ended: RunEnded) -> tuple[str, str | None, dict[str, Any], Failure | None]:
    """The entity's state, the event to emit if any, its payload, and why the start was refused if it was."""
    token = msgspec.json.decode(ended.token, type=Token)
    if ended.status == "completed":
        return token.stream, token.on_completed, {"run_id": ended.run_id, "result": decode_numbers(ended.value)}, None
    failure = msgspec.json.decode(ended.value, type=Failure | None) or Failure(ended.status, "the run ended early")
    payload = {"run_id": ended.run_id, "status": ended.status, "error": str(failure), "error_type": failure.type}
    return token.stream, token.on_failed, payload, failure if failure.type in _REFUSED_STARTS else None
