"""Every Kafka client is made here: our tuning, then the user's properties, then what the guarantees rest on."""

import contextlib
import logging
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from sagastream.schemas.errors import UsageError
from sagastream.schemas.settings import PREFIX, kafka_properties
from sagastream.topics import names
from sagastream.topics.kafka import plan
from sagastream.topics.log import Layout

logger = logging.getLogger("sagastream.kafka")

C = TypeVar("C")

_SERVER = r"(\[[0-9a-fA-F:.]+\]|[\w.-]+)(:\d{1,5})?"
_URL = re.compile(rf"kafka://({_SERVER}(,{_SERVER})*)/?")

_PRODUCER = {
    "enable.idempotence": True,
    "acks": "all",
    "partitioner": "murmur2_random",  # Java's; librdkafka's own is CRC32
    "sticky.partitioning.linger.ms": 0,
    "delivery.report.only.error": False,
    # Callers wait for each batch, which bounds the queue.
    "queue.buffering.max.messages": 0,
    "queue.buffering.max.kbytes": 2**31 - 1,
}
_CONSUMER = {
    "isolation.level": "read_committed",
    "auto.offset.reset": "error",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "group.protocol": "classic",
    "partition.assignment.strategy": "range",
}
_RESERVED = {
    *_PRODUCER,
    *_CONSUMER,
    *("bootstrap.servers", "metadata.broker.list", "allow.auto.create.topics", "message.max.bytes"),
    *("request.required.acks", "message.timeout.ms", "delivery.timeout.ms", "auto.commit.enable"),
    *("transactional.id", "transaction.timeout.ms", "group.id", "group.instance.id", "session.timeout.ms"),
}

_NO_KERBEROS = (
    f"{PREFIX}KAFKA_SASL_MECHANISM is GSSAPI (Kerberos) or isn't set, which means the same, and confluent-kafka's "
    "wheel has no Kerberos. Set it to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER, or build confluent-kafka "
    "from source against a librdkafka that has libsasl2."
)
_ACLS = "Grant the ACLs listed in docs/kafka.md; `sagastream topics` prints the names."
_FIXES = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED: _ACLS,
    KafkaError.GROUP_AUTHORIZATION_FAILED: _ACLS,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: _ACLS,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: _ACLS,
    KafkaError.TOPIC_EXCEPTION: "A topic's name takes up to 249 letters, digits, dots, dashes and underscores.",
    KafkaError.POLICY_VIOLATION: "Create the topics that `sagastream topics` prints.",
    KafkaError.INVALID_CONFIG: "Create the topics that `sagastream topics` prints.",
    KafkaError.INVALID_PARTITIONS: f"Lower {PREFIX}PARTITIONS.",
    KafkaError.MSG_SIZE_TOO_LARGE: "Raise the topic's max.message.bytes to what `sagastream topics` prints.",
    KafkaError.INVALID_SESSION_TIMEOUT: f"Keep {PREFIX}SESSION_TIMEOUT within group.min/max.session.timeout.ms.",
    KafkaError.INVALID_TRANSACTION_TIMEOUT: f"Keep {PREFIX}TRANSACTION_TIMEOUT under transaction.max.timeout.ms.",
}


def check_lasting(error: KafkaError, doing: str) -> None:
    """Raises for an error that no retry can mend."""
    if fix := _FIXES.get(error.code()):
        raise UsageError(f"Kafka refused to {doing}: {error.str().rstrip('.')}. {fix}")


def connect(client: Consumer | Producer, topics: Iterable[str]) -> None:
    """Saves up to a second: librdkafka looks up a new topic's leaders, and gets a producer id, on slow timers."""
    with contextlib.suppress(KafkaException):  # whatever needs the broker next reports the trouble
        for topic in topics:
            client.list_topics(topic, 1)


class _Chatter:
    """librdkafka logs each failed connection as an error. What matters reaches users as one exception or warning."""

    def log(self, level: int, *message: Any) -> None:
        logger.getChild("librdkafka").debug(*message)


class Clients:
    def __init__(self, layout: Layout) -> None:
        url = _URL.fullmatch(layout.settings.url)
        if url is None:  # it isn't repeated, since it may hold a password
            raise UsageError(
                f"{PREFIX}URL must look like kafka://host:9092[,host:9092]. TLS and SASL go in {PREFIX}KAFKA_*."
            )
        self.servers = url[1]
        self._app = layout.app
        self._settings = layout.settings
        self._given = {}
        for name, value in kafka_properties().items():
            if name.removeprefix("topic.") in _RESERVED:
                logger.warning("Ignoring the Kafka property %s, which sagastream sets itself", name)
            else:
                self._given[name] = value

    def admin(self, on_error: Callable[[KafkaError], None]) -> AdminClient:
        return self._make(AdminClient, {}, {"error_cb": on_error})

    def appender(self) -> Producer:
        producer = self._producer({"linger.ms": 0}, {"message.timeout.ms": self._settings.call_timeout})
        connect(producer, [plan.full_name(self._app, names.INTENTS)] * 2)  # the second reaches a broker proper
        return producer

    def transactor(self, transactional_id: str, timeout: int) -> Producer:
        # A transaction that follows another at once is told to retry; the default backoff would cost it 100 ms.
        # A commit flushes, so lingering only gathers batches and delays nothing.
        tuning = {"retry.backoff.ms": 1, "linger.ms": 20}
        return self._producer(tuning, {"transactional.id": transactional_id, "transaction.timeout.ms": timeout})

    def fetcher(self, on_error: Callable[[KafkaError], None], *, may_skip: bool) -> Consumer:
        """Reads the partitions that it is told to. The group is only there because the client insists on one."""
        tuning = {
            "fetch.wait.max.ms": 100,  # a partition that is added waits for the fetch in flight
            "check.crcs": True,  # Java's default; librdkafka's would restore damaged state without a word
            "fetch.queue.backoff.ms": 5,
            "fetch.error.backoff.ms": 100,
            "queued.max.messages.kbytes": 32 << 10,
        }
        fixed = {**_CONSUMER, "group.id": plan.full_name(self._app, "readers"), "error_cb": on_error}
        return self._make(Consumer, tuning, {**fixed, "auto.offset.reset": "earliest"} if may_skip else fixed)

    def member(self, group: str, client_id: str, on_error: Callable[[KafkaError], None]) -> Consumer:
        session = self._settings.session_timeout
        # Members hear of a rebalance by their heartbeat, and the group stands still until all have.
        tuning = {"heartbeat.interval.ms": min(session // 3, 500), "max.poll.interval.ms": max(session, 300_000)}
        fixed = {**_CONSUMER, "group.id": group, "client.id": client_id, "session.timeout.ms": session}
        return self._make(Consumer, tuning, {**fixed, "error_cb": on_error})

    def onlooker(self, group: str, *, stable: bool) -> Consumer:
        """Asks for a group's offsets, and reads no records. The isolation level says whether they must be stable."""
        isolation = "read_committed" if stable else "read_uncommitted"
        tuning = {"retry.backoff.ms": 20, "retry.backoff.max.ms": 100}  # between looks at an open transaction
        return self._make(Consumer, tuning, {**_CONSUMER, "group.id": group, "isolation.level": isolation})

    def _producer(self, tuning: Mapping[str, object], fixed: Mapping[str, object]) -> Producer:
        limit = plan.record_bytes(self._settings)
        return self._make(Producer, tuning, {**_PRODUCER, "message.max.bytes": limit, **fixed})

    def _make(self, kind: Callable[[Any], C], tuning: Mapping[str, object], fixed: Mapping[str, object]) -> C:
        config = {
            "client.id": "sagastream",
            "socket.nagle.disable": True,
            "socket.keepalive.enable": True,
            "reconnect.backoff.ms": 20,  # half of it passes between the bootstrap connection and the next
            "reconnect.backoff.max.ms": 1_000,
            **tuning,
            **self._given,
            "bootstrap.servers": self.servers,
            "allow.auto.create.topics": False,
            "logger": _Chatter(),
            **fixed,
        }
        try:
            return kind(config)
        except KafkaException as error:
            problem = error.args[0].str()
        if "No provider for SASL mechanism GSSAPI" in problem:
            raise UsageError(_NO_KERBEROS)
        raise UsageError(f"a {PREFIX}KAFKA_* property is wrong: {problem}")
