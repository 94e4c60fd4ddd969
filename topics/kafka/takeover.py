"""What a new owner asks of Kafka before it restores its partitions. The order of the questions matters."""

import functools
import hashlib
import os
import socket
import time
import uuid
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import KafkaException

from sagastream.schemas.durations import wall_clock
from sagastream.schemas.errors import Halted
from sagastream.topics import names
from sagastream.topics.kafka import plan
from sagastream.topics.kafka.bookmarks import LEFT, Note, read_note
from sagastream.topics.kafka.catalog import Catalog
from sagastream.topics.kafka.clients import connect, logger
from sagastream.topics.kafka.cluster import Committed
from sagastream.topics.kafka.restore import Span
from sagastream.topics.kafka.waiting import Errand
from sagastream.topics.log import Offsets, Place

_STALE_LEADER_SECONDS = 3.0


class Takeover(NamedTuple):
    committed: Offsets
    notes: dict[Place, Note]  # of those offsets that a pod committed
    oldest: Offsets
    spans: dict[int, Span]
    members: set[str]


def new_pod_id(app: str, folder: Path) -> str:
    """A pod's transactional id, and its name in the group.

    The assignor deals partitions out in the order of these names. Each starts with where its state is kept, so a pod
    that is restarted takes the same place in that order, and every pod gets back the partitions that it has on disk.
    """
    home = hashlib.sha256(os.fsencode(f"{socket.gethostname()}:{folder.resolve()}")).hexdigest()[:12]
    return f"{plan.transactional_prefix(app)}{home}.{uuid.uuid4().hex}"


def inputs_of(partitions: Collection[int]) -> list[Place]:
    return [(topic, partition) for partition in partitions for topic in names.INPUTS]


def take_over(catalog: Catalog, own_id: str, partitions: Collection[int]) -> Takeover:
    cluster, inputs = catalog.cluster, inputs_of(partitions)
    cluster.reconnect()  # a broker's death is a common reason to be here
    catalog.check_unchanged()
    # 1. A former owner that has left the group may have left a transaction open. Don't wait for its timeout.
    alive = cluster.members(plan.PODS, own_id)
    former = {note.pod for note in _notes(catalog, cluster.committed(plan.PODS, inputs, stable=False)).values()}
    for transactional_id in former - alive - {LEFT}:
        Errand(functools.partial(_fence, catalog, transactional_id))
    # 2. Once the offsets are stable, no former owner can commit anything more.
    committed = cluster.committed(plan.PODS, inputs, stable=True)
    notes = _notes(catalog, committed)
    # 3. So all that they did commit lies below the high watermark as it is now.
    spans = _spans_past(catalog, partitions, notes)
    offsets = {place: it.offset for place, it in committed.items()}
    return Takeover(offsets, notes, cluster.starts(inputs), spans, alive)


def _notes(catalog: Catalog, committed: Mapping[Place, Committed]) -> dict[Place, Note]:
    prefix = plan.transactional_prefix(catalog.app)
    return {place: note for place, it in committed.items() if (note := read_note(it.note, prefix))}


def _spans_past(catalog: Catalog, partitions: Collection[int], notes: Mapping[Place, Note]) -> dict[int, Span]:
    """A changelog that ends before its latest bookmark has lost records, unless a former leader gave the answer."""
    give_up = time.monotonic() + _STALE_LEADER_SECONDS
    positions = [(partition, note.position) for (_, partition), note in notes.items() if note.position is not None]
    while True:
        spans = changelog_spans(catalog, partitions)
        short = [(partition, position) for partition, position in positions if position >= spans[partition].end]
        if not short:
            return spans
        if time.monotonic() > give_up:
            partition, position = max(short)
            how = f"it ends before offset {spans[partition].end}, and a commit wrote to offset {position}"
            raise lost_state(catalog, partition, how)
        time.sleep(_STALE_LEADER_SECONDS / 10)
        catalog.cluster.reconnect()


def lost_state(catalog: Catalog, partition: int, how: str) -> Halted:
    return Halted(
        f"{catalog.full_name(names.CHANGELOG)} partition {partition} lacks state that was committed: {how}. It was "
        "truncated, deleted or re-created. No input was applied to what is left. docs/kafka.md says how to go on."
    )


def changelog_spans(catalog: Catalog, partitions: Collection[int]) -> dict[int, Span]:
    places, at = [(names.CHANGELOG, partition) for partition in partitions], wall_clock()
    starts, ends = catalog.cluster.starts(places), catalog.cluster.ends(places)
    return {place[1]: Span(starts[place], ends[place], at) for place in places}


def _fence(catalog: Catalog, transactional_id: str) -> None:
    """Only saves time: the group's generation is what keeps a former owner from committing."""
    timeout = catalog.settings.transaction_timeout
    try:
        producer = catalog.clients.transactor(transactional_id, timeout)
        connect(producer, [catalog.full_name(names.CHANGELOG)] * 2)
        producer.init_transactions(timeout / 1000)
    except KafkaException as error:
        logger.info("Couldn't fence %s, so its transaction will time out: %s", transactional_id, error.args[0].str())
