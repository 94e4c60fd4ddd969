"""Sets that iterate in the same order in every process, which a set of texts doesn't. A replay depends on that."""

from collections.abc import Iterator
from typing import Any


class StableSet(set[Any]):
    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__(), key=repr))

    def __repr__(self) -> str:
        return f"{{{repr(list(self))[1:-1]}}}" if self else "set()"


class StableFrozenSet(frozenset[Any]):
    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__(), key=repr))

    def __repr__(self) -> str:
        return f"frozenset({{{repr(list(self))[1:-1]}}})" if self else "frozenset()"


STABLE = {"set": StableSet, "frozenset": StableFrozenSet}
