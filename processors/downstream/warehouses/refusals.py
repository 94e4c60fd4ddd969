"""The tables that a sink can't load until a person acts, and when to see whether they have."""

import time

from sagastream.schemas.errors import UsageError

_FIRST_SECONDS, _LONGEST_SECONDS = 1.0, 30.0


class Refusals:
    def __init__(self) -> None:
        self._causes: dict[str, str] = {}
        self._pauses: dict[str, float] = {}
        self._retry_at: dict[str, float] = {}

    def __contains__(self, table: str) -> bool:
        return table in self._causes

    def __len__(self) -> int:
        return len(self._causes)

    def add(self, table: str, cause: str) -> None:
        self._causes[table] = cause
        self._pauses[table] = pause = min(self._pauses.get(table, _FIRST_SECONDS / 2) * 2, _LONGEST_SECONDS)
        self._retry_at[table] = time.monotonic() + pause

    def release(self) -> list[str]:
        """Gives up the tables that are due for another try."""
        due = [table for table in self._causes if self._retry_at[table] <= time.monotonic()]
        for table in due:
            del self._causes[table]
        return due

    def error(self) -> UsageError:
        return UsageError("\n".join(dict.fromkeys(self._causes.values())))
