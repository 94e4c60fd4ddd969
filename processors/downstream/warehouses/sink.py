"""Keeps a warehouse up to date with an app's projection topics.

Any number of sinks may share a warehouse, with no leader to elect or to lose. A batch goes in only if the table's
bookmark is still where its sink left it. A sink that finds it moved stands by, and goes on once it stops moving.
"""

import threading
import time
from collections.abc import Collection, Sequence
from contextlib import closing, suppress

from sagastream.processors.downstream.warehouses.batches import by_topic, gather
from sagastream.processors.downstream.warehouses.catalog import Bookmark, prepare
from sagastream.processors.downstream.warehouses.catch_up import checked_ends, load_until, offsets
from sagastream.processors.downstream.warehouses.loader import Loader, Overtaken, logger
from sagastream.processors.downstream.warehouses.standby import Standby
from sagastream.processors.downstream.warehouses.urls import warehouse_at
from sagastream.schemas.errors import Unavailable
from sagastream.schemas.tables import Table
from sagastream.topics.log import Log

_IDLE_SECONDS = 0.25
_LINGER_SECONDS = 0.02
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.1, 5.0
# Short of a full batch, a sink rests this many times as long as it wrote. That leaves a DuckDB file to its readers.
_REST_FACTOR, _LONGEST_REST_SECONDS = 4, 1.0


class Sink:
    def __init__(self, log: Log, app: str, tables: Collection[Table], url: str) -> None:
        self._log = log
        self._app = app
        self._tables = {table.name: table for table in tables}
        self._warehouse = warehouse_at(url)

    def catch_up(self) -> int:
        """Loads everything committed so far. Returns how many rows it put or deleted."""
        loaded = 0
        ends = None
        while True:
            loaders = [self._loader(bookmark) for bookmark in self._prepare(self._tables)]
            ends = ends or checked_ends(self._log, self._warehouse, loaders)
            with suppress(Overtaken):
                load_until(self._log, loaders, ends)
                return loaded + sum(loader.loaded for loader in loaders)
            loaded += sum(loader.loaded for loader in loaders)

    def run(self, stop: threading.Event) -> None:
        """Loads rows as they come, until `stop` is set. Raises only for what a person must mend."""
        pause = _FIRST_RETRY_SECONDS
        while not stop.is_set():
            began = time.monotonic()
            try:
                self._share(stop)
            except Unavailable as error:
                lasted = time.monotonic() - began > _LAST_RETRY_SECONDS
                pause = _FIRST_RETRY_SECONDS if lasted else min(pause * 2, _LAST_RETRY_SECONDS)
                logger.warning("The sink will try again in %.1f s: %s", pause, error)
                stop.wait(pause)

    def close(self) -> None:
        self._warehouse.close()

    def _prepare(self, names: Collection[str]) -> list[Bookmark]:
        return prepare(self._warehouse, self._app, self._log.identity, [self._tables[name] for name in names])

    def _loader(self, bookmark: Bookmark) -> Loader:
        return Loader(self._log, self._warehouse, bookmark, dead_letters=True)

    def _share(self, stop: threading.Event) -> None:
        """Follows the tables that no other sink is loading."""
        loaders = [self._loader(bookmark) for bookmark in self._prepare(self._tables)]
        checked_ends(self._log, self._warehouse, loaders)
        standby = Standby(self._prepare)
        while not stop.is_set():
            for loader in loaders:
                # If another sink is ahead with this, the next load finds the bookmark moved.
                with suppress(Overtaken):
                    if any(stop.is_set() for _ in loader.refill()):
                        return
            if loaders:
                free = self._follow(loaders, standby, stop)
            else:
                stop.wait(_IDLE_SECONDS)
                free = standby.release()
            loaders = [loader for loader in loaders if loader.name not in standby]
            loaders += [self._loader(bookmark) for bookmark in free]

    def _follow(self, loaders: Sequence[Loader], standby: Standby, stop: threading.Event) -> list[Bookmark]:
        """Returns once another sink has taken a table, or with the bookmarks of those that it has let go."""
        rested = 0.0

        def enough() -> bool:
            return time.monotonic() >= rested or stop.is_set()

        with closing(self._log.read([loader.topic for loader in loaders], offsets(loaders))) as reader:
            while not stop.is_set():
                overtaken = False
                if first := reader.read(_IDLE_SECONDS, 1):
                    rested = max(rested, time.monotonic() + _LINGER_SECONDS)
                    batch = by_topic(first + gather(reader, enough))
                    began = time.monotonic()
                    with self._warehouse.session(write=True):
                        for loader in filter(lambda each: each.topic in batch, loaders):
                            try:
                                loader.load(batch[loader.topic], reader.positions())
                            except Overtaken:
                                overtaken = True
                                standby.add(loader.name)
                    ended = time.monotonic()
                    rested = ended + min((ended - began) * _REST_FACTOR, _LONGEST_REST_SECONDS)
                if (free := standby.release()) or overtaken:
                    return free
        return []
