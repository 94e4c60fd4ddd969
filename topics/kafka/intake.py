"""The input that a pod has polled and not yet committed, kept to what one transaction can carry."""

from sagastream.schemas.durations import wall_clock
from sagastream.topics.kafka import plan
from sagastream.topics.kafka.catalog import Catalog
from sagastream.topics.kafka.feed import Feed
from sagastream.topics.kafka.outputs import excerpt_letter, size_of
from sagastream.topics.log import Output, Record

_BATCH_BYTES = 8 << 20  # a turn may write each payload several times over
_UNLIMITED = 1 << 30


class Intake:
    def __init__(self, catalog: Catalog, feed: Feed) -> None:
        self.partitions: set[int] = set()
        self.letters: list[Output] = []  # of records too large to hand out
        self._app = catalog.app
        self._largest = plan.input_bytes(catalog.settings)
        self._feed = feed
        self._taken = 0
        self._limit = _UNLIMITED

    def take(self, timeout: float, limit: int) -> list[Record]:
        records = self._feed.records(self._feed.take(timeout, min(limit, self._limit), _BATCH_BYTES))
        self._taken += len(records)
        self.partitions.update([record.partition for record in records])
        largest = self._largest
        return [
            record
            for record in records
            if (not record.headers and len(record.value or b"") + len(record.key or b"") <= largest)
            or self._admit(record)
        ]

    def _admit(self, record: Record) -> bool:
        """Compression lets a producer append a record that we could neither hold, forward nor dead-letter whole."""
        if record.headers:
            record.headers = [(name, value or b"") for name, value in record.headers]  # Kafka allows null
        if size_of(record) <= self._largest:
            return True
        self.letters.append(excerpt_letter(self._app, record, self._largest, wall_clock()))
        return False

    def committed(self, *, quickly: bool) -> None:
        """An outage shrinks batches too, just as a backlog builds up. So they double while there is time to spare."""
        if self._taken >= self._limit:
            self._limit += self._limit if quickly else 1 + self._limit // 8
        self.partitions, self.letters, self._taken = set(), [], 0

    def shrink(self) -> bool:
        """A batch that ran out of time would again, so the next is smaller. False if there is no smaller one."""
        if self._taken <= 1:
            return False
        self._limit = max(1, self._taken // 4)
        return True

    def clear(self) -> None:
        self._feed.clear()
        self.partitions, self.letters, self._taken = set(), [], 0
