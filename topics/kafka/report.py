"""What `sagastream topics` prints: all that an app needs of a cluster, beside what the cluster has."""

from msgspec import Struct

from sagastream.topics import names
from sagastream.topics.kafka import plan
from sagastream.topics.kafka.catalog import Catalog, differences, lacks, most_replicas
from sagastream.topics.kafka.replication import Replication
from sagastream.topics.log import Layout


class TopicReport(Struct):
    name: str  # in full
    exists: bool
    partitions: int  # as they are, or as they would be created
    replicas: int
    settings: dict[str, str]  # as they should be
    differences: dict[str, str] = {}  # the actual value of each setting that falls short
    lag: dict[str, int] = {}  # offsets not yet committed, for each group that reads it
    replicas_wanted: int | None = None  # if it has too few


class Report(Struct):
    topics: list[TopicReport]
    group_prefix: str
    transactional_id_prefix: str


def planned(layout: Layout, partitions: int | None = None, copies: Replication | None = None) -> Report:
    """Needs no broker."""
    count, settings = partitions or layout.settings.partitions, layout.settings
    replicas, in_sync = (copies.replicas, copies.in_sync) if copies else (plan.REPLICAS, plan.in_sync(plan.REPLICAS))
    topics = [
        TopicReport(
            plan.full_name(layout.app, name), False, count, replicas, plan.topic_settings(name, settings, in_sync)
        )
        for name in plan.topics_of(layout)
    ]
    return Report(topics, plan.full_name(layout.app, ""), plan.transactional_prefix(layout.app))


def report(layout: Layout, catalog: Catalog) -> Report:
    """Creates nothing."""
    cluster = catalog.cluster
    others = [name for name in cluster.topic_names() if name.startswith((names.TASKS, names.PROJECTION))]
    found = cluster.topics(dict.fromkeys([*plan.topics_of(layout), *others]))
    count = next((found[name].partitions for name in plan.COPARTITIONED if name in found), None)
    wanted = catalog.replicator.wanted(most_replicas(found))
    result = planned(layout, count, wanted)
    topics = {topic.name: topic for topic in result.topics}
    for name, actual in cluster.settings(found).items():
        topic, full_name = found[name], catalog.full_name(name)
        expected = plan.topic_settings(name, layout.settings, plan.in_sync(topic.replicas))
        short = {setting: actual[setting] for setting in differences(expected, actual)}
        topics[full_name] = TopicReport(full_name, True, topic.partitions, topic.replicas, expected, short)
        if lacks(topic, wanted):
            topics[full_name].replicas_wanted = wanted.replicas

    places = catalog.places(found)
    starts, ends = cluster.starts(places), cluster.ends(places)
    for group in {plan.PODS, *cluster.groups()} if places else ():
        committed = cluster.committed(group, places, stable=False)
        read = names.INPUTS if group == plan.PODS else {name for name, _ in committed}
        for place in places:
            if place[0] in read:
                lag, key = topics[catalog.full_name(place[0])].lag, catalog.full_name(group)
                position = committed[place].offset if place in committed else starts[place]
                lag[key] = lag.get(key, 0) + max(0, ends[place] - position)
    result.topics = list(topics.values())
    return result
