"""Ten times the size takes ten times the function calls and the bytes, and no more."""

import contextlib

import pytest
from limits.apps import brood, effects, nests, parks, persists, polls, reads, steps, trickling
from limits.caps import assert_linear, capped
from support.rig import raw

from sagastream import ActionFailed, App
from sagastream.schemas.messages import Cancel, Intent, Signal
from sagastream.testing import Sandbox


def history(size):
    rig = trickling(max_history=size)
    rig.start(steps, count=size)
    assert effects["undo"] == size - 1
    return rig


def signals(size, distinct, early=False):
    rig, names = trickling(), size if distinct else 1
    if not early:
        rig.start(reads, count=size, names=names)
    rig.send(*(Signal("run", f"s{number % names}", raw(1), str(number)) for number in range(size)))
    rig.start(reads, count=size, names=names)
    rig.advance("1h")
    assert rig.info().result == size
    rig.advance("31d")
    return rig


def depth(size):
    rig = trickling(max_child_depth=size)
    rig.start(nests, levels=size + 1)
    assert effects["undo"] == size + 1
    return rig


def children(size, block, stays):
    rig = trickling()
    rig.start(brood, count=size, block=block, stays=stays)
    rig.send(Cancel("run", True))
    assert effects["undo"] == size
    return rig


def parked(size, distinct):
    rig, names = trickling(), size if distinct else 1
    rig.start(parks, count=size, names=names)
    effects["mended"] = 1
    rig.send(*(Signal("run", f"s{number % names}") for number in range(size)))
    assert rig.info().result == size
    return rig


def retries(size):
    rig = trickling()
    rig.start(parks, count=1, names=1)
    rig.send(*[Signal("run", "s0")] * size)
    assert len(rig.events("action.failed")) == size + 1
    return rig


def undone_retries(size):
    rig = trickling()
    rig.start(persists)
    rig.send(*[Signal("run", "again")] * size)
    rig.send(Cancel("run", True))
    assert effects["undo"] == size + 1
    return rig


def intent(action, given):
    rig = trickling()
    rig.ask(Intent(action, raw(given)))
    return rig


def poller(size, with_undo):
    rig = trickling()
    rig.start(polls, laps=size, with_undo=with_undo)
    info = rig.info()
    assert info.status == "completed"
    assert rig.pod.owned[0].runs.find("run").head.unresolved == (
        {"unanswered": size} if with_undo else {"unstorable": 1}
    )
    return rig


GROWTH = {
    "laps of a poller": lambda size: poller(size, with_undo=False),
    "history and its rollback": history,
    "signals of one name": lambda size: signals(size, distinct=False),
    "signals of many names": lambda size: signals(size, distinct=True),
    "held signals": lambda size: signals(size, distinct=False, early=True),
    "levels of children": depth,
    "completed handles": lambda size: children(size, block=False, stays=False),
    "handles in flight": lambda size: children(size, block=False, stays=True),
    "a completed block": lambda size: children(size, block=True, stays=False),
    "a block in flight": lambda size: children(size, block=True, stays=True),
    "outputs": lambda size: intent("FAN", {"items": [0] * size}),
    "descendants": lambda size: intent("DESCEND", {"left": size}),
}
RETRIES = {
    "laps of a poller whose steps have undos": lambda size: poller(size, with_undo=True),
    "steps parked on one name": lambda size: parked(size, distinct=False),
    "steps parked on many names": lambda size: parked(size, distinct=True),
    "retries of one step": retries,
    "undos of one step's retries": undone_retries,
}


@pytest.mark.parametrize("name", GROWTH)
@capped
def test_work_grows_linearly_with(name):
    assert_linear(GROWTH[name])


@pytest.mark.parametrize("name", RETRIES)
@capped
def test_work_on_retries_grows_linearly_with(name):
    assert_linear(RETRIES[name], 150)


def test_a_poller_does_not_keep_the_steps_that_have_settled():
    app = App("poller")

    @app.action
    async def poll() -> None:
        raise TimeoutError

    @app.action
    async def retract() -> None: ...

    @app.workflow
    async def polling(ctx) -> None:
        with contextlib.suppress(ActionFailed):
            await ctx.parallel(ctx.action(poll).compensate_with(retract).compensate_on_failure())
        await ctx.sleep("4s")
        ctx.continue_as_new()

    with Sandbox(app) as box:
        run = box.start(polling)
        box.advance("30m")
        assert len(box.calls(retract)) == 2 * len(box.calls(poll)) - 75
        assert len(run.info().unresolved) == 75 and len(run.info().history) < 500
