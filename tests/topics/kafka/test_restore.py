"""A new owner's store holds exactly what was committed, whatever its disk and the changelog look like."""

import io
import shutil
import signal

import fastavro
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.kafka import STATE, keys_of, put, to
from support.logs import everything, until

from sagastream.schemas import wire
from sagastream.schemas.errors import Halted
from sagastream.state import timers
from sagastream.state.store import Changes, Stored
from sagastream.topics.kafka.changelog import frame, unframe
from sagastream.topics.kafka.cluster import Cluster
from sagastream.topics.names import CHANGELOG, EVENTS, INTENTS


def written(site, *turns, disk="disk", **options):
    pod = site.pod(disk, **options).ready()
    for changes in turns:
        pod.lease.commit([], {0: changes})
    pod.close()


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 70) | st.sampled_from([2_047, 2_048, 8_191, 8_192, 1 << 20]), st.binary(min_size=1, max_size=3))
def test_a_change_is_framed_as_fastavro_would(length, pattern):
    state, schema = (pattern * length)[:length], wire.released_schemas("Change")[-1]
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, {"state": state, "format_2": None})
    assert frame(state) == wire.single_object_header(schema) + body.getvalue()
    assert unframe({b"a": frame(state), b"b": None}) == {b"a": state, b"b": None}


def test_an_empty_changelog_gives_empty_stores(site):
    pod = site.pod().ready()
    assert [keys_of(store) for store in pod.stores.values()] == [[], []]
    assert pod.lease.lag() == (0, 0, True)


def test_a_changelog_of_one_record_is_restored(site):
    site.log().append([(CHANGELOG, 0, b"ra", frame(STATE), None)])
    assert site.pod().ready().stores[0].get(b"ra") == STATE


def test_a_wiped_disk_loses_nothing_and_timers_are_indexed_again(site):
    waiting = msgspec.msgpack.encode(Stored(due=5_000, live=True))
    written(site, put(b"ra", b"rb"), put(b"rb", state=None), put(b"rc", state=waiting))
    shutil.rmtree(site.folder / "disk")
    stores = site.pod().ready().stores
    assert (keys_of(stores[0]), keys_of(stores[1])) == ([b"ra", b"rc"], [])
    assert list(timers.entries(stores[0], 0)) == [(timers.TAKEOVER, b"rc"), (5_000, b"rc")]


def test_a_store_that_fell_behind_reads_only_what_it_missed(site):
    written(site, Changes({b"ra": STATE, b"rb": STATE}, {b"\x00only on this disk": b""}))
    written(site, put(b"ra", state=None), put(b"rc"), disk="other")
    store = site.pod().ready().stores[0]
    assert keys_of(store) == [b"rb", b"rc"]
    assert store.get(b"\x00only on this disk") == b""


def test_a_changelog_that_ends_in_an_abort_gives_only_committed_state(site):
    written(site, put(b"ra"))
    site.open_transaction(CHANGELOG, b"raborted", frame(STATE)).abort_transaction()
    assert keys_of(site.pod("other").ready().stores[0]) == [b"ra"]


def test_state_committed_behind_an_open_transaction_is_waited_for(site):
    first = site.pod().ready()
    stranger = site.open_transaction(CHANGELOG, b"raborted", frame(STATE))
    first.lease.commit([], {0: put(b"rbehind")})
    first.close()
    second = site.pod("other")
    second.until(lambda: 1 in second.stores)
    for _ in range(20):
        second.poll()
    assert 0 not in second.stores
    assert second.lease.expects(0)
    assert second.lease.lag().restore > 0
    assert not second.lease.lag().ready
    stranger.abort_transaction()
    assert keys_of(second.ready().stores[0]) == [b"rbehind"]


def test_a_dead_pods_open_transaction_is_fenced_and_not_waited_out(site):
    site.log().append([to(INTENTS, b"input")])
    dying = site.process(
        """
        pod = Pod(log).ready()
        pod.lease.commit([], {1: put(b"rkept")})
        pod.take(1)
        def die():
            until(lambda: log.ends(["changelog"])["changelog", 0] > 2 and log.ends(["events"])["events", 0])
            os.kill(os.getpid(), signal.SIGKILL)
        pod.lease.commit(Interrupted([to("events", b"never")], die), {0: put(b"rnever")})
        """,
        transaction_timeout="10m",
    )
    assert dying.wait() == -signal.SIGKILL
    heir = site.pod("other").ready()
    assert (keys_of(heir.stores[0]), keys_of(heir.stores[1])) == ([], [b"rkept"])
    assert heir.take(1) == [b"input"]
    assert everything(heir.log, EVENTS) == []


def test_a_kill_between_the_commit_and_the_store_loses_nothing_and_repeats_nothing(site):
    written(site, put(b"ra", b"rb"))
    site.log().append([to(INTENTS, b"first")])
    dying = site.process(
        """
        from sagastream.topics.kafka.tables import Tables
        pod = Pod(log).ready()
        pod.take(1)
        Tables.write = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        pod.lease.commit([to("events", b"once")], {0: Changes({b"ra": None, b"rc": STATE}, {})})
        """
    )
    assert dying.wait() == -signal.SIGKILL
    heir = site.pod().ready()
    assert keys_of(heir.stores[0]) == [b"rb", b"rc"]
    heir.log.append([to(INTENTS, b"second")])
    assert heir.take(1) == [b"second"]
    assert len(everything(heir.log, EVENTS)) == 1


def test_a_revoke_in_the_middle_of_a_restore_ends_in_the_same_state_as_a_clean_rebuild(site):
    first = site.pod("first").ready()
    first.lease.commit([], {0: put(b"ra", b"rb"), 1: put(b"rx")})
    strangers = [site.open_transaction(CHANGELOG, b"raborted", frame(STATE), partition) for partition in (0, 1)]
    first.lease.commit([], {0: Changes({b"ra": None, b"rc": STATE}, {}), 1: put(b"ry")})
    first.close()

    halfway = site.pod()
    ends = sum(halfway.log.ends([CHANGELOG]).values())
    halfway.until(lambda: 0 < halfway.lease.lag().restore < ends)
    joiner = site.pod("joiner")
    halfway.until(lambda: joiner.poll() and joiner.lease.lag().restore)
    joiner.close()
    for stranger in strangers:
        stranger.abort_transaction()
    stores = halfway.ready().stores
    assert [keys_of(stores[0]), keys_of(stores[1])] == [[b"rb", b"rc"], [b"rx", b"ry"]]
    assert [keys_of(store) for store in halfway.log.stores()] == [[b"rb", b"rc"], [b"rx", b"ry"]]


def test_a_store_of_a_recreated_app_is_rebuilt(site):
    written(site, put(b"rold"))
    before = site.log().identity
    site.delete_topics()
    written(site, put(b"ra"), put(b"rb"), disk="other")
    pod = site.pod().ready()
    assert keys_of(pod.stores[0]) == [b"ra", b"rb"]
    assert pod.log.identity != before


def test_a_store_older_than_the_tombstones_is_rebuilt(site):
    written(site, Changes({b"ra": STATE}, {b"\x00only on this disk": b""}))
    site.configure(CHANGELOG, {"delete.retention.ms": "1"})
    written(site, put(b"rb"), disk="other")
    store = site.pod().ready().stores[0]
    assert keys_of(store) == [b"ra", b"rb"]
    assert store.get(b"\x00only on this disk") is None


def test_a_store_that_cannot_be_opened_is_rebuilt(site):
    written(site, put(b"ra"))
    [manifest] = site.folder.rglob("MANIFEST-*")
    manifest.write_bytes(b"rubbish" * 100)
    assert keys_of(site.pod().ready().stores[0]) == [b"ra"]


def test_a_damaged_block_stops_the_pod_and_the_next_start_rebuilds(site):
    keys = [b"r%05d" % number for number in range(5_000)]
    written(site, put(*keys))
    [table] = site.folder.rglob("*.sst")
    with table.open("r+b") as file:
        file.seek(table.stat().st_size // 3)
        file.write(b"rubbish")
    pod = site.pod()
    with pytest.raises(Halted, match="damaged"):
        keys_of(pod.ready().stores[0])
    pod.close()
    assert keys_of(site.pod().ready().stores[0]) == keys


@pytest.mark.parametrize("value", [b"\xc3\x01 a later schema", b"", frame(b"not a record")])
def test_a_changelog_record_that_is_not_ours_stops_the_pod(site, value):
    site.log().append([(CHANGELOG, 0, b"ra", value, None)])
    with pytest.raises(Halted, match="changelog"):
        site.pod().ready()


def test_two_pods_share_a_state_folder_and_the_partitions(site):
    first = site.pod().ready()
    first.lease.commit([], {0: put(b"r0"), 1: put(b"r1")})
    second = site.pod()
    first.until(lambda: second.poll() and len(first.stores) == len(second.stores) == 1)
    assert {it: keys_of(store) for it, store in (first.stores | second.stores).items()} == {0: [b"r0"], 1: [b"r1"]}


def test_a_restarted_pod_gets_its_own_partitions_back(site):
    pods = {disk: site.pod(disk, partitions=4) for disk in "abcd"}

    def shares():
        until(lambda: {pod.poll() and len(pod.stores) for pod in pods.values()} == {1})
        return {disk: list(pod.stores) for disk, pod in pods.items()}

    before = shares()
    for disk in "abc":
        pods[disk].close()
        pods[disk] = site.pod(disk, partitions=4)
        assert shares() == before


def test_stores_never_show_half_a_transaction(site, monkeypatch):
    """The end of the changelog is asked for while the owner is in the middle of writing."""
    log, owner = site.log(), site.pod().ready()
    owner.lease.commit([], {0: put(b"ra")})
    halfway = site.open_transaction(CHANGELOG, b"rdebit", frame(STATE))
    ends = Cluster.ends

    def ends_then_finish(cluster, places):
        found = ends(cluster, places)
        halfway.produce(site.name(CHANGELOG), frame(STATE), b"rcredit", 0)
        halfway.produce(site.name(CHANGELOG), frame(b"\x80"), b"\x01offsets", 0)
        halfway.commit_transaction()
        owner.lease.commit([], {0: put(b"rlater")})
        return found

    monkeypatch.setattr(Cluster, "ends", ends_then_finish)
    assert [keys_of(store) for store in log.stores()] == [[b"ra", b"rcredit", b"rdebit"], []]
