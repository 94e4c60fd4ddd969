"""The signals that drain a pod."""

import queue
import signal


class Signals:
    """Through a `SimpleQueue`, since a handler that set an `Event` could deadlock with the thread it interrupts."""

    def __init__(self, *numbers: signal.Signals) -> None:
        self._numbers = numbers
        self._caught: queue.SimpleQueue[int] = queue.SimpleQueue()
        for number in numbers:
            signal.signal(number, self._catch)

    def _catch(self, number: int, frame: object) -> None:
        if signal.SIGINT in self._numbers:
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C doesn't wait for the drain
        self._caught.put(number)

    def next(self, seconds: float) -> str | None:
        """The name of one that has come, or that comes within this time."""
        try:
            return signal.Signals(self._caught.get(timeout=seconds)).name
        except queue.Empty:
            return None
