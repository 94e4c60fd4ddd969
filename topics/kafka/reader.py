"""Reads topics from positions that the caller keeps: for sinks, queries and replies."""

import time
from collections.abc import Collection

from sagastream.topics.kafka.catalog import Catalog
from sagastream.topics.kafka.feed import Feed, passed_by_retention
from sagastream.topics.log import Offsets, Record
from sagastream.topics.partitioning import partition_of

_LOOK_AGAIN_SECONDS = 1.0
_TURN_SECONDS = 0.1


class KafkaReader:
    def __init__(
        self, catalog: Catalog, topics: Collection[str], start: Offsets, key: bytes | None, *, from_end: bool = False
    ) -> None:
        self._catalog = catalog
        self._start = start
        self._key = key
        self._from_end = from_end
        self._missing = set(topics)
        self._next_look = 0.0
        # A follower that has fallen behind retention has long stopped waiting for those records.
        self._feed = Feed(catalog, may_skip=from_end)
        try:
            self._add_existing_topics()
        except BaseException:
            self.close()
            raise

    def _add_existing_topics(self) -> None:
        found = self._catalog.existing(self._missing)
        if self._key is None:
            places = self._catalog.places(found)
        else:
            places = [(name, partition_of(self._key, topic.partitions)) for name, topic in found.items()]
        cluster = self._catalog.cluster
        starts = cluster.ends(places) if self._from_end else cluster.starts(places)
        for place, oldest in starts.items():
            starts[place] = self._start.get(place, oldest)
            if starts[place] < oldest:
                raise passed_by_retention(f"{self._catalog.full_name(place[0])} partition {place[1]}", starts[place])
        self._feed.add(starts)
        self._missing -= found.keys()
        self._next_look = time.monotonic() + _LOOK_AGAIN_SECONDS

    def read(self, timeout: float, limit: int) -> list[Record]:
        deadline = time.monotonic() + timeout
        while True:
            if self._missing and time.monotonic() >= self._next_look:
                self._add_existing_topics()
            messages = self._feed.take(max(0.001, min(timeout, _TURN_SECONDS)) if timeout > 0 else 0, limit)
            if not messages and not self._from_end:  # a follower's callers have deadlines of their own
                self._feed.check_reachable(self._catalog.settings.call_timeout / 1000)
            if self._key is not None:
                messages = [message for message in messages if message.key() == self._key]
            timeout = deadline - time.monotonic()
            if messages or timeout <= 0:
                return self._feed.records(messages)

    def positions(self) -> Offsets:
        missing = [(name, partition) for name in self._missing for partition in range(self._catalog.partitions)]
        return {place: self._start.get(place, 0) for place in missing} | self._feed.positions()

    def close(self) -> None:
        self._feed.close()
