"""What clients are told about a run."""

from datetime import datetime
from typing import Any

from msgspec import Raw, Struct

from sagastream.schemas.errors import Failure

FINAL_STATUSES = ("completed", "failed", "cancelled", "expired")
STATUSES = ("pending", "running", "waiting", "compensating", "blocked", *FINAL_STATUSES)


class HistoryEntry(Struct):
    """One step. Entries stand in the order in which their steps began, and unread signals come last."""

    number: int | None  # None for an unread signal
    kind: str  # start, action, intent, child, compensation, signal, sleep, first, join, parallel or value
    name: str
    status: str  # running, waiting, completed, failed, expired, cancelled, abandoned or unread
    started_at: datetime
    ended_at: datetime | None = None
    attempts: int = 0
    result: Any = None  # left out when it is over 1 KiB
    error: Failure | None = None
    of: int | None = None  # the step that this one undoes, retries or parks
    child: str | None = None  # the child run's id
    undo: str | None = None  # the name of its compensation
    effect: str | None = None  # applied, undone, unknown or resolved; None if it had none
    unresolved: bool = False
    note: str | None = None  # given to `resolve`
    resolved_as: str | None = None  # what `resolve` said of it: undone or applied
    settling: bool = False  # it is unresolved, but will clear by itself
    why: str | None = None  # it is unresolved or held up: the rest of a sentence that starts with its name


class RunSummary(Struct):
    """A row of the `runs` table."""

    run_id: str
    workflow: str
    version: str | None
    status: str
    tenant: str | None
    tags: dict[str, str]
    parent: str | None
    awaiting: list[str]
    unresolved: list[str]
    error: str | None
    started_at: datetime
    updated_at: datetime
    ended_at: datetime | None

    @property
    def id(self) -> str:
        return self.run_id


class RunInfo(Struct, kw_only=True):
    run_id: str
    workflow: str
    version: int | str | None
    status: str
    tenant: str | None
    tags: dict[str, str]
    parent: str | None
    awaiting: list[str]  # signal names
    result: Any
    error: Failure | None  # why it failed, is rolling back, or is blocked
    started_at: datetime
    ended_at: datetime | None
    children: list[str]
    unresolved: list[str]
    history: list[HistoryEntry]
    held: str | None = None  # why a sleep or deadline that has fallen due hasn't fired

    @property
    def id(self) -> str:
        return self.run_id


class RunPage(Struct):
    """A run with part of its history. `children` and `unresolved` cover that part."""

    info: RunInfo
    result: Raw
    next: int | None


class Ending(Struct):
    workflow: str
    version: int | str | None
    status: str
    value: Raw  # the result, or a `Failure`
