"""Topics are created as they must be, and an app never runs on ones that would lose or misroute records."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka.admin import NewPartitions
from support.kafka import kafka_log, put, to
from support.logs import everything, gather, output, values

from sagastream.schemas.errors import Halted, LimitExceeded, Unavailable, UsageError
from sagastream.topics.names import CHANGELOG, EVENTS, INTENTS, SIGNALS
from sagastream.topics.partitioning import partition_of
from scripts.kafka import free_ports, tool


def test_topics_get_the_retention_that_their_records_need(site):
    site.pod()
    for topic in ("changelog", "projection.runs", "projection.sagas"):
        assert site.settings(topic)["cleanup.policy"] == "compact"
    for topic in ("intents", "signals", "outcomes", "tasks.default", "events", "dead-letters"):
        assert site.settings(topic).items() >= {"cleanup.policy": "delete", "retention.ms": "-1"}.items()
    assert site.settings("replies")["retention.ms"] == "3600000"


def test_the_count_of_an_existing_app_is_adopted_unless_another_is_asked_for(site):
    assert site.log(partitions=3).partitions == 3
    assert site.log(partitions=None).partitions == 3
    with pytest.raises(Halted, match=r"SAGASTREAM_PARTITIONS is 4 but .* has 3"):
        site.pod(partitions=4)


def test_clients_that_create_an_app_at_once_agree_on_its_count(site):
    def create(count):
        with contextlib.suppress(Halted):
            return site.log(partitions=count).partitions

    with ThreadPoolExecutor(3) as pool:
        [winner] = filter(None, pool.map(create, [1, 2, 3]))
    assert site.log(partitions=None).partitions == winner


def test_topics_with_different_counts_stop_the_pod_with_both_numbers(site):
    site.create(INTENTS, 2)
    site.create(SIGNALS, 3)
    with pytest.raises(Halted, match=r"signals has 3 partitions but .*intents has 2"):
        site.pod(partitions=None)


def test_partitions_added_under_a_running_pod_stop_it(site, monkeypatch):
    monkeypatch.setenv("SAGASTREAM_KAFKA_TOPIC_METADATA_REFRESH_INTERVAL_MS", "300")
    pod = site.pod().ready()
    site.admin.create_partitions([NewPartitions(site.name(SIGNALS), 3)])[site.name(SIGNALS)].result()
    with pytest.raises(Halted, match="signals has 3 partitions"):
        pod.until(lambda: False)


@pytest.mark.parametrize(
    ("topic", "actual", "expected"),
    [(CHANGELOG, "delete", "compact"), (CHANGELOG, "compact,delete", "compact"), (INTENTS, "compact", "delete")],
)
def test_a_cleanup_policy_that_would_lose_records_stops_the_pod(site, topic, actual, expected):
    site.create(topic, 2, {"cleanup.policy": actual})
    with pytest.raises(Halted, match=f"{topic} has cleanup.policy={actual}; expected {expected}"):
        site.pod()


def test_a_topic_that_takes_too_little_is_warned_of_and_then_named_as_the_cause(site, caplog):
    site.create(EVENTS, 2, {"max.message.bytes": "1000"})
    pod = site.pod().ready()
    assert "events has max.message.bytes=1000; expected 3670016" in caplog.text
    with pytest.raises(Halted, match=r"max\.message\.bytes"):
        pod.lease.commit([to(EVENTS, bytes(2_000))], {0: put()})


def test_a_topic_that_may_elect_a_stale_leader_is_warned_of(site, caplog):
    site.create(EVENTS, 2, {"unclean.leader.election.enable": "true"})
    site.pod().ready()
    assert caplog.text.count("unclean") == caplog.text.count("events has unclean.leader.election.enable=true") == 1


def test_keys_go_where_javas_producer_puts_them(site, java, monkeypatch):
    monkeypatch.setenv("SAGASTREAM_KAFKA_PARTITIONER", "consistent_random")
    keys = [*(f"order-{number}" for number in range(100)), "", "a", "ab", "abc", "abcd"]
    log = site.log(partitions=5)
    log.append([output(INTENTS, b"ours", key.encode()) for key in keys])
    options = ["--bootstrap-server", site.address, "--topic", site.name(INTENTS), "--reader-property", "parse.key=true"]
    tool("ConsoleProducer", *options, stdin="".join(f"{key}\tjava\n" for key in keys))
    records = everything(log, INTENTS)
    assert len(records) == 2 * len(keys)
    assert all(record.partition == partition_of(record.key, 5) for record in records)


def test_a_topic_can_be_read_before_it_exists_and_reading_does_not_create_it(site):
    log = site.log()
    assert everything(log, "projection.later") == []
    with contextlib.closing(log.read(["projection.later"])) as reader:
        assert site.name("projection.later") not in site.topics()
        site.log().append([output("projection.later", b"row")])
        assert values(gather(lambda: reader.read(0.05, 10), 1)) == [b"row"]


def test_a_reader_reaches_the_ends_past_open_and_aborted_transactions(site):
    log = site.log()
    log.append([to(EVENTS, b"before")])
    stranger = site.open_transaction(EVENTS, b"k", b"aborted")
    log.append([to(EVENTS, b"behind")])
    assert log.ends([EVENTS])[EVENTS, 0] == 3
    stranger.abort_transaction()
    assert values(everything(log, EVENTS)) == [b"before", b"behind"]


@pytest.mark.parametrize("offset", [1, 99])
def test_a_reader_never_skips_to_an_offset_that_exists(site, offset):
    log = site.log()
    log.append([to(EVENTS, b"x")] * 3)
    site.delete_records(EVENTS, 2)
    with (
        pytest.raises(Halted, match=f"no longer has offset {offset}"),
        contextlib.closing(log.read([EVENTS], {(EVENTS, 0): offset})) as reader,
    ):
        gather(lambda: reader.read(0.05, 10), 1)
    assert len(everything(log, EVENTS)) == 1


def test_an_append_past_the_limit_is_refused_with_both_numbers(site):
    with pytest.raises(LimitExceeded, match="4000001 is over the limit of 3145728"):
        site.log().append([to(INTENTS, bytes(4_000_000))])


def test_the_report_has_the_plan_before_any_topic_exists_and_the_lag_after(site):
    log = site.log()
    before = log.report()
    assert (before.group_prefix, before.transactional_id_prefix) == (site.name(""), site.name("processors."))
    assert not any(topic.exists for topic in before.topics)
    assert site.topics() == set()

    site.pod().ready().close()
    log.append([to(INTENTS, b"x")] * 3)
    after = {topic.name: topic for topic in log.report().topics}
    assert after.keys() == {topic.name for topic in before.topics} == site.topics()
    assert all(topic.exists and topic.partitions == 2 and not topic.differences for topic in after.values())
    assert after[site.name(INTENTS)].lag == {site.name("processors"): 3}
    assert site.committed(INTENTS).metadata.startswith(before.transactional_id_prefix)


def test_an_unreachable_broker_is_one_clear_error_and_no_noise(tmp_path, capfd):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    with contextlib.closing(kafka_log(address, "shop", tmp_path, call_timeout=0.5)) as log:
        for call in (lambda: log.partitions, lambda: log.append([to(INTENTS, b"x")]), log.lease):
            with pytest.raises(Unavailable, match=f"Kafka at {address}.*SAGASTREAM_URL"):
                call()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("address", ["", "127.0.0.1:port", "user:hunter2@127.0.0.1:9092", "127.0.0.1:9092/topic"])
def test_a_malformed_url_is_refused_without_repeating_it(tmp_path, address):
    with pytest.raises(UsageError, match="must look like kafka://") as raised:
        kafka_log(address, "shop", tmp_path)
    assert "hunter2" not in str(raised.value)


def test_an_unknown_property_is_named_without_its_value(site, monkeypatch):
    monkeypatch.setenv("SAGASTREAM_KAFKA_SASL_PASWORD", "hunter2")
    with pytest.raises(UsageError, match=r"sasl\.pasword") as raised:
        site.log()
    assert "hunter2" not in str(raised.value)
