"""Gathers records into batches: a warehouse takes one large statement far better than many small ones."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from operator import attrgetter

from sagastream.processors.downstream.warehouses.warehouse import PATIENCE
from sagastream.schemas.errors import Unavailable
from sagastream.topics.log import Log, Offsets, Reader, Record

_RECORDS = 100_000
_BYTES = 32 << 20
_READ = 5_000
_WAIT_SECONDS = 0.05


def gather(reader: Reader, enough: Callable[[], bool]) -> list[Record]:
    """Reads until the batch is full or `enough()`."""
    batch: list[Record] = []
    size = 0
    while len(batch) < _RECORDS and size < _BYTES and not enough():
        records = reader.read(_WAIT_SECONDS, _READ)
        batch += records
        size += sum([len(record.value or b"") for record in records])
    return batch


def has_reached(positions: Offsets, ends: Offsets) -> bool:
    return all(positions.get(place, 0) >= end for place, end in ends.items())


def batches_until(
    log: Log, topics: Collection[str], start: Offsets, ends: Offsets
) -> Iterator[tuple[list[Record], Offsets]]:
    """Batches, each with the offsets that follow it, until `ends` is reached."""
    if has_reached(start, ends):
        return
    with closing(log.read(topics, start)) as reader:
        positions, moved_at = dict(reader.positions()), time.monotonic()

        def enough() -> bool:
            nonlocal positions, moved_at
            if (now := reader.positions()) != positions:
                positions, moved_at = dict(now), time.monotonic()
            elif time.monotonic() - moved_at > PATIENCE:
                raise Unavailable(f"{', '.join(topics)} gave nothing for {PATIENCE} s. Check that the broker is up.")
            return has_reached(positions, ends)

        while not has_reached(reader.positions(), ends):
            yield gather(reader, enough), dict(reader.positions())
            moved_at = time.monotonic()  # the time that loading took isn't the log's


def by_topic(records: Sequence[Record]) -> dict[str, list[Record]]:
    batch: dict[str, list[Record]] = defaultdict(list)
    for topic, run in groupby(records, attrgetter("topic")):
        batch[topic] += run
    return batch
