"""What `start --wait` and `produce --wait` share."""

import contextlib
import time

import click

from sagastream.client import Client
from sagastream.operations import RunRef
from sagastream.schemas.durations import millis
from sagastream.schemas.errors import ResultTimeout, RunCancelled, RunExpired, RunFailed

timeout_option = click.option(
    "--timeout", metavar="DURATION", help="With --wait, stop waiting after this long, such as 30s. Runs go on."
)

_STATUSES = {RunFailed: "failed", RunCancelled: "cancelled", RunExpired: "expired", ResultTimeout: "unfinished"}


class Deadline:
    def __init__(self, timeout: str | None) -> None:
        self._at = None
        if timeout is not None:
            duration: str | float = timeout
            with contextlib.suppress(ValueError):
                duration = float(timeout)
            self._at = time.monotonic() + millis(duration) / 1000

    def left(self) -> float | None:
        return None if self._at is None else max(0.0, self._at - time.monotonic())


def final_status(client: Client, run: RunRef, deadline: Deadline) -> str:
    """Waits for it, and gives "unfinished" if the deadline comes first."""
    try:
        client.perform(client.operations.result(run, deadline.left()))
    except (RunFailed, RunCancelled, RunExpired, ResultTimeout) as error:
        return _STATUSES[type(error)]
    return "completed"
