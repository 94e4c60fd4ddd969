"""The quick set of schedules, and proof that its checks notice an engine whose rules are broken."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from simulation.agenda import Violation
from simulation.schedule import simulate

from sagastream.processors.runs import actions, children, lifecycle, rollback
from sagastream.processors.runs.records import COMPLETED
from sagastream.processors.runs.run import Run

QUICK_SET = range(1_200)

_OFTEN = 5
_SITUATIONS = [
    "a late success was undone after its run ended",
    "a late intent was undone",
    "a blind undo was followed by a real one",
    "a failed undo was resumed",
    "a halted rollback left a step applied",
    "a block undid a member",
    "a closed child undid itself",
    "a child outran its close and was undone",
    "an abandoned child was undone",
    "a step was carried over",
    "a step was retried on a signal",
    "a step ran out of deliveries",
    "steps spilled",
    "a pod had old code",
    "a commit landed, but seemed to abort",
    "a commit was fenced",
]


def test_every_rule_holds_in_schedules_that_reach_the_hard_situations():
    reached = Counter(situation for seed in QUICK_SET for situation in simulate(seed))
    assert [situation for situation in _SITUATIONS if reached[situation] < _OFTEN] == []


def test_a_seed_gives_the_same_schedule_in_every_process():
    code = (
        "from simulation.schedule import Schedule\nfor seed in range(30): (s := Schedule(seed)).run(); print(s.story())"
    )
    stories = [
        subprocess.check_output(
            [sys.executable, "-c", code], cwd=Path(__file__).parent.parent, env=os.environ | {"PYTHONHASHSEED": salt}
        )
        for salt in ("1", "2")
    ]
    assert stories[0] == stories[1] != b""


def _close_without_waiting(close):
    return lambda run, step, *, wait, plain_cancel=False: close(run, step, wait=False, plain_cancel=plain_cancel)


def _trust_the_close(receive):
    """The parent takes a child that it has closed to have undone itself, even if that had completed first."""

    def broken(run, step, report):
        if step.stopping and report.status == COMPLETED:
            step.undo = None
        receive(run, step, report)

    return broken


def _earliest_first(stack):
    def broken(run):
        run.head.cursor = run.head.count - 1
        return reversed(list(stack(run)))

    return broken


def _nothing(original):
    return lambda *args: None


BROKEN_RULES = {
    "a late success is left applied": (rollback, "late_success", _nothing, "promise"),
    "a child that outran its close is left applied": (children, "receive", _trust_the_close, "promise|undo order"),
    "a closed child isn't waited for": (children, "close", _close_without_waiting, "child close|undo order|promise"),
    "undos run earliest first": (rollback, "_stack", _earliest_first, "undo order"),
    "a halted rollback lists nothing": (rollback, "_mark_overdue", _nothing, "promise"),
    "a failed delivery stays unknown": (actions, "_strike_off", _nothing, "padded"),
    "a dead pod's tasks are forgotten": (actions, "recover", _nothing, "stuck"),
    "continue_as_new drops unsettled steps": (
        lifecycle,
        "_is_unsettled",
        _nothing,
        "promise|lost outcome|unknown|unresolved|crash",
    ),
    "pruning leaves steps behind": (Run, "drop_step", _nothing, "pruning"),
}


@pytest.mark.parametrize("rule", BROKEN_RULES)
def test_a_broken_rule_is_caught(rule, monkeypatch):
    owner, name, breaker, verdict = BROKEN_RULES[rule]
    monkeypatch.setattr(owner, name, breaker(getattr(owner, name)))
    with pytest.raises(Violation, match=rf"(?s)^({verdict}).*Program:.*Trace.*Seed \d+ failed"):
        for seed in QUICK_SET:
            simulate(seed)
