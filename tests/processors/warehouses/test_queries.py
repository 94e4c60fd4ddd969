from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from msgspec.structs import replace
from support.warehouses import ITEMS, TYPED, Site, put

from sagastream.processors.downstream.warehouses.queries import Queries
from sagastream.schemas.errors import InvalidInput, Unavailable
from sagastream.schemas.runs import RunSummary
from sagastream.schemas.tables import RUNS, SAGAS, Condition, Select
from sagastream.topics.memory import MemoryLog


def day(number):
    return datetime(2026, 1, number, tzinfo=UTC)


def run(number, **columns):
    times = dict.fromkeys(("started_at", "updated_at"), day(number).isoformat())
    plain = {"workflow": "checkout", "status": "completed", "tags": {}, "awaiting": [], "unresolved": []}
    return put(RUNS, run_id=f"r{number}", **times, **plain | columns)


def saga(entity, step, since, ended=False):
    return put(SAGAS, stream="parcel", entity_id=entity, saga="trip", step=step, since=str(day(since)), ended=ended)


ROWS = [
    put(TYPED, id="b", text="Émile", int=2, decimal="0.3", double=0.5, flag=False, at=str(day(2)), json="x"),
    put(TYPED, id="a", text="50% o'ff", int=1, decimal="0.10", big=2**62 + 1, flag=True, at=str(day(1)), json=7),
    put(TYPED, id="C", text="a\\b", int=2, decimal="100", big=2**62, at=str(day(3))),
    put(TYPED, id="é"),
    run(1, tags={"team": "pay", "a.b/$": "1"}, tenant="acme"),
    run(3, status="waiting", awaiting=["approval", "other"], tags={"team": "pay", "vip": "true"}),
    run(2, status="failed", workflow="refund", unresolved=["charge"], error="boom", tags={"x": "pay"}),
    run(4, status="waiting", awaiting=["approval-2"]),
    saga("p1", "moving", 5),
    saga("p2", "moving", 1),
    saga("p3", "moving", 2),
    saga("p4", "lost", 7, ended=True),
]


@pytest.fixture(scope="module", params=["duckdb", "postgresql", "memory"])
def queries(request, tmp_path_factory):
    log, url = MemoryLog(3), None
    log.append(ROWS)
    if request.param != "memory":
        url = f"duckdb:///{tmp_path_factory.mktemp('warehouse')}/w.duckdb"
        if request.param == "postgresql":
            url = request.getfixturevalue("postgres").database() + "?options=-ctimezone%3DAsia/Tokyo"
        with Site(log, url).sink(TYPED, RUNS, SAGAS) as sink:
            sink.catch_up()
    with closing(Queries(log, "shop", [TYPED], url, None)) as queries:
        yield queries


def ids(queries, *where, **options):
    select = Select("typed", ("id",), tuple(Condition(*condition) for condition in where), **options)
    return "".join(row["id"] for row in queries.select(select))


def test_rows_come_in_key_order_by_code_point_without_a_version(queries):
    rows = queries.select(Select("typed"))
    assert [row["id"] for row in rows] == ["C", "a", "b", "é"]
    assert list(rows[0]) == list(TYPED.columns)
    assert (str(rows[0]["decimal"]), rows[0]["at"], rows[2]["json"]) == ("100", day(3), "x")


def test_nulls_sort_last_and_the_key_settles_ties(queries):
    assert ids(queries, order_by=(("int", True),)) == "Cbaé"
    assert ids(queries, order_by=(("int", False), ("at", False))) == "abCé"
    assert ids(queries, order_by=(("decimal", True),), limit=2) == "Cb"
    assert ids(queries, limit=0) == ""


@pytest.mark.parametrize(
    ("column", "operator", "value", "expected"),
    [
        ("text", "eq", "50% o'ff", "a"),
        ("text", "eq", "' OR 1=1 --", ""),
        ("text", "eq", None, "é"),
        ("text", "neq", None, "Cab"),
        ("text", "gt", "a", "Cb"),
        ("int", "neq", 1, "Cb"),
        ("int", "gte", "2", "Cb"),
        ("int", "gt", 1.5, "Cb"),
        ("int", "eq", 1.5, ""),
        ("int", "lt", 2**64, "Cab"),
        ("big", "gt", 2**62, "a"),
        ("double", "lte", "0.5", "b"),
        ("decimal", "eq", 0.1, "a"),
        ("decimal", "lt", "0.300000000000000001", "ab"),
        ("decimal", "in", [Decimal("1E+2"), "0.30"], "Cb"),
        ("flag", "eq", False, "b"),
        ("flag", "eq", "true", "a"),
        ("at", "gt", "2026-01-02T00:00:00Z", "C"),
        ("at", "gte", "2026-01-02", "Cb"),
        ("at", "eq", day(2).astimezone(timezone(timedelta(hours=5))), "b"),
        ("at", "in", [int(day(1).timestamp()) * 1000], "a"),
        ("json", "eq", "x", "b"),
        ("json", "in", [7], "a"),
        ("id", "in", ["a", "é", "{,}"], "aé"),
        ("id", "in", [], ""),
        ("int", "in", [1, None], "aé"),
        ("int", "nin", [1], "Cb"),
        ("int", "nin", [1, None], "Cb"),
        ("int", "nin", [], "Cabé"),
        ("text", "like", "50\\%%", "a"),
        ("text", "like", "a\\\\_", "C"),
        ("text", "like", "émile", ""),
        ("text", "ilike", "éMI%", "b"),
    ],
)
def test_conditions_agree_between_warehouses(queries, column, operator, value, expected):
    assert ids(queries, (column, operator, value)) == expected


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        (("nope", "eq", 1), "no column 'nope'"),
        (("int", "eq", "many"), "must be a number"),
        (("int", "gt", None), "must be a number"),
        (("flag", "eq", "perhaps"), "true or false"),
        (("text", "eq", "\ud800"), "must be text"),
        (("at", "gt", datetime(2026, 1, 1)), "time zone"),
        (("id", "in", "abc"), "take a list"),
        (("int", "like", "1%"), "apply to TEXT"),
        (("text", "like", "a\\"), "backslash"),
        (("json", "gt", 1), "is JSON"),
    ],
)
def test_a_bad_condition_is_refused_by_name(queries, condition, message):
    with pytest.raises(InvalidInput, match=message):
        ids(queries, condition)


def test_a_bad_table_limit_or_status_is_refused(queries):
    with pytest.raises(InvalidInput, match="It has: runs, sagas, typed"):
        queries.select(Select("typo"))
    with pytest.raises(InvalidInput, match="limit"):
        queries.runs(limit=-1)
    with pytest.raises(InvalidInput, match="Use one of: pending"):
        queries.runs(status="done")


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, [4, 3, 2, 1]),
        ({"limit": 2}, [4, 3]),
        ({"status": "waiting"}, [4, 3]),
        ({"workflow": "refund"}, [2]),
        ({"tenant": "acme"}, [1]),
        ({"tags": {"team": "pay"}}, [3, 1]),
        ({"tags": {"team": "pay", "vip": True}}, [3]),
        ({"tags": {"a.b/$": "1"}}, [1]),
        ({"awaiting": "approval"}, [3]),
        ({"awaiting": True}, [4, 3]),
        ({"awaiting": False}, [2, 1]),
        ({"unresolved": True}, [2]),
        ({"unresolved": False}, [4, 3, 1]),
        ({"after": day(1), "before": day(4)}, [3, 2]),
    ],
)
def test_runs_are_filtered_and_newest_first(queries, filters, expected):
    assert [each.id for each in queries.runs(**filters)] == [f"r{number}" for number in expected]


def test_a_run_is_summarised(queries):
    absent = dict.fromkeys(("version", "tenant", "parent", "ended_at"))
    times = {"started_at": day(2), "updated_at": day(2)}
    facts = {"tags": {"x": "pay"}, "awaiting": [], "unresolved": ["charge"], "error": "boom"}
    expected = RunSummary(run_id="r2", workflow="refund", status="failed", **absent, **times, **facts)
    assert queries.runs(status="failed") == [expected]


def test_runs_are_counted_by_status(queries):
    assert queries.run_counts() == {"completed": 1, "failed": 1, "waiting": 2}


def test_saga_steps_say_how_many_entities_sit_in_them_and_since_when(queries):
    trip = {"stream": "parcel", "saga": "trip"}
    assert queries.saga_steps() == [
        {**trip, "step": "lost", "ended": True, "entities": 1, "oldest": day(7), "median": day(7)},
        {**trip, "step": "moving", "ended": False, "entities": 3, "oldest": day(1), "median": day(2)},
    ]


def test_what_no_sink_has_created_yet_is_explained(site):
    with pytest.raises(Unavailable, match="sagastream sink"):
        site.rows(ITEMS)
    site.load(ITEMS)
    with pytest.raises(Unavailable, match="no table 'typed' yet"):
        site.rows(TYPED)
    with pytest.raises(Unavailable, match="no column 'size' in 'items' yet"):
        site.rows(replace(ITEMS, columns={**ITEMS.columns, "size": "INT"}))


def test_a_client_without_the_apps_code_reads_a_warehouse_table(site):
    site.load(ITEMS, [put(ITEMS, id="a", n=1)])
    with site.queries() as queries:
        assert queries.select(Select("items")) == [{"id": "a", "n": 1, "note": None}]
