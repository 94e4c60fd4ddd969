import asyncio
import contextlib
import threading

import msgspec
import pytest
from support.kafka import kafka_log
from support.logs import PATIENCE, Flaky, everything, local, output, running, share, until

from sagastream.processors.catalog import Action, Catalog
from sagastream.processors.workers import claims
from sagastream.processors.workers.worker import GROUP, Worker
from sagastream.schemas import wire
from sagastream.schemas.durations import wall_clock
from sagastream.schemas.messages import FRESH_MILLIS, Claim, Custody, Grant, Outcome, Reply, Task, Watch
from sagastream.schemas.settings import Settings
from sagastream.topics import names

TASKS = names.tasks("default")
OLD = 10 * FRESH_MILLIS


class Shop:
    """A log with actions to run, in which the test plays the runs."""

    def __init__(self, log):
        self.log = log
        self.flaky = Flaky(log)
        self.gate = threading.Event()
        self.started = []

        async def quick(name: str) -> str:
            self.started.append(name)
            return name

        async def slow(name: str) -> str:
            self.started.append(name)
            while not self.gate.is_set():
                await asyncio.sleep(0.005)
            return name

        def blocking(name: str) -> str:
            self.started.append(name)
            self.gate.wait(PATIENCE)
            return name

        self.catalog = Catalog("shop", actions={fn.__name__: Action(fn.__name__, fn) for fn in (quick, slow, blocking)})

    def worker(self, queues=("default",), **settings):
        return Worker(self.flaky, self.catalog, Settings(**settings), queues)

    def add(self, action, *runs, age=0, timeout=60_000, topic=TASKS):
        sent = wall_clock() - age
        arguments = [msgspec.Raw(msgspec.json.encode({"name": run})) for run in runs]
        tasks = [
            Task(run, "i", 1, 1, action, args, run, 1, timeout, sent) for run, args in zip(runs, arguments, strict=True)
        ]
        self.log.append([output(topic, wire.encode(task), task.key.encode()) for task in tasks])

    def sent(self, kind, count=0):
        def read():
            messages = [wire.decode(record.value) for record in everything(self.log, names.OUTCOMES)]
            return [message for message in messages if type(message) is kind]

        until(lambda: len(read()) >= count)
        return read()

    def answer(self, claim, verdict, delivery=0):
        reply = Reply(claim.call, msgspec.Raw(msgspec.json.encode(Grant(verdict, delivery))))
        self.log.append([output(names.REPLIES, wire.encode(reply), claim.caller.encode())])

    def left(self):
        """The records that the next worker would get, each with whether it may be a redelivery."""
        member = self.log.join(GROUP, [TASKS])
        taken = member.poll(0, 10_000)
        member.close({}, clean=True)
        return [(record.offset, record.offset < taken.gained[TASKS, 0]) for record in taken.records]


@pytest.fixture
def shop(tmp_path):
    with contextlib.closing(local(tmp_path, processes=True)) as log:
        shop = Shop(log)
        yield shop
        shop.gate.set()


def test_fresh_tasks_run_unclaimed_and_their_outcomes_are_keyed_by_run(shop):
    shop.gate.set()
    worker = shop.worker()
    with running(worker):
        shop.add("quick", "a", "b")
        shop.add("blocking", "c")
        shop.add("missing", "d")
        until(worker.idle)
        records = everything(shop.log, names.OUTCOMES)
    assert {record.key: wire.decode(record.value).status for record in records} == {
        b"a": "completed",
        b"b": "completed",
        b"c": "completed",
        b"d": "unfit",
    }
    assert shop.left() == []


def test_workers_with_different_queues_share_the_work(shop):
    with running(shop.worker(["default"])), running(shop.worker(["default", "mail"])):
        shop.add("quick", "a")
        shop.add("quick", "b", topic=names.tasks("mail"))
        shop.add("quick", "c", topic=names.tasks("unserved"))
        shop.sent(Outcome, 2)
    assert sorted(shop.started) == ["a", "b"]


def test_on_kafka_workers_with_different_queues_run_each_task_once(kafka, app_name, tmp_path):
    mail, answered = names.tasks("mail"), set()

    def grant_until(count):
        for claim in shop.sent(Claim):
            if claim.incarnation and (claim.caller, claim.call) not in answered:
                answered.add((claim.caller, claim.call))
                shop.answer(claim, "drop" if claim.run_id in shop.started else "run", 1)
        return len(shop.sent(Outcome)) >= count

    with contextlib.closing(kafka_log(kafka, app_name, tmp_path)) as log:
        shop = Shop(log)
        with running(shop.worker(["default"])):
            shop.add("quick", *"abcdefgh")
            shop.add("quick", *"ijklmnop", topic=mail, age=OLD)
            until(lambda: grant_until(8))
            assert sorted(shop.started) == list("abcdefgh")
            with running(shop.worker(["mail"])):
                until(lambda: grant_until(16))
                shop.add("quick", *"qrstuvwx")
                until(lambda: grant_until(24))
    assert sorted(shop.started) == list("abcdefghijklmnopqrstuvwx")


def test_no_offset_is_committed_past_an_unfinished_task_though_its_neighbours_finish(shop):
    worker = shop.worker(drain_timeout=0.05)
    with running(worker):
        shop.add("quick", "a")
        shop.add("slow", "b")
        shop.add("quick", "c")
        assert [outcome.run_id for outcome in shop.sent(Outcome, 2)] == ["a", "c"]
        assert not worker.idle()
        shop.flaky.down = True
    assert shop.left() == [(1, True), (2, True)]


def test_what_outlasts_the_drain_is_handed_back_to_its_run(shop):
    with running(shop.worker(drain_timeout=0.05)):
        shop.add("slow", "a")
        shop.add("quick", "b", age=OLD)
        [claim] = shop.sent(Claim, 1)
    handed_back = [(each.run_id, each.state, each.holder) for each in shop.sent(Custody)]
    assert handed_back == [("b", "released", claim.worker), ("a", "abandoned", claim.worker)]


def test_a_task_that_another_worker_has_is_claimed_again_until_it_is_settled(shop):
    worker = shop.worker()
    with running(worker):
        shop.add("quick", "a", age=OLD)
        shop.answer(shop.sent(Claim, 1)[0], "wait")
        shop.answer(shop.sent(Claim, 2)[1], "drop")
        until(worker.idle)
    assert (shop.started, shop.left()) == ([], [])


def test_a_backlog_of_a_slow_plain_action_does_not_hold_back_other_actions(shop):
    with running(shop.worker(threads=2, slots=10)) as stop:
        shop.add("blocking", *map(str, range(3_000)))
        shop.add("quick", "last")
        assert shop.sent(Outcome, 1)[0].run_id == "last"
        stop.set()
        threading.Timer(0.2, shop.gate.set).start()
    assert len(shop.started) == 3


def test_stopping_waits_for_running_tasks_and_starts_no_more(shop):
    with running(shop.worker(slots=1)) as stop:
        shop.add("slow", "a", "b")
        until(lambda: shop.started)
        stop.set()
        threading.Timer(0.2, shop.gate.set).start()
    assert [outcome.run_id for outcome in shop.sent(Outcome)] == shop.started == ["a"]
    assert shop.left() == [(1, False)]


def test_an_old_task_runs_only_if_its_run_grants_it_and_under_the_granted_number(shop):
    worker = shop.worker()
    with running(worker):
        shop.add("quick", "wanted", "unwanted", age=OLD)
        wanted, unwanted = shop.sent(Claim, 2)
        assert (wanted.redelivery, wanted.delivery, shop.started) == (False, 1, [])
        shop.answer(wanted, "run", 7)
        shop.answer(unwanted, "drop")
        until(worker.idle)
    assert [(each.run_id, each.delivery, each.status) for each in shop.sent(Outcome)] == [("wanted", 7, "completed")]
    assert shop.left() == []


def test_a_fresh_task_that_a_dead_worker_had_is_claimed_as_a_redelivery(shop):
    shop.add("quick", "a")
    member = shop.log.join(GROUP, [TASKS])
    share(member, 1)
    member.close({}, clean=False)
    with running(shop.worker()):
        [claim] = shop.sent(Claim, 1)
        assert claim.redelivery
        shop.answer(claim, "drop")
    assert shop.started == []


def test_a_claim_is_sent_again_when_it_is_lost_but_not_while_it_is_slow(shop, monkeypatch):
    def real():
        return [claim for claim in shop.sent(Claim) if claim.incarnation]

    def answer_the_latest_probe():
        if not (claim := shop.sent(Claim)[-1]).incarnation:
            shop.answer(claim, "drop")
        return real()[1:]

    monkeypatch.setattr(claims, "PROBE_SECONDS", 0.02)
    worker = shop.worker()
    with running(worker):
        shop.add("quick", "a", age=OLD)
        shop.sent(Claim, 3)
        assert len(real()) == 1
        [again] = until(answer_the_latest_probe)
        shop.answer(again, "run", 1)
        until(worker.idle)
    assert shop.started == ["a"]


def test_no_more_is_claimed_than_can_start(shop):
    with running(shop.worker(threads=3, drain_timeout=0.05)):
        shop.add("blocking", *"abcdefgh", age=OLD)
        shop.sent(Claim, 3)
        shop.add("quick", "later")
        shop.sent(Outcome, 1)
        assert len(shop.sent(Claim)) == 3


def test_suspects_run_one_at_a_time(shop):
    worker = shop.worker()
    with running(worker):
        shop.add("slow", "a", "b", age=OLD)
        for claim in shop.sent(Claim, 2):
            assert not claim.alone
            shop.answer(claim, "alone")
        shop.answer(shop.sent(Claim, 3)[2], "run", 2)
        until(lambda: shop.started)
        shop.add("quick", "bystander")
        shop.sent(Outcome, 1)
        assert len(shop.sent(Claim)) == 3
        shop.gate.set()
        shop.answer(shop.sent(Claim, 4)[3], "run", 2)
        until(worker.idle)
    assert [(claim.run_id, claim.alone) for claim in shop.sent(Claim)[2:]] == [("a", True), ("b", True)]


def test_a_task_that_goes_stale_waiting_for_a_thread_is_claimed_not_reported(shop, monkeypatch):
    monkeypatch.setattr("sagastream.processors.workers.executor.FRESH_MILLIS", -1)
    with running(shop.worker(drain_timeout=0.05)):
        shop.add("blocking", "a")
        assert not shop.sent(Claim, 1)[0].redelivery
    assert shop.sent(Outcome) == shop.started == []


def test_a_success_after_the_timeout_is_still_reported(shop):
    with running(shop.worker()):
        shop.add("blocking", "a", timeout=200)
        shop.sent(Outcome, 1)
        shop.gate.set()
        assert [outcome.status for outcome in shop.sent(Outcome, 2)] == ["timeout", "completed"]
    assert shop.left() == []


def test_a_task_that_runs_on_through_a_rebalance_is_not_started_twice(shop):
    worker = shop.worker(slots=1)
    with running(worker):
        shop.add("slow", "running", "waiting")
        until(lambda: shop.started)
        shop.flaky.rebalance = True
        until(lambda: not shop.flaky.rebalance)
        shop.gate.set()
        [claim] = shop.sent(Claim, 1)
        shop.answer(claim, "run", 2)
        until(worker.idle)
    assert shop.started == ["running", "waiting"]
    assert shop.left() == []


def test_outcomes_outlast_an_outage_and_nothing_is_committed_before_them(shop):
    shop.flaky.down = True
    shop.add("quick", "a")
    with running(shop.worker(drain_timeout=0.05)):
        until(lambda: shop.flaky.refused)
    assert shop.left() == [(0, True)]

    shop.add("quick", "b")
    worker = shop.worker()
    with running(worker):
        until(lambda: shop.flaky.refused >= 3)
        shop.flaky.down = False
        shop.answer(shop.sent(Claim, 1)[0], "run", 2)
        until(worker.idle)
    assert sorted(outcome.run_id for outcome in shop.sent(Outcome)) == ["a", "b"]


def test_reading_stops_when_memory_is_full_and_goes_on_after(shop, monkeypatch):
    monkeypatch.setattr("sagastream.processors.inbox._POLL_RECORDS", 5)
    monkeypatch.setattr("sagastream.processors.workers.worker.FRESH_MILLIS", 10**9)
    worker = shop.worker(cache_bytes=10_000)
    with running(worker):
        shop.add("slow", *map(str, range(100)))
        until(lambda: len(shop.started) == 10)
        threading.Event().wait(0.2)
        assert len(shop.started) == 10
        shop.gate.set()
        until(worker.idle)
    assert len(shop.started) == 100


def test_what_is_not_a_task_is_dead_lettered_and_the_queue_goes_on(shop):
    bad = [b"{", None, wire.encode(Watch("a"))]
    worker = shop.worker()
    with running(worker):
        shop.log.append([output(TASKS, value) for value in bad])
        shop.add("quick", "a")
        until(worker.idle)
    letters = everything(shop.log, names.DEAD_LETTERS)
    assert [letter.value for letter in letters] == bad
    assert {dict(letter.headers)["error"] for letter in letters} == {b"InvalidInput"}
    assert (shop.started, shop.left()) == (["a"], [])


def test_a_task_of_a_later_release_is_kept_for_it_until_the_hold_runs_out(shop):
    later = b"\xc3\x01" + bytes(8) + b"task"
    shop.log.append([output(TASKS, later)])
    worker = shop.worker()
    with running(worker):
        until(worker.idle)
    assert (shop.left(), everything(shop.log, names.DEAD_LETTERS)) == ([(0, False)], [])
    with running(shop.worker(hold=0.01)):
        assert until(lambda: everything(shop.log, names.DEAD_LETTERS))[0].value == later
    assert shop.left() == []
