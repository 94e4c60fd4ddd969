"""A pod can give up its partitions and stay in the group, and the others always know who is in it."""

import signal
from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient
from support.kafka import keys_of, put, to
from support.logs import everything, until, values

from sagastream.topics.kafka import takeover
from sagastream.topics.kafka.group import Group
from sagastream.topics.log import Aborted
from sagastream.topics.names import EVENTS, INTENTS, OUTCOMES, SIGNALS


def settle(shares, members):
    """Polls the pods until each has its number of partitions, and those that have any know these members."""
    names = {pod.lease.name for pod in members}

    def settled(pod, count):
        pod.poll()
        return len(pod.stores) == count and (not count or pod.members == names)

    until(lambda: sum(settled(pod, count) for pod, count in shares.items()) == len(shares))


def test_a_pod_that_hands_over_stays_a_member_and_forwards_outcomes_until_it_closes(site, monkeypatch):
    fenced = []
    monkeypatch.setattr(takeover, "_fence", lambda _, name: fenced.append(name))
    leaving, heir = site.pod("leaving"), site.pod("heir")
    settle({leaving: 1, heir: 1}, [leaving, heir])
    [given] = leaving.stores
    leaving.lease.commit([], {given: put(b"rkept")})

    leaving.lease.hand_over()
    assert set(leaving.poll().lost) == {given}
    assert not any(map(leaving.lease.expects, (0, 1)))
    leaving.lease.commit([to(OUTCOMES, b"during", given)], {})
    settle({leaving: 0, heir: 2}, [leaving, heir])
    leaving.lease.commit([to(OUTCOMES, b"after", given)], {})
    assert heir.take(2) == [b"during", b"after"]
    assert keys_of(heir.stores[given]) == [b"rkept"]
    assert fenced == []

    leaving.close()
    settle({heir: 2}, [heir])


@pytest.mark.parametrize("joined", [True, False])
def test_a_pod_that_has_handed_over_is_given_nothing_even_when_it_is_alone(site, joined):
    leaving = site.pod("leaving")
    if joined:
        leaving.ready()
    leaving.lease.hand_over()
    leaving.lease.hand_over()
    leaving.log.append([to(INTENTS, b"waits")])
    for _ in range(2):
        heir = site.pod("heir")
        settle({leaving: 0, heir: 2}, [leaving, heir])
        assert heir.take(1) == [b"waits"]
        heir.close()
        assert not any(leaving.poll().gained or leaving.lease.expects(0) for _ in range(40))


def test_a_hand_over_in_the_middle_of_a_rebalance_leaves_no_partition_behind(site):
    leaving, heir = site.pod("leaving").ready(), site.pod("heir")
    leaving.until(lambda: leaving.lost)
    leaving.lease.hand_over()
    settle({leaving: 0, heir: 2}, [leaving, heir])


def test_a_hand_over_drops_the_turn_that_was_under_way(site):
    leaving = site.pod("leaving", transaction_timeout="10m").ready()
    leaving.log.append([to(INTENTS, b"input")])
    leaving.take(1)
    leaving.begin(0)
    leaving.lease.hand_over()
    with pytest.raises(Aborted):
        leaving.lease.commit([to(EVENTS, b"late")], {0: put(b"rlate")})
    heir = site.pod("heir")
    settle({leaving: 0, heir: 2}, [leaving, heir])
    assert heir.take(1) == [b"input"]
    assert (keys_of(heir.stores[0]), values(everything(heir.log, EVENTS))) == ([], [])


def test_the_death_of_a_member_without_partitions_makes_the_others_gain_theirs_again(site):
    dying = site.process(
        """
        pod = Pod(log).ready()
        pod.lease.hand_over()
        print(pod.lease.name)
        pod.until(lambda: False)
        """,
        disk="dying",
    )
    name = dying.stdout.readline().strip()
    heir = site.pod().ready()
    assert heir.members == {name, heir.lease.name}
    heir.lost.clear()
    dying.send_signal(signal.SIGKILL)
    settle({heir: 2}, [heir])
    assert sorted(heir.lost) == [0, 1]


def test_a_group_that_is_described_as_empty_is_asked_about_again(site, monkeypatch):
    empty, describe = Future(), AdminClient.describe_consumer_groups
    empty.set_result(SimpleNamespace(members=[]))
    lies = [{"group": empty}] * 3
    monkeypatch.setattr(
        AdminClient,
        "describe_consumer_groups",
        lambda *given, **named: lies.pop() if lies else describe(*given, **named),
    )
    pod = site.pod().ready()
    assert (pod.members, lies) == ({pod.lease.name}, [])


def test_a_partition_has_one_owner_even_if_its_topics_are_dealt_out_differently(site, monkeypatch):
    assigned, strays = Group._assigned, [TopicPartition(site.name(SIGNALS), it) for it in (0, 1)]
    monkeypatch.setattr(Group, "_assigned", lambda group, consumer, given: assigned(group, consumer, given + strays))
    first, second = site.pod("first"), site.pod("second")
    settle({first: 1, second: 1}, [first, second])
    assert first.stores.keys() | second.stores.keys() == {0, 1}
