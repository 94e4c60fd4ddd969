"""What a new owner asks of Kafka before it restores its partitions. The order of the questions matters."""

import functools
import hashlib
import os
import socket
import uuid
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import KafkaException

from sagastream.schemas.durations import wall_clock
from sagastream.topics import names
from sagastream.topics.kafka import plan
from sagastream.topics.kafka.catalog import Catalog
from sagastream.topics.kafka.clients import connect, logger
from sagastream.topics.kafka.cluster import Committed
from sagastream.topics.kafka.restore import Span
from sagastream.topics.kafka.waiting import Errand
from sagastream.topics.log import Offsets, Place

LEFT = "left"  # the note beside the offsets of a pod that stopped in order. A running pod's is its id


class Takeover(NamedTuple):
    committed: dict[Place, Committed]
    oldest: Offsets
    spans: dict[int, Span]
    orderly: set[int]  # the partitions whose last owner is alive, or stopped in order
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
    for note in {it.note for it in cluster.committed(plan.PODS, inputs, stable=False).values()} - alive:
        if note.startswith(plan.transactional_prefix(catalog.app)):
            Errand(functools.partial(_fence, catalog, note))
    # 2. Once the offsets are stable, no former owner can commit anything more.
    committed = cluster.committed(plan.PODS, inputs, stable=True)
    # 3. So all that they did commit lies below the high watermark as it is now.
    spans = changelog_spans(catalog, partitions)
    orderly = {partition for (_, partition), it in committed.items() if it.note == LEFT or it.note in alive}
    return Takeover(committed, cluster.starts(inputs), spans, orderly, alive)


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
