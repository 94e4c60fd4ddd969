"""Runs Faust apps on a thread: ours, and stock Faust to show what it does in the same spot."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import faust
import msgspec
from support.logs import PATIENCE

from sagastream import Event, hosts
from sagastream.async_client import AsyncClient
from sagastream.processors.downstream.agents.worker import run_agents, run_until
from sagastream.schemas.settings import Settings
from sagastream.session import Session
from sagastream.topics.log import read_until


def stock_faust(site):
    app = faust.App(
        site.name("agents"),
        broker=f"kafka://{site.address}",
        datadir=site.folder / "faust",
        web_enabled=False,
        broker_commit_interval=0.2,
        topic_partitions=2,
    )
    app.events = app.topic(site.name("events"), value_serializer="raw")
    return app


@contextlib.contextmanager
def running(run):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        done = thread.submit(run, stop)
        try:
            yield
        finally:
            stop.set()
            done.result()


@contextlib.contextmanager
def serving(site, faust_app, address=None):
    if type(faust_app) is faust.App:
        with running(lambda stop: run_until(faust_app, lambda: asyncio.sleep(0), stop, 1)):
            yield
        return
    url = f"kafka://{address or site.address}"
    settings = Settings.load(url=url, state=str(site.folder), partitions=2, drain_timeout=1)
    log = hosts.open_log(site.app, settings, processes=False)
    with (
        contextlib.closing(Session(site.app, settings, log, cache=None, owns_log=True)) as session,
        running(lambda stop: run_agents(faust_app, settings, log, lambda: AsyncClient(session), stop)),
    ):
        yield


def event(name):
    return msgspec.json.encode(Event(name, "run.started", "k", 1, 0, None, {}))


def name_of(value):
    return value.id if isinstance(value, Event) else msgspec.json.decode(value)["id"]


def transact(site, *transactions):
    """Writes events to partition 0. Each transaction is a text of names, and is aborted if it starts with "!"."""
    producer = site.producer(**{"transactional.id": site.name("writer"), "retry.backoff.ms": 5})
    producer.list_topics(site.name("events"))
    producer.init_transactions(PATIENCE)
    for names in transactions:
        producer.begin_transaction()
        for name in names.removeprefix("!").split():
            producer.produce(site.name("events"), b"garbage" if name == "?" else event(name), b"k", 0)
        assert producer.flush(PATIENCE) == 0
        (producer.abort_transaction if names.startswith("!") else producer.commit_transaction)(PATIENCE)


def collect(faust_app, fails=lambda name: False, **options):
    seen = []

    @faust_app.agent(faust_app.events, name=f"collector{len(faust_app.agents)}", **options)
    async def agent(events):
        async with contextlib.AsyncExitStack() as cleanup:
            cleanup.push_async_callback(asyncio.sleep, 0.01)  # lets Faust's `finally` run before the error is known
            async for value in events:
                seen.append(name_of(value))
                if fails(seen[-1]):
                    raise RuntimeError(f"no {seen[-1]}")

    return seen


def committed(site):
    return site.committed("events", "agents").offset


def letters(site):
    log = site.log()
    with contextlib.closing(log.read(["dead-letters"])) as reader:
        records = [record for batch in read_until(reader, log.ends(["dead-letters"])) for record in batch]
    return [(record.value, dict(record.headers)) for record in records]
