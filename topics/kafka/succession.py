"""Takes newly assigned partitions through their takeover and restore, to where their input can be read."""

import functools
import time
from collections.abc import Collection, Mapping
from typing import NamedTuple

from sagastream.schemas.durations import wall_clock
from sagastream.topics.kafka.bookmarks import Bookmark, read_bookmark
from sagastream.topics.kafka.catalog import Catalog
from sagastream.topics.kafka.changelog import BOOKMARK
from sagastream.topics.kafka.clients import logger
from sagastream.topics.kafka.feed import passed_by_retention
from sagastream.topics.kafka.losses import shortfall
from sagastream.topics.kafka.restore import Restore
from sagastream.topics.kafka.tables import Checkpoint, Tables
from sagastream.topics.kafka.takeover import Takeover, inputs_of, lost_state, take_over
from sagastream.topics.kafka.waiting import Errand

# A partition that has been handed over works off its backlog on the thread that restores the others, in commits that
# cost as much for one partition as for all. So the first waits this long for company.
_GATHER_SECONDS = 1.0


class Start(NamedTuple):
    """Where a restored partition goes on from."""

    bookmark: Bookmark
    checkpoint: Checkpoint
    claimed: bool  # whether the group has these very offsets already, under our own id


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
        self._rebuilt: set[int] = set()
        self._assigned_at = self._gathered_at = 0.0

    def start_over(self, partitions: Collection[int]) -> None:
        self._ask_again()
        self.waiting, self._rebuilt, self._assigned_at = set(partitions), set(), time.monotonic()

    def _ask_again(self) -> None:
        if self._asking is not None:
            self._asking.cancel()
        self._restore.cancel()
        self._asking = self._takeover = None
        self._restored = []

    def step(self) -> tuple[bool, dict[int, Start]]:
        """Whether there is more to do at once, and the partitions that are handed over."""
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
        if sum(not self._is_whole(self._takeover, partition) for partition in partitions):
            self._ask_again()
            return True, {}
        self.waiting.difference_update(partitions)
        self._report("Restored", partitions)
        return busy, {partition: self._start(self._takeover, partition) for partition in partitions}

    def _report(self, news: str, partitions: Collection[int]) -> None:
        seconds = time.monotonic() - self._assigned_at
        logger.info("%s partitions %s, %.1f s after they were assigned", news, sorted(partitions), seconds)

    def _is_whole(self, takeover: Takeover, partition: int) -> bool:
        """If it isn't, the local copy or an answer may be at fault, so it is rebuilt once before the pod stops."""
        flaw = shortfall(takeover, partition, self._stored(partition), self._checkpoint(partition), self._topic_ids)
        if flaw is None:
            return True
        if partition in self._rebuilt:
            raise lost_state(self._catalog, partition, flaw)
        logger.warning("Rebuilding the local state of partition %d: %s", partition, flaw)
        self._rebuilt.add(partition)
        self._tables.wipe(partition)
        return False

    def _stored(self, partition: int) -> Bookmark | None:
        stored = self._tables.store(partition).get(BOOKMARK)
        return None if stored is None else read_bookmark(stored, self._topic_ids)

    def _checkpoint(self, partition: int) -> Checkpoint:
        checkpoint = self._tables.checkpoint(partition)
        assert checkpoint is not None, "a restore ends by writing one"
        return checkpoint

    def _start(self, takeover: Takeover, partition: int) -> Start:
        bookmark, checkpoint, inputs = self._stored(partition) or Bookmark(), self._checkpoint(partition), {}
        places = inputs_of([partition])
        for place in places:
            topic, topic_id = place[0], self._topic_ids[place[0]]
            known = [it for it in (takeover.committed.get(place), bookmark.offset(topic, topic_id)) if it is not None]
            # An operator may move the group's offset forward. Moving it back would apply input twice.
            offset = max(known, default=takeover.oldest[place])
            if offset < takeover.oldest[place]:
                raise passed_by_retention(f"{self._catalog.full_name(topic)} partition {partition}", offset)
            inputs[topic] = topic_id, offset
        owners = [takeover.notes[place].pod for place in places if place in takeover.notes]
        claimed = owners == [self._own_id] * len(places) and inputs == bookmark.inputs
        history = checkpoint.history = bookmark.history if owners else wall_clock()
        start = max(bookmark.start, checkpoint.start)
        return Start(Bookmark(inputs, bookmark.position, start, history), checkpoint, claimed)

    def members(self) -> Collection[str]:
        return self._takeover.members if self._takeover else ()

    def backlog(self) -> int:
        return self._restore.backlog()

    def close(self) -> None:
        self._restore.close()
