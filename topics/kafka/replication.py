"""How many replicas a new topic gets. Counting the brokers that are up isn't enough: one may only be restarting."""

import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

from confluent_kafka import KafkaError
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, ResourceType  # type: ignore[attr-defined]

from sagastream.schemas.errors import Unavailable
from sagastream.topics.kafka import plan
from sagastream.topics.kafka.cluster import Cluster
from sagastream.topics.log import Layout

_DEFAULT = "default.replication.factor"
# Most clusters leave the default at 1, but these are 3 unless someone lowered them, and no pod works without them.
_INTERNAL = ("transaction.state.log.replication.factor", "offsets.topic.replication.factor")
_PAUSE_SECONDS = 0.5


class Replication(NamedTuple):
    replicas: int
    in_sync: int
    reason: str  # for that many replicas
    brokers_up: int
    brokers_needed: int  # to create such a topic and write to it
    guessed: bool  # the cluster didn't show its settings


class Census(NamedTuple):
    """What a cluster tells of its size."""

    brokers_up: int
    settings: Mapping[str, str]  # a broker's; empty without the right to read them
    placeable: int  # replicas that it would assign now. KRaft counts brokers that are down, and ZooKeeper doesn't.

    def replication(self, precedent: int) -> Replication:
        """`precedent` is the most replicas that one of the app's topics has."""
        given = {name: int(self.settings.get(name) or 1) for name in (_DEFAULT, *_INTERNAL, plan.IN_SYNC)}
        claims = {f"the cluster has {_DEFAULT}={given[_DEFAULT]}": given[_DEFAULT]}
        claims |= {f"the cluster has {it}={given[it]}": min(given[it], plan.REPLICAS) for it in _INTERNAL}
        claims["the app's other topics have as many"] = min(precedent, plan.REPLICAS)
        claims["the cluster has the brokers for them"] = min(self.placeable, plan.REPLICAS)
        reason, replicas = max(claims.items(), key=lambda claim: claim[1])
        in_sync = min(max(plan.in_sync(replicas), given[plan.IN_SYNC]), replicas)
        needed = in_sync if self.placeable >= replicas else replicas
        return Replication(replicas, in_sync, reason, self.brokers_up, needed, not self.settings)


class Replicator:
    def __init__(self, layout: Layout, cluster: Cluster) -> None:
        self._app = layout.app
        self._timeout = layout.settings.call_timeout / 1000
        self._cluster = cluster

    def wanted(self, precedent: int) -> Replication:
        return self._cluster.ask("count the brokers", self._census).replication(precedent)

    def wait(self, topic: str, precedent: int) -> Replication:
        """Until the cluster has the brokers for what is wanted."""
        deadline = time.monotonic() + self._timeout
        while (wanted := self.wanted(precedent)).brokers_up < wanted.brokers_needed:
            if time.monotonic() + _PAUSE_SECONDS >= deadline:
                raise Unavailable(
                    f"can't create {topic} yet: it needs {wanted.replicas} replicas, since {wanted.reason}, and only "
                    f"{wanted.brokers_up} of the {wanted.brokers_needed} brokers that this takes are up. Start the "
                    "others. If the cluster is meant to be this small, lower its replication factors or create the "
                    "topics yourself."
                )
            time.sleep(_PAUSE_SECONDS)
        return wanted

    def _census(self, admin: AdminClient, timeout: float) -> Census:
        nodes = admin.describe_cluster(request_timeout=timeout).result().nodes
        settings = {}
        for node in nodes[:1]:
            broker = ConfigResource(ResourceType.BROKER, str(node.id))
            if _granted(answer := admin.describe_configs([broker], request_timeout=timeout)[broker]):
                settings = {name: entry.value for name, entry in answer.result().items()}
        most = max(plan.REPLICAS, int(settings.get(_DEFAULT) or 1))
        # Dry runs, which take no right but that to create the app's topics.
        counts = {plan.full_name(self._app, f"dry-run-{it}"): it for it in range(len(nodes) + 1, most + 1)}
        placeable = [len(nodes)]
        if trials := [NewTopic(name, 1, count) for name, count in counts.items()]:
            answers = admin.create_topics(trials, validate_only=True, request_timeout=timeout)
            placeable += [counts[name] for name, answer in answers.items() if _granted(answer)]
        return Census(len(nodes), settings, max(placeable))


def _granted(answer: Future[Any]) -> bool:
    """False if the cluster said no, for whatever reason: managed ones have many. Raises if it couldn't say."""
    if (failure := answer.exception()) is None:
        return True
    code = failure.args[0].code()
    unanswered = code < KafkaError.UNKNOWN or code in (KafkaError.REQUEST_TIMED_OUT, KafkaError.NOT_CONTROLLER)
    if unanswered and code != KafkaError._UNSUPPORTED_FEATURE:
        raise failure
    return False
