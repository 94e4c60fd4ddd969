"""Compacting a topic by key, a little with each write. A pass starts when the topic has doubled, so its cost is flat.

The last record of every key stays, tombstones too: a sink may come back for them at any time.
"""

from sagastream.state.store import Rows
from sagastream.topics.local.topic import Topic

MIN_BYTES = 4 << 20
# A reader that is catching up to the end that it saw would miss a key whose record gave way to one past that end.
LAG_MILLIS = 60_000
_MAX_KEYS = 500_000


class Compaction:
    def __init__(self, topic: Topic) -> None:
        self._topic = topic
        self._reset()

    def _reset(self) -> None:
        self._latest: dict[bytes | None, int] = {}
        self._indexed = self._topic.extent.compacted_to
        self._rewritten = 0

    def advance(self, now: int, budget: int, rows: Rows) -> bool:
        """Reads about `budget` bytes. Returns whether there is more to do at once."""
        extent = self._topic.extent
        if extent.compact_to <= extent.compacted_to:
            if extent.size < max(MIN_BYTES, 2 * extent.compacted_size):
                return False
            extent.compact_to, extent.compact_at = extent.end, now + LAG_MILLIS
        if now < extent.compact_at:
            return False
        if self._indexed < extent.compact_to and len(self._latest) < _MAX_KEYS:
            self._index(budget)
        elif self._rewrite(budget, rows):
            extent.compacted_to, extent.compacted_size = self._indexed, extent.size
            self._reset()
        return True

    def _index(self, budget: int) -> None:
        goal = self._topic.extent.compact_to
        for chunk in self._topic.stored(self._indexed):
            if chunk.end > goal:
                break
            self._latest.update({output[2]: at for at, output in enumerate(chunk.outputs, chunk.start) if output})
            self._indexed = chunk.end
            budget -= chunk.size
            if budget <= 0:
                return
        self._indexed = goal

    def _rewrite(self, budget: int, rows: Rows) -> bool:
        """Returns whether the pass is complete."""
        latest = self._latest.get
        for chunk in self._topic.stored(self._rewritten):
            if chunk.end > self._indexed:
                break
            kept = [
                output if output and latest(output[2], at) <= at else None
                for at, output in enumerate(chunk.outputs, chunk.start)
            ]
            if kept != chunk.outputs:
                self._topic.rewrite(chunk, kept, rows)
            self._rewritten = chunk.end
            budget -= chunk.size
            if budget <= 0:
                return False
        return True
