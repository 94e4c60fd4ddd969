"""Noticing that changed code makes the same calls in another order.

A replay gives each call the outcome that was recorded at its place. That is right if a call's arguments have merely
changed, and wrong if two calls of one action have changed places: one would be made twice, and the other never.
"""

import hashlib

import msgspec

from sagastream.processors.runs.steps import Undoable
from sagastream.schemas.values.notes import read_verbatim

_DIGEST_BYTES = 16

_write_sorted = msgspec.json.Encoder(order="sorted").encode


def digest(args: bytes) -> bytes:
    """The same for equal arguments, in whatever order they, or a dictionary among them, were written."""
    if b"," in args:
        args = _write_sorted(read_verbatim(args))
    return args if len(args) <= _DIGEST_BYTES else hashlib.sha256(args).digest()[:_DIGEST_BYTES]


class Differences:
    """The steps whose replay had other arguments than were recorded."""

    def __init__(self) -> None:
        self.steps: list[Undoable] = []
        self._recorded: dict[tuple[str, str, bytes], int] = {}  # what they had, with their numbers
        self._replayed: dict[tuple[str, str, bytes], int] = {}  # what they have now

    def add(self, step: Undoable, replayed: bytes) -> int | None:
        """Gives the number of an earlier step with which it has changed places, if there is one."""
        was, now = (step.kind, step.name, step.digest), (step.kind, step.name, replayed)
        other = self._recorded.get(now) or self._replayed.get(was)
        self.steps.append(step)
        self._recorded[was] = self._replayed[now] = step.number
        return other

    def repeated_by(self, kind: str, name: str, new: bytes) -> int | None:
        """The number of the step that a new call would make a second time, if there is one."""
        return self._recorded.get((kind, name, new))
