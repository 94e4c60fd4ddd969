"""Sends a dead letter again, at most once: the note that it was sent commits together with the sending."""

from sagastream.processors.tx import Tx
from sagastream.schemas.messages import Replay
from sagastream.state.store import Stored
from sagastream.topics import dead_letters, names
from sagastream.topics.log import BY_KEY


class _Sent(Stored):
    """Kept for good, as the letter is."""


class Replays:
    messages = (Replay,)
    prefixes = "D"

    def __init__(self, tx: Tx) -> None:
        self._tx = tx

    def key(self, message: Replay) -> str:
        return message.letter

    def handle(self, key: str, message: Replay) -> None:
        tx = self._tx
        first = tx.get(self.prefixes + key, _Sent) is None
        if first:
            tx.put(self.prefixes + key, _Sent())
            headers = message.headers | {dead_letters.REPLAY: key.encode()}
            tx.outputs.append((message.source, BY_KEY, message.key, message.value, list(headers.items())))
            # So that a list of the letters can tell which were replayed while no pod is up.
            tx.outputs.append((names.REPLAYS, BY_KEY, key.encode(), str(tx.now).encode(), None))
        tx.reply(message, first)

    def wake(self, record_key: str) -> None:
        """Its records have no timers."""

    def recover(self, record_key: str) -> None:
        """Its records are never live."""

    def close(self) -> None:
        """It keeps nothing in memory."""
