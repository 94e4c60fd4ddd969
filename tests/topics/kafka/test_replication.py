"""A new topic gets the replicas that its cluster is meant for, whichever brokers happen to be up."""

import contextlib
import subprocess
import sys

import pytest
from confluent_kafka.admin import AclBinding, AclOperation, AclPermissionType, ResourcePatternType, ResourceType
from support.kafka import Site, kafka_log, to
from support.logs import PATIENCE, everything, until, values

from sagastream.schemas.errors import Unavailable, UsageError
from sagastream.topics.kafka.replication import Census
from sagastream.topics.names import EVENTS, INTENTS
from scripts.kafka import Cluster, free_ports

DEFAULT, IN_SYNC = "default.replication.factor", "min.insync.replicas"
TRANSACTIONS, OFFSETS = "transaction.state.log.replication.factor", "offsets.topic.replication.factor"
STOCK = {DEFAULT: "1", IN_SYNC: "1", TRANSACTIONS: "3", OFFSETS: "3"}
SAMPLE = dict.fromkeys(STOCK, "1") | {"transaction.state.log.min.isr": "1"}  # as in Kafka's sample server.properties


@pytest.mark.parametrize(
    ("census", "precedent", "replicas", "in_sync", "waits"),
    [
        pytest.param(Census(1, SAMPLE, 1), 0, 1, 1, False, id="one broker for development"),
        pytest.param(Census(3, SAMPLE, 3), 1, 3, 2, False, id="that grew to three"),
        pytest.param(Census(9, STOCK | {OFFSETS: "5"}, 9), 0, 3, 2, False, id="a large cluster"),
        pytest.param(Census(2, STOCK, 2), 0, 3, 2, True, id="ZooKeeper with one of three down"),
        pytest.param(Census(2, STOCK, 3), 0, 3, 2, False, id="KRaft with one of three down"),
        pytest.param(Census(1, STOCK, 3), 0, 3, 2, True, id="KRaft with two of three down"),
        pytest.param(Census(2, dict.fromkeys(STOCK, "2") | {IN_SYNC: "1"}, 2), 0, 2, 1, False, id="two zones"),
        pytest.param(Census(6, STOCK | {DEFAULT: "5", IN_SYNC: "3"}, 6), 0, 5, 3, False, id="a stricter cluster"),
        pytest.param(Census(1, SAMPLE | {IN_SYNC: "2"}, 1), 0, 1, 1, False, id="more in sync than there are"),
        pytest.param(Census(12, {DEFAULT: None}, 12), 0, 3, 2, False, id="managed, with hidden values"),
        pytest.param(Census(2, {}, 2), 3, 3, 2, True, id="no rights, and an app that has three"),
    ],
)
def test_replicas_follow_the_cluster(census, precedent, replicas, in_sync, waits):
    found = census.replication(precedent)
    assert (found.replicas, found.in_sync, found.brokers_up < found.brokers_needed) == (replicas, in_sync, waits)


def replica_counts(site):
    """From one listing, since a second may come from a broker that knows of more topics."""
    topics = site.admin.list_topics(timeout=PATIENCE).topics
    own = [topic for name, topic in topics.items() if name.startswith(site.name(""))]
    return {len(it.replicas) for topic in own for it in topic.partitions.values()}


def test_one_broker_gives_one_replica_and_no_warning(site, caplog):
    pod = site.pod()
    assert (replica_counts(site), site.settings(EVENTS)[IN_SYNC]) == ({1}, "1")
    assert not any(topic.replicas_wanted for topic in pod.log.report().topics)
    assert "replica" not in caplog.text


@pytest.mark.timeout(600)
def test_topics_made_while_one_of_three_brokers_is_down_get_three_replicas(java, app_name, tmp_path, caplog):
    with Cluster(tmp_path / "kafka", 3, SAMPLE) as cluster:
        cluster.brokers[2].kill()
        address = ",".join(broker.address for broker in cluster.brokers[:2])
        with Site(address, app_name, tmp_path) as site, Site(address, "older", tmp_path) as older:
            until(lambda: len(site.admin.list_topics(timeout=PATIENCE).brokers) == 2)
            log = site.log(call_timeout=60)
            log.append([to(INTENTS, b"kept")])
            until(lambda: replica_counts(site) == {3})
            assert site.settings(INTENTS)[IN_SYNC] == "2"
            assert values(everything(log, INTENTS)) == [b"kept"]
            assert "replica" not in caplog.text

            older.create(EVENTS, 2)
            older.pod(call_timeout=60)
            [warning] = [it.message for it in caplog.records if "should have 3 replicas" in it.message]
            assert "but older.events has 1. " in warning
            command = [sys.executable, "-m", "sagastream", "--app", "older", "--url", f"kafka://{address}", "topics"]
            printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
            [line] = [line for line in printed.splitlines() if "should have 3 replicas" in line]
            assert "older.events" in line


@pytest.fixture(scope="module")
def short_of_brokers(java, tmp_path_factory):
    """One broker of a cluster that is meant to have three: the administrator's address, and a plain user's."""
    [port] = free_ports(1)
    login = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_shop="horse";'
    settings = {
        TRANSACTIONS: 3,
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": login,
        "sasl.enabled.mechanisms": "PLAIN",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    listeners = [f"SASL_PLAINTEXT://127.0.0.1:{port}"]
    with Cluster(tmp_path_factory.mktemp("short"), settings=settings, listeners=listeners) as cluster:
        yield cluster.address, f"127.0.0.1:{port}"


def test_no_topic_is_made_until_its_replicas_can_be_had_and_the_reason_is_given(short_of_brokers, app_name, tmp_path):
    with Site(short_of_brokers[0], app_name, tmp_path) as site:
        with pytest.raises(Unavailable, match=f"needs 3 replicas, since the cluster has {TRANSACTIONS}=3.* 1 of the 3"):
            site.log(call_timeout=3).append([to(INTENTS, b"x")])
        assert site.topics() == set()
        assert {(it.replicas, it.settings[IN_SYNC]) for it in site.log().report().topics} == {(3, "2")}


def test_without_the_right_to_read_the_clusters_settings_it_warns(
    short_of_brokers, app_name, tmp_path, monkeypatch, caplog
):
    login = {"SECURITY_PROTOCOL": "SASL_PLAINTEXT", "SASL_MECHANISM": "PLAIN"}
    for name, value in (login | {"SASL_USERNAME": "shop", "SASL_PASSWORD": "horse"}).items():
        monkeypatch.setenv(f"SAGASTREAM_KAFKA_{name}", value)
    with Site(short_of_brokers[0], app_name, tmp_path) as site:
        topics = ResourceType.TOPIC, site.name(""), ResourcePatternType.PREFIXED
        acl = AclBinding(*topics, "User:shop", "*", AclOperation.ALL, AclPermissionType.ALLOW)
        site.admin.create_acls([acl])[acl].result()
        log = site.enter_context(contextlib.closing(kafka_log(short_of_brokers[1], app_name, tmp_path)))

        def created():
            with contextlib.suppress(UsageError):  # ACLs take a moment to reach the broker
                return log.partitions

        until(created)
        assert replica_counts(site) == {1}
        assert caplog.text.count("Grant DescribeConfigs on the cluster") == 1
