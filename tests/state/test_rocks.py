import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sagastream.schemas.errors import Halted
from sagastream.state.rocks import Database
from sagastream.state.store import MemoryStore

keys = st.lists(st.sampled_from([0, 1, 97, 255]), max_size=3).map(bytes)


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    with contextlib.closing(Database(tmp_path_factory.mktemp("rocks"), sync=False)) as database:
        database.write([(b"a", {b"\xff": b"below"}), (b"c", {b"": b"above"})])
        yield database


@settings(derandomize=True, deadline=None)
@given(st.lists(st.dictionaries(keys, st.none() | st.binary(max_size=3))), keys, keys)
def test_a_store_reads_as_the_one_in_memory_and_never_sees_its_neighbours(database, writes, start, stop):
    database.delete_range(b"b", b"c")
    store, model = database.store(b"b"), MemoryStore()
    for rows in writes:
        database.write([(b"b", rows)])
        model.write(rows)
    assert list(store.scan(start, stop)) == list(model.scan(start, stop))
    assert store.get(start) == model.get(start)


def test_a_scan_keeps_its_bound_while_other_scans_come_and_go(database):
    database.write([(b"d", {b"%04d" % number: b"" for number in range(1_000)})])
    store = database.store(b"d")
    seen = [key for key, _ in store.scan(b"", b"0500") if list(store.scan(b"0998", b"9999"))]
    assert seen == [b"%04d" % number for number in range(500)]


def test_writes_without_a_journal_survive_a_clean_close(tmp_path):
    with contextlib.closing(Database(tmp_path, sync=False, journal=False)) as database:
        database.write([(b"a", {b"key": b"value"})])
    with contextlib.closing(Database(tmp_path, sync=False)) as database:
        assert database.store(b"a").get(b"key") == b"value"


def test_a_damaged_block_is_an_error_and_never_a_missing_record(tmp_path):
    rows = {b"%05d" % number: b"value" for number in range(5_000)}
    with contextlib.closing(Database(tmp_path, sync=False, journal=False)) as database:
        database.write([(b"a", rows)])
    [table] = tmp_path.glob("*.sst")
    with table.open("r+b") as file:
        file.seek(table.stat().st_size // 3)
        file.write(b"rubbish")
    with contextlib.closing(Database(tmp_path, sync=False)) as database:
        store = database.store(b"a")
        with pytest.raises(Halted, match="damaged"):
            list(store.scan(b"", b"\xff"))
        with pytest.raises(Halted, match="damaged"):
            list(map(store.get, rows))
        assert database.corrupt
