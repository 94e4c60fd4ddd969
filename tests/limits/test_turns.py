"""No turn writes or starts much more than its budget, however much work one message gives rise to."""

import pytest
from limits.apps import amplifies, bulky, effects, heavy, open_rig
from support.rig import raw

from sagastream.processors import tx
from sagastream.schemas import wire
from sagastream.schemas.messages import Cancel, Signal, Start
from sagastream.topics.log import BY_KEY
from sagastream.topics.memory import MemoryLog
from sagastream.topics.partitioning import partition_of

BUDGET = 1 << 20
SIZE = 100_000


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr(tx, "BUDGET_BYTES", BUDGET)


def test_a_level_of_undos_with_large_results_is_spread_over_turns():
    rig = open_rig()
    rig.start(bulky, count=200, size=SIZE)
    before = rig.lease.written
    rig.send(Cancel("run", True))
    assert (rig.info().status, effects["retracted"], effects["undo"]) == ("cancelled", 200 * (SIZE - 2), 1)
    assert max(rig.lease.largest_turn, rig.actions.largest_turn) < 3 * BUDGET
    assert rig.lease.written - before < 200 * SIZE / 10  # no result is written again


def test_input_that_a_turn_has_no_room_for_waits_in_order_and_outlasts_a_crash():
    rig = open_rig()
    runs = [f"run-{number}" for number in range(100)]
    starts = [Start(amplifies.__name__, run, raw({"size": SIZE})) for run in runs]
    signals = [Signal(run, "order", raw(word)) for word in ("first", "second") for run in runs]
    rig.log.append([(it.topic, BY_KEY, None, wire.encode(it), None) for it in starts + signals])
    rig.pod.turn(0)
    assert 0 < effects["do"] < 20
    assert rig.lease.largest_turn < 3 * BUDGET

    rig.close()
    rig = open_rig(log=rig.log)
    rig.settle()
    assert {rig.info(run).result for run in runs} == {"first"}
    assert rig.lease.largest_turn < 3 * BUDGET
    assert not list(rig.log.state[0].scan(b"Q", b"R")) + list(rig.log.state[0].scan(b"q", b"r"))


def test_heavy_runs_of_one_partition_share_the_whole_cache():
    rig = open_rig(log=MemoryLog(12), cache_bytes=12 << 20)
    runs = [run for run in map(str, range(100)) if partition_of(run.encode(), 12) == 0][:2]
    rig.send(*(Start(heavy.__name__, run, raw({"count": 30, "size": SIZE})) for run in runs))
    assert [rig.info(run).status for run in runs] == ["completed", "completed"]
    assert effects["began"] == 2
