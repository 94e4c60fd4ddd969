"""What `start --wait` and `produce --wait` share."""

import time

from sagastream.client import Client
from sagastream.operations import RunRef
from sagastream.schemas.durations import Duration, millis
from sagastream.schemas.errors import ResultTimeout, RunCancelled, RunExpired, RunFailed

_STATUSES = {RunFailed: "failed", RunCancelled: "cancelled", RunExpired: "expired", ResultTimeout: "unfinished"}


class Deadline:
    def __init__(self, timeout: Duration | None) -> None:
        self._at = None if timeout is None else time.monotonic() + millis(timeout) / 1000

    def left(self) -> float | None:
        return None if self._at is None else max(0.0, self._at - time.monotonic())


def final_status(client: Client, run: RunRef, deadline: Deadline) -> str:
    """Waits for it, and gives "unfinished" if the deadline comes first."""
    try:
        client.perform(client.operations.result(run, deadline.left()))
    except (RunFailed, RunCancelled, RunExpired, ResultTimeout) as error:
        return _STATUSES[type(error)]
    return "completed"
