"""The log on Kafka."""

import contextlib
import functools
import re
import tempfile
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from sagastream.schemas.errors import Unavailable, UsageError
from sagastream.state.store import Store
from sagastream.topics import names
from sagastream.topics.kafka import plan
from sagastream.topics.kafka.catalog import Catalog
from sagastream.topics.kafka.lease import KafkaLease
from sagastream.topics.kafka.member import KafkaMember
from sagastream.topics.kafka.outputs import Appender
from sagastream.topics.kafka.reader import KafkaReader
from sagastream.topics.kafka.report import Report, report
from sagastream.topics.kafka.restore import Restore
from sagastream.topics.kafka.tables import Tables
from sagastream.topics.kafka.takeover import changelog_spans
from sagastream.topics.log import Layout, Lease, Member, Offsets, Output, Reader


class KafkaLog:
    """Nothing is asked of the broker until it is needed."""

    def __init__(self, layout: Layout) -> None:
        if not re.fullmatch(r"\w[\w.-]*", layout.app, re.ASCII):
            raise UsageError(f"an app's name takes letters, digits, dots, dashes and underscores: got {layout.app!r}")
        self._layout = layout
        self._catalog = Catalog(layout)
        self._appender = Appender(self._catalog)

    @property
    def partitions(self) -> int:
        return self._catalog.partitions

    @functools.cached_property
    def identity(self) -> str:
        return f"kafka:{self._catalog.cluster.brokers()[0]}:{self._catalog.topic(names.CHANGELOG).id}"

    def append(self, outputs: Sequence[Output]) -> None:
        self._appender.append(outputs)

    def ends(self, topics: Collection[str]) -> Offsets:
        found = self._catalog.existing(topics)
        missing = {(name, it): 0 for name in topics if name not in found for it in range(self.partitions)}
        return missing | self._catalog.cluster.ends(self._catalog.places(found))

    def read(self, topics: Collection[str], start: Offsets | None = None, *, key: bytes | None = None) -> Reader:
        return KafkaReader(self._catalog, topics, dict(start or {}), key)

    def follow(self, topic: str, key: bytes) -> Reader:
        self._catalog.ensure([topic])
        return KafkaReader(self._catalog, [topic], {}, key, from_end=True)

    def join(self, group: str, topics: Collection[str]) -> Member:
        if group == plan.PODS:
            raise UsageError(f"the group name {group!r} is taken by the pods")
        self._catalog.ensure(topics)
        return KafkaMember(self._catalog, group, topics)

    def lease(self) -> Lease:
        app = self._layout.app
        # An embedded host may share the folder, and has the names that start with "embedded".
        folder = Path(self._layout.settings.state, f"@{app}" if app.startswith("embedded") else app)
        return KafkaLease(self._catalog, plan.topics_of(self._layout), folder)

    def stores(self) -> Iterator[Store]:
        spans = changelog_spans(self._catalog, range(self.partitions))
        with (
            tempfile.TemporaryDirectory(prefix="sagastream-") as folder,
            contextlib.closing(Tables(Path(folder))) as tables,
            contextlib.closing(Restore(self._catalog, tables, owned_elsewhere=True)) as restore,
        ):
            restore.begin(spans, tombstone_retention=0)
            progressed = time.monotonic()
            while restore:
                if any(restore.step(0.1)):
                    progressed = time.monotonic()
                elif time.monotonic() - progressed > self._layout.settings.call_timeout / 1000:
                    raise Unavailable("reading the changelog stalled: Kafka is down, or a transaction was left open")
            yield from map(tables.store, spans)

    def require_pod(self) -> None:
        """A request waits in its topic for a pod that may only be starting, so there is nothing to tell."""

    def report(self) -> Report:
        """For `sagastream topics`."""
        return report(self._layout, self._catalog)

    def close(self) -> None:
        self._appender.close()
        self._catalog.cluster.close()
