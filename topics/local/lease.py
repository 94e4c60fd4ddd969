"""The pod's hold on the folder's one partition."""

import time
import uuid
from collections.abc import Mapping, Sequence

from sagastream.schemas.errors import Halted
from sagastream.state.store import Changes
from sagastream.topics import names
from sagastream.topics.local.access import STANDBY_SECONDS, Access
from sagastream.topics.local.bell import Waiter
from sagastream.topics.local.journal import Journal, Moved, Positions
from sagastream.topics.log import Lag, Output, Place, Poll

_NOTHING = Poll((), {}, ())
_CLOSED = "the log was closed while its pod was running"


class LocalLease:
    def __init__(self, access: Access) -> None:
        self.name = uuid.uuid4().hex
        self._access = access
        self._waiter = Waiter(access.bell, names.INPUTS)
        self._journal: Journal | None = None  # None while it stands by
        self._positions: Positions = {}
        self._gained_at: Positions = {}  # where the input ended then
        self._horizon = 0
        self._sighting: tuple[int, Positions] | None = None  # a time, and where the input ended then

    def poll(self, timeout: float, limit: int, *, alert: bool) -> Poll:
        deadline = time.monotonic() + timeout
        if self._journal is None:
            return self._stand_by(deadline, limit)
        try:
            while True:
                batch = self._journal.fetch(self._positions, limit, None)
                self._positions = batch.positions
                if batch.records or not self._waiter.wait(deadline):
                    return Poll((), {}, batch.records)
        except Moved:
            raise Halted(_CLOSED) from None

    def _stand_by(self, deadline: float, limit: int) -> Poll:
        while (journal := self._access.lead(self)) is None:
            retry = min(deadline, time.monotonic() + STANDBY_SECONDS)
            if not self._waiter.wait(retry) and (retry == deadline or time.monotonic() < retry):
                return _NOTHING
        self._positions = journal.consumed()
        self._journal, self._gained_at = journal, self._ends()
        return Poll((), {0: journal.state}, self.poll(0, limit, alert=False).records, members=(self.name,))

    def wake(self) -> None:
        self._waiter.wake()

    def caught_up(self, partition: int) -> bool:
        return self._short_of(self._gained_at) is None

    def holdup(self, partition: int) -> Place | None:
        return self._sighting and self._short_of(self._sighting[1])

    def _short_of(self, ends: Positions) -> Place | None:
        return next(((topic, 0) for topic, end in ends.items() if self._positions[topic] < end), None)

    def horizon(self, partition: int, now: int) -> int:
        # Waiting to be level with the very end would starve the timers of a pod that always has a backlog.
        then, ends = self._sighting or (now, self._ends())
        self._sighting = then, ends
        if self._short_of(ends) is None:
            self._horizon, self._sighting = then, None
        return min(now, self._horizon)

    def _ends(self) -> Positions:
        return self._access.call(Journal.ends, names.INPUTS)

    def expects(self, partition: int) -> bool:
        return False

    def begin(self, partition: int) -> bool:
        return False

    def commit(self, outputs: Sequence[Output], changes: Mapping[int, Changes]) -> None:
        assert self._journal is not None, "a lease that stands by has nothing to commit to"
        try:
            self._journal.commit(outputs, changes.get(0), self._positions)
        except Moved:
            raise Halted(_CLOSED) from None

    def lag(self) -> Lag:
        if self._journal is None:
            return Lag(0, 0, ready=True)  # its process serves, through the holder
        return Lag(sum(self._ends().values()) - sum(self._positions.values()), 0, ready=True)

    def hand_over(self) -> None:
        pass

    def close(self) -> None:
        self._journal = None
        self._waiter.close()
        self._access.resign(self)
