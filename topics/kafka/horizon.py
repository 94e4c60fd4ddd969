"""How far input has reached each partition, so that a deadline never overtakes a message, wherever that was written."""

import functools
import threading
import time
from collections.abc import Collection

from sagastream.topics.kafka import plan
from sagastream.topics.kafka.catalog import Catalog
from sagastream.topics.kafka.feed import Feed
from sagastream.topics.kafka.takeover import inputs_of
from sagastream.topics.kafka.waiting import Errand
from sagastream.topics.log import Offsets, Place

_PROBE_EVERY_SECONDS = 0.02
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 0.2  # seconds between looks at the group's offsets


class _Probe:
    """Where the input of some partitions ends, once all that is now on any partition has been forwarded.

    A pod forwards a misplaced record in the transaction that commits its offset, so the group's offsets tell.
    """

    def __init__(self, catalog: Catalog, partitions: Collection[int], committed: Offsets, at: int) -> None:
        self.at = at
        self.partitions = partitions
        self.waits_for: Place | None = None
        self._catalog = catalog
        self._committed = committed  # the pod's own, which it goes on updating
        self._cancelled = threading.Event()
        self._ends: Offsets = {}
        self.errand = Errand(self._run)

    def _run(self) -> Offsets:
        cluster, partitions = self._catalog.cluster, self._catalog.partitions
        if partitions > 1:
            ends = self._ends = self._ends or cluster.ends(inputs_of(range(partitions)))
            unread, pause = [place for place, end in ends.items() if end], _SHORTEST_PAUSE
            while unread:
                others = [place for place in unread if place not in self._committed]
                noted = cluster.committed(plan.PODS, others, stable=False) if others else {}
                read = {place: it.offset for place, it in noted.items()} | self._committed
                unread = [place for place in unread if read.get(place, 0) < ends[place]]
                self.waits_for = unread[0] if unread else None
                if unread and self._cancelled.wait(pause):
                    return {}
                pause = min(2 * pause, _LONGEST_PAUSE)
        return cluster.ends(inputs_of(self.partitions))

    def cancel(self) -> None:
        self._cancelled.set()
        self.errand.cancel()


class Horizons:
    """Notes the time, probes, and gives that time once the feed has passed what the probe found.

    One probe serves all partitions, off the polling thread. No broker's or producer's clock is involved.
    """

    def __init__(self, catalog: Catalog, feed: Feed) -> None:
        self._catalog = catalog
        self._feed = feed
        self._reached: dict[int, int] = {}
        self._goals: dict[int, tuple[int, Offsets]] = {}
        self._probe: _Probe | None = None
        self._next_probe = 0.0
        self._takeovers: dict[int, Errand[Offsets]] = {}  # where each partition's input ended when it was gained

    def caught_up(self, partition: int, owned: Collection[int]) -> bool:
        if partition not in self._takeovers:
            new = [each for each in owned if each not in self._takeovers]
            errand = Errand(functools.partial(self._catalog.cluster.ends, inputs_of(new)))
            self._takeovers |= dict.fromkeys(new, errand)
        ends = self._takeovers[partition].result()
        return ends is not None and self._short_of(ends, partition) is None

    def _short_of(self, ends: Offsets, partition: int) -> Place | None:
        positions = self._feed.positions(inputs_of([partition]))
        return next((place for place, position in positions.items() if position < ends[place]), None)

    def of(self, partition: int, owned: Collection[int], committed: Offsets, now: int) -> int:
        self._collect_probe()
        if partition in self._goals and self._short_of(self._goals[partition][1], partition) is None:
            self._reached[partition] = self._goals.pop(partition)[0]
        if self._reached.get(partition, 0) > now:  # the clock stepped back, so that time is still to come
            del self._reached[partition]
        if partition not in self._goals and self._probe is None and time.monotonic() >= self._next_probe:
            self._probe = _Probe(self._catalog, list(owned), committed, now)
            self._next_probe = time.monotonic() + _PROBE_EVERY_SECONDS
        return self._reached.get(partition, 0)

    def holdup(self, partition: int) -> Place | None:
        if partition in self._goals:
            return self._short_of(self._goals[partition][1], partition)
        return None if self._probe is None else self._probe.waits_for

    def _collect_probe(self) -> None:
        if (probe := self._probe) is not None and (ends := probe.errand.result()) is not None:
            self._probe = None
            for partition in probe.partitions:
                # An earlier goal stands, or a partition with a backlog would never reach one.
                self._goals.setdefault(partition, (probe.at, ends))

    def clear(self) -> None:
        if self._probe is not None:
            self._probe.cancel()
        for errand in self._takeovers.values():
            errand.cancel()
        self._reached, self._goals, self._probe, self._takeovers = {}, {}, None, {}
