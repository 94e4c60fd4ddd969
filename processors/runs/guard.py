"""What surrounds workflow code while it runs: asyncio is fenced off, and a watchdog interrupts a spin."""

import asyncio
import contextlib
import ctypes
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Protocol, TypeVar

from sagastream.schemas.errors import UsageError

T = TypeVar("T")

FOREIGN_AWAIT = (
    "workflow code may await only ctx calls, which survive a restart. Write `await ctx.sleep(...)` for asyncio.sleep, "
    "`await ctx.parallel(...)` for asyncio.gather, `await ctx.first(...)` for asyncio.wait, `.expires_in(...)` for "
    "asyncio.wait_for, and do other I/O in `await ctx.action(...)`"
)
_TICK_SECONDS = 0.25
_DEBUGGERS = ("bdb", "pydevd")


class Spinning(BaseException):
    """Raised inside workflow code that has run too long without a step."""


class Watched(Protocol):
    @property
    def progress(self) -> object:
        """Changes whenever the code gets further."""

    @property
    def patience(self) -> int:
        """How long it may go without that, in ms."""


class _NoLoop:
    """Stands where asyncio looks for the running loop."""

    def __getattr__(self, name: str) -> NoReturn:
        raise UsageError(FOREIGN_AWAIT)


_NO_LOOP: Any = _NoLoop()
_running: dict[int, Watched] = {}  # by thread
_fenced: set[int] = set()
_interrupted: set[int] = set()
_interrupting = threading.Lock()
_watchdog: threading.Thread | None = None


def _forget_other_threads() -> None:
    """A forked child doesn't have them, and its own new threads are given their numbers."""
    global _interrupting
    _interrupting = threading.Lock()
    for thread in (_running.keys() | _fenced | _interrupted) - {threading.get_ident()}:
        _running.pop(thread, None)
        _fenced.discard(thread)
        _interrupted.discard(thread)


os.register_at_fork(after_in_child=_forget_other_threads)


def in_workflow() -> bool:
    return threading.get_ident() in _running


@contextlib.contextmanager
def fence() -> Iterator[None]:
    """Fences asyncio off for this thread. That takes system calls, so a pod does it once for a whole turn."""
    thread, loop = threading.get_ident(), asyncio._get_running_loop()
    asyncio._set_running_loop(_NO_LOOP)
    _fenced.add(thread)
    try:
        yield
    finally:
        _fenced.discard(thread)
        asyncio._set_running_loop(loop)


def guarded(watched: Watched, function: Callable[[], T]) -> T:
    thread = threading.get_ident()
    if thread not in _fenced:
        with fence():
            return guarded(watched, function)
    _running[thread] = watched
    try:
        return function()
    finally:
        _running.pop(thread, None)
        if _interrupted:
            with _interrupting:
                if thread in _interrupted:
                    _interrupted.remove(thread)
                    _raise_in(thread, None)  # takes back an interruption that hasn't landed yet


def start_watchdog() -> None:
    global _watchdog
    with _interrupting:
        if _watchdog is None or not _watchdog.is_alive():
            _watchdog = threading.Thread(target=_watch, name="sagastream-watchdog", daemon=True)
            _watchdog.start()


def _watch() -> None:
    # Counting ticks instead of reading a clock means that a paused process isn't taken for a spin.
    stalls: dict[tuple[int, int, object], int] = {}
    while True:
        time.sleep(_TICK_SECONDS)
        seen, stalls = stalls, {}
        for thread, watched in list(_running.items()):
            moment = (thread, id(watched), watched.progress)
            stalls[moment] = seen.get(moment, -1) + 1
            if stalls[moment] * _TICK_SECONDS * 1000 >= watched.patience and not _in_debugger(thread):
                with _interrupting:
                    _interrupted.add(thread)
                    if _running.get(thread) is watched:
                        _raise_in(thread, ctypes.py_object(Spinning))
                    else:
                        _interrupted.remove(thread)


def _in_debugger(thread: int) -> bool:
    top = sys._current_frames().get(thread)
    return top is not None and any(
        frame.f_globals.get("__name__") in _DEBUGGERS for frame, _ in traceback.walk_stack(top)
    )


def _raise_in(thread: int, exception: object) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), exception)
