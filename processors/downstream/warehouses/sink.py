"""Keeps a warehouse up to date with an app's projection topics.

Any number of sinks may share a warehouse, with no leader to elect or to lose. A batch goes in only if the table's
bookmark is still where its sink left it. A sink that finds it moved stands by, and goes on once it stops moving.
A table that a person must mend is left out, and tried again from time to time.
"""

import threading
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager

from sagastream.processors.downstream.warehouses.batches import by_topic, gather
from sagastream.processors.downstream.warehouses.catalog import (
    BOOKMARKS,
    Bookmark,
    check_distinct,
    prepare,
    read_bookmark,
)
from sagastream.processors.downstream.warehouses.catch_up import check_start, load_until, offsets
from sagastream.processors.downstream.warehouses.loader import Loader, Overtaken, Stopped, logger
from sagastream.processors.downstream.warehouses.refusals import Refusals
from sagastream.processors.downstream.warehouses.standby import Standby
from sagastream.processors.downstream.warehouses.urls import warehouse_at
from sagastream.processors.downstream.warehouses.warehouse import Unfit
from sagastream.schemas.errors import Unavailable, UsageError
from sagastream.schemas.tables import Table
from sagastream.topics.log import Log, Offsets

_IDLE_SECONDS = 0.25
_LINGER_SECONDS = 0.02
_LOOK_SECONDS = 2.0  # between looks for a dropped table
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.1, 5.0
# Short of a full batch, a sink rests this many times as long as it wrote. That leaves a DuckDB file to its readers.
_REST_FACTOR, _LONGEST_REST_SECONDS = 4, 1.0


class Sink:
    def __init__(self, log: Log, app: str, tables: Collection[Table], url: str) -> None:
        self._log = log
        self._app = app
        self._tables = {table.name: table for table in tables}
        self._warehouse = warehouse_at(url)
        check_distinct(self._warehouse, "tables", [BOOKMARKS, *self._tables])
        self._next_look = 0.0
        self._running = False
        self._start_over()

    def catch_up(self) -> int:
        """Loads everything committed so far. Returns how many rows it put or deleted.

        If some tables are refused, it loads the others and then raises.
        """
        self._start_over()
        loaded = 0
        ends = None
        while True:
            self._loaders.clear()
            latest = self._take(self._prepare([name for name in self._tables if name not in self._refusals]))
            ends, loaders = ends or latest, list(self._loaders.values())
            try:
                load_until(self._log, loaders, ends)
                break
            except Overtaken:
                pass
            except Stopped as stopped:
                self._refuse(stopped.table, stopped.why)
            finally:
                loaded += sum(loader.loaded for loader in loaders)
        if self._refusals:
            raise self._refusals.error()
        return loaded

    def run(self, stop: threading.Event) -> None:
        """Loads rows as they come, until `stop` is set. Raises only if no table can be loaded until a person acts."""
        pause, self._running = _FIRST_RETRY_SECONDS, True
        while not stop.is_set():
            began = time.monotonic()
            try:
                self._start_over()
                self._take(self._prepare(self._tables))
                while not stop.is_set():
                    self._follow(stop)
            except Unavailable as error:
                lasted = time.monotonic() - began > _LAST_RETRY_SECONDS
                pause = _FIRST_RETRY_SECONDS if lasted else min(pause * 2, _LAST_RETRY_SECONDS)
                logger.warning("The sink will try again in %.1f s: %s", pause, error)
                stop.wait(pause)

    def close(self) -> None:
        self._warehouse.close()

    def _start_over(self) -> None:
        """Each table is then in one of these three."""
        self._loaders: dict[str, Loader] = {}
        self._standby = Standby(self._prepare)
        self._refusals = Refusals()

    def _prepare(self, names: Collection[str]) -> list[Bookmark]:
        """The bookmarks of those that aren't refused."""
        bookmarks = []
        if names:
            with self._warehouse.session(write=True):
                for name in names:
                    try:
                        bookmarks.append(prepare(self._warehouse, self._app, self._log.identity, self._tables[name]))
                    except (UsageError, Unfit) as error:
                        self._refuse(name, str(error))
        return bookmarks

    def _take(self, bookmarks: Collection[Bookmark]) -> Offsets:
        """Starts to load these tables. Returns the ends of their topics."""
        loaders = [Loader(self._log, self._warehouse, bookmark, dead_letters=True) for bookmark in bookmarks]
        ends = self._log.ends(_topics(loaders)) if loaders else {}
        for loader in loaders:
            try:
                check_start(self._warehouse, loader, ends)
                self._loaders[loader.name] = loader
            except UsageError as error:
                self._refuse(loader.name, str(error))
        return ends

    def _refuse(self, table: str, cause: str) -> None:
        self._loaders.pop(table, None)
        self._refusals.add(table, cause)
        if self._running:
            logger.error("The sink leaves %r until this is mended: %s", table, cause)

    @contextmanager
    def _loading(self, loader: Loader) -> Iterator[None]:
        """Keeps one table's trouble from the others."""
        try:
            yield
        except Overtaken:
            del self._loaders[loader.name]
            self._standby.add(loader.name)
        except Stopped as stopped:
            self._refuse(loader.name, stopped.why)

    def _follow(self, stop: threading.Event) -> None:
        """Loads the tables that are this sink's, for as long as they stay the same."""
        for loader in list(self._loaders.values()):
            with self._loading(loader):
                if any(stop.is_set() for _ in loader.refill()):
                    return
        if len(self._refusals) == len(self._tables):
            raise self._refusals.error()
        if not (loaders := list(self._loaders.values())):
            stop.wait(_IDLE_SECONDS)
            self._review()
            return
        rested = 0.0

        def enough() -> bool:
            return time.monotonic() >= rested or stop.is_set()

        with closing(self._log.read(_topics(loaders), offsets(loaders))) as reader:
            while not stop.is_set() and loaders == list(self._loaders.values()):
                if first := reader.read(_IDLE_SECONDS, 1):
                    rested = max(rested, time.monotonic() + _LINGER_SECONDS)
                    batch = by_topic(first + gather(reader, enough))
                    began = time.monotonic()
                    with self._warehouse.session(write=True):
                        for loader in filter(lambda each: each.topic in batch, loaders):
                            with self._loading(loader):
                                loader.load(batch[loader.topic], reader.positions())
                    ended = time.monotonic()
                    rested = ended + min((ended - began) * _REST_FACTOR, _LONGEST_REST_SECONDS)
                self._review()

    def _review(self) -> None:
        """Takes up the tables that another sink has let go, that may have been mended, or that were dropped."""
        self._take(self._standby.release())
        self._take(self._prepare(self._refusals.release()))
        if time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + _LOOK_SECONDS
        if self._loaders and self._warehouse.may_have_changed():
            with self._warehouse.session(write=False):
                dropped = [name for name in self._loaders if not self._warehouse.has_table(name)]
                moved = [it for it in self._loaders.values() if read_bookmark(self._warehouse, it.name) != it.bookmark]
            # Another sink may have created a dropped table again, and died before it had loaded it.
            for loader in moved:
                if loader.name not in dropped:
                    del self._loaders[loader.name]
                    self._standby.add(loader.name)
            self._take(self._prepare(dropped))


def _topics(loaders: Collection[Loader]) -> list[str]:
    return [loader.topic for loader in loaders]
