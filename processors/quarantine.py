"""Finding the task that kills its process, without failing those that were only caught in its crashes.

A task that has died twice is a suspect. Each further death leaves it beside fewer suspects, since to run them all one
at a time would hold thousands up after any two crashes in a row. On its last delivery it has the process to itself,
and only a death there fails it.
"""

import threading
from collections.abc import Hashable

ALONE = -1  # as a crowd: beside no other task at all

_SUSPECT_AFTER = 2
_CROWDS = (256, 16, 1)
_WANTED_MILLIS = 1_000  # a suspect that waits to be alone asks again sooner than this


def crowd(deaths: int, max_deliveries: int) -> int:
    """How many tasks that have died this often may run at once in a process. 0 if they aren't suspects."""
    if deaths < _SUSPECT_AFTER:
        return 0
    left = max_deliveries - deaths
    if left <= 1:
        return ALONE
    by_deaths = _CROWDS[min(deaths - _SUSPECT_AFTER, len(_CROWDS) - 1)]
    by_deliveries_left = _CROWDS[max(len(_CROWDS) - left, 0)]
    return min(by_deaths, by_deliveries_left)


def convicts(deaths: int, max_deliveries: int, *, alone: bool) -> bool:
    """Whether this death fails the task. A limit too low for it to become a suspect is taken at its word."""
    return deaths >= max_deliveries and (alone or max_deliveries <= _SUSPECT_AFTER)


class Quarantine:
    """One for each process. Its *parties*, the pod and the worker, ask it from their own threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._shares: dict[Hashable, float] = {}  # of the room, by suspect
        self._taken = 0.0  # exact, since the crowds are powers of two
        self._alone: Hashable | None = None
        self._wanted_until = 0  # nothing new starts until then, so that the process empties for a suspect
        self._busy: set[object] = set()

    def is_open(self, party: object, now: int) -> bool:
        """Whether tasks other than suspects may start. If so, the party counts as busy until `idle`."""
        with self._lock:
            if self._alone is not None or now < self._wanted_until:
                return False
            self._busy.add(party)
            return True

    def idle(self, party: object) -> None:
        self._busy.discard(party)

    def admit(self, party: object, suspect: Hashable, crowd: int, now: int) -> bool:
        with self._lock:
            if self._alone is not None:
                return False
            if crowd == ALONE:
                if self._busy:
                    self._wanted_until = now + _WANTED_MILLIS
                    return False
                self._alone, self._wanted_until = suspect, 0
            elif now < self._wanted_until or self._taken + 1 / crowd > 1:
                return False
            else:
                self._taken += 1 / crowd - self._shares.get(suspect, 0)
                self._shares[suspect] = 1 / crowd
            self._busy.add(party)
            return True

    def release(self, suspect: Hashable) -> None:
        with self._lock:
            self._taken -= self._shares.pop(suspect, 0)
            if self._alone == suspect:
                self._alone = None
