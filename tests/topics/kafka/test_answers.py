"""An answer that has no error and yet is false costs time, and never state."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from confluent_kafka import OFFSET_INVALID, KafkaError, KafkaException, TopicPartition, Uuid
from confluent_kafka.admin import AdminClient, OffsetSpec
from support.balance import balance_in, deposit, visit
from support.kafka import put, to
from support.logs import everything, share, values

from sagastream.schemas.errors import Halted, Unavailable, UsageError
from sagastream.topics.kafka import takeover
from sagastream.topics.kafka.clients import Clients
from sagastream.topics.kafka.feed import Feed
from sagastream.topics.names import CHANGELOG, EVENTS, INTENTS

ALWAYS = 1_000_000


class Lies:
    """Falsifies a real broker's answers, each a number of times."""

    def __init__(self, monkeypatch):
        self.told = 0
        self._monkeypatch = monkeypatch

    def tell(self, times, falsify, answer):
        if self.told >= times:
            return answer
        self.told += 1
        return falsify(answer)

    def _future(self, times, falsify, answer):
        future = Future()
        try:
            future.set_result(self.tell(times, falsify, answer.result()))
        except (KafkaException, RuntimeError) as error:
            future.set_exception(error)
        return future

    def admin(self, method, times, falsify, about=lambda key, asked: True):
        truth = getattr(AdminClient, method)

        def lie(admin, *asked, **options):
            answers = truth(admin, *asked, **options)
            if isinstance(answers, Future):
                return self._future(times, falsify, answers)
            return {key: self._future(times, falsify, it) if about(key, *asked) else it for key, it in answers.items()}

        self._monkeypatch.setattr(AdminClient, method, lie)

    def offset(self, topic, which, offset, times):
        def about(place, asked):
            return place.topic.endswith(topic) and type(asked[place]) is type(getattr(OffsetSpec, which)())

        self.admin("list_offsets", times, lambda _: SimpleNamespace(offset=offset), about)

    def client(self, kind, **methods):
        """Each of `methods` is called in place of the client's own, with that as its first argument."""
        make = getattr(Clients, kind)

        class Liar:
            def __init__(self, client):
                self._client = client

            def __getattr__(self, name):
                own = getattr(self._client, name)
                return (lambda *given: methods[name](own, *given)) if name in methods else own

        self._monkeypatch.setattr(Clients, kind, lambda *given, **named: Liar(make(*given, **named)))


@pytest.fixture
def lies(monkeypatch):
    return Lies(monkeypatch)


def fail(error):
    def raising(_):
        raise error

    return raising


def with_partitions(*numbers):
    def falsify(topic):
        topic.partitions = [SimpleNamespace(id=number, replicas=[1]) for number in numbers]
        return topic

    return falsify


def offsets_as(lies, falsify):
    lies.client("onlooker", committed=lambda own, *given: lies.tell(3, falsify, own(*given)))


def in_error(answers):
    error = KafkaError(KafkaError.UNSTABLE_OFFSET_COMMIT)
    return [type("Failed", (TopicPartition,), {"error": error})(it.topic, it.partition) for it in answers]


FALSEHOODS = {
    "no end": lambda lies: lies.offset(CHANGELOG, "latest", OFFSET_INVALID, 3),
    "an end of -1": lambda lies: lies.offset(CHANGELOG, "latest", -1, 3),
    "an end of 0": lambda lies: lies.offset(CHANGELOG, "latest", 0, 2),
    "an end before the last bookmark": lambda lies: lies.offset(CHANGELOG, "latest", 3, 2),
    "no start": lambda lies: lies.offset(CHANGELOG, "earliest", OFFSET_INVALID, 3),
    "a start past the account": lambda lies: lies.offset(CHANGELOG, "earliest", 3, 1),
    "no start of the input": lambda lies: lies.offset(INTENTS, "earliest", OFFSET_INVALID, 3),
    "fewer offsets than asked for": lambda lies: lies.admin("list_offsets", 3, fail(RuntimeError("Results length"))),
    "no leader": lambda lies: lies.admin(
        "list_offsets", 3, fail(KafkaException(KafkaError(KafkaError.NOT_LEADER_FOR_PARTITION)))
    ),
    "a topic without partitions": lambda lies: lies.admin("describe_topics", 3, with_partitions()),
    "a gap among partitions": lambda lies: lies.admin("describe_topics", 3, with_partitions(0, 2)),
    "a topic without settings": lambda lies: lies.admin("describe_configs", 3, lambda _: {}),
    "committed offsets left out": lambda lies: offsets_as(lies, lambda answers: answers[1:]),
    "committed offsets in error": lambda lies: offsets_as(lies, in_error),
    "no committed offsets": lambda lies: offsets_as(
        lies, lambda answers: [TopicPartition(it.topic, it.partition) for it in answers]
    ),
}


@pytest.mark.parametrize("falsehood", FALSEHOODS)
def test_a_takeover_keeps_the_balance(site, lies, falsehood):
    visit(site, "first", 100)
    FALSEHOODS[falsehood](lies)
    assert visit(site, "second", 1) == 101
    assert lies.told
    assert [balance_in(store) for store in site.log(partitions=1).stores()] == [101]


def test_an_end_that_stays_false_stops_the_pod_and_costs_it_nothing(site, lies, monkeypatch, caplog):
    visit(site, "disk", 100)
    monkeypatch.setattr(takeover, "_STALE_LEADER_SECONDS", 0.1)
    lies.offset(CHANGELOG, "latest", 0, ALWAYS)
    with pytest.raises(Halted, match="lacks state that was committed: it ends before offset 0"):
        visit(site, "disk", 1)
    monkeypatch.undo()
    assert visit(site, "disk", 10) == 111
    assert "Rebuilding" not in caplog.text


def test_an_end_that_never_comes_is_an_outage(site, lies):
    log = site.log(call_timeout=3)
    site.log().append([to(EVENTS, b"event")])
    lies.offset(EVENTS, "latest", OFFSET_INVALID, ALWAYS)
    with pytest.raises(Unavailable, match=f"no leader gave an offset for {site.name(EVENTS)}"):
        log.ends([EVENTS])


@pytest.mark.parametrize("which", ["earliest", "latest"])
def test_readers_and_members_miss_nothing(site, lies, which):
    log = site.log(partitions=1)
    log.append([to(EVENTS, b"event")])
    lies.offset(EVENTS, which, OFFSET_INVALID, 3)
    assert values(everything(log, EVENTS)) == [b"event"]
    assert lies.told == 3
    lies.told = 0
    member = log.join("listeners", [EVENTS])
    site.callback(member.close, {}, clean=True)
    assert values(share(member, 1)[1]) == [b"event"]


def test_a_consumer_that_has_no_position_applies_nothing_twice(site, lies):
    lies.client("fetcher", position=lambda _, places: lies.tell(ALWAYS, list, places))
    assert [visit(site, disk, amount) for disk, amount in [("first", 100), ("second", 1)]] == [100, 101]
    assert site.committed(INTENTS).offset == 2
    assert lies.told


class Notice:
    """A message that carries an error, from the place of a real one."""

    def __init__(self, message, code):
        self.topic, self.partition, self._error = message.topic, message.partition, KafkaError(code)

    def error(self):
        return self._error

    def offset(self):
        return None


def notices(lies, monkeypatch, code):
    """Each end of the intents that the consumer reaches is reported as this error, without an offset."""
    note = Feed._note

    def noted(feed, message):
        intents = message.topic().endswith(INTENTS)
        note(feed, lies.tell(ALWAYS, lambda it: Notice(it, code), message) if intents else message)

    monkeypatch.setattr(Feed, "_note", noted)


@pytest.mark.parametrize("code", [KafkaError._PARTITION_EOF, KafkaError.NOT_LEADER_FOR_PARTITION])
def test_a_notice_without_an_offset_moves_no_offset_back(site, lies, monkeypatch, code):
    visit(site, "disk", 100)
    notices(lies, monkeypatch, code)
    pod = site.pod(partitions=1).ready().until(lambda: lies.told)
    pod.lease.commit([], {0: put(b"rother")})
    pod.close()
    assert visit(site, "other", 1) == 101


@pytest.mark.parametrize("code", [KafkaError._LOG_TRUNCATION, KafkaError.OFFSET_OUT_OF_RANGE])
def test_input_that_was_truncated_under_a_pod_stops_it(site, lies, monkeypatch, code):
    visit(site, "disk", 100)
    notices(lies, monkeypatch, code)
    with pytest.raises(Halted, match="intents partition 0 no longer has offset 1"):
        site.pod(partitions=1).until(lambda: False)


@pytest.mark.parametrize("offset", [None, -1, 0])
def test_a_write_that_is_acknowledged_without_its_offset_keeps_the_balance(site, lies, caplog, offset):
    def produce(own, topic, value, key, partition, delivered=None):
        report = SimpleNamespace(partition=lambda: partition, offset=lambda: lies.tell(ALWAYS, lambda _: offset, None))
        own(topic, value, key, partition, delivered and (lambda error, _: delivered(error, report)))

    lies.client("transactor", produce=produce)
    pod = site.pod(partitions=1)
    assert [deposit(pod, 100), deposit(pod, 10)] == [100, 110]
    pod.close()
    assert [visit(site, "other", 1), visit(site, "disk", 2)] == [111, 113]
    assert lies.told
    assert "Rebuilding" not in caplog.text


def test_a_report_waits_for_every_brokers_groups_and_for_the_clusters_id(site, lies):
    log = site.log()
    identity = log.identity
    lies.admin("describe_cluster", 2, lambda _: SimpleNamespace(cluster_id=None, nodes=[]))
    assert site.log().identity == identity
    member = log.join("listeners", [EVENTS])
    log.append([to(EVENTS, b"event")])
    share(member, 1)
    member.close({}, clean=True)
    lies.told = 2
    lies.admin("list_consumer_groups", 4, lambda _: SimpleNamespace(valid=[], errors=["down"]))
    assert {it.name: it.lag for it in log.report().topics}[site.name(EVENTS)] == {site.name("listeners"): 1}


def test_a_broker_without_topic_ids_is_refused(site, lies):
    def without_id(topic):
        topic.topic_id = Uuid(0, 0)
        return topic

    lies.admin("describe_topics", ALWAYS, without_id)
    for use in (site.log().lease, lambda: site.log().append([to(INTENTS, b"1")])):
        with pytest.raises(UsageError, match=r"no topic id.* needs Kafka 2\.8 or later"):
            use()
