"""The process's one event loop for async actions, listeners and lifespans, so that they can share connections."""

import asyncio
import atexit
import contextlib
import contextvars
import gc
import logging
import math
import os
import sys
import threading
import time
import traceback

from sagastream.processors.workers.attempt import running
from sagastream.schemas.messages import Task

logger = logging.getLogger("sagastream.actions")

LONGEST_BLOCK_MILLIS = 300_000  # after this, timeouts stop allowing for a blocked loop, and the pod isn't live
_BEAT_SECONDS = 0.05
_LATE_SECONDS = 0.1  # a longer gap between two beats means that the loop was blocked
_LOGGED_MILLIS = 500
_LOGGED_FRAMES = 8


class SharedLoop:
    """The loop's thread, and a heartbeat by which other threads can tell when it is blocked, and by what."""

    def __init__(self) -> None:
        import uvloop  # a client that runs no actions starts sooner without it

        self.loop: asyncio.AbstractEventLoop = uvloop.new_event_loop()
        self._pulse = time.monotonic(), 0  # the last beat, and the milliseconds for which it was blocked until then
        self._logged: object = None
        self._next_beat = self.loop.call_soon(self._beat, context=contextvars.Context())
        self.thread = threading.Thread(target=self._run, name="sagastream-actions", daemon=True)
        self.thread.start()

    def _run(self) -> None:
        while True:
            # asyncio lets these out of the loop as well as into the task's awaiter, and every other action would stop.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()

    def _beat(self) -> None:
        self._pulse = time.monotonic(), self.blocked_in_all()
        self._next_beat = self.loop.call_later(_BEAT_SECONDS, self._beat)

    def stop_beating(self) -> None:
        """A timer of uvloop that fires after Python has shut down crashes the process."""
        stopped = threading.Event()

        def stop() -> None:
            self._next_beat.cancel()
            self._pulse = math.inf, self.blocked_in_all()
            stopped.set()

        self.loop.call_soon_threadsafe(stop)
        stopped.wait(1)

    def blocked_for(self) -> int:
        """For how many milliseconds it has now been blocked."""
        return _overdue(self._pulse[0])

    def blocked_in_all(self) -> int:
        beat, earlier = self._pulse
        return earlier + _overdue(beat)

    def blame(self) -> Task | None:
        """The task of the action that blocks the loop now, if it is an action. A long block is logged, once."""
        current, blocked = asyncio.current_task(self.loop), self.blocked_for()
        task = _context_of(current).get(running) if current and blocked else None
        if blocked >= _LOGGED_MILLIS and self._logged != (block := (self._pulse, task and task.action)):
            frame = sys._current_frames().get(self.thread.ident or 0)
            if frame is not None and frame.f_globals is not globals():  # else the whole process was held up
                self._logged = block
                logger.warning(
                    "%s blocks the event loop, so every async action has waited for %.1f s: await what is slow, or "
                    "move it to a plain `def` action, which gets a thread. It is at:\n%s",
                    f"action {task.action} of run {task.run_id}" if task else "a listener, lifespan or callback",
                    blocked / 1000,
                    "".join(traceback.format_stack(frame, _LOGGED_FRAMES)).rstrip(),
                )
        return task


def _overdue(beat: float) -> int:
    late = time.monotonic() - beat - _LATE_SECONDS
    return int(late * 1000) if late > 0 else 0


def _context_of(task: asyncio.Task[object]) -> contextvars.Context:
    if sys.version_info >= (3, 12):
        return task.get_context()
    contexts = (each for each in gc.get_referents(task) if isinstance(each, contextvars.Context))
    return next(contexts, contextvars.Context())


_lock = threading.Lock()
_loops: dict[int, SharedLoop] = {}  # by process id, since a fork doesn't copy the thread
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def shared() -> SharedLoop:
    with _lock:
        if os.getpid() not in _loops:
            _loops[os.getpid()] = SharedLoop()
        return _loops[os.getpid()]


@atexit.register
def _stop_beating() -> None:
    if (started := _loops.get(os.getpid())) is not None:
        started.stop_beating()


def shared_loop() -> asyncio.AbstractEventLoop:
    return shared().loop


def on_shared_loop() -> bool:
    """Whether the caller would hold up every async action if it blocked."""
    started = _loops.get(os.getpid())
    return started is not None and started.thread is threading.current_thread()
