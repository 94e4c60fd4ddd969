import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from msgspec.structs import replace
from support.warehouses import ITEMS, TYPED, Site, delete, put

from sagastream.processors.downstream.warehouses.queries import Queries
from sagastream.schemas.errors import InvalidInput
from sagastream.schemas.tables import Select
from sagastream.topics.memory import MemoryLog


def rows(log, folder, table=ITEMS):
    with closing(Queries(log, "shop", [table, TYPED], None, folder)) as queries:
        return [tuple(row.values()) for row in queries.select(Select(table.name))]


@pytest.fixture
def log():
    log = MemoryLog(2)
    log.append([put(ITEMS, id="a", n=1, size=9), put(TYPED, id="t")])
    return log


@pytest.mark.parametrize("on_disk", [True, False])
def test_each_read_first_catches_up_and_threads_may_share_it(log, tmp_path, on_disk):
    with closing(Queries(log, "shop", [ITEMS], None, tmp_path / "new" if on_disk else None)) as queries:

        def write_then_read(key):
            log.append([put(ITEMS, id=key)])
            return {"id": key} in queries.select(Select("items", ("id",)))

        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(write_then_read, "bcdefg"))
        log.append(delete(ITEMS, id="a"))
        assert len(queries.select(Select("items"))) == 6


def test_a_later_client_reads_only_what_is_new_in_the_one_topic(log, tmp_path, monkeypatch):
    rows(log, tmp_path)
    reads, read = [], log.read
    monkeypatch.setattr(log, "read", lambda topics, start: reads.append((topics, start)) or read(topics, start))
    assert (rows(log, tmp_path), reads) == ([("a", 1, None)], [])

    before = log.ends(["projection.items"])
    log.append([put(ITEMS, id="b")])
    assert len(rows(log, tmp_path)) == 2
    assert reads == [(["projection.items"], before)]


def test_a_cache_of_another_log_is_rebuilt(log, tmp_path):
    rows(log, tmp_path)
    other = MemoryLog(2)
    other.append([put(ITEMS, id="z")])
    assert rows(other, tmp_path) == [("z", None, None)]


def test_a_cache_of_another_shape_is_rebuilt(log, tmp_path):
    rows(log, tmp_path)
    assert rows(log, tmp_path, replace(ITEMS, columns={**ITEMS.columns, "size": "INT"})) == [("a", 1, None, 9)]
    assert rows(log, tmp_path, replace(ITEMS, columns={"id": "TEXT", "n": "DOUBLE"})) == [("a", 1.0)]


def test_a_damaged_cache_is_rebuilt(log, tmp_path):
    rows(log, tmp_path)
    [file] = tmp_path.iterdir()
    file.write_bytes(b"junk" * 5000)
    assert rows(log, tmp_path) == [("a", 1, None)]


def test_a_row_that_the_cache_cannot_hold_fails_every_read_until_it_is_replaced(log, tmp_path):
    log.append([put(ITEMS, id="b", n="bad")])
    for _ in range(2):
        with pytest.raises(InvalidInput, match=r'items.*"b".*Expected `int'):
            rows(log, tmp_path)
    assert Site(log, None).letters() == []
    log.append([put(ITEMS, id="b", n=2)])
    assert rows(log, tmp_path) == [("a", 1, None), ("b", 2, None)]


CLIENT = """
import sys
from pathlib import Path
from sagastream.processors.downstream.warehouses.queries import Queries
from sagastream.topics.memory import MemoryLog

log = MemoryLog()
queries = Queries(log, "shop", [], None, Path(sys.argv[1]))
assert not {"duckdb", "psycopg"} & set(sys.modules)
log.append([("projection.runs", 0, b"1", b'{"run_id": "1", "status": "%d", "_version": 1}' % int(sys.argv[2]), None)])
for _ in range(4):
    assert queries.run_counts() == {sys.argv[2]: 1}
assert "psycopg" not in sys.modules
"""


def test_clients_in_several_processes_do_not_collide_and_import_only_what_they_use(tmp_path):
    clients = [subprocess.Popen([sys.executable, "-c", CLIENT, tmp_path, str(n)]) for n in range(3)]
    assert [client.wait() for client in clients] == [0, 0, 0]
