"""Loads tables up to a fixed point in their topics, for `sink --once` and for a client's cache."""

from collections.abc import Sequence
from contextlib import suppress

from sagastream.processors.downstream.warehouses.batches import batches_until, by_topic, has_reached
from sagastream.processors.downstream.warehouses.catalog import Mismatch
from sagastream.processors.downstream.warehouses.loader import Loader, Overtaken, logger
from sagastream.processors.downstream.warehouses.warehouse import Warehouse
from sagastream.schemas.durations import wall_clock
from sagastream.topics.log import Log, Offsets

# Compaction keeps a delete for seven days. This is a day less, since the last load may have had a backlog.
_DELETES_KEPT_SECONDS = 6 * 24 * 3600


def check_start(warehouse: Warehouse, loader: Loader, ends: Offsets) -> None:
    """Sees to it that loading from the bookmark up to the topic's present ends will miss nothing."""
    if not has_reached(ends, loader.offsets):
        raise Mismatch(
            f"the table {loader.name!r} in {warehouse.name} is ahead of its topic, which must have "
            "been re-created or restored. Drop the table and a sink will load it again."
        )
    # A gap of one is only the mark that ends a transaction: a delete takes two records.
    behind = any(ends[place] > offset + 1 for place, offset in loader.offsets.items())
    if behind and wall_clock() // 1000 - loader.bookmark.loaded_at > _DELETES_KEPT_SECONDS:
        logger.info("Loading %r afresh, since its topic may no longer hold all the deletes it missed.", loader.name)
        with suppress(Overtaken):  # its next load then finds that out too
            loader.start_over()


def load_until(log: Log, loaders: Sequence[Loader], ends: Offsets) -> None:
    for loader in loaders:
        for _ in loader.refill():
            pass
    topics = [loader.topic for loader in loaders]
    ends = {place: end for place, end in ends.items() if place[0] in topics}
    for records, positions in batches_until(log, topics, offsets(loaders), ends):
        batch = by_topic(records)
        for loader in loaders:
            # With no records, this still saves the next catch-up from opening a reader for a gap.
            mine = {place: offset for place, offset in positions.items() if place[0] == loader.topic}
            if not has_reached(loader.offsets, mine):
                loader.load(batch[loader.topic], mine)


def offsets(loaders: Sequence[Loader]) -> Offsets:
    return {place: offset for loader in loaders for place, offset in loader.offsets.items()}
