"""Sinks and caches on the durable logs."""

import subprocess
import sys
from contextlib import closing

import pytest
from confluent_kafka import Producer
from support.kafka import kafka_log
from support.logs import local
from support.warehouses import ITEMS, Site, delete, eventually, put

from sagastream.processors.downstream.warehouses.queries import Queries
from sagastream.schemas.tables import Select


@pytest.fixture(params=["embedded", "kafka"])
def log(request, app_name, tmp_path):
    if request.param == "embedded":
        log = local(tmp_path / "log", app=app_name)
    else:
        log = kafka_log(request.getfixturevalue("kafka"), app_name, tmp_path / "state")
    with closing(log):
        yield log


def test_a_sink_follows_a_topic_that_starts_after_it(log, url, app_name):
    site = Site(log, url, app_name)
    assert site.load(ITEMS) == 0
    with site.running(ITEMS):
        log.append([put(ITEMS, id=key, n=1) for key in "abc"] + [put(ITEMS, id="d", n="bad")])
        eventually(lambda: site.rows(ITEMS, "id"), [("a",), ("b",), ("c",)])
    site.load(ITEMS, [*delete(ITEMS, id="a"), put(ITEMS, id="b", n=2)])
    assert site.rows(ITEMS, "id", "n") == [("b", 2), ("c", 1)]
    assert [key for key, _, _ in site.letters()] == [b'{"id": "d"}']


def test_a_cache_sees_each_write_at_once(log, app_name, tmp_path):
    with closing(Queries(log, app_name, [ITEMS], None, tmp_path / "cache")) as queries:
        assert queries.runs() == []
        for n in range(2):
            log.append([put(ITEMS, id="a", n=n)])
            assert queries.select(Select("items", ("n",))) == [{"n": n}]


def test_aborted_rows_stay_out_and_the_gaps_they_leave_are_passed(kafka, url, app_name, tmp_path):
    with closing(kafka_log(kafka, app_name, tmp_path)) as log:
        site = Site(log, url, app_name)
        site.load(ITEMS, [put(ITEMS, id="plain")])
        producer = Producer({"bootstrap.servers": kafka, "transactional.id": app_name})
        producer.init_transactions()
        for key, end in (("committed", producer.commit_transaction), ("aborted", producer.abort_transaction)):
            producer.begin_transaction()
            topic, _, key, value, _ = put(ITEMS, id=key)
            producer.produce(f"{app_name}.{topic}", value, key, partition=0)
            producer.flush()
            end()
        assert (site.load(ITEMS), site.load(ITEMS)) == (1, 0)
        assert site.rows(ITEMS, "id") == [("committed",), ("plain",)]


DOOMED = """
import os, signal, sys
from sagastream.processors.downstream.warehouses.sink import Sink
from sagastream.schemas.settings import Settings
from sagastream.schemas.tables import Table
from sagastream.topics.local.log import open_local
from sagastream.topics.log import Layout

log = open_local(Layout("shop", Settings(url=sys.argv[1])), processes=False)
# A dead letter is the last thing before the commit, when the rows and offsets have been written.
type(log).append = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
Sink(log, "shop", [Table("items", {"id": "TEXT", "n": "INT", "note": "TEXT"}, ("id",))], sys.argv[2]).catch_up()
"""


def test_a_sink_killed_before_its_commit_leaves_neither_rows_nor_offsets(url, tmp_path):
    with closing(local(tmp_path / "log")) as log:
        Site(log, url).load(ITEMS, [put(ITEMS, id="a", n=1)])
        log.append([put(ITEMS, id="a", n=2), put(ITEMS, id="b", n="bad"), put(ITEMS, id="c", n=3)])
    assert subprocess.run([sys.executable, "-c", DOOMED, tmp_path / "log", url]).returncode == -9

    with closing(local(tmp_path / "log")) as log:
        site = Site(log, url)
        assert site.rows(ITEMS, "n") == [(1,)]
        site.load(ITEMS)
        assert (site.rows(ITEMS, "n"), len(site.letters())) == ([(2,), (3,)], 1)
