"""What format 1 didn't record, and has to be inferred."""

import msgspec
import pytest

from sagastream.processors.runs import executions, upgrade
from sagastream.processors.runs.digests import digest
from sagastream.processors.runs.records import Head

BLANKS = {int: 0, bool: False, str: "", tuple[int, ...]: ()}


def old(kind, name, **given):
    blank = {field.name: BLANKS.get(field.type) for field in msgspec.structs.fields(upgrade._Step)}
    return upgrade._Step(**blank | {"kind": kind, "name": name, "state": "running"} | given)


def upgraded(*steps):
    steps = [msgspec.structs.replace(step, number=number) for number, step in enumerate(steps)]
    head = upgrade.head(msgspec.msgpack.encode(Head(steps=steps, count=len(steps), reached=len(steps))))
    return msgspec.msgpack.decode(msgspec.msgpack.encode(head), type=Head).steps  # as it is read once stored anew


@pytest.mark.parametrize(
    ("later", "awaited"),
    [
        ([], True),
        ([old("join", "kid")], True),
        ([old("first", "sleep, join kid"), old("signal", "go")], True),
        ([old("signal", "go")], False),
        ([old("join", "another")], False),
    ],
)
def test_a_child_that_was_only_started_is_not_taken_for_awaited(later, awaited):
    assert upgraded(old("child", "kid"), *later)[0].awaited == awaited


@pytest.mark.parametrize(("choice", "times_out"), [(0, False), (1, True)])
def test_a_first_whose_deadline_is_a_signals_timeout_stops_with_the_clock(choice, times_out):
    assert upgraded(old("first", "sleep, signal go", choice=choice))[0].expires == times_out


@pytest.mark.parametrize(
    ("given", "state"),
    [
        ({"state": "waiting"}, executions.LOST),
        ({"state": "failed", "ended": 1}, executions.LOST),
        ({"state": "running", "delivery": 2}, executions.LOST),
        ({"state": "expired", "ended": 1}, executions.OVERDUE),
        ({"state": "failed", "ended": 1, "stopping": True}, executions.OVERDUE),
    ],
)
def test_an_execution_that_timed_out_has_left_with_its_pod_unless_it_may_be_queued(given, state):
    [step] = upgraded(old("action", "charge", **{"delivery": 1, "unreported": (1,)} | given))
    assert [execution.state for execution in step.tries.executions] == [state]


def test_a_call_in_flight_gets_a_digest():
    assert upgraded(old("action", "charge", args=b'{"account":"a"}'))[0].digest == digest(b'{"account":"a"}')
