"""Questions to the cluster. Each is retried until it is answered or its time is up. Safe to share between threads.

While a broker is dying, an answer can come without an error and yet have gaps, or -1001 for an offset. That counts as
no answer, so callers only ever get whole ones.
"""

import threading
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec, ResourceType  # type: ignore[attr-defined]

from sagastream.schemas.errors import Unavailable, UsageError
from sagastream.schemas.settings import PREFIX
from sagastream.topics.kafka import plan
from sagastream.topics.kafka.clients import Clients, check_lasting
from sagastream.topics.log import Layout, Offsets, Place

T = TypeVar("T")

ATTEMPT_SECONDS = 3.0
_NO_TOPIC_ID = "A" * 22  # sixteen zeros, in Base64


class Topic(NamedTuple):
    id: str  # changes when the topic is re-created
    partitions: int
    replicas: int


class Committed(NamedTuple):
    offset: int
    note: str


class _Connection:
    def __init__(self, clients: Clients) -> None:
        self._troubles: list[KafkaError] = []
        self.admin = clients.admin(self._troubles.append)

    def forget_troubles(self) -> None:
        self.admin.poll(0)
        self._troubles.clear()

    def cause_of(self, error: KafkaError) -> KafkaError:
        """A timeout says little. The connection's own error names the refused port, certificate or password."""
        self.admin.poll(0)
        causes = [it for it in self._troubles if it.code() != KafkaError._ALL_BROKERS_DOWN]
        return causes[-1] if causes and error.code() < 0 else error


class Cluster:
    """Takes and gives names without the app's prefix."""

    def __init__(self, layout: Layout, clients: Clients) -> None:
        self._prefix = plan.full_name(layout.app, "")
        self._clients = clients
        self._timeout = layout.settings.call_timeout / 1000
        self._connection: _Connection | None = _Connection(clients)
        self._onlookers: dict[str, Consumer] = {}
        self._lock = threading.Lock()

    def brokers(self) -> tuple[str, int]:
        """The cluster's id, and how many of its brokers are up."""

        def ask(admin: AdminClient, timeout: float) -> tuple[str, int]:
            found = admin.describe_cluster(request_timeout=timeout).result()
            if not found.cluster_id or not found.nodes:
                raise _unanswered("the answer lacks its id or its brokers")
            return found.cluster_id, len(found.nodes)

        return self.ask("describe the cluster", ask)

    def topic_names(self) -> list[str]:
        return self._own(self.ask("list topics", lambda admin, t: admin.list_topics(timeout=t).topics))

    def topics(self, topics: Collection[str], *, must_exist: bool = False) -> dict[str, Topic]:
        """Those that exist. `must_exist` waits for news of a creation to reach the broker that answers."""

        def ask(admin: AdminClient, timeout: float) -> dict[str, Topic]:
            answers = admin.describe_topics(TopicCollection(self._full(topics)), request_timeout=timeout)
            found = {}
            for name in topics:
                answer = answers[self._prefix + name]
                if must_exist or not _failed_with(answer, KafkaError.UNKNOWN_TOPIC_OR_PART):
                    found[name] = self._topic(answer.result())
            return found

        return self.ask(f"describe {self._listed(topics)}", ask) if topics else {}

    def _topic(self, description: Any) -> Topic:
        numbers = sorted(partition.id for partition in description.partitions)
        if not numbers or numbers != list(range(len(numbers))):
            raise _unanswered(f"some partitions of {description.name} are missing from the answer")
        if str(description.topic_id) == _NO_TOPIC_ID:
            raise UsageError(
                f"Kafka at {self._clients.servers} gives {description.name} no topic id, without which a re-created "
                "topic can't be told from the old one. sagastream needs Kafka 2.8 or later, with "
                "inter.broker.protocol.version at 2.8 or later where that is set."
            )
        return Topic(str(description.topic_id), len(numbers), min(len(it.replicas) for it in description.partitions))

    def create(self, topics: Mapping[str, dict[str, str]], partitions: int, replicas: int) -> None:
        def ask(admin: AdminClient, timeout: float) -> None:
            new = [NewTopic(self._prefix + name, partitions, replicas, config=topics[name]) for name in topics]
            for answer in admin.create_topics(new, request_timeout=timeout, operation_timeout=timeout).values():
                if not _failed_with(answer, KafkaError.TOPIC_ALREADY_EXISTS):
                    answer.result()

        self.ask(f"create {self._listed(topics)}", ask)

    def settings(self, topics: Collection[str]) -> dict[str, dict[str, str]]:
        def ask(admin: AdminClient, timeout: float) -> dict[str, dict[str, str]]:
            resources = [ConfigResource(ResourceType.TOPIC, name) for name in self._full(topics)]
            answers = admin.describe_configs(resources, request_timeout=timeout)
            found = {
                name: {setting: entry.value for setting, entry in answers[resource].result().items()}
                for name, resource in zip(topics, resources, strict=True)
            }
            if not all(settings.get("cleanup.policy") for settings in found.values()):
                raise _unanswered("the answer lacks a topic's cleanup.policy")
            return found

        return self.ask(f"describe the settings of {self._listed(topics)}", ask) if topics else {}

    def starts(self, places: Collection[Place]) -> Offsets:
        return self._offsets(places, OffsetSpec.earliest())  # type: ignore[no-untyped-call]

    def ends(self, places: Collection[Place]) -> Offsets:
        """High watermarks. The last stable offset won't do: committed records can lie behind an open transaction."""
        return self._offsets(places, OffsetSpec.latest())  # type: ignore[no-untyped-call]

    def _offsets(self, places: Collection[Place], which: OffsetSpec) -> Offsets:
        def ask(admin: AdminClient, timeout: float) -> Offsets:
            asked = {place: TopicPartition(self._prefix + place[0], place[1]) for place in places}
            answers = admin.list_offsets(
                dict.fromkeys(asked.values(), which),
                isolation_level=IsolationLevel.READ_UNCOMMITTED,
                request_timeout=timeout,
            )
            found = {place: answers[partition].result().offset for place, partition in asked.items()}
            for place, offset in found.items():
                if offset < 0:
                    raise _unanswered(f"no leader gave an offset for {asked[place].topic} partition {place[1]}")
            return found

        return self.ask("list offsets", ask) if places else {}

    def committed(self, group: str, places: Collection[Place], *, stable: bool) -> dict[Place, Committed]:
        """A group's offsets, where it has any. `stable` waits for the transactions that are changing them."""

        # By a consumer: the admin client's form of this request doesn't follow a coordinator that moves.
        def ask(admin: AdminClient, timeout: float) -> dict[Place, Committed]:
            asked = [TopicPartition(self._prefix + topic, partition) for topic, partition in places]
            # One that has answered is kept, since deadlines ask many times a second.
            idle = self._onlookers
            consumer = (None if stable else idle.pop(group, None)) or self._clients.onlooker(
                self._prefix + group, stable=stable
            )
            answers = consumer.committed(asked, timeout)
            consumer.poll(0)  # or its log would pile up
            if not stable:
                idle[group] = consumer
            if set(answers) != set(asked):
                raise _unanswered("some partitions are missing from the answer")
            found = {}
            for it in answers:
                if it.error:
                    raise KafkaException(it.error)
                if it.offset >= 0:
                    found[it.topic.removeprefix(self._prefix), it.partition] = Committed(it.offset, it.metadata or "")
            return found

        return self.ask(f"read the offsets of the group {self._prefix}{group}", ask)

    def groups(self) -> list[str]:
        def ask(admin: AdminClient, timeout: float) -> list[str]:
            found = admin.list_consumer_groups(request_timeout=timeout).result()
            if found.errors:  # each broker lists only its own groups
                raise _unanswered(f"a broker didn't list its groups: {found.errors[0]}")
            return self._own([group.group_id for group in found.valid])

        return self.ask("list groups", ask)

    def members(self, group: str, own_id: str) -> set[str]:
        """The members' client ids, for one of them. A coordinator that doesn't know a group calls it empty."""

        def ask(admin: AdminClient, timeout: float) -> set[str]:
            [answer] = admin.describe_consumer_groups([self._prefix + group], request_timeout=timeout).values()
            found = {member.client_id for member in answer.result().members}
            if own_id not in found:
                raise _unanswered(f"its members don't include {own_id}")
            return found

        return self.ask(f"describe the group {self._prefix}{group}", ask)

    def reconnect(self) -> None:
        """A client goes on asking former leaders and coordinators, and a new one is cheap."""
        with self._lock:
            self._connection, self._onlookers = self._connection and _Connection(self._clients), {}

    def close(self) -> None:
        with self._lock:
            self._connection, self._onlookers = None, {}  # the clients end with their last references

    def ask(self, doing: str, ask: Callable[[AdminClient, float], T]) -> T:
        deadline = time.monotonic() + self._timeout
        pause, cause = 0.005, None
        while (connection := self._connection) is not None:
            connection.forget_troubles()
            try:
                return ask(connection.admin, max(0.01, min(ATTEMPT_SECONDS, deadline - time.monotonic())))
            except KafkaException as exception:
                error = exception.args[0]
            except RuntimeError as exception:  # the admin client's word for an answer with more or less than was asked
                error = _unanswered(str(exception)).args[0]
            check_lasting(error, doing)
            if (latest := connection.cause_of(error)).code() != KafkaError._TIMED_OUT or cause is None:
                cause = latest  # the last try has next to no time, so its timeout says least
            if self._connection is connection and error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                self.reconnect()
            if cause.code() == KafkaError._AUTHENTICATION or time.monotonic() + pause >= deadline:
                raise Unavailable(
                    f"can't {doing} on Kafka at {self._clients.servers}: {cause.str()}. "
                    f"Check that it is running, and {PREFIX}URL and {PREFIX}KAFKA_*."
                )
            time.sleep(pause)
            pause = min(2 * pause, 0.2)
        raise Unavailable("the connection to Kafka has been closed")

    def _full(self, topics: Collection[str]) -> list[str]:
        return [self._prefix + name for name in topics]

    def _own(self, names: Collection[str]) -> list[str]:
        return sorted(name.removeprefix(self._prefix) for name in names if name.startswith(self._prefix))

    def _listed(self, topics: Collection[str]) -> str:
        first, *others = self._full(topics)
        return f"{first} and {len(others)} more topics" if others else first


def _unanswered(reason: str) -> KafkaException:
    """For an answer that has no error and yet can't be true, so that the question is asked again."""
    return KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE, reason))


def _failed_with(answer: Future[Any], code: int) -> bool:
    error = answer.exception()
    return isinstance(error, KafkaException) and error.args[0].code() == code
