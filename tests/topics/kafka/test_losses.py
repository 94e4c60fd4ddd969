"""A pod never serves a partition whose state is behind its committed offsets, until an operator accepts the loss."""

import contextlib

import msgspec
import pytest
from support.balance import ACCOUNT, balance_in, deposit, reset_offsets, stored, visit
from support.kafka import put, to
from support.logs import everything, until

from sagastream.schemas.errors import Halted
from sagastream.topics.kafka import takeover
from sagastream.topics.kafka.changelog import BOOKMARK, frame
from sagastream.topics.kafka.tables import Tables
from sagastream.topics.log import Aborted
from sagastream.topics.names import CHANGELOG, INTENTS, SIGNALS


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(takeover, "_STALE_LEADER_SECONDS", 0.1)


def stops(site, disk, how):
    with contextlib.closing(site.pod(disk, partitions=1)) as pod, pytest.raises(Halted, match=f"lacks state.*{how}"):
        pod.ready()


def tamper(site, disk, change):
    with contextlib.closing(Tables(site.folder / disk / site.app)) as tables:
        checkpoint = tables.checkpoint(0)
        tables.write([(0, change(checkpoint))], {0: checkpoint})


def delete_head(site, below):
    site.configure(CHANGELOG, {"cleanup.policy": "delete"})
    site.delete_records(CHANGELOG, below)
    site.configure(CHANGELOG, {"cleanup.policy": "compact"})


@pytest.mark.parametrize("disk", ["disk", "other"])
def test_a_deleted_changelog_stops_every_pod_until_the_loss_is_accepted(site, disk):
    visit(site, "disk", 100)
    site.delete_topics(CHANGELOG)
    stops(site, disk, "it ends before offset 0")
    site.move_offset(SIGNALS, 0)
    stops(site, disk, "it ends before offset 0")
    reset_offsets(site)
    assert [visit(site, disk, 1), visit(site, "third", 2)] == [1, 3]


def test_a_changelog_that_is_recreated_under_a_running_pod_is_never_served(site):
    pod = site.pod(partitions=1, transaction_timeout="2s")
    deposit(pod, 100)
    site.delete_topics(CHANGELOG)
    site.log(partitions=1).append([to(INTENTS, b"1")])
    with pytest.raises(Halted, match="re-created"):
        until(lambda: pod.poll() and commit_if_ready(pod))
    pod.close()
    stops(site, "other", "a commit wrote to offset")


def commit_if_ready(pod):
    with contextlib.suppress(Aborted):
        pod.lease.commit([], {partition: put(b"rother") for partition in pod.stores})


def test_a_lost_commit_that_read_no_input_is_missed_although_the_changelog_has_grown_again(site):
    pod = site.pod(partitions=1)
    deposit(pod, 100)
    backup = everything(pod.log, CHANGELOG)
    pod.lease.commit([], {0: put(ACCOUNT, state=stored(105))})  # as when a timer pays interest
    pod.close()
    site.delete_topics(CHANGELOG)
    site.log(partitions=1).append([(CHANGELOG, 0, it.key, it.value, None) for it in backup] * 5)
    stops(site, "other", "the state is older than that")


def test_a_changelog_without_its_first_records_is_served_only_from_a_disk_that_has_them(site, caplog):
    visit(site, "disk", 100)
    with contextlib.closing(site.pod(partitions=1).ready()) as pod:
        pod.lease.commit([], {0: put(b"rother")})
    [account] = everything(pod.log, CHANGELOG, key=ACCOUNT)
    delete_head(site, account.offset + 1)
    for _ in range(2):
        stops(site, "other", f"its records before offset {account.offset + 1} are gone")
    with contextlib.closing(site.pod(partitions=1).ready()) as pod:
        assert balance_in(pod.stores[0]) == 100
    assert "Only this pod's disk has their state" in caplog.text
    reset_offsets(site)
    assert [visit(site, disk, amount) for disk, amount in [("other", 1), ("third", 2), ("disk", 4)]] == [1, 3, 7]


def test_a_copy_from_before_a_loss_was_accepted_is_rebuilt(site):
    visit(site, "disk", 100)
    tamper(site, "disk", lambda _: {b"rlost": stored(0)})  # as if the changelog had once held it
    reset_offsets(site)
    visit(site, "other", 1)
    store = site.pod(partitions=1).ready().stores[0]
    assert (balance_in(store), store.get(b"rlost")) == (101, None)


def test_a_stale_copy_that_passes_for_current_is_rebuilt(site):
    visit(site, "disk", 60)
    visit(site, "other", 40)

    def skip_to_the_end(checkpoint):
        checkpoint.position = site.watermarks(CHANGELOG)[1]
        return {}

    tamper(site, "disk", skip_to_the_end)
    assert visit(site, "disk", 1) == 101


def test_a_copy_that_has_lost_its_rows_is_rebuilt(site):
    visit(site, "disk", 100)
    tamper(site, "disk", lambda _: {ACCOUNT: None, BOOKMARK: None})
    assert visit(site, "disk", 1) == 101


def test_an_offset_that_an_operator_moved_forward_is_no_loss_and_outlives_the_group(site):
    visit(site, "disk", 100)
    site.log(partitions=1).append([to(INTENTS, b"5000")])
    site.move_offset(INTENTS, 2)
    site.pod("other", partitions=1).ready().close()
    site.admin.delete_consumer_groups([site.name("processors")])[site.name("processors")].result()
    assert visit(site, "third", 1) == 101


def test_a_bookmark_that_is_not_ours_stops_the_pod(site):
    site.log(partitions=1).append([(CHANGELOG, 0, BOOKMARK, frame(msgspec.msgpack.encode("text")), None)])
    with pytest.raises(Halted, match="bookmark that isn't ours"):
        site.pod(partitions=1).ready()
