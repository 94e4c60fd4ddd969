"""What pods and workers need of whatever runs their actions."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from sagastream.schemas.messages import Outcome, Task


class Runner(Protocol):
    """Driven by one thread. Each task gives one outcome; after a `timeout`, a second once it has really ended."""

    def room(self, action: str | None = None) -> int:
        """How many more tasks it would take in hand now: of this action, or else at the most."""

    def submit(self, tasks: Sequence[Task]) -> None: ...

    def collect(self) -> list[Outcome]:
        """The outcomes since the last call, including those of attempts that have now timed out."""

    def in_hand(self) -> Iterable[Task]:
        """The tasks for which `collect` has given nothing yet."""

    def unfinished(self) -> Iterable[Task]:
        """The tasks that may still be running: those in hand, and those that `collect` has given only a `timeout`."""

    def busy(self) -> bool:
        """Whether an outcome is waiting or expected."""
