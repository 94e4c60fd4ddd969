"""Partitions changing hands on real pods and a real broker, with actions running and deadlines falling due."""

import signal
import time
import zlib
from collections import Counter

import pytest
from chaos.errands import FIELD, PARTITIONS, marks, start
from chaos.outside import PATIENCE
from support.commands import eventually
from support.pods import sharing

from sagastream.topics.partitioning import partition_of

CHORES = ["chore", "chore_by_topic", "plain_chore", "plain_chore_by_topic"]
FOR_EVER = 600  # seconds, so that only the test ends a drain or a session


@pytest.fixture
def field(deploy):
    return deploy(FIELD, partitions=PARTITIONS, drain_timeout=FOR_EVER)


def partition(run_id):
    return partition_of(run_id.encode(), PARTITIONS)


def errands(field, actions, prefix=""):
    """Runs of one step, for each action on every partition."""
    run_ids = []
    for action in actions:
        batch = start(field, "errand", 16, prefix + action, actions=[action])
        assert len({*map(partition, batch)}) == PARTITIONS
        run_ids += batch
    return run_ids


def executions(field, run_ids):
    """For each run, the pods on which its action began, in order."""
    names = {str(pod.process.pid): pod.name for pod in field.pods}
    found = marks(field)
    return {it: [names[process] for run_id, _, process in found if run_id == it] for it in run_ids}


def running_chores(field):
    run_ids = errands(field, CHORES)
    eventually(lambda: all(executions(field, run_ids).values()))
    return run_ids


def others_complete(field, prefix):
    """Every partition then has a processor and a worker, and they have had their chance to deliver tasks again."""
    field.results(errands(field, ["trifle", "trifle_by_topic"], prefix))
    field.results(start(field, "approval", 16, f"{prefix}timer", timeout=0.3))


def join(field, *pods):
    newcomer = field.start()
    sharing(*pods, newcomer)
    field.await_workers(len(pods) + 1)
    others_complete(field, "joined-")
    return newcomer


def release_chores(field):
    (field.folder / "go").touch()


def test_a_pod_that_joins_during_long_actions_starts_none_of_them_again(field):
    first = field.start()
    run_ids = running_chores(field)

    join(field, first)
    release_chores(field)

    field.results(run_ids)
    field.check()
    assert executions(field, run_ids) == {it: [first.name] for it in run_ids}


def test_a_stopping_pod_hands_its_partitions_over_and_then_finishes_its_actions(field):
    leaving, staying = sharing(field.start(), field.start())
    field.await_workers(2)
    run_ids = running_chores(field)
    before = executions(field, run_ids)
    assert {it.rpartition("-")[0] for it in run_ids if before[it] == [leaving.name]} == {*CHORES}

    leaving.drain()
    others_complete(field, "meanwhile-")
    assert (leaving.process.poll(), staying.metric("partitions")) == (None, PARTITIONS)
    assert not field.events.endings.keys() & run_ids
    release_chores(field)

    assert (leaving.process.wait(PATIENCE), leaving.errors()) == (0, [])
    field.results(run_ids)
    field.check()
    assert executions(field, run_ids) == before
    assert all(len(pods) == 1 for pods in executions(field, field.events.endings).values() if pods)


@pytest.mark.parametrize("successor", ["is there already", "starts afterwards"])
def test_actions_that_outlast_a_drain_are_delivered_again_and_not_taken_to_have_died(deploy, successor):
    field = deploy(FIELD, partitions=PARTITIONS, max_deliveries=1, drain_timeout=0.5)
    old = field.start()
    run_ids = running_chores(field)
    new = join(field, old) if successor == "is there already" else None

    assert old.stop() == 0
    new = new or field.start()
    release_chores(field)

    field.results(run_ids)
    field.check()
    assert executions(field, run_ids) == {it: [old.name, new.name] for it in run_ids}


@pytest.mark.parametrize("lost", ["some", "all"])
def test_a_pod_that_is_killed_after_it_lost_partitions_has_its_actions_delivered_again(field, lost):
    old = field.start()
    run_ids = running_chores(field)
    new = join(field, old)
    if lost == "all":
        old.drain()
        others_complete(field, "draining-")
    assert executions(field, run_ids) == {it: [old.name] for it in run_ids}

    old.kill()
    release_chores(field)

    field.results(run_ids)
    field.check()
    assert executions(field, run_ids) == {it: [old.name, new.name] for it in run_ids}


def test_two_runs_that_crash_their_process_fail_no_long_neighbour(deploy):
    deliveries = 3  # each crash costs a session timeout
    field = deploy(FIELD, partitions=PARTITIONS, max_deliveries=deliveries)
    neighbours = [it for way in ("haul", "haul_by_topic") for it in start(field, "errand", 2, way, actions=[way])]
    culprits = start(field, "delivery", 1, "first", action="unwrap", poisoned=True)

    def supervise(until):
        def check():
            if (code := field.pods[-1].process.poll()) is not None:
                assert code == -signal.SIGKILL
                field.start()
            return until()

        field.events.until(check, 2 * PATIENCE)

    def at_their_most_exposed():
        begun = max(map(len, executions(field, neighbours).values()))
        return begun >= deliveries or culprits[0] in field.events.endings

    field.start()
    supervise(at_their_most_exposed)
    culprits += start(field, "delivery", 1, "second", action="unwrap_by_topic", poisoned=True)
    supervise(lambda: field.events.endings.keys() >= {*neighbours, *culprits})

    field.results(neighbours)
    assert [it.payload["error"]["type"] for it in field.events.ended(culprits)] == ["DeliveriesExhausted"] * 2
    field.check()


def offers(field, prefixes, **args):
    """For each prefix, runs that have started. CRC32 and murmur2 pair their partitions in most of the possible ways."""
    batches = [start(field, "offer", 24, prefix, **args) for prefix in prefixes]
    for run_ids in batches:
        assert len({(zlib.crc32(it.encode()) % PARTITIONS, partition(it)) for it in run_ids}) > 2 * PARTITIONS
        field.events.started(run_ids)
    return batches


def answer_by_crc32(field, run_ids):
    """Gives when Kafka acknowledged each."""
    crc32 = field.producer()
    for run_id in run_ids:
        if run_id.startswith("signal"):
            crc32.signal(run_id, "decision", "approved")
        else:
            crc32.cancel(run_id)
    crc32.flush()
    return crc32.acknowledged_at


def fates(field, run_ids):
    return Counter(it.payload.get("result", it.type) for it in field.events.ended(run_ids))


@pytest.mark.parametrize(("message", "fate"), [("signal", "approved"), ("cancel", "run.cancelled")])
def test_a_misplaced_message_beats_a_deadline_that_passed_while_no_pod_was_up(field, message, fate):
    pod, seconds = field.start().ready(), 8
    answered, alone = offers(field, [message, "alone"], seconds=seconds)
    pod.kill()

    acknowledged_at = answer_by_crc32(field, answered)
    due = {run_id: at + seconds for run_id, at in field.events.started_at.items()}
    assert all(at < due[run_id] for run_id, at in acknowledged_at.items()), "this machine is too slow for the test"
    time.sleep(max(0, max(due.values()) - time.time()))
    field.start(state=pod.state), field.start()

    assert [fates(field, answered), fates(field, alone)] == [{fate: 24}, {"charged": 24}]
    field.check()


def test_a_signal_or_cancel_on_a_dead_pods_partition_beats_a_deadline_on_a_live_one(field):
    doomed, _ = sharing(field.start(), field.start())
    signalled, cancelled, _ = batches = offers(field, ["signal", "cancel", "alone"], seconds=0.1, after_chore=True)
    doomed.kill()

    answer_by_crc32(field, signalled + cancelled)
    release_chores(field)  # only now do the waits begin, and the dead pod's session has seconds to run

    assert [fates(field, it) for it in batches] == [{"approved": 24}, {"run.cancelled": 24}, {"charged": 24}]
    field.check()


def test_backoffs_and_timeouts_go_on_while_other_partitions_have_no_owner(deploy):
    field = deploy(FIELD, partitions=PARTITIONS, session_timeout=FOR_EVER)
    doomed, survivor = sharing(field.start(), field.start())
    field.await_workers(2)
    field.results(earlier := errands(field, ["trifle"]))
    served = {partition(run_id) for run_id, pods in executions(field, earlier).items() if pods == [survivor.name]}
    assert 0 < len(served) < PARTITIONS
    doomed.kill()

    waiting = start(field, "approval", 16, timeout=0.01)
    stumbling = errands(field, ["stumble"])

    field.results([it for it in stumbling if partition(it) in served])
    field.events.started([it for it in waiting if partition(it) in served])
    assert {partition(it) for it in field.history.keys() & {*waiting, *stumbling}} == served
    assert not field.events.endings.keys() & waiting  # their approvals may be among the unread input


def test_backoffs_and_timeouts_go_on_while_a_partition_is_stuck_and_a_deadline_waits_for_it(field):
    waiting = next(it for it in (f"run-{number}" for number in range(16)) if partition(it) != 0)
    stuck = field.site.open_transaction("signals", b"nobody", b"{}", partition=0)
    behind_it = b'{"type": "signal", "run_id": "%b", "name": "decision", "payload": "approved"}' % waiting.encode()
    producer = field.site.producer()
    producer.produce(field.site.name("signals"), behind_it, waiting, partition=0)
    assert producer.flush(PATIENCE) == 0
    field.sender.start("approval", waiting, timeout=0.01)
    stumbling = errands(field, ["stumble"])
    field.start()

    field.results([it for it in stumbling if partition(it) != 0])
    stuck.abort_transaction(PATIENCE)

    assert field.results([waiting]) == ["approved"]
    field.results(stumbling)
    field.check()
