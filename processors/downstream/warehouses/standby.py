"""The tables that a sink leaves to another, for as long as that one keeps loading them."""

import time
from collections.abc import Callable, Collection

from sagastream.processors.downstream.warehouses.catalog import Bookmark

_LOOK_SECONDS = 2.0


class Standby:
    def __init__(self, look: Callable[[Collection[str]], list[Bookmark]]) -> None:
        self._look = look
        self._seen: dict[str, Bookmark | None] = {}
        self._next_look = 0.0

    def add(self, table: str) -> None:
        self._seen[table] = None

    def release(self) -> list[Bookmark]:
        """Gives up the tables whose bookmarks haven't moved between two looks: their sink is idle, or gone."""
        if not self._seen or time.monotonic() < self._next_look:
            return []
        bookmarks = self._look(self._seen)
        still = [bookmark for bookmark in bookmarks if self._seen[bookmark.table.name] == bookmark]
        self._seen = {bookmark.table.name: bookmark for bookmark in bookmarks if bookmark not in still}
        self._next_look = time.monotonic() + _LOOK_SECONDS
        return still
