"""An exception's message and traceback, as Python prints them."""

import sys
import traceback
from types import TracebackType

_MOST_STACKS = 256
# Formatting a stack parses the source of each frame, and in an outage every run fails through the same frames.
_stacks: dict[tuple[object, ...], str] = {}


def members(error: BaseException) -> list[BaseException]:
    """The error and, if it is a group, everything in it at any depth, each once and in the order printed."""
    found: dict[int, BaseException] = {}
    waiting = [error]
    while waiting:
        if id(each := waiting.pop()) not in found:
            found[id(each)] = each
            if isinstance(each, BaseExceptionGroup):
                waiting += reversed(each.exceptions)
    return list(found.values())


def leaves(error: BaseException) -> list[BaseException]:
    return [each for each in members(error) if not isinstance(each, BaseExceptionGroup)]


def message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<exception str() failed>"


def describe(error: BaseException) -> tuple[str, str]:
    frames, stack = error.__traceback__, ""
    alone = error.__cause__ is None and error.__context__ is None and not isinstance(error, BaseExceptionGroup)
    if frames is not None and alone and not hasattr(sys, "tracebacklimit"):
        stack, frames = _stack(frames), None
    summary = traceback.TracebackException(type(error), error, frames, compact=True)
    return str(summary), stack + "".join(summary.format())


def _stack(frames: TracebackType) -> str:
    places: list[object] = []
    at: TracebackType | None = frames
    while at is not None:
        code = at.tb_frame.f_code
        places += code, code.co_filename, at.tb_lasti  # code from two files can be equal
        at = at.tb_next
    if (text := _stacks.get(key := tuple(places))) is None:
        if len(_stacks) >= _MOST_STACKS:
            _stacks.clear()
        text = _stacks[key] = "Traceback (most recent call last):\n" + "".join(traceback.format_tb(frames))
    return text
