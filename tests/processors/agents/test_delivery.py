"""What agents see and commit. Each trap is sprung once on stock Faust, to show that it is real."""

import asyncio
import threading

from aiokafka import AIOKafkaConsumer
from mode.threads import WorkerThread
from support.agents import collect, committed, event, letters, name_of, serving, stock_faust, transact
from support.hosts import eventually
from support.kafka import Site

from sagastream import App, Unavailable
from sagastream.processors.downstream.agents.transport import CommittedReads
from scripts.kafka import Cluster

WITH_GAPS = ("a", "!aborted", "b", "c")  # at 0, 2, 4 and 6, each with a marker after it


def test_stock_faust_sees_aborted_records(site):
    stock = stock_faust(site)
    seen = collect(stock)
    transact(site, *WITH_GAPS)
    with serving(site, stock):
        eventually(lambda: "c" in seen)
    assert seen == ["a", "aborted", "b", "c"]


def test_stock_faust_that_reads_committed_records_stalls_at_the_gap_after_offset_0(site, monkeypatch):
    monkeypatch.setattr("faust.transport.drivers.aiokafka.AIOKafkaConsumerThread", CommittedReads)
    stock = stock_faust(site)
    seen = collect(stock)
    transact(site, *WITH_GAPS)
    with serving(site, stock):
        eventually(lambda: "c" in seen)
        commits = len(stock.monitor.commit_latency)
        eventually(lambda: len(stock.monitor.commit_latency) > commits + 3)
    assert (seen, committed(site)) == (["a", "b", "c"], 1)


def test_aborted_records_are_never_seen_and_commits_pass_every_gap(site, faust_app):
    seen = collect(faust_app)
    transact(site, *WITH_GAPS)
    with serving(site, faust_app):
        eventually(lambda: committed(site) == 7)
        transact(site, "!aborted too", "d")
        eventually(lambda: committed(site) == 12)
    assert seen == ["a", "b", "c", "d"]


def test_stock_faust_commits_past_an_event_whose_agent_raised(site):
    stock = stock_faust(site)
    seen = collect(stock, lambda name: name == "b")
    transact(site, "a b c")
    with serving(site, stock):
        eventually(lambda: committed(site) > 1)
    assert seen.count("b") == 1


def test_no_commit_passes_an_event_whose_agent_raised_and_a_restart_begins_with_it(site, faust_app):
    def outage(name):
        if name == "b":
            raise Unavailable("never counts as a try")

    failing, healthy = collect(faust_app, outage), collect(faust_app)
    transact(site, "a b c")
    with serving(site, faust_app):
        eventually(lambda: failing.count("b") > 10 and committed(site) > 0)
    assert (committed(site), set(failing), healthy, letters(site)) == (1, {"a", "b"}, ["a", "b", "c"], [])

    mended = App(site.app).faust()
    seen = collect(mended)
    with serving(site, mended):
        eventually(lambda: committed(site) == 3)
    assert seen == ["b", "c"]


def test_a_poison_event_is_tried_five_times_in_order_and_then_dead_lettered(site, faust_app):
    seen = collect(faust_app, lambda name: name == "poison" or (name == "flaky" and seen.count(name) < 3))
    transact(site, "poison flaky ? last")
    with serving(site, faust_app):
        eventually(lambda: committed(site) == 4)
    assert seen == ["poison"] * 5 + ["flaky"] * 3 + ["last"]
    found = {headers["offset"]: (value, headers) for value, headers in letters(site)}
    assert found.keys() == {b"0", b"2"}
    assert name_of(found[b"0"][0]) == "poison"
    assert found[b"0"][1]["cause"] == b"agent collector0: no poison"
    assert found[b"0"][1]["source"] == site.name("events").encode()
    assert found[b"2"][0] == b"garbage"
    assert b"not a valid event" in found[b"2"][1]["cause"]


def test_batches_filters_and_regrouped_streams_lose_nothing_when_they_raise(site, faust_app):
    done = {"take": [], "group_by": []}
    failed = set()

    def fail_once(*what):
        if what not in failed:
            failed.add(what)
            raise RuntimeError(what)
        return True

    @faust_app.agent(faust_app.events, name="batches")
    async def batches(events):
        async for batch in events.take(2, within=0.2):
            fail_once("take", batch[0].id)
            done["take"] += [each.id for each in batch]

    @faust_app.agent(faust_app.events, name="regrouped")
    async def regrouped(events):
        async for each in events.filter(lambda it: fail_once("filter", it.id)).group_by(lambda it: "x", name="x"):
            fail_once("group_by", each.id)
            done["group_by"].append(each.id)

    transact(site, "a b c")
    with serving(site, faust_app):
        eventually(lambda: committed(site) == 3 and set(done["group_by"]) == set("abc"))
    assert done["take"] == ["a", "b", "c"]
    assert letters(site) == []
    assert site.name("agents-regrouped-" + site.name("events-x-repartition")) in site.topics()


def test_an_event_that_is_still_at_work_holds_the_commit_back_even_at_shutdown(site, faust_app):
    last = threading.Event()

    @faust_app.agent(faust_app.events, name="slow", concurrency=2)
    async def agent(events):
        async for each in events:
            if each.id == "slow":
                await asyncio.Event().wait()
            if each.id == "last":
                last.set()

    transact(site, "a slow b last")
    with serving(site, faust_app):
        eventually(lambda: last.is_set() and committed(site) > 0)
    assert committed(site) == 1


def test_a_second_pod_takes_its_share_while_an_event_is_failing(site, faust_app):
    mended = threading.Event()

    def outage(name):
        if name == "b" and not mended.is_set():
            raise Unavailable("not yet")

    second = App(site.app).faust()
    seen = collect(faust_app, outage), collect(second, outage)
    transact(site, "a b c")
    with serving(site, faust_app):
        eventually(lambda: "b" in seen[0])
        with serving(site, second):
            eventually(lambda: second.consumer_generation_id and not second.rebalancing)
            assert committed(site) == 1
            mended.set()
            eventually(lambda: committed(site) == 3)
    assert "c" in seen[0] + seen[1]


def remembering(faust_app, seen):
    table = faust_app.Table("seen", standby_buffer_size=1)

    @faust_app.agent(faust_app.events, name="remember")
    async def remember(events):
        async for value in events:
            seen.append(name_of(value))
            table[seen[-1]] = True
            while faust_app.rebalancing:  # the rest wait in its queue
                await asyncio.sleep(0.01)

    return faust_app


def restart_with_a_table(site, make_app, monkeypatch):
    """What an agent sees of "b c d e", when it restores a table and Kafka is slow to say where the group had got to."""
    seen = []

    async def seek_slowly(consumer, seek=AIOKafkaConsumer.seek_to_committed):
        offsets = await seek(consumer)
        await asyncio.sleep(3)
        return offsets

    transact(site, "a")
    with serving(site, remembering(make_app(), seen)):
        eventually(lambda: committed(site) == 1)
    transact(site, "b c d")
    monkeypatch.setattr(AIOKafkaConsumer, "seek_to_committed", seek_slowly)
    with serving(site, second := remembering(make_app(), seen)):
        eventually(lambda: "b" in seen and not second.rebalancing)
        transact(site, "e")
        eventually(lambda: "e" in seen)
    assert "a" in second.tables["seen"]
    return seen[1:]


def test_stock_faust_skips_events_that_it_fetched_as_a_recovery_ended(site, monkeypatch):
    assert restart_with_a_table(site, lambda: stock_faust(site), monkeypatch) == ["b", "e"]


def test_each_event_comes_once_after_a_table_is_restored(site, monkeypatch):
    assert restart_with_a_table(site, lambda: App(site.app).faust(), monkeypatch) == ["b", "c", "d", "e"]


def test_a_standby_follows_a_table_and_a_pod_that_is_left_alone_has_all_of_it(site):
    seen = []
    first, second = (remembering(App(site.app).faust(), seen) for _ in range(2))
    transact(site, "a")
    with serving(site, first):
        eventually(lambda: committed(site) == 1)
        with serving(site, second):
            eventually(lambda: second.consumer_generation_id and not second.rebalancing)
            transact(site, "b")
            eventually(lambda: "b" in first.tables["seen"] and "b" in second.tables["seen"])
        transact(site, "c")
        eventually(lambda: committed(site) == 5)
    assert (seen, set(first.tables["seen"])) == (["a", "b", "c"], {"a", "b", "c"})


def test_agents_outlive_a_broker_restart_and_stop_while_it_is_down(java, app_name, tmp_path, faust_app, caplog):
    with Cluster(tmp_path / "kafka") as cluster, Site(cluster.address, app_name, tmp_path) as site:
        [broker], log = cluster.brokers, site.log()
        seen = collect(
            faust_app, lambda name: name != "b" and seen.count(name) == 1 and broker.kill()
        )  # before its commit
        log.append([("events", 0, b"k", event("a"), None)])
        with serving(site, faust_app):
            eventually(lambda: broker.process is None and "the agents' Kafka client" in caplog.text)
            broker.start()
            log.append([("events", 0, b"k", event("b"), None)])
            eventually(lambda: "b" in seen and committed(site) == 2)
            log.append([("events", 0, b"k", event("c"), None)])
            eventually(lambda: "c" in seen)
    assert "couldn't leave in time" in caplog.text
    assert not [thread for thread in threading.enumerate() if isinstance(thread, WorkerThread)]
    assert not asyncio.all_tasks(faust_app.loop)
    assert "Crashed" not in caplog.text
