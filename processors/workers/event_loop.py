"""The process's one event loop for async actions, listeners and lifespans, so that they can share connections."""

import asyncio
import contextlib
import os
import threading

import uvloop

_lock = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process id, since a fork doesn't copy the thread


def shared_loop() -> asyncio.AbstractEventLoop:
    with _lock:
        loop = _loops.get(os.getpid())
        if loop is None:
            loop = _loops[os.getpid()] = uvloop.new_event_loop()
            threading.Thread(target=_run, args=(loop,), name="sagastream-actions", daemon=True).start()
        return loop


def _run(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # asyncio lets these out of the loop as well as into the task's awaiter, and every other action would stop.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
