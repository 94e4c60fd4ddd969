"""The app's topics as the cluster has them: created on first use, and checked against what the app needs."""

import threading
from collections.abc import Collection, Mapping

from sagastream.schemas.errors import Halted
from sagastream.schemas.settings import PREFIX
from sagastream.topics import names
from sagastream.topics.kafka import plan
from sagastream.topics.kafka.clients import Clients, logger
from sagastream.topics.kafka.cluster import Cluster, Topic
from sagastream.topics.kafka.replication import Replication, Replicator
from sagastream.topics.log import Layout, Place

_UNCLEAN = "unclean.leader.election.enable"


class Catalog:
    """Safe to share between threads."""

    def __init__(self, layout: Layout) -> None:
        self.app = layout.app
        self.settings = layout.settings
        self.clients = Clients(layout)
        self.cluster = Cluster(layout, self.clients)
        self.replicator = Replicator(layout, self.cluster)
        self._known: dict[str, Topic] = {}
        self._lock = threading.Lock()

    def full_name(self, name: str) -> str:
        return plan.full_name(self.app, name)

    def topic(self, name: str) -> Topic:
        return self._known.get(name) or self.ensure([name])[name]

    @property
    def partitions(self) -> int:
        return self.topic(names.CHANGELOG).partitions

    def ensure(self, topics: Collection[str]) -> dict[str, Topic]:
        """Creates those that are missing, and the app's core topics with them."""
        if missing := [name for name in dict.fromkeys((*plan.CORE, *topics)) if name not in self._known]:
            self._learn(self._create(missing, self.cluster.topics(missing)))
        return {name: self._known[name] for name in topics}

    def existing(self, topics: Collection[str]) -> dict[str, Topic]:
        """Leaves out the missing ones, so that a mistyped table name creates nothing."""
        self.ensure(())
        self._learn(self.cluster.topics([name for name in topics if name not in self._known]))
        return {name: self._known[name] for name in topics if name in self._known}

    def places(self, topics: Mapping[str, Topic]) -> list[Place]:
        return [(name, partition) for name, topic in topics.items() for partition in range(topic.partitions)]

    def _create(self, wanted: Collection[str], found: dict[str, Topic]) -> dict[str, Topic]:
        while missing := [name for name in wanted if name not in found]:
            others = {**self._known, **found}
            count = self._partition_count(others)
            if count is None:
                # One topic goes first, so that clients that create the app at the same time agree on its count.
                count, missing = self.settings.partitions, missing[:1]
            copies = self.replicator.wait(self.full_name(missing[0]), most_replicas(others))
            settings = {name: plan.topic_settings(name, self.settings, copies.in_sync) for name in missing}
            self.cluster.create(settings, count, copies.replicas)
            if copies.guessed and copies.replicas < plan.REPLICAS and not others:
                logger.warning(
                    "The topics of %s get a replication factor of %d, since no more brokers were found. Grant "
                    "DescribeConfigs on the cluster, so that a broker that is down can't be overlooked",
                    *(self.app, copies.replicas),
                )
            found |= self.cluster.topics(missing, must_exist=True)
        return found

    def _learn(self, found: Mapping[str, Topic]) -> None:
        with self._lock:
            known = {**found, **self._known}
            self._partition_count(known)
            self._known = known

    def _partition_count(self, topics: Mapping[str, Topic]) -> int | None:
        """The count that the existing topics agree on."""
        first = next((name for name in plan.COPARTITIONED if name in topics), None)
        if first is None:
            return None
        count = topics[first].partitions
        for name, topic in topics.items():
            too_few = name.startswith(names.TASKS) and topic.partitions < count
            if too_few or (name in plan.COPARTITIONED and topic.partitions != count):
                raise Halted(
                    f"{self.full_name(name)} has {topic.partitions} partitions but {self.full_name(first)} has "
                    f"{count}. The count is fixed when an app is created: re-create the topic that was changed."
                )
        if "partitions" in self.settings.model_fields_set and self.settings.partitions != count:
            raise Halted(
                f"{PREFIX}PARTITIONS is {self.settings.partitions} but {self.full_name(first)} has {count} "
                "partitions. The count is fixed when an app is created: unset it, or use another app name."
            )
        return count

    def check_unchanged(self) -> None:
        """That nobody has added partitions or re-created a topic under a running pod."""
        current = self.cluster.topics(plan.COPARTITIONED, must_exist=True)
        self._partition_count(current)
        for name, topic in current.items():
            before = self.topic(name)
            if topic.id != before.id:
                raise Halted(f"{self.full_name(name)} was re-created while this pod ran. Restart the pod.")
            if topic.partitions != before.partitions:
                raise Halted(f"{self.full_name(name)} went from {before.partitions} partitions to {topic.partitions}.")

    def check_settings(self, topics: Collection[str]) -> dict[str, dict[str, str]]:
        """Stops at a setting that would lose state or input, and warns of one that may stop a pod later."""
        found = self.cluster.settings(topics)
        for name, actual in found.items():
            expected = plan.topic_settings(name, self.settings, plan.in_sync(self.topic(name).replicas))
            for setting in differences(expected, actual):
                problem = f"{self.full_name(name)} has {setting}={actual[setting]}; expected {expected[setting]}"
                if setting == "cleanup.policy" and not name.startswith(names.PROJECTION):
                    raise Halted(f"{problem}. Kafka would delete records that are needed: change the topic's setting.")
                logger.warning("%s", problem)
            if actual.get(_UNCLEAN) == "true":  # not set on new topics, since managed clusters refuse the setting
                logger.warning("%s has %s=true, so losing a broker can lose commits", self.full_name(name), _UNCLEAN)
        self._check_replicas({name: self.topic(name) for name in topics})
        return found

    def _check_replicas(self, topics: Mapping[str, Topic]) -> None:
        if all(topic.replicas >= plan.REPLICAS for topic in topics.values()):
            return
        wanted = self.replicator.wanted(most_replicas(topics))
        if short := [f"{self.full_name(name)} has {it.replicas}" for name, it in topics.items() if lacks(it, wanted)]:
            logger.warning(
                "Topics should have %d replicas, since %s, but %s. Losing a broker can lose commits: add replicas "
                "with kafka-reassign-partitions.sh, and then set %s=%d",
                *(wanted.replicas, wanted.reason, ", ".join(short), plan.IN_SYNC, wanted.in_sync),
            )


def most_replicas(topics: Mapping[str, Topic]) -> int:
    return max((topic.replicas for topic in topics.values()), default=0)


def lacks(topic: Topic, wanted: Replication) -> bool:
    return topic.replicas < min(wanted.replicas, plan.REPLICAS)


def differences(expected: Mapping[str, str], actual: Mapping[str, str]) -> list[str]:
    """The settings that fall short. Retention is the operator's to choose."""
    short = [it for it in ("max.message.bytes", plan.IN_SYNC) if int(actual.get(it, expected[it])) < int(expected[it])]
    return short if actual["cleanup.policy"] == expected["cleanup.policy"] else ["cleanup.policy", *short]
