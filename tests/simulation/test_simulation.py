"""The quick set of schedules, and proof that its checks notice an engine whose rules are broken."""

import os
import subprocess
import sys
from collections import Counter
from itertools import count, islice
from pathlib import Path

import pytest
from simulation.agenda import Agenda, Violation
from simulation.sabotage import BROKEN_RULES, RULES_OF_OVERLAPS
from simulation.schedule import simulate

QUICK_SET = [*range(1_200), 20_287, 30_130, 59_640, 79_708, 95_025]  # and those that a soak found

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
    "two executions overlapped",
    "the service refused a key in progress",
    "a request landed after its undo",
    "an undo ran again under its key",
    "a blind undo ran again after settling",
    "an exception left an outcome unknown",
    "a retry kept its key",
    "an awaited child completed, and stayed listed",
    "a parent resolved its child's steps",
    "a claim was answered with wait",
    "an action outlasted a drain",
    "there were only rebalances and drains",
    "a run was blocked by reordered calls",
    "a deploy replaced code that passed other arguments",
    "a deadline was held",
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


def _seeds_for(rule):
    """Far more than it takes, since any change to the engine gives each seed another schedule."""
    return islice((seed for seed in count() if rule not in RULES_OF_OVERLAPS or Agenda(seed).overlapping), 5_000)


@pytest.mark.parametrize("rule", BROKEN_RULES)
def test_a_broken_rule_is_caught(rule, monkeypatch):
    owner, name, breaker, verdict = BROKEN_RULES[rule]
    monkeypatch.setattr(owner, name, breaker(getattr(owner, name)))
    with pytest.raises(Violation, match=rf"(?s)^({verdict}).*Program:.*Trace.*Seed \d+ failed"):
        for seed in _seeds_for(rule):
            simulate(seed)
