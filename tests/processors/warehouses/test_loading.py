import json
import random
import string
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.entities import action, thing
from support.warehouses import ITEMS, TYPED, Site, delete, put, tombstone

from sagastream.schemas.tables import Index, Table
from sagastream.topics.log import BY_KEY
from sagastream.topics.memory import MemoryLog

quick = settings(
    max_examples=12, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck), database=None
)


def test_each_type_comes_back_as_its_python_value(site):
    text = 'a "b"\n\t\\ \\u0000 é 🎉 $1 %s'
    row = {"text": text, "int": -5, "big": 2**63 - 1, "double": 0.1, "flag": True, "json": {"a": [1, None, "x"]}}
    site.load(
        TYPED, [put(TYPED, id="a", decimal="100.50", at="2026-03-01T10:00:00.123456Z", **row), put(TYPED, id="b")]
    )

    full, empty = site.rows(TYPED)
    assert full == {"id": "a", "decimal": Decimal("100.5"), "at": datetime(2026, 3, 1, 10, 0, 0, 123456, UTC), **row}
    assert (str(full["decimal"]), full["at"].tzinfo) == ("100.5", UTC)
    assert empty == dict.fromkeys(TYPED.columns) | {"id": "b"}


def test_columns_have_real_types_and_a_version(site):
    site.load(TYPED, [put(TYPED, id="a", int=2, decimal="0.1", at="2026-03-01T10:00:00Z")])
    sql = 'SELECT "int" + 1, "decimal" * 3, extract(year FROM "at"), _version > 0, "json" IS NULL FROM typed'
    assert site.sql(sql) == [(3, Decimal("0.3"), 2026, True, True)]


def test_catching_up_loads_each_record_once(site):
    assert site.load(ITEMS, [put(ITEMS, id=str(n), n=n) for n in range(10)]) == 10
    assert site.load(ITEMS) == 0
    assert site.load(ITEMS, [put(ITEMS, id="3", n=30)]) == 1
    assert site.sql("SELECT count(*), sum(n) FROM items") == [(10, 72)]


def test_the_last_put_wins_over_a_delete_in_the_same_batch(site):
    site.load(ITEMS, [put(ITEMS, id="a", n=1), *delete(ITEMS, id="a"), put(ITEMS, id="a", n=2)])
    assert site.rows(ITEMS, "id", "n") == [("a", 2)]


def test_either_half_of_a_delete_removes_the_row(site):
    site.load(ITEMS, [put(ITEMS, id=key) for key in "abc"])
    site.load(ITEMS, [delete(ITEMS, id="a")[0], tombstone(ITEMS, id="b"), tombstone(ITEMS, id="never")])
    assert site.rows(ITEMS, "id") == [("c",)]


@quick
@given(st.lists(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([1, 2, None, "bad"]))), max_size=4))
def test_the_table_is_a_fold_of_its_topic_however_it_is_batched(url, batches):
    table = Table("folded", ITEMS.columns, ("id",), (Index(("n",)),))
    site, model = Site(MemoryLog(2), url), {}
    site.sql("DROP TABLE IF EXISTS folded")
    for batch in [[], *batches]:
        for key, n in batch:
            site.log.append(delete(table, id=key) if n is None else [put(table, id=key, n=n)])
            model |= {} if n == "bad" else {key: n}
        site.load(table)
    assert site.rows(table, "id", "n") == sorted(item for item in model.items() if item[1])


@quick
@given(
    st.lists(
        st.fixed_dictionaries(
            {
                "text": st.text(st.characters(codec="utf-8", exclude_characters="\0")),
                "big": st.integers(-(2**63), 2**63 - 1),
                "double": st.floats(allow_nan=False, allow_infinity=False),
                "decimal": st.builds(
                    lambda digits, exponent: Decimal(f"{digits}E{exponent}"),
                    st.integers(-(10**20), 10**20) | st.integers(-999, 999),
                    st.integers(-40, 25),
                ),
                "at": st.datetimes(timezones=st.just(UTC)),
            }
        ),
        min_size=20,
        max_size=30,
    )
)
def test_a_value_is_kept_exactly_or_its_row_refused(url, rows):
    site = Site(MemoryLog(1), url)
    site.sql("DROP TABLE IF EXISTS typed")
    texts = [{**row, "decimal": str(row["decimal"]), "at": row["at"].isoformat()} for row in rows]
    site.load(TYPED, [put(TYPED, id=f"{n:02}", **row) for n, row in enumerate(texts)])

    refused = {int(json.loads(key)["id"]) for key, _, _ in site.letters()}
    kept = [{column: row[column] for column in rows[0]} for row in site.rows(TYPED)]
    assert kept == [row for n, row in enumerate(rows) if n not in refused]
    assert not any(abs(rows[n]["decimal"]) < 10**20 and rows[n]["decimal"].as_tuple()[2] >= -18 for n in refused)


def test_a_row_with_nul_is_dead_lettered_by_postgresql_while_99_land(postgres):
    site = Site(MemoryLog(3), postgres.database())
    outputs = [put(ITEMS, id=str(n), note="a\0b" if n == 40 else "fine") for n in range(100)]
    assert site.load(ITEMS, outputs) == 99
    site.load(ITEMS)

    [(key, value, headers)] = site.letters()
    assert (key, value) == outputs[40][2:4]
    assert headers["source"] == "shop.projection.items"
    assert "NUL" in headers["cause"]
    assert len(site.rows(ITEMS)) == 99


def test_a_key_too_long_for_postgresql_is_dead_lettered_while_its_neighbours_land(postgres):
    site = Site(MemoryLog(3), postgres.database())
    long = "".join(random.Random(1).choices(string.ascii_letters, k=9000))
    site.load(ITEMS, [put(ITEMS, id=long if n in (7, 8) else str(n % 20), n=n) for n in range(40)])
    assert sorted(site.rows(ITEMS, "n")) == [(n,) for n in range(20, 40)]
    assert {json.loads(key)["id"] for key, _, _ in site.letters()} == {long}
    assert site.load(ITEMS) == 0


def test_rows_that_do_not_fit_are_dead_lettered_with_their_cause(site):
    bad = {
        "int": put(TYPED, id="a", int=1.5),
        "2147483647": put(TYPED, id="b", int=2**31),
        "NaN": put(TYPED, id="c", decimal="NaN"),
        "at": put(TYPED, id="d", at="yesterday"),
        "flag": put(TYPED, id="e", flag="yes"),
        "row doesn't fit": put(TYPED, id="f", text="\ud800"),
        "id": put(TYPED, id=None),
        "": put(TYPED, id="g", json=["\ud800"]),
        "malformed": ("projection.typed", BY_KEY, b'{"id":"h"}', b"{oops", None),
        "no key": ("projection.typed", BY_KEY, None, put(TYPED, id="i")[3], None),
    }
    site.load(TYPED, [put(TYPED, id="a", int=1), *bad.values(), put(TYPED, id="z", int=2)])

    assert site.rows(TYPED, "id", "int") == [("a", 1), ("z", 2)]
    causes = {value: headers["cause"] for _, value, headers in site.letters()}
    assert len(site.letters()) == len(bad)
    assert [word for word, output in bad.items() if word not in causes[output[3]]] == []


@pytest.mark.parametrize("name", ["order", "Group.by-2", "excluded", "staged", "t" * 80])
def test_any_identifier_works(site, name):
    odd = ["select", 'a"b', "it's", "50%s", "$1", "a\\b", "é ü", "xmin", "rowid", "c1", "{x}", "a.b", "ü" * 50]
    table = Table(name, {"group": "INT", **dict.fromkeys(odd, "TEXT")}, ("group", "select"), (Index(('a"b',), True),))
    rows = [{"group": n, **{column: column for column in odd}} for n in range(3)]
    site.load(table, [put(table, **row) for row in rows])
    site.load(table, [put(table, **rows[0]), *delete(table, group=2, select="select")])
    assert site.rows(table) == rows[:2]


def test_a_table_may_be_all_key_and_of_any_key_type(site):
    table = Table("keys", {"at": "TIMESTAMP", "price": "DECIMAL", "on": "BOOLEAN"}, ("at", "price", "on"))
    keys = [{"at": "2026-01-01T00:00:00Z", "price": price, "on": True} for price in ("1.5", "2")]
    site.load(table, [put(table, **key) for key in keys])
    site.load(table, [put(table, **keys[1]), *delete(table, **keys[0])])
    assert site.rows(table, "price") == [(2,)]


def test_decimals_are_rounded_once_so_that_the_topic_and_every_warehouse_agree(bench, url):
    quotients = """
    projections:
      quotients:
        source_events: [PUT]
        target: { primary_key: [n] }
        fields: { n: INT, d: DECIMAL, total: DECIMAL }
        derive: { n: event.seq, d: entity.d }
        aggregates: { PUT: { total: { op: add, by: entity.d } } }
    """
    ops = "{ op: set, path: /d, value: intent.a / intent.b }, { op: emit, event_type: PUT }"
    app = bench.app(thing("{ name: d, type: decimal }"), action("PUT", ops, "a: decimal, b: int"), quotients)
    box = bench.connect(app)
    cases = [("10", 3, "3.333333333333333333"), ("1e-18", 2, "0"), ("-3e-18", 2, "-2e-18"), ("9" * 20, 1, "9" * 20)]
    cases += [("1." + "0" * 60, 1, "1"), ("0e-300", 1, "0"), ("1e-300", 1, "0")]
    for a, b, _ in cases:
        box.intent("PUT", {"a": a, "b": b})

    expected = [(Decimal(held),) * 2 for *_, held in cases]
    published = sorted(bench.published("quotients"), key=lambda each: each[0]["n"])
    assert [(Decimal(row["d"]), Decimal(row["total"])) for _, row in published] == expected
    site, [table] = Site(MemoryLog(1), url), app.catalog.entities.tables
    site.load(table, [put(table, **row) for _, row in published])
    assert (site.rows(table, "d", "total"), site.letters()) == (expected, [])
