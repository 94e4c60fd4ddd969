"""Gathers records into batches: a warehouse takes one large statement far better than many small ones."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from operator import attrgetter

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
        while not has_reached(reader.positions(), ends):
            yield gather(reader, lambda: has_reached(reader.positions(), ends)), dict(reader.positions())


def by_topic(records: Sequence[Record]) -> dict[str, list[Record]]:
    batch: dict[str, list[Record]] = defaultdict(list)
    for topic, run in groupby(records, attrgetter("topic")):
        batch[topic] += run
    return batch
