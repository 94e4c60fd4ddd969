"""Readers, group members and a view of the state. Each keeps its own position, so it outlives any one holder."""

import contextlib
import time
import uuid
from collections.abc import Callable, Collection, Iterator

from sagastream.schemas.errors import Halted, Unavailable
from sagastream.topics.local.access import Access
from sagastream.topics.local.bell import Waiter
from sagastream.topics.local.journal import Journal, Positions
from sagastream.topics.log import Offsets, Record, Share


def as_offsets(positions: Positions) -> Offsets:
    return {(topic, 0): offset for topic, offset in positions.items()}


class LocalReader:
    def __init__(self, access: Access, positions: Positions, key: bytes | None) -> None:
        self._access = access
        self._positions = positions
        self._key = key
        self._waiter = Waiter(access.bell, positions)

    def read(self, timeout: float, limit: int) -> list[Record]:
        deadline = time.monotonic() + timeout
        while True:
            batch = self._access.call(Journal.fetch, self._positions, limit, self._key)
            self._positions = batch.positions
            if batch.records or not self._waiter.wait(deadline, more=batch.more):
                return batch.records

    def positions(self) -> Offsets:
        return as_offsets(self._positions)

    def close(self) -> None:
        self._waiter.close()


class LocalMember:
    def __init__(self, access: Access, group: str, topics: Collection[str]) -> None:
        self._access = access
        self._group = group
        self.name = access.name + uuid.uuid4().hex  # the holder frees a vanished guest's topics by this prefix
        self.before_loss: Callable[[], bool] | None = None
        self._topics = list(topics)
        self._held: Positions = {}
        self._waiter = Waiter(access.bell, topics)

    def poll(self, timeout: float, limit: int, *, alert: bool = False) -> Share:
        deadline = time.monotonic() + timeout
        while True:
            held = self._held
            batch = self._access.call(Journal.take, self._group, self.name, self._topics, held, limit)
            self._held = batch.positions
            lost = [(topic, 0) for topic in held if topic in batch.gained or topic not in batch.positions]
            if batch.records or lost or batch.gained or not self._waiter.wait(deadline, more=batch.more and limit > 0):
                return Share(lost, as_offsets(batch.gained), batch.records)

    def wake(self) -> None:
        self._waiter.wake()

    def hand_over(self) -> None:
        pass

    def commit(self, offsets: Offsets) -> None:
        if positions := {topic: offset for (topic, _), offset in offsets.items() if topic in self._held}:
            self._access.call(Journal.progress, self._group, self.name, positions)

    def close(self, offsets: Offsets, *, clean: bool, failed: bool = False) -> None:
        self._waiter.close()
        with contextlib.suppress(Unavailable, Halted):  # the next member then takes it for a crash, which is safe
            self.commit(offsets)
            self._access.call(Journal.leave, self.name, clean)


class StateView:
    def __init__(self, access: Access) -> None:
        self._access = access

    def get(self, key: bytes) -> bytes | None:
        return dict(self._access.call(Journal.page, key, key + b"\0")).get(key)

    def scan(self, start: bytes, stop: bytes) -> Iterator[tuple[bytes, bytes]]:
        while rows := self._access.call(Journal.page, start, stop):
            yield from rows
            start = rows[-1][0] + b"\0"
