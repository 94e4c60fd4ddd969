"""A partition's records: how they are encoded, and the read side of whatever holds them.

A record's key is text whose first character names its kind. Keys below 0x20 are local to a store
and never reach the changelog: 0x00 starts the timer index, and 0x01 a host's own bookkeeping.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

from msgspec import Struct
from sortedcontainers import SortedDict

Rows = dict[bytes, bytes | None]  # None deletes


class Stored(Struct, array_like=True, gc=False):
    """A record, stored as a MessagePack array. To change one, append a field with a default; never reorder.

    Only `Tx.put` sets these two fields. They travel with the record so that a restore can rebuild the timer index.
    """

    due: int = 0  # when its machine wants `wake`, in epoch ms; 0 for never
    live: bool = False  # whether its machine wants `recover` when the partition gets a new owner


class Changes(NamedTuple):
    """What one turn did to one partition."""

    records: Rows  # for the changelog and the store
    timers: Rows  # for the store alone


class Store(Protocol):
    """Committed state. The host writes it, as the last step of a commit."""

    def get(self, key: bytes) -> bytes | None: ...

    def scan(self, start: bytes, stop: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Rows from `start` up to but not including `stop`, in key order."""


class MemoryStore:
    def __init__(self) -> None:
        self.rows: SortedDict[bytes, bytes] = SortedDict()

    def get(self, key: bytes) -> bytes | None:
        return self.rows.get(key)

    def scan(self, start: bytes, stop: bytes) -> Iterator[tuple[bytes, bytes]]:
        return ((key, self.rows[key]) for key in self.rows.irange(start, stop, inclusive=(True, False)))

    def write(self, rows: Mapping[bytes, bytes | None]) -> None:
        for key, value in rows.items():
            if value is None:
                self.rows.pop(key, None)
            else:
                self.rows[key] = value
