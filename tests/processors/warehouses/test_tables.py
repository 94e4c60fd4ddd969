import time
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace
from support.warehouses import ITEMS, TYPED, Site, delete, put

from sagastream.schemas.errors import UsageError
from sagastream.schemas.tables import Index, Table
from sagastream.topics.memory import MemoryLog

WIDER = replace(ITEMS, columns={**ITEMS.columns, "size": "INT"})


def indexes(site):
    duck = "SELECT sql FROM duckdb_indexes()"
    postgres = "SELECT indexdef FROM pg_indexes WHERE tablename = 'items' AND indexname <> 'items_pkey'"
    return [sql for (sql,) in site.sql(duck if site.url.startswith("duckdb") else postgres)]


def test_new_columns_and_indexes_are_added_once(site):
    site.load(ITEMS, [put(ITEMS, id="a", n=1)])
    table = replace(WIDER, indexes=(Index(("size", "n"), descending=True),))
    site.load(table, [put(table, id="b", size=5)])
    site.load(table, [put(table, id="b", size=6)])
    assert site.rows(table, "id", "size") == [("a", None), ("b", 6)]
    [index] = indexes(site)
    assert "size" in index


def test_a_column_that_an_old_sink_did_not_know_is_filled_in_by_the_new(site):
    site.load(ITEMS, [put(WIDER, id=key, n=1, size=1) for key in "abcd"])
    site.load(ITEMS, [put(WIDER, id="b", n=2, size=2), put(ITEMS, id="c", n=2), *delete(ITEMS, id="d")])
    site.load(WIDER, [put(WIDER, id="e", size=3)])
    assert site.rows(WIDER, "id", "n", "size") == [("a", 1, 1), ("b", 2, 2), ("c", 2, None), ("e", None, 3)]


def test_an_old_sink_loads_a_column_that_a_new_one_added(site):
    site.load(WIDER)
    site.load(ITEMS, [put(WIDER, id="a", size=7)])
    assert site.rows(WIDER, "size") == [(7,)]


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (replace(ITEMS, columns={**ITEMS.columns, "n": "TEXT"}), "'n' as INT, but the app declares TEXT"),
        (replace(ITEMS, primary_key=("id", "n")), r"primary key \(id\), but the app declares \(id, n\)"),
    ],
)
def test_a_changed_type_or_key_is_refused_and_only_the_other_tables_are_loaded(site, changed, message):
    site.load(ITEMS, [put(ITEMS, id="a")])
    site.log.append([put(ITEMS, id="b"), put(TYPED, id="c")])
    with site.sink(TYPED, changed) as sink, pytest.raises(UsageError, match=message):
        sink.catch_up()
    assert site.rows(ITEMS, "id") == [("a",)]
    assert site.rows(TYPED, "id") == [("c",)]


def test_a_reload_converts_old_cells_to_their_new_types_and_dead_letters_what_it_would_have_to_change(site):
    was = {"id": "TEXT", "a": "INT", "b": "TEXT", "c": "DECIMAL", "d": "BIGINT", "e": "BOOLEAN", "f": "DOUBLE"}
    now = {"id": "TEXT", "a": "TEXT", "b": "INT", "c": "DOUBLE", "d": "TIMESTAMP", "e": "TEXT", "f": "BIGINT"}
    old, new = Table("t", was, ("id",)), Table("t", now, ("id",))
    site.load(old, [put(old, id="x", a=1, b="2", c="1.50", d=0, e=True, f=3.0), put(old, id="y", f=3.5)])

    site.sql("DROP TABLE t")
    site.load(new)

    assert site.rows(new, *now) == [("x", "1", 2, 1.5, datetime(1970, 1, 1, tzinfo=UTC), "true", 3)]
    assert [key for key, _, _ in site.letters()] == [b'{"id": "y"}']


def test_a_double_that_becomes_a_decimal_keeps_its_row_however_many_places_it_has(site):
    old, new = (Table("t", {"id": "TEXT", "rate": kind}, ("id",)) for kind in ("DOUBLE", "DECIMAL"))
    site.load(old, [put(old, id="x", rate=0.0012345678901234567)])

    site.sql("DROP TABLE t")
    site.load(new)

    [(rate,)] = site.rows(new, "rate")
    assert str(round(rate, 18)) == "0.001234567890123457"
    assert site.letters() == []


def test_another_apps_table_is_refused(site):
    site.load(ITEMS)
    other = Site(MemoryLog(), site.url, app="other")
    for use in (other.load, other.rows):
        with pytest.raises(UsageError, match="filled by the app 'shop'"):
            use(ITEMS)


def test_a_table_that_no_sink_made_is_left_alone(site):
    site.sql("CREATE TABLE items AS SELECT 1 AS mine")
    with pytest.raises(UsageError, match="wasn't created by a sink"):
        site.load(ITEMS)
    assert site.sql("SELECT * FROM items") == [(1,)]


def test_another_logs_offsets_are_refused_until_the_table_is_dropped(site):
    site.load(ITEMS, [put(ITEMS, id="old")])
    site.log = MemoryLog(3)
    with pytest.raises(UsageError, match=r"another cluster.*drop the table"):
        site.load(ITEMS, [put(ITEMS, id="new")])
    assert site.rows(ITEMS, "id") == [("old",)]

    site.sql("DROP TABLE items")
    site.load(ITEMS)
    assert site.rows(ITEMS, "id") == [("new",)]


def test_offsets_past_the_end_of_the_topic_are_refused(site):
    site.load(ITEMS, [put(ITEMS, id="a")])
    site.log.records.clear()
    with pytest.raises(UsageError, match="ahead of its topic"):
        site.load(ITEMS)


def test_a_new_table_is_loaded_from_the_start_of_its_topic(site):
    site.load(ITEMS, [put(ITEMS, id="a"), put(TYPED, id="b")])
    with site.sink(ITEMS, TYPED) as sink:
        assert sink.catch_up() == 1
    assert site.rows(TYPED, "id") == [("b",)]


def test_names_that_the_warehouse_cannot_tell_apart_are_refused(site):
    long = "a" * 70
    with pytest.raises(UsageError, match=r"can't tell the columns of 't' .* apart"):
        site.load(Table("t", {long + "x": "INT", long + "X": "INT"}, (long + "x",)))


def test_a_table_left_for_longer_than_deletes_are_kept_is_loaded_afresh(site, monkeypatch):
    site.load(ITEMS, [put(ITEMS, id="gone"), put(ITEMS, id="kept")])
    next_month = time.time_ns() + 30 * 24 * 3600 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: next_month)
    assert site.load(ITEMS) == 0

    site.log.append(delete(ITEMS, id="gone"))
    for records in site.log.records.values():  # as compaction would, but with no gaps, which this log can't have
        for record in records:
            if b"gone" in record.key:
                record.key, record.value = b'{"id": "other"}', None
    site.load(ITEMS)
    assert site.rows(ITEMS, "id") == [("kept",)]
