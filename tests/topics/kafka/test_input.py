"""What a pod is handed, from where it goes on, and when a deadline may fire."""

import os

import pytest
from support.kafka import put, to
from support.logs import PATIENCE, everything, until, values

from sagastream.schemas.durations import wall_clock
from sagastream.schemas.errors import Failure, Halted
from sagastream.topics.dead_letters import dead_letter
from sagastream.topics.names import DEAD_LETTERS, INTENTS, OUTCOMES, SIGNALS


def consumed(site, *inputs):
    pod = site.pod()
    pod.log.append([to(INTENTS, value) for value in inputs])
    pod.ready().take(len(inputs))
    pod.lease.commit([], {0: put()})
    pod.close()
    return pod.log


def test_input_deleted_before_it_was_read_stops_the_pod_until_the_offset_is_moved(site):
    consumed(site, b"read").append([to(INTENTS, b"deleted"), to(INTENTS, b"kept")])
    site.delete_records(INTENTS, 2)
    pod = site.pod()
    with pytest.raises(Halted, match=rf"{site.app}.intents partition 0 no longer has offset 1"):
        pod.ready()
    pod.close()
    site.move_offset(INTENTS, 2)
    assert site.pod().take(1) == [b"kept"]


@pytest.mark.parametrize("loss", ["expired", "rewound"])
def test_input_is_not_applied_again_when_the_groups_offsets_are(site, loss):
    log = consumed(site, b"first", b"second")
    if loss == "expired":
        site.admin.delete_consumer_groups([site.name("processors")])[site.name("processors")].result()
    else:
        site.move_offset(INTENTS, 0)
    log.append([to(INTENTS, b"third")])
    assert site.pod("other").take(1) == [b"third"]


def test_a_recreated_input_topic_is_read_from_its_start(site):
    consumed(site, b"first", b"second")
    site.admin.delete_topics([site.name(INTENTS)])[site.name(INTENTS)].result()
    until(lambda: site.name(INTENTS) not in site.topics())
    site.log().append([to(INTENTS, b"new")])
    assert site.pod().take(1) == [b"new"]


def test_aborted_input_is_never_seen_and_the_offset_moves_past_it(site, monkeypatch):
    monkeypatch.setenv("SAGASTREAM_KAFKA_ISOLATION_LEVEL", "read_uncommitted")
    pod = site.pod().ready()
    site.open_transaction(SIGNALS, b"k", b"aborted").abort_transaction()
    pod.until(lambda: site.committed(SIGNALS).offset == 2)
    assert pod.records == []


def test_the_horizon_waits_for_input_behind_an_open_transaction(site):
    pod = site.pod(partitions=1).ready()
    stranger = site.open_transaction(OUTCOMES, b"k", b"aborted")
    pod.log.append([to(OUTCOMES, b"in time")])
    due = wall_clock()
    pod.until(lambda: pod.lease.horizon(0, wall_clock()) < due and pod.lease.holdup(0) == (OUTCOMES, 0))
    for _ in range(10):
        pod.poll()
        assert pod.lease.horizon(0, wall_clock()) < due
    stranger.abort_transaction()
    pod.until(lambda: pod.lease.horizon(0, wall_clock()) >= due)
    assert values(pod.records) == [b"in time"]
    assert pod.lease.horizon(0, due - 60_000) <= due - 60_000


def test_the_horizon_waits_until_input_on_another_pods_partition_is_forwarded_and_handed_out(site):
    pods = [site.pod("first"), site.pod("second")]
    until(lambda: [pod.poll() and len(pod.stores) for pod in pods] == [1, 1])
    owner, other = pods if 0 in pods[0].stores else reversed(pods)
    owner.log.append([to(SIGNALS, b"misplaced", 1)])
    due = wall_clock()
    assert other.take(1) == [b"misplaced"]
    owner.until(lambda: owner.lease.horizon(0, wall_clock()) < due and owner.lease.holdup(0) == (SIGNALS, 1))

    other.lease.commit([to(SIGNALS, b"forwarded", 0)], {1: put()})
    until(lambda: owner.lease.horizon(0, wall_clock()) < due and owner.lease.holdup(0) == (SIGNALS, 0))
    owner.until(lambda: owner.lease.horizon(0, wall_clock()) >= due)
    assert values(owner.records) == [b"forwarded"]


def test_a_partition_has_caught_up_once_the_input_that_waited_for_it_is_handed_out(site):
    site.log().append([to(SIGNALS, b"waiting", 0)])
    pod = site.pod()
    until(lambda: pod.poll(limit=0) and len(pod.stores) == 2 and pod.lease.caught_up(1))
    assert not pod.lease.caught_up(0)
    pod.until(lambda: pod.lease.caught_up(0))
    assert values(pod.records) == [b"waiting"]


def test_large_payloads_come_in_small_batches_and_only_those_are_committed(site):
    pod = site.pod()
    inputs = [b"%03d" % number + bytes(100_000) for number in range(200)]
    pod.log.append([to(INTENTS, value) for value in inputs])
    first = pod.take(1)
    assert len(first) < 100
    pod.lease.commit([], {0: put()})
    pod.close()
    assert first + site.pod().take(200 - len(first)) == inputs


def test_the_largest_input_fits_in_a_dead_letter_and_a_larger_one_does_not_wedge_the_partition(site):
    pod = site.pod().ready()
    largest = os.urandom(2_600_000)
    producer = site.producer(**{"compression.type": "gzip", "message.max.bytes": 50_000_000})
    for value in (bytes(20_000_000), largest):
        producer.produce(site.name(INTENTS), value, b"k", 0, headers=[("null", None)])
        assert producer.flush(PATIENCE) == 0
    [record] = pod.until(lambda: pod.records).records
    assert record.headers == [("null", b"")]
    pod.lease.commit([dead_letter(site.app, record, Failure("InvalidInput", "x" * 4_000), 0)], {0: put()})
    letters = {dict(it.headers)["offset"]: it for it in everything(pod.log, DEAD_LETTERS)}
    assert b"20000015 is over the limit of 2621440" in dict(letters[b"0"].headers)["cause"]
    assert letters[b"1"].value == largest


def test_a_header_name_that_is_not_text_does_not_stop_the_pod(site):
    pod = site.pod().ready()
    producer = site.producer()
    producer.produce(site.name(INTENTS), b"input", b"k", 0, headers=[(b"\xff\xfe", b"x"), ("fine", b"y")])
    producer.flush(PATIENCE)
    assert pod.take(1) == [b"input"]


def test_lag_counts_input_that_has_not_been_polled(site):
    pod = site.pod().ready()
    pod.log.append([to(INTENTS, b"x")] * 5)
    until(lambda: pod.poll(limit=0) and pod.lease.lag().input == 5)
    pod.until(lambda: pod.lease.lag().input == 0)
