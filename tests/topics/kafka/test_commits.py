"""A turn commits whole or not at all, and only for its partitions' owner."""

import os
import signal
import threading
import time

import pytest
from confluent_kafka import KafkaError, KafkaException
from support.kafka import STATE, Interrupted, keys_of, put, to
from support.logs import PATIENCE, everything, until, values

from sagastream.schemas.errors import Halted
from sagastream.topics.kafka import takeover
from sagastream.topics.kafka.clients import Clients
from sagastream.topics.log import Aborted
from sagastream.topics.names import CHANGELOG, DEAD_LETTERS, EVENTS, INTENTS, OUTCOMES, SIGNALS


def test_a_zombie_cannot_commit_even_a_turn_that_consumed_nothing(site, monkeypatch):
    zombie = site.process(
        """
        from sagastream.topics.log import Aborted
        pod = Pod(log).ready()
        print("ready")
        input()
        try:
            pod.lease.commit([to("events", b"a timer fired")], {0: put(b"rzombie")})
        except Aborted as error:
            print(sorted(pod.poll().lost), error)
        """,
        disk="zombie",
    )
    assert zombie.stdout.readline() == "ready\n"
    zombie.send_signal(signal.SIGSTOP)
    # With its producer left alone, only the group's generation stands in the zombie's way.
    monkeypatch.setattr(takeover, "_fence", lambda *_: None)
    heir = site.pod().ready()
    zombie.send_signal(signal.SIGCONT)
    said = zombie.communicate("\n", PATIENCE)[0]
    assert said.startswith("[0, 1]")
    assert "member" in said.lower() or "generation" in said.lower()
    assert everything(heir.log, EVENTS) == []
    assert [keys_of(store) for store in heir.log.stores()] == [[], []]


def test_a_fenced_producer_is_replaced_and_the_turn_replayed(site):
    pod = site.pod().ready()
    pod.log.append([to(INTENTS, b"input")])
    pod.take(1)
    site.producer(**{"transactional.id": pod.lease.name}).init_transactions(PATIENCE)
    with pytest.raises(Aborted):
        pod.lease.commit([to(EVENTS, b"first try")], {0: put(b"rfirst")})
    with pytest.raises(Aborted):
        pod.lease.commit([], {0: put(b"rbefore the next poll")})
    assert sorted(pod.poll().lost) == [0, 1]
    assert pod.take(1) == [b"input"]
    pod.lease.commit([to(EVENTS, b"second try")], {0: put(b"rsecond")})
    assert keys_of(pod.stores[0]) == [b"rsecond"]
    assert values(everything(pod.log, EVENTS)) == [b"second try"]


def test_a_transaction_that_times_out_is_replayed_in_smaller_batches(site):
    inputs = [b"%d" % number for number in range(40)]
    pod = site.pod(transaction_timeout="2s")
    pod.log.append([to(INTENTS, value) for value in inputs])
    pod.take(40)
    with pytest.raises(Aborted):
        pod.lease.commit(Interrupted([to(EVENTS, b"late")], lambda: time.sleep(2.5)), {0: put(b"rlate")})
    batches = []
    while sum(batches) < 40:
        batch = pod.take(1)
        batches.append(len(batch))
        pod.lease.commit([to(EVENTS, value) for value in batch], {0: put()})
        until(lambda: site.committed(INTENTS).offset == sum(batches))
    assert batches[0] <= 10
    assert values(everything(pod.log, EVENTS)) == inputs
    assert keys_of(pod.stores[0]) == []


def test_batches_that_shrank_in_a_stall_soon_grow_again(site):
    pod = site.pod(transaction_timeout="4s")
    pod.log.append([to(INTENTS, b"before")] * 4)
    pod.take(4)
    with pytest.raises(Aborted):
        pod.lease.commit(Interrupted([], lambda: time.sleep(4.1)), {0: put()})
    pod.log.append([to(INTENTS, b"backlog")] * 996)
    batches = []
    while sum(batches) < 1_000:
        batches.append(len(pod.take(1)))
        pod.lease.commit([], {0: put()})
    assert batches[0] == 1
    assert len(batches) < 20


def test_one_message_that_outlasts_the_timeout_gets_a_longer_one(site):
    pod = site.pod(transaction_timeout="3s")
    pod.log.append([to(INTENTS, b"heavy")])

    def turn():
        pod.take(1)
        pod.lease.commit(Interrupted([to(EVENTS, bytes(500_000))] * 3, lambda: time.sleep(3.1)), {0: put()})

    with pytest.raises(Aborted):
        turn()
    turn()
    assert len(everything(pod.log, EVENTS)) == 3


@pytest.mark.parametrize("landed", [True, False])
def test_a_commit_whose_answer_is_lost_counts_once(site, monkeypatch, landed):
    losing, make = [], Clients.transactor

    class Unanswered:
        def __init__(self, *arguments):
            self._producer = make(*arguments)

        def __getattr__(self, name):
            return getattr(self._producer, name)

        def commit_transaction(self, timeout):
            if not losing or landed:
                self._producer.commit_transaction(timeout)
            if losing:
                raise KafkaException(losing.pop())

    monkeypatch.setattr(Clients, "transactor", lambda *arguments: Unanswered(*arguments))
    pod = site.pod().ready()
    pod.log.append([to(INTENTS, b"first")])
    pod.take(1)
    losing.append(KafkaError(KafkaError._TIMED_OUT, retriable=True))
    with pytest.raises(Aborted):
        pod.lease.commit([to(EVENTS, b"first")], {0: put(b"rfirst")})
    pod.log.append([to(INTENTS, b"second")])
    assert pod.take(1 if landed else 2) == ([b"second"] if landed else [b"first", b"second"])
    assert keys_of(pod.stores[0]) == ([b"rfirst"] if landed else [])
    assert values(everything(pod.log, EVENTS)) == ([b"first"] if landed else [])


def test_a_commit_may_have_outputs_and_no_partitions(site):
    pod = site.pod().ready()
    pod.lease.commit([to(OUTCOMES, b"forwarded"), to("tasks.unplanned", b"task", 1)], {})
    assert pod.take(1) == [b"forwarded"]
    assert values(everything(pod.log, "tasks.unplanned")) == [b"task"]


def test_an_output_too_large_for_any_topic_is_dead_lettered_and_the_turn_commits(site):
    pod = site.pod(max_payload_bytes=1_000).ready()
    pod.lease.commit([to(EVENTS, bytes(2 << 20)), to(EVENTS, b"small")], {0: put(b"ra")})
    assert values(everything(pod.log, EVENTS)) == [b"small"]
    [letter] = everything(pod.log, DEAD_LETTERS)
    assert dict(letter.headers)["error"] == b"LimitExceeded"


def test_the_largest_state_fits_and_a_larger_one_stops_the_pod_with_both_sizes(site):
    pod = site.pod().ready()
    largest = b"\x93\x00\xc2\xc6" + (2_200_000).to_bytes(4) + os.urandom(2_200_000)
    pod.lease.commit([], {0: put(b"ra", state=largest)})
    assert [store.get(b"ra") for store in pod.log.stores()] == [largest, None]
    with pytest.raises(Halted, match=r"rb.* 4000000 bytes.* 3145728"):
        pod.lease.commit([], {0: put(b"rb", state=bytes(4_000_000))})


def test_every_input_is_applied_once_while_pods_come_and_go(site):
    total, log = 600, site.log(partitions=3)
    inputs = [((INTENTS, SIGNALS, OUTCOMES)[n % 3], -1, b"r%d" % n, b"%d" % n, None) for n in range(total)]
    log.append(inputs)
    pods, applied = [site.pod("0", partitions=3)], 0
    deadline = time.monotonic() + PATIENCE

    def turn(pod):
        records = pod.poll(limit=2).records
        changes = {record.partition: put() for record in records}
        for record in records:
            assert pod.stores[record.partition].get(record.key) is None
            changes[record.partition].records[record.key] = STATE
        pod.lease.commit([to(EVENTS, record.value) for record in records], changes)
        return len(records)

    for goal, change in [(50, "1"), (150, "2"), (300, None), (400, "0"), (500, None), (total, None)]:
        while applied < goal or not all(pod.lease.lag().ready for pod in pods):
            assert time.monotonic() < deadline
            applied += sum(map(turn, pods))
        if change:
            pods.append(site.pod(change, partitions=3))
        else:
            pods.pop(0).close()
    assert sorted(map(int, values(everything(log, EVENTS)))) == list(range(total))
    assert sum(len(keys_of(store)) for store in log.stores()) == total


def test_offsets_that_are_never_answered_abort_the_turn(site, monkeypatch):
    hanging, released, make = [], threading.Event(), Clients.transactor
    site.callback(released.set)

    class Deaf:
        def __init__(self, *arguments):
            self._producer = make(*arguments)

        def __getattr__(self, name):
            return getattr(self._producer, name)

        def send_offsets_to_transaction(self, *arguments):
            if hanging and hanging.pop():
                released.wait()
            self._producer.send_offsets_to_transaction(*arguments)

    monkeypatch.setattr(Clients, "transactor", lambda *arguments: Deaf(*arguments))
    pod = site.pod(transaction_timeout="3s").ready()
    pod.log.append([to(INTENTS, b"first")])
    pod.take(1)
    hanging.append(True)
    with pytest.raises(Aborted, match="didn't answer"):
        pod.lease.commit([to(EVENTS, b"lost")], {0: put(b"rlost")})
    assert pod.take(1) == [b"first"]
    pod.lease.commit([to(EVENTS, b"kept")], {0: put(b"rkept")})
    assert keys_of(pod.stores[0]) == [b"rkept"]
    until(lambda: values(everything(pod.log, EVENTS)) == [b"kept"])


def test_a_commit_that_was_begun_early_holds_the_whole_turn(site):
    pod = site.pod().ready()
    pod.log.append([to(INTENTS, b"input")])
    pod.take(1)
    assert pod.lease.begin(1)
    pod.lease.commit([to(EVENTS, b"done")], {0: put(b"ra")})
    assert values(everything(pod.log, EVENTS)) == [b"done"]
    assert [keys_of(store) for store in pod.log.stores()] == [[b"ra"], []]
    pod.close()
    pod.log.append([to(INTENTS, b"next")])
    assert site.pod("other").take(1) == [b"next"]


def test_a_turn_that_was_begun_early_may_outlast_the_transaction_timeout(site):
    pod = site.pod(transaction_timeout="3s").ready()
    pod.begin(0)
    until(lambda: pod.log.ends([CHANGELOG])[CHANGELOG, 0] == 4)  # the claim, its record, and a marker after each
    pod.lease.commit([to(EVENTS, b"slow")], {0: put(b"rslow")})
    assert values(everything(pod.log, EVENTS)) == [b"slow"]
    assert [keys_of(store) for store in pod.log.stores()] == [[b"rslow"], []]


def test_a_pod_that_closes_with_a_transaction_open_is_no_member_and_is_not_waited_for(site):
    first = site.pod(partitions=1, transaction_timeout="10m").ready()
    first.begin(0)
    first.close()
    heir = site.pod("other", partitions=1).ready()
    assert heir.members == {heir.lease.name}


def test_a_rebalance_ends_a_commit_that_was_only_begun(site):
    first = site.pod(transaction_timeout="10m").ready()
    first.begin(0)
    second = site.pod("other")
    first.until(lambda: second.poll() and len(first.stores) == len(second.stores) == 1)
    for pod in (first, second):
        pod.lease.commit([], {partition: put(b"rnew") for partition in pod.stores})
    assert [keys_of(store) for store in first.log.stores()] == [[b"rnew"], [b"rnew"]]


def test_a_zombie_cannot_finish_a_commit_that_it_began_as_the_owner(site):
    zombie = site.process(
        """
        from sagastream.topics.log import Aborted
        pod = Pod(log).ready()
        pod.begin(0)
        print("begun")
        input()
        try:
            pod.lease.commit([to("events", b"late")], {0: put(b"rzombie")})
        except Aborted:
            print("aborted")
        """,
        disk="zombie",
    )
    assert zombie.stdout.readline() == "begun\n"
    zombie.send_signal(signal.SIGSTOP)
    heir = site.pod().ready()
    zombie.send_signal(signal.SIGCONT)
    assert zombie.communicate("\n", PATIENCE)[0] == "aborted\n"
    heir.lease.commit([to(EVENTS, b"heir")], {0: put(b"rheir")})
    assert values(everything(heir.log, EVENTS)) == [b"heir"]
    assert [keys_of(store) for store in heir.log.stores()] == [[b"rheir"], []]
