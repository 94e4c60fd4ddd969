"""The smallest example of each bug that the simulator has found."""

import pytest

from sagastream import App, Context, PermanentError
from sagastream.schemas import wire
from sagastream.schemas.errors import ActionFailed
from sagastream.schemas.messages import Claim, Signal
from sagastream.testing import Sandbox
from sagastream.topics import names

app = App("found")


@app.action(timeout="10s")
async def slow() -> str:
    return "done"


@app.action(timeout="10s", connection="kafka")
async def queued() -> None: ...


@app.action
async def first() -> None: ...


@app.action
async def broken() -> None:
    raise PermanentError("no")


@app.action
async def undo() -> None: ...


@app.action
async def undo_first() -> None: ...


@app.workflow
async def unsure(ctx: Context) -> None:
    await ctx.action(slow).continue_on_failure()


@app.workflow
async def parent_of_unsure(ctx: Context) -> None:
    await ctx.child(unsure).compensate_with(undo)
    await ctx.signal("finish")


@app.workflow
async def wordy(ctx: Context) -> str:
    await ctx.signal("speak")
    return "." * 5_000


@app.workflow
async def waits_for_both(ctx: Context) -> None:
    await ctx.parallel(ctx.action(slow), ctx.child(wordy).with_id("wordy"))


@app.workflow
async def fails_fast(ctx: Context) -> None:
    await ctx.parallel(ctx.child(wordy).close_policy("abandon").retry_on_signal("again"), ctx.action(broken))


@app.workflow
async def sleepy(ctx: Context) -> None:
    await ctx.sleep("1s")
    await ctx.action(slow)


@app.workflow
async def starts_over(ctx: Context, again: bool = False) -> str:
    if again:
        await ctx.action(first)
        return "second life"
    try:
        await ctx.parallel(ctx.child(sleepy).compensate_with(undo), ctx.action(broken))
    except ActionFailed:
        await ctx.action(slow)
    ctx.continue_as_new(again=True)


@app.workflow
async def expires_in_its_queue(ctx: Context) -> None:
    await ctx.action(first).compensate_with(undo_first)
    await ctx.action(queued).expires_in("1s").compensate_with(broken).compensate_on_failure()


@app.action(connection="kafka")
async def refused() -> None:
    raise ValueError("no")


@app.workflow
async def tries_once(ctx: Context) -> None:
    await ctx.action(refused)


@pytest.fixture
def box():
    with Sandbox(app) as box:
        yield box


@pytest.fixture
def lists_its_child(box):
    """A healthy run whose child has completed, with one step of unknown outcome."""
    box.hold(slow)
    run = box.start(parent_of_unsure)
    box.advance("11s")
    assert run.info().unresolved == ["unsure"]
    return run


def test_resume_does_not_undo_a_completed_child_of_a_healthy_run(box, lists_its_child):
    lists_its_child.resume()
    assert box.calls(undo) == []


def test_resolving_a_childs_unresolved_steps_does_not_waive_its_undo(box, lists_its_child):
    lists_its_child.resolve("unsure", "it never ran")
    assert lists_its_child.info().unresolved == []
    lists_its_child.compensate()
    assert len(box.calls(undo)) == 1


def test_an_abandoned_member_of_a_failed_block_is_not_parked_for_a_retry(box):
    info = box.start(fails_fast).info()
    assert (info.status, info.error.step) == ("failed", "broken")


def test_a_step_that_leaves_the_head_just_as_its_partition_is_taken_over_is_delivered_again(box):
    box.hold(slow)
    box.start(waits_for_both)
    # Written while the pod is down, so that the new one meets it before it has recovered anything.
    box.session.log.append([(names.SIGNALS, 0, b"wordy", wire.encode(Signal("wordy", "speak")), None)])
    box.restart()
    assert len(box.calls(slow)) == 2


def test_a_late_success_right_after_continue_as_new_is_undone_and_the_run_goes_on(box):
    box.hold(slow)
    run = box.start(starts_over)
    box.advance("2s")
    box.release(slow)
    assert (run.result(), len(box.calls(undo))) == ("second life", 1)


def test_a_failure_that_reaches_a_pod_without_the_action_earns_no_extra_try(box):
    box.hold(refused)
    run = box.start(tries_once)
    box.restart(App("found"))
    box.release(refused)
    box.restart(app)
    assert (run.info().status, run.info().error.type, len(box.calls(refused))) == ("failed", "ValueError", 1)


def test_a_failed_blind_undo_stops_being_unresolved_once_its_step_is_known_never_to_have_run(box):
    box.hold(queued)
    run = box.start(expires_in_its_queue)
    box.advance("2s")
    assert run.info().unresolved == ["first", "queued"]
    task = wire.decode(box.session.log.records[names.tasks("default"), 0][0].value)
    claim = Claim(task.run_id, task.incarnation, task.step, task.delivery, redelivery=False)
    box.session.log.append([(names.OUTCOMES, 0, run.id.encode(), wire.encode(claim), None)])
    box.restart()
    assert run.info().unresolved == ["first"]
    run.resume()
    assert (run.info().unresolved, len(box.calls(undo_first)), len(box.calls(broken))) == ([], 1, 1)
