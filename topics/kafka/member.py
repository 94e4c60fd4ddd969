"""A worker's or listener's share of some topics, and which of its records an earlier member may have started.

That is kept in the note beside each committed offset. `open:<member>` says that a member has the place, so if another
one finds it, any record there may have been started. A member that gives a place up writes two offsets instead: the one
from which nothing was started, and the one from which every member got through its `before_loss`.
"""

import functools
import re
import time
import uuid
from collections.abc import Callable, Collection
from typing import NamedTuple

from sagastream.topics.kafka.catalog import Catalog
from sagastream.topics.kafka.cluster import Committed
from sagastream.topics.kafka.feed import Feed
from sagastream.topics.kafka.group import Group
from sagastream.topics.kafka.waiting import Bell, Errand
from sagastream.topics.log import Offsets, Place, Share

_CATCH_UP_EVERY_SECONDS = 2.0
_GIVEN_UP = re.compile(r"(\d+)(?:/(\d+))?")  # format 1 had only the first


class _Handover(NamedTuple):
    offsets: Offsets
    started: Offsets
    orderly: Offsets
    members: Collection[str]


class KafkaMember:
    def __init__(self, catalog: Catalog, group: str, topics: Collection[str]) -> None:
        self._cluster = catalog.cluster
        self._name = group
        self.name = f"sagastream-{uuid.uuid4().hex}"
        self.before_loss: Callable[[], bool] | None = None
        self._open = f"open:{self.name}"
        self._handover: Errand[_Handover] | None = None
        self._offsets: Offsets = {}  # committed, of the places in hand
        self._handed: Offsets = {}  # past the last record handed out
        self._started: Offsets = {}  # past what may have been started before each place was last gained or lost
        self._orderly: Offsets = {}
        self._members: Collection[str] = ()
        self._lost: list[Place] = []
        self._catch_up_due = 0.0
        self._bell = Bell()
        self._feed = Feed(catalog)
        self._group = Group(catalog, group, self.name, topics, on_assign=self._assigned, on_revoke=self._revoked)

    def poll(self, timeout: float, limit: int, *, alert: bool = False) -> Share:
        for wait in self._bell.turns(timeout, alert=alert or not self._offsets, reading=limit > 0):
            self._group.poll()
            self._commit_past_markers()
            gained = self._take_over()
            lost, self._lost = self._lost, []
            records = self._feed.records(self._feed.take(0 if lost or gained else wait, limit)) if limit else []
            if lost or gained or records:
                self._bell.active()
                self._handed.update({(record.topic, record.partition): record.offset + 1 for record in records})
                return Share(lost, gained, records, self._orderly, self._members)
        return Share((), {}, ())

    def wake(self) -> None:
        self._bell.ring()

    def hand_over(self) -> None:
        self._group.hand_over()

    def commit(self, offsets: Offsets) -> None:
        self._group.commit(self._marked_open(self._keep(offsets)), wait=False)

    def close(self, offsets: Offsets, *, clean: bool, failed: bool = False) -> None:
        if failed and not clean:
            self.commit(offsets)  # and `open` stands
        else:
            self._keep(offsets)
            self._release(self._offsets if clean else self._handed)
        self._group.close()  # waits for the commit
        self._feed.close()

    def _keep(self, offsets: Offsets) -> Offsets:
        moved = {place: at for place, at in offsets.items() if at > self._offsets.get(place, at)}
        self._offsets.update(moved)
        return moved

    def _marked_open(self, offsets: Offsets) -> dict[Place, Committed]:
        return {place: Committed(at, self._open) for place, at in offsets.items()}

    def _commit_past_markers(self) -> None:
        """Else an idle group would show lag, and would seem to have lost records once retention took the marker."""
        if time.monotonic() >= self._catch_up_due:
            self._catch_up_due = time.monotonic() + _CATCH_UP_EVERY_SECONDS
            self.commit(self._feed.positions([it for it, at in self._offsets.items() if at >= self._handed[it]]))

    def _assigned(self) -> None:
        if places := self._group.places:
            self._handover = Errand(
                functools.partial(self._read_notes, places, dict(self._started), dict(self._orderly))
            )

    def _read_notes(self, places: Collection[Place], own_started: Offsets, own_orderly: Offsets) -> _Handover:
        committed = self._cluster.committed(self._name, places, stable=True)
        started = self._cluster.starts([place for place in places if place not in committed])
        offsets, orderly = started | {place: it.offset for place, it in committed.items()}, dict(started)
        for place, (offset, note) in committed.items():
            if given_up := _GIVEN_UP.fullmatch(note):
                started[place], orderly[place] = max(offset, int(given_up[1])), int(given_up[2] or given_up[1])
            elif note == self._open and place in own_started:  # nobody else has had it since we dropped out
                started[place], orderly[place] = max(offset, own_started[place]), own_orderly[place]
        abandoned = self._cluster.ends([place for place in places if place not in started])
        members = self._cluster.members(self._name, self.name)
        return _Handover(offsets, started | abandoned, orderly | abandoned, members)

    def _take_over(self) -> Offsets:
        handover = self._handover.result() if self._handover else None
        if handover is None:
            return {}
        self._started.update(handover.started)  # a commit that seems to fail may still leave our note
        self._orderly.update(handover.orderly)
        if not self._group.commit(self._marked_open(handover.offsets), wait=True):
            return {}
        self._handover = None
        self._offsets, self._handed = handover.offsets, dict(handover.offsets)
        self._members = handover.members
        self._feed.add(handover.offsets)
        return handover.started

    def _revoked(self) -> None:
        self._lost += self._offsets
        self._release(self._handed)

    def _release(self, started: Offsets) -> None:
        """The broker turns this down if the places have gone to another member, and then `open` stands."""
        self._started.update({place: max(at, self._started[place]) for place, at in started.items()})
        if self._offsets and not (self.before_loss is None or self.before_loss()):
            self._orderly.update({place: max(at, self._orderly[place]) for place, at in started.items()})
        notes = {it: Committed(at, f"{self._started[it]}/{self._orderly[it]}") for it, at in self._offsets.items()}
        self._group.commit(notes, wait=False)
        self._offsets, self._handed = {}, {}
        self._feed.clear()
        if self._handover is not None:
            self._handover.cancel()
            self._handover = None
