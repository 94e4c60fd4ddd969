"""What every host's log promises."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.kafka import kafka_log
from support.logs import PATIENCE, everything, gather, local, output, own, past, share, until, values

from sagastream.schemas.durations import wall_clock
from sagastream.state.store import Changes
from sagastream.topics import names
from sagastream.topics.log import read_until
from sagastream.topics.memory import MemoryLog
from sagastream.topics.partitioning import partition_of

TASKS = names.tasks("default")


@pytest.fixture(params=["memory", "local", "socket", "kafka"])
def logs(request, tmp_path, app_name):
    """The log under test, and the one from which its pod takes a lease."""
    with contextlib.ExitStack() as opened:
        if request.param == "memory":
            pods = MemoryLog(2)
        elif request.param == "kafka":
            pods = kafka_log(request.getfixturevalue("kafka"), app_name, tmp_path)
        else:
            pods = local(tmp_path, processes=True)
        opened.callback(pods.close)
        yield opened.enter_context(contextlib.closing(local(tmp_path))) if request.param == "socket" else pods, pods


@pytest.fixture
def log(logs):
    return logs[0]


@pytest.fixture
def leasing(logs):
    return lambda: contextlib.closing(logs[1].lease())


def numbered(topic, count, key=b"k"):
    return [output(topic, b"%d" % number, key) for number in range(count)]


def test_records_come_back_as_they_were_appended(log):
    outputs = [
        output(names.EVENTS, b"\x00\xff", headers=[("ce_type", b"a"), ("empty", b"")]),
        output(names.EVENTS, None),
        output(names.EVENTS, b""),
        output(names.EVENTS, bytes(range(256)) * 2_000),
    ]
    log.append(outputs)
    log.append([])
    records = everything(log, names.EVENTS)
    assert [(each.topic, each.key, each.value, each.headers or None) for each in records] == [
        (topic, key, value, headers) for topic, _, key, value, headers in outputs
    ]
    assert {record.partition for record in records} == {partition_of(b"k", log.partitions)}
    assert sorted({record.offset for record in records}) == [record.offset for record in records]
    assert everything(log, names.DEAD_LETTERS) == []


def test_a_reader_keeps_to_its_limit_and_another_goes_on_from_its_positions(log):
    log.append(numbered(names.EVENTS, 10))
    with contextlib.closing(log.read([names.EVENTS])) as reader:
        first = until(lambda: reader.read(0.05, 4))
        positions = reader.positions()
    assert len(first) <= 4
    assert len(positions) == log.partitions
    assert values(first + everything(log, names.EVENTS, start=positions)) == [b"%d" % n for n in range(10)]


def test_reading_one_key_reaches_the_end_past_other_keys(log):
    log.append(numbered(names.EVENTS, 3, b"mine") + [output(names.EVENTS, b"x", b"%d" % n) for n in range(50)])
    assert values(everything(log, names.EVENTS, key=b"mine")) == [b"0", b"1", b"2"]


def test_a_follower_gets_only_its_key_and_only_what_is_new(log):
    log.append([output(names.REPLIES, b"old", b"me")])
    with contextlib.closing(log.follow(names.REPLIES, b"me")) as reader:
        log.append([output(names.REPLIES, b"theirs", b"you"), output(names.REPLIES, b"new", b"me")])
        assert values(gather(lambda: reader.read(0.05, 10), 1)) == [b"new"]
        assert reader.read(0.01, 10) == []


def test_a_waiting_reader_returns_as_soon_as_there_is_a_record(log):
    with contextlib.closing(log.read([names.EVENTS])) as reader:
        threading.Timer(0.05, log.append, [numbered(names.EVENTS, 1)]).start()
        began = time.monotonic()
        assert values(reader.read(PATIENCE, 10)) == [b"0"]
        assert time.monotonic() - began < PATIENCE


def test_appends_from_many_threads_each_keep_their_order(log):
    def write(key):
        for each in numbered(names.EVENTS, 20, key):
            log.append([each])

    keys = [b"a", b"b", b"c", b"d"]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, keys))
    records = everything(log, names.EVENTS)
    for key in keys:
        assert [record.value for record in records if record.key == key] == [b"%d" % n for n in range(20)]


def test_a_commit_holds_outputs_state_and_input_offsets_together(log, leasing):
    home = partition_of(b"k", log.partitions)
    log.append([output(topic, topic.encode()) for topic in names.INPUTS])
    with leasing() as lease:
        stores, records = own(lease, log.partitions, 3)
        assert sorted(record.topic for record in records) == sorted(names.INPUTS)
        lease.commit([output(names.EVENTS, b"done")], {home: Changes({b"ra": b"\x90", b"rb": b"\x90"}, {})})
        lease.commit([], {home: Changes({b"rb": None}, {b"\x00timer": b""})})
        assert list(stores[home].scan(b"\x00", b"\x01")) == [(b"\x00timer", b"")]
        assert list(stores[home].scan(b"r", b"s")) == [(b"ra", b"\x90")]
        assert [row for store in log.stores() for row in store.scan(b"r", b"s")] == [(b"ra", b"\x90")]
        assert {store.get(b"ra") for store in log.stores()} - {None} == {b"\x90"}
        log.append([output(names.INTENTS, b"polled, never committed")])
        gather(lambda: lease.poll(0.05, 10, alert=False).records, 1)
    with leasing() as lease:
        stores, records = own(lease, log.partitions, 1)
        assert values(records) == [b"polled, never committed"]
        assert (stores[home].get(b"ra"), stores[home].get(b"rb")) == (b"\x90", None)
    assert values(everything(log, names.EVENTS)) == [b"done"]


def test_each_lease_has_a_name_of_its_own_and_is_among_the_members(log, leasing):
    seen = set()
    for _ in range(2):
        with leasing() as lease:
            poll = until(lambda lease=lease: (poll := lease.poll(0.05, 10, alert=False)).gained and poll)
            assert set(poll.members) == {lease.name}
            seen.add(lease.name)
    assert len(seen) == 2


def test_a_pod_that_has_handed_over_can_still_commit_outputs(log, leasing):
    with leasing() as lease:
        own(lease, log.partitions)
        lease.hand_over()
        lease.commit([output(names.OUTCOMES, b"forwarded")], {})
    assert values(everything(log, names.OUTCOMES)) == [b"forwarded"]


def test_a_pod_reads_what_it_sends_to_an_input_and_can_be_woken(log, leasing):
    with leasing() as lease:
        own(lease, log.partitions)
        log.require_pod()
        lease.commit([output(names.SIGNALS, b"to itself")], {0: Changes({}, {})})
        assert values(gather(lambda: lease.poll(0.05, 10, alert=False).records, 1)) == [b"to itself"]
        threading.Timer(0.05, lease.wake).start()
        began = time.monotonic()
        assert not lease.poll(PATIENCE, 10, alert=True).records
        assert time.monotonic() - began < PATIENCE / 2


def test_the_horizon_passes_a_time_only_once_earlier_input_is_handed_out(log, leasing):
    home = partition_of(b"k", log.partitions)
    with leasing() as lease:
        own(lease, log.partitions)
        log.append(numbered(names.INTENTS, 20))
        due = wall_clock() + 1
        until(lambda: wall_clock() > due)
        records = []
        while lease.horizon(home, wall_clock()) < due:
            records += lease.poll(0.01, 3, alert=False).records
            lease.commit([], {})  # which is what would forward a misplaced record
        assert len(records) == 20


def test_a_group_goes_on_from_its_offsets_and_groups_are_separate(log):
    log.append(numbered(names.EVENTS, 5))
    member = log.join("first", [names.EVENTS])
    gained, records = share(member, 5)
    assert all(record.offset >= gained[record.topic, record.partition] for record in records)
    member.close(past(records[2]), clean=True)

    member = log.join("first", [names.EVENTS])
    gained, rest = share(member, 2)
    member.close({}, clean=True)
    assert values(rest) == [b"3", b"4"]
    assert all(record.offset >= gained[record.topic, record.partition] for record in rest)

    member = log.join("second", [names.EVENTS])
    assert len(share(member, 5)[1]) == 5
    member.close({}, clean=True)


def test_what_a_member_left_unfinished_is_marked_as_a_possible_redelivery(log):
    log.append(numbered(TASKS, 4))
    member = log.join("workers", [TASKS])
    _, records = share(member, 4)
    member.commit(past(records[0]))
    member.close(past(records[0]), clean=False)

    for _ in range(2):  # a clean close in between doesn't vouch for the member before it
        member = log.join("workers", [TASKS])
        gained, again = share(member, 3)
        member.close(past(records[0]), clean=True)
        assert values(again) == [b"1", b"2", b"3"]
        assert all(record.offset < gained[record.topic, record.partition] for record in again)


def test_a_member_can_pause_and_be_woken(log):
    member = log.join("workers", [TASKS])
    log.append(numbered(TASKS, 1))
    share(member, 1)
    log.append([output(TASKS, b"later")])
    assert not member.poll(0.05, 0).records
    assert values(share(member, 1)[1]) == [b"later"]
    member.wake()
    began = time.monotonic()
    assert not member.poll(PATIENCE, 10, alert=True).records
    assert time.monotonic() - began < PATIENCE / 2
    member.close({}, clean=True)


def test_read_until_ends_on_empty_topics(log):
    topics = [names.EVENTS, names.DEAD_LETTERS]
    with contextlib.closing(log.read(topics)) as reader:
        assert list(read_until(reader, log.ends(topics))) == []
