"""Takes newly assigned partitions through their takeover and restore, to where their input can be read."""

import functools
import time
from collections.abc import Collection, Mapping

from sagastream.topics.kafka.catalog import Catalog
from sagastream.topics.kafka.changelog import BOOKMARK, read_bookmark
from sagastream.topics.kafka.clients import logger
from sagastream.topics.kafka.feed import passed_by_retention
from sagastream.topics.kafka.restore import Restore
from sagastream.topics.kafka.tables import Tables
from sagastream.topics.kafka.takeover import Takeover, inputs_of, take_over
from sagastream.topics.kafka.waiting import Errand
from sagastream.topics.log import Offsets

# A partition that has been handed over works off its backlog on the thread that restores the others, in commits that
# cost as much for one partition as for all. So the first waits this long for company.
_GATHER_SECONDS = 1.0


class Succession:
    def __init__(
        self, catalog: Catalog, tables: Tables, own_id: str, topic_ids: Mapping[str, str], tombstone_retention: int
    ) -> None:
        self.waiting: set[int] = set()  # assigned, and not yet handed over
        self._catalog = catalog
        self._tables = tables
        self._own_id = own_id
        self._topic_ids = topic_ids
        self._tombstone_retention = tombstone_retention
        self._restore = Restore(catalog, tables)
        self._asking: Errand[Takeover] | None = None
        self._takeover: Takeover | None = None
        self._restored: list[int] = []
        self._assigned_at = self._gathered_at = 0.0

    def start_over(self, partitions: Collection[int]) -> None:
        if self._asking is not None:
            self._asking.cancel()
        self._restore.cancel()
        self._asking = self._takeover = None
        self.waiting, self._restored, self._assigned_at = set(partitions), [], time.monotonic()

    def step(self) -> tuple[bool, Offsets]:
        """Whether there is more to do at once, and where the input starts for the partitions that are handed over."""
        if self._takeover is None:
            self._asking = self._asking or Errand(
                functools.partial(take_over, self._catalog, self._own_id, sorted(self.waiting))
            )
            self._takeover = self._asking.result()
            if self._takeover is None:
                return False, {}
            self._restore.begin(self._takeover.spans, self._tombstone_retention)
            self._report(f"Restoring {self.backlog():,} changelog records for", self.waiting)
        busy, restored = self._restore.step(0)
        if not self._restored:
            self._gathered_at = time.monotonic() + _GATHER_SECONDS
        self._restored += restored
        if not self._restored or (self._restore and time.monotonic() < self._gathered_at):
            return busy, {}
        partitions, self._restored = self._restored, []
        self.waiting.difference_update(partitions)
        self._report("Restored", partitions)
        return busy, self._starts(self._takeover, partitions)

    def _report(self, news: str, partitions: Collection[int]) -> None:
        seconds = time.monotonic() - self._assigned_at
        logger.info("%s partitions %s, %.1f s after they were assigned", news, sorted(partitions), seconds)

    def _starts(self, takeover: Takeover, partitions: Collection[int]) -> Offsets:
        starts = {}
        for place in inputs_of(partitions):
            topic, partition = place
            stored = self._tables.store(partition).get(BOOKMARK)
            known = [takeover.committed[place].offset] if place in takeover.committed else []
            if stored is not None and self._topic_ids[topic] in (bookmark := read_bookmark(stored)):
                known.append(bookmark[self._topic_ids[topic]])
            # An operator may move the group's offset forward. Moving it back would apply input twice.
            starts[place] = max(known, default=takeover.oldest[place])
            if starts[place] < takeover.oldest[place]:
                raise passed_by_retention(f"{self._catalog.full_name(topic)} partition {partition}", starts[place])
        return starts

    def signed(self, starts: Offsets) -> bool:
        """Whether the group has these very offsets already, under our own id."""
        committed = self._takeover.committed if self._takeover else {}
        return all(committed.get(place) == (at, self._own_id) for place, at in starts.items())

    def orderly(self) -> Collection[int]:
        return self._takeover.orderly if self._takeover else ()

    def members(self) -> Collection[str]:
        return self._takeover.members if self._takeover else ()

    def backlog(self) -> int:
        return self._restore.backlog()

    def close(self) -> None:
        self._restore.close()
