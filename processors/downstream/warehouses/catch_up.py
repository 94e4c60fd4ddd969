"""Loads tables up to a fixed point in their topics, for `sink --once` and for a client's cache."""

from collections.abc import Sequence

from sagastream.processors.downstream.warehouses.batches import batches_until, by_topic, has_reached
from sagastream.processors.downstream.warehouses.catalog import Mismatch
from sagastream.processors.downstream.warehouses.loader import Loader
from sagastream.processors.downstream.warehouses.warehouse import Warehouse
from sagastream.topics.log import Log, Offsets


def checked_ends(log: Log, warehouse: Warehouse, loaders: Sequence[Loader]) -> Offsets:
    """The ends of the loaders' topics. A bookmark beyond them would skip the rows that come next."""
    ends = log.ends([loader.topic for loader in loaders])
    for loader in loaders:
        if not has_reached(ends, loader.offsets):
            raise Mismatch(
                f"the table {loader.name!r} in {warehouse.name} is ahead of its topic, which must have "
                "been re-created or restored. Drop the table and a sink will load it again."
            )
    return ends


def load_until(log: Log, loaders: Sequence[Loader], ends: Offsets) -> None:
    for loader in loaders:
        for _ in loader.refill():
            pass
    for records, positions in batches_until(log, [loader.topic for loader in loaders], offsets(loaders), ends):
        batch = by_topic(records)
        for loader in loaders:
            # With no records, this still saves the next catch-up from opening a reader for a gap.
            mine = {place: offset for place, offset in positions.items() if place[0] == loader.topic}
            if not has_reached(loader.offsets, mine):
                loader.load(batch[loader.topic], mine)


def offsets(loaders: Sequence[Loader]) -> Offsets:
    return {place: offset for loader in loaders for place, offset in loader.offsets.items()}
