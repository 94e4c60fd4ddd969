"""What has gone wrong in comparable systems, tried on real pods and a real broker."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
import zlib
from collections import Counter

import pytest
from chaos.errands import FIELD, PARTITIONS, approve, marks, start
from chaos.outside import PATIENCE
from support.commands import eventually
from support.pods import sharing

from sagastream.schemas.settings import Settings
from sagastream.state import timers
from sagastream.topics.kafka.tables import Tables
from sagastream.topics.partitioning import partition_of


@pytest.fixture
def field(deploy):
    return deploy(FIELD, partitions=PARTITIONS)


@pytest.mark.parametrize("action", ["unwrap", "unwrap_by_topic"])
def test_an_action_that_kills_its_pod_every_time_fails_and_other_runs_finish(field, action):
    others = start(field, "delivery", 8, action=action, poisoned=False)
    (poisoned,) = start(field, "delivery", 1, "poisoned", action=action, poisoned=True)
    deliveries = Settings().max_deliveries

    for _ in range(deliveries):
        assert field.start().process.wait(PATIENCE) == -signal.SIGKILL
    field.start()

    (ending,) = field.events.ended([poisoned])
    assert (ending.type, ending.payload["unresolved"]) == ("run.failed", [action])
    assert "SAGASTREAM_MAX_DELIVERIES" in ending.payload["error"]["message"]
    field.results(others)
    field.check()
    assert [run_id for run_id, *_ in marks(field)].count(poisoned) == deliveries


@pytest.mark.parametrize("action", ["chore", "chore_by_topic"])
def test_actions_that_were_caught_in_two_crashes_still_run_together(field, action):
    run_ids = start(field, "errand", 40, actions=[action])

    for delivery in (1, 2, 3):
        pod = field.start()
        eventually(lambda delivery=delivery: len(marks(field)) == 40 * delivery)
        if delivery < 3:
            pod.kill()
    (field.folder / "go").touch()

    field.results(run_ids)
    field.check()


def test_an_approval_written_before_its_deadline_wins_though_the_pods_were_down_until_after(field):
    pod, timeout = field.start().ready(), 10
    earliest = time.time() + timeout
    run_ids = start(field, "approval", 40, timeout=timeout)
    field.events.started(run_ids)
    latest = time.time() + timeout
    pod.kill()

    approve(field.sender, run_ids[:10])
    approve(field.producer(), run_ids[10:20])  # by CRC32, so most have yet to be forwarded
    assert time.time() < earliest, "this machine is too slow for the test"
    time.sleep(latest - time.time())
    field.start(), field.start()

    assert field.results(run_ids) == ["approved"] * 20 + ["timed out"] * 20
    field.check()


def test_a_child_that_the_old_pods_lack_finishes_once_the_deploy_does(field):
    old, _ = sharing(field.start(), field.start(env={"RELEASE": "new"}))
    run_ids = start(field, "purchase", 60)
    field.events.started(run_ids)
    field.events.catch_up()
    parents = [run_id for run_id in run_ids if field.history[run_id][1].type == "child.started"]
    field.events.until(lambda: any(run_id in field.events.endings for run_id in parents))
    assert set(field.results({*run_ids} - {*parents})) == {"unaudited"}
    assert not all(run_id in field.events.endings for run_id in parents)

    field.start(env={"RELEASE": "new"}).ready()
    assert old.stop() == 0

    assert field.results(parents) == ["audited"] * len(parents)
    field.check()
    assert old.errors() == []


def test_a_message_that_outlasts_the_transaction_is_set_aside_and_its_partition_goes_on(field):
    pod = field.start().ready()
    (slow,) = start(field, "dawdle", 1, "slow", seconds=Settings().transaction_timeout / 1000 + 1)
    field.results(start(field, "dawdle", 20, seconds=0))

    assert [event.type for event in field.history[slow]] == ["run.started", "run.blocked"]
    assert "SAGASTREAM_SPIN_TIMEOUT" in field.history[slow][-1].payload["error"]["message"]
    assert pod.metric("aborts_total") == 0
    field.check()


def test_a_signal_from_a_plain_producer_reaches_its_run_under_either_partitioner_and_in_either_order(field):
    sharing(field.start(), field.start())
    crc32 = field.producer()
    early = [f"early-{number}" for number in range(20)]
    assert any(zlib.crc32(it.encode()) % PARTITIONS != partition_of(it.encode(), PARTITIONS) for it in early)

    approve(field.sender, early[:10])
    approve(crc32, early[10:])
    late = start(field, "approval", 20, "late")
    field.events.started(late)
    approve(crc32, late)
    assert field.results(late) == ["approved"] * 20  # so the early signals, which were ahead of these, are held
    start(field, "approval", 20, "early")

    assert field.results(early) == ["approved"] * 20
    field.check()
    stories = {tuple(event.type for event in events) for events in field.history.values()}
    assert stories == {("run.started", "signal.received", "run.completed")}


def test_input_deleted_past_the_committed_offset_stops_the_pod_and_it_says_so(field):
    pod = field.start()
    field.results(start(field, "purchase", 20, "read"))
    assert pod.stop() == 0
    start(field, "purchase", 20, "deleted")
    committed = field.site.committed("intents").offset
    field.site.delete_records("intents", committed + 1)

    pod = field.start(state=pod.state)

    assert pod.process.wait(PATIENCE) == 1
    (error,) = pod.errors()
    assert f"{field.site.app}.intents partition 0 no longer has offset {committed}" in error["message"]
    assert "traceback" not in error


def contents(store):
    """Its records, and those of their timers that the index lacks. An outdated entry is harmless."""
    records = dict(store.scan(b"\x20", b"\xff"))
    return records, timers.index(records).keys() - dict(store.scan(b"\x00", b"\x01")).keys()


def test_a_kill_between_the_commit_and_the_store_leaves_the_same_state_as_a_clean_rebuild(field):
    first = field.start()
    run_ids = start(field, "approval", 40, timeout=3_600)
    field.events.started(run_ids)
    assert first.stop() == 0  # so that there is a store on disk to fall behind
    dying = field.start(state=first.state, env={"DIE_BEFORE_STORING": "fatal"})
    approve(field.sender, run_ids[:10])
    field.results(run_ids[:10])
    fatal = start(field, "approval", 8, "fatal", timeout=3_600)
    assert dying.process.wait(PATIENCE) == -signal.SIGKILL
    field.events.until(lambda: field.history.keys() & fatal)  # it died after the commit

    field.start(state=first.state)
    approve(field.sender, fatal[:4])
    field.results(fatal[:4])
    field.events.started(fatal)
    field.check()

    with contextlib.closing(Tables(first.state / field.site.app)) as tables:
        kept = [contents(tables.store(partition)) for partition in range(PARTITIONS)]
    assert all(records and not unindexed for records, unindexed in kept)
    assert kept == [contents(store) for store in field.site.log(partitions=PARTITIONS).stores()]


def test_a_pod_paused_with_only_timers_due_fires_none_again_when_it_resumes(field):
    (field.folder / "go").touch()
    zombie, heir = sharing(field.start(), field.start())
    due = time.time() + 5
    run_ids = start(field, "alarm", 40, at=due)
    field.events.started(run_ids)
    zombie.pause()
    assert time.time() < due, "this machine is too slow for the test"
    field.results(run_ids)

    zombie.resume()
    zombie.wait_for("Dropped out of the group .*processors")
    sharing(zombie, heir)

    field.results(start(field, "purchase", 20, "later"))
    field.check()
    assert sorted(marks(field)) == sorted((run_id, "step-0", str(heir.process.pid)) for run_id in run_ids)


def test_a_full_disk_stops_the_pod_cleanly_and_loses_nothing(field):
    small = field.folder / "small"
    small.mkdir()
    launcher = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=4m tmpfs "$0" && exec "$@"', small]
    if not shutil.which("unshare") or subprocess.run([*launcher, "true"], capture_output=True).returncode:
        launcher = ["sh", "-c", 'ulimit -f 8192 && exec "$@"', "sh"]
    pod = field.start(state=small, launcher=launcher).ready()

    run_ids = []
    while pod.process.poll() is None:  # RocksDB first writes to disk when it has 32 MiB
        assert len(run_ids) < 400
        batch = start(field, "approval", 10, f"run-{len(run_ids)}", attachment=os.urandom(200_000).hex())
        run_ids += batch
        field.events.until(lambda batch=batch: pod.process.poll() is not None or field.history.keys() >= {*batch})

    assert pod.process.returncode == 1
    (error,) = pod.errors()
    assert "is the disk full" in error["message"] and "traceback" not in error
    field.start()
    approve(field.sender, run_ids)
    assert field.results(run_ids) == ["approved"] * len(run_ids)
    field.check()


def test_sigterm_drains_a_pod_without_running_any_action_twice(field):
    leaving, _ = sharing(field.start(), field.start())
    field.await_workers(2)
    ways = ["chore", "chore_by_topic"]
    run_ids = [it for way in ways for it in start(field, "errand", 40, way, actions=[way, *ways])]
    eventually(lambda: len(marks(field)) >= len(run_ids))
    assert str(leaving.process.pid) in {process for *_, process in marks(field)}

    leaving.drain()
    time.sleep(2)  # time for a new owner of its partitions to start its actions again
    (field.folder / "go").touch()

    assert leaving.process.wait(PATIENCE) == 0
    field.results(run_ids)
    field.check()
    began = Counter((run_id, step) for run_id, step, _ in marks(field))
    assert began == {(run_id, f"step-{step}"): 1 for run_id in run_ids for step in range(3)}
