"""The Faust app of `App.faust()`. It is made at import time, and learns its broker only when it is served."""

import asyncio
import contextlib
import logging
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import faust
import msgspec
from faust.types import Message
from yarl import URL

from sagastream.processors.catalog import Catalog
from sagastream.processors.downstream.agents.credentials import credentials
from sagastream.processors.downstream.agents.decoding import Topic
from sagastream.processors.downstream.agents.retries import Agent
from sagastream.processors.downstream.agents.streams import InHand, Stream
from sagastream.processors.downstream.agents.topics import event_schema, row_schema
from sagastream.processors.downstream.agents.transport import Transport
from sagastream.processors.inbox import RETRY_SECONDS
from sagastream.processors.spelling import suggestion
from sagastream.schemas.durations import wall_clock
from sagastream.schemas.errors import Failure, Unavailable, UsageError
from sagastream.schemas.settings import Settings, kafka_properties
from sagastream.topics import dead_letters, names
from sagastream.topics.kafka import catalog as kafka
from sagastream.topics.kafka import plan
from sagastream.topics.kafka.outputs import excerpt_letter, size_of
from sagastream.topics.log import Layout, Log, Record

logger = logging.getLogger("sagastream.agents")

C = TypeVar("C")

GROUP = "agents"
_NOT_SERVED = "the Faust app gets its broker and its client from `sagastream serve --url kafka://...`: run it that way"


class _Served(NamedTuple, Generic[C]):
    settings: Settings
    log: Log
    client: C


class FaustApp(faust.App, Generic[C]):
    def __init__(self, catalog: Catalog) -> None:
        super().__init__(
            plan.full_name(catalog.name, GROUP),
            env={},  # Faust would obey names as common as BROKER_URL and WEB_BIND
            web_enabled=False,
            web_bind="127.0.0.1",
            web_host="127.0.0.1",
            broker_session_timeout=20,
            broker_commit_interval=1,
            Agent=Agent,
            Stream=Stream,
            Topic=Topic,
        )
        self.sensors.add(InHand())
        self._catalog = catalog
        self._served: _Served[C] | None = None
        self.events: faust.TopicT = self._typed(names.EVENTS, event_schema())
        self._projections = {it.name: self._typed(names.projection(it.name), row_schema(it)) for it in catalog.tables}

    def _typed(self, name: str, schema: Any) -> Topic:
        return Topic(self, topics=[plan.full_name(self._catalog.name, name)], schema=schema)

    def projection(self, table: str) -> faust.TopicT:
        """A table's changes, each a whole row. `runs` and `sagas` are built in."""
        if table not in self._projections:
            hint = suggestion(table, self._projections)
            raise UsageError(f"app {self._catalog.name} has no projection table {table!r}{hint}")
        return self._projections[table]

    @property
    def client(self) -> C:
        """For agents to start workflows and send intents."""
        if self._served is None:
            raise UsageError(_NOT_SERVED)
        return self._served.client

    @property
    def has_work(self) -> bool:
        return bool(self.agents or self._app_tasks)

    def bind(self, settings: Settings, log: Log, client: C) -> None:
        """Creates the app's topics if need be, so it can raise `Unavailable`."""
        found: dict[str, Any] = {"datadir": Path(settings.state, f"@{self.conf.id}").absolute()}
        if self.conf.broker_credentials is None:
            found["broker_credentials"] = credentials(kafka_properties())
        layout = Layout(self._catalog.name, settings, (), self._catalog.tables)
        topics = kafka.Catalog(layout)
        with contextlib.closing(topics.cluster):
            events = topics.ensure(plan.topics_of(layout))[names.EVENTS]
        # A table's changelog must have as many partitions as the topic that feeds it.
        found |= {"topic_partitions": events.partitions, "topic_replication_factor": events.replicas}
        found["broker"] = [URL(f"kafka://{server}") for server in topics.clients.servers.split(",")]
        for name, value in found.items():
            object.__setattr__(self.conf, name, value)  # Faust warns of any setting that changes after it was read
        self.transport.url = self.producer_transport.url = found["broker"]
        self._served = _Served(settings, log, client)

    def _new_transport(self) -> Transport:
        return Transport([], self)

    _new_producer_transport = _new_transport

    async def on_first_start(self) -> None:
        if self._served is None:
            raise UsageError(_NOT_SERVED)
        self.conf.datadir.mkdir(parents=True, exist_ok=True)
        await super().on_first_start()

    def on_rebalance_end(self) -> None:
        tables: Any = self.tables
        consumer: Any = self.consumer
        consumer.recovered = tables.recovery._generation_id == self.consumer_generation_id  # or another has begun
        super().on_rebalance_end()

    async def dead_letter(self, message: Message, error: Exception, reader: str) -> None:
        """Returns once the letter is durable, so that the record may be committed."""
        assert self._served is not None
        failure = Failure.of(error)
        failure = msgspec.structs.replace(failure, message=f"{reader}: {failure.message}")
        if message.topic == plan.full_name(self._catalog.name, names.DEAD_LETTERS):  # or it would come round for ever
            logger.error("skipped a dead letter: %s", failure)
            return
        log, largest = self._served.log, plan.input_bytes(self._served.settings)
        given: Any = message.headers or ()
        headers: Any = [(name, value or b"") for name, value in given]
        record = Record(message.topic, message.partition, message.offset, message.key, message.value, headers)
        if size_of(record) > largest:
            *letter, headers = excerpt_letter("", record, largest, wall_clock())
        else:
            *letter, headers = dead_letters.dead_letter("", record, failure, wall_clock())
        # An agent may read a topic that isn't the app's.
        headers = [(name, message.topic.encode() if name == dead_letters.SOURCE else it) for name, it in headers or ()]
        output: Any = (*letter, headers)
        while True:
            try:
                await asyncio.to_thread(log.append, [output])
            except Unavailable as outage:
                logger.warning("the agents can't write a dead letter, and will try again: %s", outage)
                await asyncio.sleep(RETRY_SECONDS)
            else:
                logger.error("dead-lettered a record of %s: %s", message.topic, failure)
                return
