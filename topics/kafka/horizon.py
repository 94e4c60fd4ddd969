"""Up to what time each partition's input has been handed out, so that a deadline never overtakes a message."""

import functools
import time
from collections.abc import Collection

from sagastream.topics.kafka import plan
from sagastream.topics.kafka.catalog import Catalog
from sagastream.topics.kafka.feed import Feed
from sagastream.topics.kafka.takeover import inputs_of
from sagastream.topics.kafka.waiting import Errand
from sagastream.topics.log import Offsets, Place
from sagastream.topics.names import SIGNALS

_PROBE_EVERY_SECONDS = 0.02
_FORWARDING_SECONDS = 30  # so that one stuck partition can't stop every timer of the app
_FORWARDING_POLL_SECONDS = 0.2


class Horizons:
    """Notes the time, asks for the high watermarks, and gives that time once the feed has passed them.

    One probe serves all partitions, off the polling thread. No broker's or producer's clock is involved.
    """

    def __init__(self, catalog: Catalog, feed: Feed) -> None:
        self._catalog = catalog
        self._feed = feed
        self._reached: dict[int, int] = {}
        self._goals: dict[int, tuple[int, Offsets]] = {}
        self._probe: tuple[int, list[int], Errand[Offsets]] | None = None
        self._next_probe = 0.0
        self._taking_over = True

    def of(self, partition: int, owned: Collection[int], now: int) -> int:
        self._collect_probe()
        if partition in self._goals:
            at, ends = self._goals[partition]
            if all(position >= ends[place] for place, position in self._feed.positions(ends).items()):
                del self._goals[partition]
                self._reached[partition] = at
        if self._reached.get(partition, 0) > now:  # the clock stepped back, so that time is still to come
            del self._reached[partition]
        if partition not in self._goals and self._probe is None and time.monotonic() >= self._next_probe:
            ask = self._ends_once_forwarded if self._taking_over else self._catalog.cluster.ends
            self._probe = now, list(owned), Errand(functools.partial(ask, inputs_of(owned)))
            self._next_probe = time.monotonic() + _PROBE_EVERY_SECONDS
        return self._reached.get(partition, 0)

    def _ends_once_forwarded(self, places: Collection[Place]) -> Offsets:
        """A signal that waited out an outage on another partitioner's partition must beat its deadline too."""
        cluster, give_up = self._catalog.cluster, time.monotonic() + _FORWARDING_SECONDS
        ends = cluster.ends([(SIGNALS, partition) for partition in range(self._catalog.partitions)])
        unread = [place for place, end in ends.items() if end]
        while unread and time.monotonic() < give_up:
            read = cluster.committed(plan.PODS, unread, stable=False)
            if unread := [place for place in unread if place not in read or read[place].offset < ends[place]]:
                time.sleep(_FORWARDING_POLL_SECONDS)
        return cluster.ends(places)

    def _collect_probe(self) -> None:
        if self._probe is None:
            return
        at, partitions, errand = self._probe
        if (ends := errand.result()) is not None:
            self._probe, self._taking_over = None, False
            for partition in partitions:
                # An earlier goal stands, or a partition with a backlog would never reach one.
                self._goals.setdefault(partition, (at, {place: ends[place] for place in inputs_of([partition])}))

    def clear(self) -> None:
        if self._probe is not None:
            self._probe[2].cancel()
        self._reached, self._goals, self._probe, self._taking_over = {}, {}, None, True
