"""A worker's or listener's share of some topics, and which of its records an earlier member may have started.

That is kept in the note beside each committed offset. `open` says that a member has the place, so if it is found
by the next one, any record there may have been started. A member that leaves in order writes a number instead:
the offset from which nothing was.
"""

import functools
from collections.abc import Collection
from typing import NamedTuple

from sagastream.topics.kafka.catalog import Catalog
from sagastream.topics.kafka.cluster import Cluster, Committed
from sagastream.topics.kafka.feed import Feed
from sagastream.topics.kafka.group import Group
from sagastream.topics.kafka.waiting import Bell, Errand
from sagastream.topics.log import Offsets, Place, Share

_OPEN = "open"


class _Handover(NamedTuple):
    offsets: Offsets
    started: Offsets  # by earlier members, perhaps


def _handover(cluster: Cluster, group: str, places: Collection[Place]) -> _Handover:
    committed = cluster.committed(group, places, stable=True)
    offsets = cluster.starts([place for place in places if place not in committed])
    started = offsets | cluster.ends([place for place, it in committed.items() if not it.note.isdecimal()])
    for place, it in committed.items():
        offsets[place] = it.offset
        if it.note.isdecimal():
            started[place] = int(it.note)
    return _Handover(offsets, started)


class KafkaMember:
    def __init__(self, catalog: Catalog, group: str, topics: Collection[str]) -> None:
        self._find_handover = functools.partial(_handover, catalog.cluster, group)
        self._handover: Errand[_Handover] | None = None
        self._offsets: Offsets = {}  # of the places in hand
        self._started: Offsets = {}
        self._lost: list[Place] = []
        self._bell = Bell()
        self._feed = Feed(catalog)
        self._group = Group(catalog, group, "sagastream", topics, on_assign=self._assigned, on_revoke=self._revoked)

    def poll(self, timeout: float, limit: int, *, alert: bool = False) -> Share:
        for wait in self._bell.turns(timeout, alert=alert or not limit or not self._offsets):
            self._group.poll()
            gained = self._take_over()
            lost, self._lost = self._lost, []
            messages = self._feed.take(0 if lost or gained else wait, limit) if limit else []
            if lost or gained or messages:
                self._bell.active()
                return Share(lost, gained, self._feed.records(messages))
        return Share((), {}, ())

    def wake(self) -> None:
        self._bell.ring()

    def commit(self, offsets: Offsets) -> None:
        self._group.commit({place: Committed(at, _OPEN) for place, at in self._keep(offsets).items()}, wait=False)

    def close(self, offsets: Offsets, *, clean: bool) -> None:
        self._keep(offsets)
        self._release(self._offsets if clean else self._feed.positions())
        self._group.close()  # waits for the commit
        self._feed.close()

    def _keep(self, offsets: Offsets) -> Offsets:
        moved = {place: at for place, at in offsets.items() if at > self._offsets.get(place, at)}
        self._offsets.update(moved)
        return moved

    def _assigned(self) -> None:
        if places := self._group.places:
            self._handover = Errand(functools.partial(self._find_handover, places))

    def _take_over(self) -> Offsets:
        handover = self._handover.result() if self._handover else None
        if handover is None:
            return {}
        if not self._group.commit({place: Committed(at, _OPEN) for place, at in handover.offsets.items()}, wait=True):
            return {}
        self._handover = None
        self._offsets, self._started = handover
        self._feed.add(self._offsets)
        return {place: max(at, self._offsets[place]) for place, at in self._started.items()}

    def _revoked(self) -> None:
        self._lost += self._offsets
        self._release(self._feed.positions())

    def _release(self, started: Offsets) -> None:
        """The broker turns this down if the places have gone to another member, and then `open` stands."""
        notes = {place: str(max(started[place], self._started[place])) for place in self._offsets}
        self._group.commit({place: Committed(at, notes[place]) for place, at in self._offsets.items()}, wait=False)
        self._offsets, self._started = {}, {}
        self._feed.clear()
        if self._handover is not None:
            self._handover.cancel()
            self._handover = None
