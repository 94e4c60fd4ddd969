"""Finding the task that kills its process, without failing those that were only caught in its crashes.

A task that has died twice is a suspect. Each further death leaves it beside fewer suspects, and on its last delivery it
runs beside none. To run them all one at a time would hold thousands up after any two crashes in a row. The price is
that up to 15 may follow the culprit to their fourth death, and then have only the deliveries that are left.
"""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)

_SUSPECT_AFTER = 2
_CROWDS = (256, 16, 1)


def crowd(lost: int, max_deliveries: int) -> int:
    """How many tasks that have died this often may run at once in a process. 0 if they aren't suspects."""
    if lost < _SUSPECT_AFTER:
        return 0
    return _CROWDS[max(0, min(lost - _SUSPECT_AFTER, len(_CROWDS) - 1), len(_CROWDS) - max(1, max_deliveries - lost))]


class Quarantine(Generic[T]):
    """The suspects that a pod or a worker has in hand. Each takes its share of the room."""

    def __init__(self) -> None:
        self._shares: dict[T, float] = {}
        self._taken = 0.0  # exact, since the crowds are powers of two

    def admits(self, crowd: int) -> bool:
        return self._taken + 1 / crowd <= 1

    def add(self, suspect: T, crowd: int) -> None:
        self.discard(suspect)
        self._shares[suspect] = 1 / crowd
        self._taken += 1 / crowd

    def discard(self, suspect: T) -> None:
        self._taken -= self._shares.pop(suspect, 0)

    def retain(self, in_hand: Callable[[T], bool]) -> None:
        for suspect in [each for each in self._shares if not in_hand(each)]:
            self.discard(suspect)
