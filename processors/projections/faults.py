"""A change to a row, some of whose expressions failed."""

from typing import Any


class Faulty(dict[str, Any]):
    """The values that could be computed. It stands for a change's values, so that sound changes pay nothing."""

    cause: str
    keyed: bool  # whether the key was computed, so that the rest can be applied
