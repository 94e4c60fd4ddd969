"""What brokers do to an app: they compact its topics, go down and come back."""

import contextlib
import time

import pytest
from support.kafka import STATE, Site, keys_of, put, to
from support.logs import PATIENCE, everything, share, until, values

from sagastream.schemas.durations import wall_clock
from sagastream.schemas.errors import Halted, Unavailable
from sagastream.topics.kafka.changelog import frame
from sagastream.topics.log import Aborted
from sagastream.topics.names import CHANGELOG, EVENTS, INTENTS
from scripts.kafka import Cluster

TASKS = "tasks.default"


@pytest.fixture(scope="module")
def single(java, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("single"), settings={"log.cleaner.backoff.ms": 100}) as cluster:
        yield cluster


def echo(pod, last):
    """Turns each input into an event and a key, through any aborts, until the input `last` is committed."""

    def turn():
        records = pod.poll().records
        changes = {record.partition: put() for record in records}
        for record in records:
            changes[record.partition].records[record.value] = STATE
        with contextlib.suppress(Aborted):
            pod.lease.commit([to(EVENTS, record.value, record.partition) for record in records], changes)
        return len(pod.stores) == pod.log.partitions and all(store.get(last) for store in pod.stores.values())

    until(turn)


def test_a_compacted_changelog_is_restored(single, app_name, tmp_path):
    with Site(single.address, app_name, tmp_path) as site:
        pod = site.pod().ready()
        site.configure(CHANGELOG, {"segment.ms": "1", "min.cleanable.dirty.ratio": "0.0", "delete.retention.ms": "1"})
        for _ in range(5):
            pod.lease.commit([], {0: put(b"ra", b"rdeleted")})
        pod.lease.commit([], {0: put(b"rdeleted", state=None)})
        site.open_transaction(CHANGELOG, b"raborted", frame(STATE)).abort_transaction()

        def compacted():
            pod.lease.commit([], {0: put(b"rb")})  # the newest segment is never cleaned
            keys = [record.key for record in everything(pod.log, CHANGELOG)]
            return keys.count(b"ra") == 1 and b"rdeleted" not in keys

        until(compacted)
        assert site.watermarks(CHANGELOG)[0] == 0, "a later start is taken for a loss of state"
        pod.close()
        assert keys_of(site.pod("other").ready().stores[0]) == [b"ra", b"rb"]


def test_pods_and_members_ride_out_an_outage(single, app_name, tmp_path, caplog):
    [broker] = single.brokers
    with Site(single.address, app_name, tmp_path) as site:
        pod = site.pod(transaction_timeout="2s").ready()
        impatient = site.log(call_timeout=2)
        impatient.append(
            [to(INTENTS, b"before", 0), to(INTENTS, b"before", 1), to(TASKS, b"running"), to(TASKS, b"queued")]
        )
        member = pod.log.join("workers", [TASKS])
        share(member, 1, limit=1)
        pod.take(2)
        reader = site.enter_context(contextlib.closing(impatient.read([EVENTS])))

        broker.kill()
        try:
            pod.lease.horizon(0, wall_clock())
            with pytest.raises(Aborted):
                pod.lease.commit([to(EVENTS, b"during")], {0: put(b"during")})
            with pytest.raises(Unavailable):
                impatient.append([to(EVENTS, b"during")])
            with pytest.raises(Unavailable):
                reader.read(60, 1)
            slowest, expelled = 0, []
            while not expelled:
                began = time.monotonic()
                pod.poll()
                expelled += member.poll(0.02, 0).lost
                slowest = max(slowest, time.monotonic() - began)
            assert slowest < 5
            assert not pod.lease.lag().ready
            assert "Can't reach Kafka" in caplog.text
        finally:
            broker.start()

        site.log().append([to(INTENTS, b"after", 0), to(INTENTS, b"after", 1)])
        echo(pod, b"after")
        assert sorted(values(everything(pod.log, EVENTS))) == [b"after", b"after", b"before", b"before"]
        gained, [running, queued] = share(member, 2)
        member.close({}, clean=True)
        assert running.offset < gained[TASKS, 0] <= queued.offset


def test_a_pod_can_be_stopped_during_an_outage(single, app_name, tmp_path):
    [broker] = single.brokers
    with Site(single.address, app_name, tmp_path) as site:
        stopping = site.process(
            """
            pod, member = Pod(log).ready(), log.join("workers", ["tasks.default"])
            until(lambda: member.poll(0.05, 1).gained)
            print("ready")
            input()
            pod.lease.horizon(0, 1)
            with contextlib.suppress(Exception):
                pod.lease.commit([], {0: put(b"ra")})
            pod.poll()
            pod.close()
            member.close({}, clean=True)
            log.close()
            """,
            transaction_timeout="2s",
        )
        assert stopping.stdout.readline() == "ready\n"
        broker.kill()
        try:
            stopping.communicate("\n", PATIENCE)
        finally:
            broker.start()
        assert stopping.returncode == 0


@pytest.mark.timeout(600)
def test_three_brokers_keep_three_copies_and_one_may_die(java, app_name, tmp_path):
    with Cluster(tmp_path / "kafka", 3) as cluster, Site(cluster.address, app_name, tmp_path) as site:
        pod = site.pod(partitions=3, call_timeout=60)
        assert {(it.replicas, it.settings["min.insync.replicas"]) for it in pod.log.report().topics} == {(3, "2")}
        assert site.settings(CHANGELOG)["min.insync.replicas"] == "2"
        pod.log.append([to(INTENTS, b"before", partition) for partition in range(3)])
        echo(pod, b"before")

        cluster.brokers[0].kill()
        due = wall_clock()
        pod.lease.horizon(0, due)
        pod.log.append([to(INTENTS, b"during", partition) for partition in range(3)])
        echo(pod, b"during")
        pod.until(lambda: pod.lease.horizon(0, wall_clock()) >= due)
        pod.close()

        heir = site.pod("other", partitions=3).ready()
        assert [keys_of(store) for store in heir.stores.values()] == [[b"before", b"during"]] * 3
        assert sorted(values(everything(heir.log, EVENTS))) == [b"before"] * 3 + [b"during"] * 3


def test_state_that_was_damaged_on_the_brokers_disk_stops_the_restore(single, app_name, tmp_path, tmp_path_factory):
    with Site(single.address, app_name, tmp_path) as site:
        site.log().append([(CHANGELOG, 0, b"rbalance-100", frame(STATE), None)])
        [segment] = tmp_path_factory.getbasetemp().glob(f"single0/**/{site.name(CHANGELOG)}-0/*.log")
        with segment.open("r+b") as file:
            file.seek(file.read().index(b"balance-100"))
            file.write(b"balance-900")

        with pytest.raises(Halted, match="CRC"):
            site.pod().ready()
