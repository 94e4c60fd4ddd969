"""Primary keys, from an intent to each warehouse: no two become one, and none changes under a table."""

from datetime import UTC, datetime
from decimal import Decimal

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.entities import emits, thing
from support.rig import Rig, raw
from support.warehouses import Site, put

from sagastream.processors.entities.records import Row
from sagastream.processors.projections.columns import KEY_FITS
from sagastream.schemas.entity_messages import RowChange
from sagastream.schemas.errors import UsageError
from sagastream.schemas.messages import Intent
from sagastream.schemas.tables import Table
from sagastream.topics.log import BY_KEY
from sagastream.topics.memory import MemoryLog
from sagastream.topics.rows import key_pattern, row_outputs


class Shop:
    """Totals of `n` by the payload's `a` and `b`, on one log from release to release."""

    def __init__(self, bench, url, partitions=1):
        self._bench, self._rig = bench, None
        self.site = Site(MemoryLog(partitions), url, "test")
        self.cache = Site(self.site.log, None, "test")

    def deploy(self, key, a="TEXT", name="totals"):
        projection = f"""
        projections:
          {name}:
            source_events: [SOLD, DROP]
            target: {{ primary_key: [{key}] }}
            fields: {{ a: {a}, b: TEXT, total: BIGINT }}
            derive: {{ a: event.a, b: event.b }}
            mutations: {{ DROP: {{ op: delete }} }}
            aggregates: {{ SOLD: {{ total: {{ op: add, by: event.n }} }} }}
        """
        app = self._bench.app(thing(), *emits("SOLD", "DROP"), projection)
        [self.table] = app.catalog.entities.tables
        if self._rig:
            self._rig.close()
        self._rig = Rig(app, self.site.log)
        self.send, self.causes = self._rig.send, self._rig.causes

    def sell(self, a, n, b="x", action="SOLD", seller="k"):
        self._rig.ask(Intent(action, raw({"key": seller, "p": {"a": a, "b": b, "n": n}})))

    def totals(self):
        self.site.load(self.table)
        rows = self.site.rows(self.table, "a", "total")
        assert self.cache.rows(self.table, "a", "total") == rows
        return rows


@pytest.fixture
def shop(bench, url):
    return Shop(bench, url)


def at(micros):
    return datetime(2027, 1, 1, 0, 0, 0, micros, UTC)


@pytest.mark.parametrize("key", ["a", "b, a"])
def test_moments_in_one_millisecond_are_separate_keys(bench, url, key):
    shop = Shop(bench, url, partitions=4)
    shop.deploy(key, a="TIMESTAMP")
    sales = [(at(250_000), 1), (at(250_100), 2), (at(250_900), 4), ("2027-01-01T01:00:00.2501+01:00", 8), (at(1), 16)]
    intents = [Intent("SOLD", raw({"key": who, "p": {"a": a, "b": "x", "n": n}})) for who in "pqr" for a, n in sales]
    shop.send(*intents)
    shop.sell(at(1), 0, action="DROP")

    assert shop.totals() == [(at(250_000), 3), (at(250_100), 30), (at(250_900), 12)]


def test_a_row_whose_key_was_cut_to_the_millisecond_keeps_getting_its_changes(shop):
    cut = "2027-01-01T00:00:00.250000Z"
    row = msgspec.json.encode({"a": cut, "b": "x", "total": 100, "_version": 1})
    shop.site.log.state[0].write({f"wtotals\0{cut}".encode(): msgspec.msgpack.encode(Row(0, False, 1, row, 3))})
    shop.site.log.append([("projection.totals", BY_KEY, msgspec.json.encode({"a": cut}), row, None)])
    shop.deploy("a", a="TIMESTAMP")

    shop.sell(at(250_100), 5)
    shop.sell(at(251_100), 7)
    assert shop.totals() == [(at(250_000), 105), (at(251_100), 7)]

    shop.sell(at(250_100), 0, action="DROP")
    shop.sell(at(250_000), 1)
    shop.deploy("a", a="TIMESTAMP")
    shop.sell(at(250_100), 2)
    assert shop.totals() == [(at(250_000), 1), (at(250_100), 2), (at(251_100), 7)]


@pytest.mark.parametrize(
    ("kind", "kept", "same", "rounded", "held"),
    [
        ("DOUBLE", 2**53, 2.0**53, 2**53 + 1, 2.0**53),
        ("DOUBLE", -0.0, 0, Decimal("1e-399"), 0.0),
        ("DECIMAL", "0.50", 0.5, "0.5000000000000000001", Decimal("0.5")),
        ("TIMESTAMP", at(1), "2027-01-01T00:00:00.000001000Z", "2027-01-01T00:00:00.000001001Z", at(1)),
    ],
)
def test_equal_keys_are_one_row_and_a_key_is_never_rounded_into_another(shop, kind, kept, same, rounded, held):
    shop.deploy("a", a=kind)
    for a, n in ((kept, 1), (same, 2), (rounded, 4)):
        shop.sell(a, n)

    assert (shop.totals(), len(shop.causes())) == ([(held, 3)], 1)


CHANGES = {
    "narrowed": (("a, b", "TEXT"), ("a", "TEXT"), "7"),
    "widened": (("a", "TEXT"), ("a, b", "TEXT"), "7"),
    "reordered": (("a, b", "TEXT"), ("b, a", "TEXT"), "7"),
    "replaced": (("a", "TEXT"), ("b", "TEXT"), "7"),
    "text to integer": (("a", "TEXT"), ("a", "INT"), "7"),
    "integer to double": (("a", "INT"), ("a", "DOUBLE"), 7),
    "text to decimal": (("a", "TEXT"), ("a", "DECIMAL"), "7.50"),
    "decimal to text": (("a", "DECIMAL"), ("a", "TEXT"), "7.50"),
    "timestamp to text": (("a", "TIMESTAMP"), ("a", "TEXT"), 7),
}


@pytest.mark.parametrize(("was", "now", "a"), CHANGES.values(), ids=CHANGES)
def test_a_changed_key_is_refused_whatever_is_dropped_and_intents_go_on(shop, was, now, a):
    shop.deploy(*was)
    shop.sell(a, 100)
    shop.site.load(shop.table)
    shop.deploy(*now)
    shop.sell(a, 5)

    for dropped in (None, "totals", "_sagastream"):
        if dropped:
            shop.site.sql(f"DROP TABLE {dropped}")
        for use in (shop.site.load, shop.site.rows):
            with pytest.raises(UsageError, match=r"primary key.*dropping the table doesn't help"):
                use(shop.table)
    with pytest.raises(UsageError, match="primary key"):
        shop.cache.rows(shop.table)
    assert shop.site.sql("SELECT count(*) FROM totals") == [(0,)]


@pytest.mark.parametrize("seller", ["k", "north"], ids=["a row of its own", "a row stored with its entity"])
def test_both_ways_that_the_refusal_advises_work(shop, seller, caplog):
    shop.deploy("a")
    shop.sell("north", 100, seller=seller)
    shop.site.load(shop.table)
    shop.deploy("a, b")
    shop.sell("north", 1)
    [cause] = shop.causes()
    assert "another primary key than (a TEXT, b TEXT)" in cause
    assert "dead-letters its changes" in caplog.text

    shop.deploy("a")
    shop.sell("north", 5)
    assert shop.totals() == [("north", 105)]

    shop.deploy("a, b", name="totals_2")
    shop.sell("north", 7)
    assert shop.totals() == [("north", 7)]


def test_a_key_may_grow_to_bigint_or_change_while_its_table_has_had_no_rows(shop):
    shop.deploy("a, b", a="INT")
    shop.site.load(shop.table)
    for kind, total in (("INT", 100), ("BIGINT", 200)):
        shop.deploy("a", a=kind)
        shop.sell(7, 100)
        with pytest.raises(UsageError, match="drop the table"):
            shop.site.load(shop.table)
        shop.site.sql("DROP TABLE totals")
        assert shop.totals() == [(7, total)]


def test_a_change_from_a_release_with_another_key_overwrites_nothing(shop):
    shop.deploy("a, b")
    shop.sell("north", 100)

    shop.send(RowChange("totals", "north", raw({"a": "north", "b": "x"}), raw([["total", "add", 5, None]]), False))

    assert shop.totals() == [("north", 100)]
    assert shop.causes() == ["a change to totals was made for another primary key than (a TEXT, b TEXT)"]


def test_a_sink_stops_at_rows_under_a_newer_key_and_the_table_keeps_its_totals(site):
    old = Table("totals", {"a": "TEXT", "b": "TEXT", "total": "INT"}, ("a", "b"))
    site.load(old, [put(old, a="north", b="x", total=100)])

    with pytest.raises(UsageError, match=r'under another: \{"a":"north"\}'):
        site.load(old, [put(msgspec.structs.replace(old, primary_key=("a",)), a="north", b="x", total=5)])

    assert site.sql("SELECT total FROM totals") == [(100,)]
    with pytest.raises(UsageError, match="under another"):
        site.rows(old)


KEYS = {
    "TEXT": st.text(),
    "BIGINT": st.integers(-(2**63), 2**63 - 1),
    "DOUBLE": st.floats(allow_nan=False, allow_infinity=False),
    "DECIMAL": st.decimals(-(10**19), 10**19, places=18) | st.integers(-999, 999),
    "BOOLEAN": st.booleans(),
    "TIMESTAMP": st.datetimes().map(datetime.isoformat),
}


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.text(), st.sampled_from(list(KEYS)).flatmap(lambda kind: st.tuples(st.just(kind), KEYS[kind], KEYS[kind])))
def test_a_table_knows_every_key_that_it_writes_and_only_equal_values_share_one(column, case):
    kind, *values = case
    table = Table("t", {column: kind}, (column,))

    keys = [row_outputs({("t", (KEY_FITS[kind](value),)): (table, b"{}", False)})[0][2] for value in values]

    assert all(map(key_pattern(table).fullmatch, keys))
    assert (keys[0] == keys[1]) == (values[0] == values[1])
