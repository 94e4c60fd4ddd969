import itertools
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import psycopg
import pytest
from msgspec.structs import replace
from support.warehouses import ITEMS, TYPED, Site, eventually, put

from sagastream.processors.downstream.warehouses.urls import warehouse_at
from sagastream.schemas.errors import Unavailable, UsageError
from sagastream.topics.memory import Cursor, MemoryLog


class Watched:
    """A log that counts the records read through it, and can hold them up or fail."""

    def __init__(self, log):
        self.log, self.count, self.failures = log, 0, 0
        self.down = False
        self.open = threading.Event()
        self.open.set()

    def __getattr__(self, name):
        return getattr(self.log, name)

    def check(self):
        if self.down:
            self.failures += 1
            raise Unavailable("the broker is down")

    def append(self, outputs):
        self.check()
        self.log.append(outputs)

    def read(self, topics, start=None):
        reader = self.log.read(topics, start)
        read = reader.read

        def watched(timeout, limit):
            self.check()
            records = read(timeout, limit)
            self.count += len(records)
            if records and not self.open.is_set():
                self.open.wait()
            return records

        reader.read = watched
        return reader


@pytest.fixture
def duck(tmp_path):
    site = Site(MemoryLog(), f"duckdb:///{tmp_path}/w.duckdb")
    site.path = str(tmp_path / "w.duckdb")
    site.load(ITEMS, [put(ITEMS, id="a", n=1)])
    return site


def test_a_running_sink_loads_rows_as_they_come(site):
    site.load(ITEMS)
    with site.running(ITEMS):
        for n in range(3):
            site.log.append([put(ITEMS, id="a", n=n)])
            eventually(lambda: site.rows(ITEMS, "n"), [(n,)])


def test_a_stale_sink_cannot_overwrite_newer_rows_and_goes_on_afterwards(site):
    site.load(ITEMS)
    slow = Watched(site.log)
    slow.open.clear()
    site.log.append([put(ITEMS, id="a", n=1)])
    with site.running(ITEMS, log=slow):
        eventually(lambda: slow.count, 1)
        site.load(ITEMS, [put(ITEMS, id="a", n=2)])
        site.sql("UPDATE items SET note = 'untouched'")
        slow.open.set()
        site.log.append([put(ITEMS, id="b", n=3)])
        eventually(lambda: site.rows(ITEMS, "n", "note"), [(2, "untouched"), (3, None)])


def test_of_several_sinks_one_does_the_work(site):
    site.load(ITEMS)
    logs = [Watched(site.log) for _ in range(3)]
    with site.running(ITEMS, log=logs[0]), site.running(ITEMS, log=logs[1]), site.running(ITEMS, log=logs[2]):
        for size in (1, 1, 1, 1000):
            last = len(site.rows(ITEMS)) + size
            site.log.append([put(ITEMS, id=str(n)) for n in range(last - size, last)])
            eventually(lambda: len(site.rows(ITEMS)), last)
        site.log.append([put(ITEMS, id="bad", n="x"), put(ITEMS, id="good")])
        eventually(lambda: len(site.rows(ITEMS)), 1004)
    assert sum(log.count for log in logs) < 2500
    assert len(site.letters()) == 1


def test_a_new_release_beside_an_old_one_loads_its_own_tables_and_columns(site):
    wider = replace(ITEMS, columns={**ITEMS.columns, "size": "INT"})
    site.load(ITEMS)
    with site.running(ITEMS):
        site.log.append([put(wider, id="a", size=1), put(TYPED, id="a")])
        eventually(lambda: site.rows(ITEMS, "id"), [("a",)])
        with site.running(wider, TYPED):
            site.log.append([put(wider, id="b", size=2)])
            eventually(lambda: site.sql("SELECT count(*) FROM _sagastream"), [(2,)])
            eventually(lambda: site.rows(wider, "size"), [(1,), (2,)])
            eventually(lambda: site.rows(TYPED, "id"), [("a",)])


def test_sinks_that_catch_up_at_once_load_each_row_once_between_them(site):
    site.log.append([put(ITEMS, id=str(n)) for n in range(500)])
    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(site.load, [ITEMS] * 4)) == 500


def test_a_sink_rides_out_a_broker_outage(site):
    site.load(ITEMS)
    log = Watched(site.log)
    log.down = True
    with site.running(ITEMS, log=log):
        site.log.append([put(ITEMS, id="a")])
        eventually(lambda: log.failures > 0, True)
        log.down = False
        eventually(lambda: site.rows(ITEMS, "id"), [("a",)])


def test_catching_up_gives_up_on_a_log_that_has_stalled(duck, monkeypatch):
    monkeypatch.setattr(Cursor, "read", lambda *_: [])
    monkeypatch.setattr(time, "monotonic", itertools.count(step=10).__next__)
    with pytest.raises(Unavailable, match="gave nothing"):
        duck.load(ITEMS, [put(ITEMS, id="b")])


def test_a_row_is_not_passed_over_until_its_dead_letter_is_written(site, monkeypatch):
    site.log.append([put(ITEMS, id="a", n="bad"), put(ITEMS, id="b")])
    down = Watched(site.log)
    down.down = True
    with monkeypatch.context() as patch:
        patch.setattr(site.log, "append", lambda outputs: outputs and down.check())
        with pytest.raises(Unavailable):
            site.load(ITEMS)
    site.load(ITEMS)
    assert (site.rows(ITEMS, "id"), len(site.letters())) == ([("b",)], 1)


def test_a_sink_and_its_readers_ride_out_a_postgresql_restart(postgres, caplog):
    site = Site(MemoryLog(), postgres.database())
    site.load(ITEMS)
    with site.running(ITEMS), site.queries(ITEMS) as queries:
        with pytest.raises(Unavailable, match="no table 'runs' yet"):
            queries.runs()
        postgres.stop()
        try:
            site.log.append([put(ITEMS, id="a")])
            eventually(lambda: "can't be reached" in caplog.text, True)
        finally:
            postgres.start()
        eventually(lambda: site.rows(ITEMS, "id"), [("a",)])
        with pytest.raises(Unavailable, match="no table 'runs' yet"):
            queries.runs()


def test_a_table_dropped_under_a_running_sink_is_loaded_again(site):
    site.load(ITEMS)
    with site.running(ITEMS):
        site.log.append([put(ITEMS, id="a")])
        eventually(lambda: site.rows(ITEMS, "id"), [("a",)])
        site.sql("DROP TABLE items")
        site.log.append([put(ITEMS, id="b")])
        eventually(lambda: site.sql("SELECT 1 FROM information_schema.tables WHERE table_name = 'items'"), [(1,)])
        eventually(lambda: site.rows(ITEMS, "id"), [("a",), ("b",)])


def tables(site):
    return sorted(name for (name,) in site.sql("SELECT table_name FROM information_schema.tables"))


def test_a_dropped_table_is_loaded_again_while_its_topic_is_quiet(site):
    site.load(ITEMS)
    with site.running(ITEMS):
        site.log.append([put(ITEMS, id="a")])
        eventually(lambda: site.rows(ITEMS, "id"), [("a",)])
        site.sql("DROP TABLE items")
        eventually(lambda: "items" in tables(site) and site.rows(ITEMS, "id"), [("a",)])


def test_a_duckdb_file_is_worth_a_look_only_after_someone_else_has_changed_it(duck):
    warehouse = warehouse_at(duck.url)
    with warehouse.transaction():
        warehouse.run("UPDATE items SET n = 2")
    duck.sql("SELECT 1")
    assert not warehouse.may_have_changed()

    duck.sql("DROP TABLE items")
    with warehouse.transaction():  # as when another table is loaded before the next look
        warehouse.run("DELETE FROM _sagastream")
    assert warehouse.may_have_changed()


def test_a_changed_type_holds_up_its_own_table_only_and_only_until_it_is_dropped(site, caplog):
    texts = replace(ITEMS, columns={**ITEMS.columns, "n": "TEXT"})
    site.load(ITEMS, [put(ITEMS, id="a", n=1)])
    site.load(TYPED)
    with site.running(texts, TYPED):
        site.log.append([put(texts, id="b", n="two"), put(TYPED, id="c")])
        eventually(lambda: site.rows(TYPED, "id"), [("c",)])
        assert "'n' as INT, but the app declares TEXT" in caplog.text
        with pytest.raises(UsageError, match="drop the table"):
            site.rows(texts)

        site.sql("DROP TABLE items")
        eventually(lambda: "items" in tables(site) and site.rows(texts, "n"), [("1",), ("two",)])
    assert site.letters() == []


def test_a_table_that_cannot_be_written_tells_its_readers_and_catches_up_once_mended(site):
    site.load(ITEMS)
    site.load(TYPED)
    site.sql("ALTER TABLE items RENAME COLUMN note TO remark")
    site.log.append([put(ITEMS, id="a"), put(TYPED, id="b")])
    with site.sink(ITEMS, TYPED) as sink, pytest.raises(UsageError, match="'items' can't be loaded"):
        sink.catch_up()
    assert site.rows(TYPED, "id") == [("b",)]
    with pytest.raises(UsageError, match=r"'items' can't be loaded.*note"):
        site.rows(ITEMS, "id")

    site.sql("ALTER TABLE items RENAME COLUMN remark TO note")
    site.load(ITEMS)
    assert site.rows(ITEMS, "id") == [("a",)]


def test_a_running_sink_raises_what_a_person_must_mend(site):
    site.load(ITEMS)
    with site.sink(replace(ITEMS, primary_key=("n",))) as sink, pytest.raises(UsageError, match="primary key"):
        sink.run(threading.Event())


def test_an_idle_sink_leaves_its_duckdb_file_to_other_processes(duck):
    with duck.running(ITEMS):
        duck.log.append([put(ITEMS, id="b", n=2)])
        eventually(lambda: len(duck.rows(ITEMS)), 2)
        script = "import duckdb, sys; print(duckdb.connect(sys.argv[1]).sql('SELECT sum(n) FROM items').fetchall())"
        assert subprocess.check_output([sys.executable, "-c", script, duck.path], text=True) == "[(3,)]\n"


def test_sinks_and_readers_wait_for_a_process_that_holds_the_duckdb_file(duck):
    script = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"
    command = [sys.executable, "-c", script, duck.path]
    with ThreadPoolExecutor() as pool:
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            holder.stdout.readline()
            read, load = pool.submit(duck.rows, ITEMS, "n"), pool.submit(duck.load, ITEMS, [put(ITEMS, id="a", n=1)])
            time.sleep(0.2)
            assert not read.done() and not load.done()
        assert (read.result(), load.result()) == ([(1,)], 1)


def test_sinks_and_readers_share_a_duckdb_file_with_a_connection_in_this_process(duck):
    with duckdb.connect(duck.path) as own:
        duck.load(ITEMS, [put(ITEMS, id="b", n=2)])
        assert duck.rows(ITEMS, "n") == own.sql("SELECT n FROM items ORDER BY n").fetchall() == [(1,), (2,)]
    with ThreadPoolExecutor() as pool:
        with duckdb.connect(duck.path, read_only=True):
            assert len(duck.rows(ITEMS)) == 2
            load = pool.submit(duck.load, ITEMS, [put(ITEMS, id="c")])
            time.sleep(0.1)
        assert load.result() == 1


def test_a_sink_leaves_a_postgresql_connection_that_is_read_only(postgres, caplog):
    site = Site(MemoryLog(), url := postgres.database())
    site.load(ITEMS)
    with psycopg.connect(url, autocommit=True) as owner:
        database = f'ALTER DATABASE "{owner.info.dbname}"'
        owner.execute(f"{database} SET default_transaction_read_only = on")  # as after a failover, or on a full disk
        with site.running(ITEMS):
            site.log.append([put(ITEMS, id="a")])
            eventually(lambda: "read-only" in caplog.text, True)
            owner.execute(f"{database} RESET default_transaction_read_only")
            eventually(lambda: site.rows(ITEMS, "id"), [("a",)])
