"""The smallest example of each bug that the simulator has found."""

import contextlib

import pytest
from support.rig import Rig, no_errors_logged, raw

from sagastream import App, Context, PermanentError
from sagastream.processors.workers.executor import timed_out
from sagastream.schemas import wire
from sagastream.schemas.errors import ActionFailed
from sagastream.schemas.messages import Cancel, Claim, Custody, Grant, Outcome, Resolve, Resume, Signal
from sagastream.schemas.settings import Settings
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
def refuse() -> None:
    raise PermanentError("no")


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
    await ctx.action(reserve).compensate_with(release)
    await ctx.action(queued).expires_in("1s").compensate_with(refuse).compensate_on_failure()


@app.action(connection="kafka")
async def refused() -> None:
    raise ValueError("no")


@app.workflow
async def tries_once(ctx: Context) -> None:
    await ctx.action(refused)


@app.action(timeout="10s", tries=2, backoff="1s")
def reserve() -> str:
    return "held"


@app.action(timeout="10s", connection="kafka")
def reserve_on_a_worker() -> str:
    return "held"


@app.action
def release() -> None: ...


@app.workflow
async def reserves(ctx: Context, on_a_worker: bool = False, then_fails: bool = True, padding: str = "") -> None:
    await ctx.action(reserve_on_a_worker if on_a_worker else reserve).compensate_with(release)
    if then_fails:
        raise ValueError("can't ship")


@pytest.fixture
def rig():
    with no_errors_logged(), contextlib.closing(Rig(app)) as rig:
        yield rig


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


def test_a_failed_blind_undo_stops_being_unresolved_once_its_step_is_known_never_to_have_run(rig):
    rig.start(expires_in_its_queue)
    rig.advance("11s")
    assert rig.info().unresolved == ["reserve", "queued"]
    task = wire.decode(rig.records(names.tasks("default"))[0].value)
    rig.ask(Claim(task.run_id, task.incarnation, task.step, task.delivery, redelivery=False), Grant)
    assert rig.info().unresolved == ["reserve"]
    rig.send(Resume("run"))
    undos = [event.payload["action"] for event in rig.events("compensation.started")]
    assert (rig.info().unresolved, undos) == ([], ["refuse", "release"])


def _claim(task, **more):
    return Claim(task.run_id, task.incarnation, task.step, task.delivery, redelivery=True, worker=2, **more)


@pytest.fixture
def on_a_worker(rig):
    rig.start(reserves, on_a_worker=True)
    return wire.decode(rig.records(names.tasks("default"))[0].value)


def test_a_task_that_has_timed_out_is_not_taken_for_unstarted_when_its_record_comes_again(rig, on_a_worker):
    rig.send(timed_out(on_a_worker))
    assert rig.ask(_claim(on_a_worker, orderly=True, members=[1, 2]), Grant).verdict == "drop"
    assert rig.info().unresolved == ["reserve_on_a_worker"]
    rig.send(rig.actions.perform(on_a_worker))
    assert (rig.info().unresolved, len(rig.events("compensation.completed"))) == ([], 1)


def test_a_worker_does_not_wait_for_ever_for_a_thread_that_is_stuck_in_another(rig, on_a_worker):
    rig.send(Custody.of(on_a_worker, 1, "running"))
    assert rig.ask(_claim(on_a_worker, orderly=True, members=[1, 2]), Grant).verdict == "wait"
    rig.send(timed_out(on_a_worker))
    assert rig.ask(_claim(on_a_worker, orderly=True, members=[1, 2]), Grant).verdict == "drop"


def _succeed_beside_a_stuck_try(rig, **args):
    rig.actions.stuck.add("reserve")
    rig.start(reserves, **args)
    rig.actions.stuck.clear()
    rig.send(timed_out(rig.actions.taken[0]))
    rig.advance("1s")


def test_an_undo_runs_again_when_a_try_that_outlived_it_dies_with_its_pod(rig):
    _succeed_beside_a_stuck_try(rig)
    assert (rig.info().unresolved, len(rig.events("compensation.completed"))) == (["reserve"], 1)
    rig.close()
    with contextlib.closing(Rig(app, rig.log, now=rig.now + 1)) as heir:
        heir.settle()
        assert (heir.info().unresolved, len(heir.events("compensation.completed"))) == ([], 2)


def test_pruning_leaves_no_timer_of_a_step_whose_first_try_never_ended():
    with contextlib.closing(Rig(app, settings=Settings.load().model_copy(update={"cache_bytes": 0}))) as rig:
        _succeed_beside_a_stuck_try(rig, then_fails=False, padding="." * 5_000)
        rig.start(reserves, "another")  # which empties the cache
        rig.advance("365d")
        assert [key for key in rig.log.state[0].rows if key.endswith(b"run")] == []


@app.workflow
async def pays(ctx: Context) -> None:
    await ctx.action(slow).retry_on_signal("again")


def test_a_success_that_comes_after_a_person_has_undone_and_retried_its_step_is_listed(rig):
    rig.actions.stuck.add("slow")
    rig.start(pays)
    for message in timed_out(rig.actions.taken[0]), Resolve("run", "slow", "it never arrived"), Signal("run", "again"):
        rig.send(message)
    first, second = rig.actions.taken
    assert (first.key != second.key, rig.info().unresolved) == (True, [])
    rig.send(
        *(Outcome("run", it.incarnation, it.step, it.delivery, "completed", raw("paid")) for it in (second, first))
    )
    assert (rig.info().status, rig.info().unresolved) == ("completed", ["slow"])


@app.workflow
async def reserves_warily(ctx: Context) -> None:
    await ctx.action(reserve).compensate_with(release).compensate_on_failure()


def test_an_undo_that_resume_asked_for_and_resolve_called_off_runs_if_its_step_succeeds_after_all(rig):
    rig.actions.stuck.add("reserve")
    rig.start(reserves_warily)
    for message in Cancel("run"), Resume("run"), Resolve("run", "reserve"), rig.actions.perform(rig.actions.taken[0]):
        rig.send(message)
    assert (rig.info().unresolved, len(rig.events("compensation.completed"))) == ([], 1)
