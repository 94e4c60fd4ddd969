import json
import xml.etree.ElementTree as ElementTree

import pytest

from benchmarks import chart, plan, results, table
from benchmarks.lab import Lab
from benchmarks.method import WrongResult
from benchmarks.peers.install import NotInstalled
from benchmarks.rows import ROWS
from benchmarks.runs import Runs
from benchmarks.schedule import Schedule
from benchmarks.workloads import CHECKOUT

UNDONE = [
    "run.started",
    "action.completed charge",
    "action.completed reserve",
    "action.failed ship",
    "compensation.completed release",
    "compensation.completed refund",
    "run.failed",
]


def check_order_nine(story, seqs=None):
    runs = Runs()
    runs.take(CHECKOUT, 10)
    shipped = [*UNDONE[:3], "action.completed ship", "run.completed"]
    events = []
    for order in range(10):
        lines = story if order == 9 else shipped
        for seq, line in zip(seqs if order == 9 and seqs else range(1, 99), lines, strict=False):
            kind, _, action = line.partition(" ")
            payload = {"action": action, "result": f"ship-{order}" if kind == "run.completed" else None}
            events.append(json.dumps({"type": kind, "key": f"checkout-{order}", "seq": seq, "payload": payload}))
    runs.check(event.encode() for event in events)


def test_a_rollback_in_order_passes():
    check_order_nine(UNDONE)


@pytest.mark.parametrize(
    "story",
    [[], UNDONE[:-1], [*UNDONE, "run.failed"], UNDONE[:4] + UNDONE[5:], [*UNDONE[:4], UNDONE[5], UNDONE[4], UNDONE[6]]],
    ids=["lost", "unfinished", "ended twice", "an undo missing", "undos swapped"],
)
def test_a_wrong_story_fails(story):
    with pytest.raises(WrongResult, match="checkout-9"):
        check_order_nine(story)


def test_a_gap_in_the_events_fails():
    with pytest.raises(WrongResult, match="seq"):
        check_order_nine(UNDONE, seqs=[1, 2, 4, 5, 6, 7, 8])


def test_every_row_names_a_measurement_and_every_measurement_has_a_row():
    figures = [row.figure for row in ROWS.values()] + [row.beside.figure for row in ROWS.values() if row.beside]
    assert {figure.partition(".")[0] for figure in figures} == set(plan.MEASUREMENTS)


def measure(monkeypatch, rows, **measurements):
    """Each measurement gives its next rate, or raises it."""
    taken = []

    def stand_in(name, outcomes):
        def measurement(lab):
            taken.append(name)
            if isinstance(outcome := outcomes.pop(0), Exception):
                raise outcome
            yield "rate", outcome

        return measurement

    for name, outcomes in measurements.items():
        monkeypatch.setitem(plan.MEASUREMENTS, name, stand_in(name, outcomes))
    schedule = Schedule([ROWS[row] for row in rows], peers=True, baselines=True)
    with Lab(scale=0.01) as lab:
        schedule.run(lab, 3)
    return schedule.results(1.0), taken


def test_repeats_alternate_and_rows_share_a_peer(monkeypatch):
    rates = {"queued": [150, 190, 10], "checkout": [300, 900, 400], "restate": [100, 90, 200]}
    measured, taken = measure(monkeypatch, ["checkout", "checkout-queued"], **rates)
    assert taken == ["queued", "checkout", "restate"] * 3
    assert [(result.ratio, result.met) for result in measured.values()] == [(4, True), (1.5, False)]


def test_a_wrong_result_or_a_missing_peer_loses_only_its_own_figures(monkeypatch):
    rates = {"checkout": [300, WrongResult()], "restate": [1, 1, 1], "ledger": [5, 6, 7], "quix": [NotInstalled()]}
    text = table.markdown(measure(monkeypatch, ["checkout", "ledger"], **rates)[0])
    assert "| failed | Restate: 1 |" in text
    assert "| 6 intents/s | Quix Streams: not run |" in text


def test_runs_merge_by_row_and_the_chart_draws_them(monkeypatch, tmp_path):
    file = tmp_path / "results.json"
    results.merge(file, measure(monkeypatch, ["ledger"], ledger=[5_000] * 3, quix=[2_000] * 3)[0])
    for rate in (1_111, 4_444):
        results.merge(file, measure(monkeypatch, ["checkout"], checkout=[rate] * 3, restate=[1_000] * 3)[0])
    drawn = {element.text for element in ElementTree.fromstring(chart.svg(results.load(file)))}
    assert {"4,444", "1,000", "5,000", "2,000", "Restate", "Quix Streams"} <= drawn
    assert "1,111" not in drawn
