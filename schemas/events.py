"""Lifecycle and entity events, as they stand on the `events` topic."""

from typing import Any

import msgspec

LIFECYCLE_TYPES = frozenset(
    {f"run.{what}" for what in ("started", "completed", "failed", "cancelled", "expired", "blocked")}
    | {"action.completed", "action.failed", "signal.received", "intent.rejected"}
    | {f"compensation.{what}" for what in ("started", "completed", "failed")}
    | {f"child.{what}" for what in ("started", "closed", "completed", "failed")}
)


class Event(msgspec.Struct, gc=False, omit_defaults=True):
    id: str
    type: str
    key: str  # the run or entity id
    seq: int  # from 1 for each run or entity
    ts: int  # epoch ms
    tenant: str | None
    payload: Any
    stream: str | None = None  # an entity's type, since two types may share an id


decode_event = msgspec.json.Decoder(Event).decode
