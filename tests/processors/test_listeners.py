import asyncio
import contextlib
import threading

import msgspec
import pytest
from support.logs import Flaky, everything, local, output, running, until

from sagastream import PermanentError, RunClosed
from sagastream.processors.catalog import Catalog
from sagastream.processors.downstream import listeners
from sagastream.processors.downstream.listeners import Audience, Listeners
from sagastream.processors.workers.event_loop import shared_loop
from sagastream.schemas.events import Event
from sagastream.schemas.settings import Settings
from sagastream.topics import names


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setattr(listeners, "BACKOFF_SECONDS", (0.01, 0.02))
    with contextlib.closing(local(tmp_path)) as log:
        yield Flaky(log)


def publish(log, *ids, kind="run.failed"):
    """An id is its key and then its number: a1, b1, a2."""
    events = [Event(id, kind, id[0], int(id[1:]), 0, None, {}) for id in ids]
    headers = [("ce_type", kind.encode())]
    log.append([output(names.EVENTS, msgspec.json.encode(event), event.key.encode(), headers) for event in events])


def listening(log, *pairs, **settings):
    return Listeners(log, Catalog("shop", listeners=list(pairs)), Settings(**settings), shared_loop())


def catch_up(role):
    with running(role):
        until(role.idle)


def test_each_kind_of_listener_gets_its_events_in_order_and_async_ones_run_on_the_loop(log):
    heard = []

    async def failed(event):
        assert asyncio.get_running_loop() is shared_loop()
        heard.append(("async", event.id))

    def anything(event):
        with pytest.raises(RuntimeError):
            asyncio.get_running_loop()
        heard.append(("plain", event.id))

    publish(log, "a1", kind="run.started")
    publish(log, "a2")
    publish(log, "a3", kind="SHIPPED")
    catch_up(listening(log, ("run.failed", failed), ("*", anything), ("SHIPPED", lambda event: failed(event))))
    assert heard == [("plain", "a1"), ("async", "a2"), ("plain", "a2"), ("plain", "a3"), ("async", "a3")]
    assert everything(log, names.DEAD_LETTERS) == []


def test_a_restart_goes_on_after_the_last_event_handled(log):
    heard = []
    for id in ("a1", "a2"):
        publish(log, id)
        catch_up(listening(log, ("*", lambda event: heard.append(event.id))))
    assert heard == ["a1", "a2"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_failing_event_holds_back_only_its_own_key_and_is_tried_again(log, is_async):
    calls = []

    def plain(event):
        calls.append(event.id)
        if event.id == "a1" and calls.count("a1") < 3:
            raise ConnectionError("not yet")

    async def wrapped(event):
        plain(event)

    publish(log, "a1", "a2", "b1", "a3")
    catch_up(listening(log, ("*", wrapped if is_async else plain)))
    assert calls == ["a1", "b1", "a1", "a1", "a2", "a3"]
    assert everything(log, names.DEAD_LETTERS) == []


def test_an_event_that_keeps_failing_is_dead_lettered_and_other_listeners_get_it_once(log):
    heard = []

    def broken(event):
        if event.id == "a1":
            raise SystemExit("no mail server")

    publish(log, "a1", "a2")
    record = lambda event: heard.append(event.id)  # noqa: E731
    catch_up(listening(log, ("*", record), ("*", broken), ("run.failed", record)))
    [letter] = everything(log, names.DEAD_LETTERS)
    assert letter.value == everything(log, names.EVENTS)[0].value
    assert dict(letter.headers)["cause"] == b"no mail server"
    assert heard == ["a1", "a1", "a2", "a2"]


def test_an_event_whose_dead_letter_was_not_written_comes_again(log):
    publish(log, "a1")
    log.down = True
    with running(listening(log, ("*", lambda event: 1 / 0))):
        until(lambda: log.refused)
    heard = []
    catch_up(listening(log, ("*", lambda event: heard.append(event.id))))
    assert heard == ["a1"]


def test_a_stop_gives_up_on_a_hung_async_listener_and_its_event_comes_again(log):
    began = threading.Event()

    async def hang(event):
        began.set()
        await asyncio.Event().wait()

    publish(log, "a1")
    role = listening(log, ("*", hang), drain_timeout=0.05)
    with running(role):
        until(began.is_set)
        assert not role.idle()
    heard = []
    catch_up(listening(log, ("*", lambda event: heard.append(event.id))))
    assert heard == ["a1"]


def test_only_events_that_someone_listens_to_are_decoded(log):
    log.append([output(names.EVENTS, b"garbage", headers=[("ce_type", kind)]) for kind in (b"other", b"run.failed")])
    catch_up(listening(log, ("run.failed", print)))
    [letter] = everything(log, names.DEAD_LETTERS)
    assert (dict(letter.headers)["offset"], dict(letter.headers)["error"]) == (b"1", b"InvalidInput")


def test_an_app_without_listeners_leaves_the_events_for_one_that_has_some(log):
    heard = []
    publish(log, "a1")
    with running(listening(log)):
        catch_up(listening(log, ("*", lambda event: heard.append(event.id))))
    assert heard == ["a1"]


def test_delivering_in_place_lets_errors_out(log):
    heard = []

    async def listener(event):
        heard.append(event.id)
        assert event.id != "a2"

    publish(log, "a1", "a2", "a3")
    with pytest.raises(AssertionError):
        Audience(Catalog("shop", listeners=[("*", listener)])).deliver(everything(log, names.EVENTS), asyncio.run)
    assert heard == ["a1", "a2"]


@pytest.mark.parametrize(("cause", "calls"), [(ValueError, 3), (PermanentError, 1), (RunClosed, 1)])
def test_a_task_groups_error_is_dead_lettered_with_its_cause_and_a_permanent_one_at_once(log, cause, calls):
    heard = []

    async def fail():
        raise cause("no such pager")

    async def alert(event):
        heard.append(event.id)
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())

    publish(log, "a1")
    catch_up(listening(log, ("run.failed", alert)))
    [letter] = everything(log, names.DEAD_LETTERS)
    assert len(heard) == calls
    assert f"{cause.__name__}: no such pager" in dict(letter.headers)["cause"].decode()
