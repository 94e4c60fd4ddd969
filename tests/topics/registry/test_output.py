"""Events and rows as Avro, read by Confluent's own deserializer and by our own readers."""

import contextlib
import json
import logging
from datetime import UTC, datetime
from decimal import Decimal

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.agents import serving
from support.hosts import eventually
from support.kafka import Site
from support.registry import PASSWORD

from sagastream import App, Context, Unavailable, UsageError, hosts
from sagastream.schemas.settings import Settings
from sagastream.schemas.tables import Table
from sagastream.topics.log import BY_KEY, Layout, read_until
from sagastream.topics.registry.client import Registry
from sagastream.topics.registry.forms import as_json, avro_name, row_form
from sagastream.topics.registry.outputs import Outputs

SHELF = """
state:
  item:
    entity_key: id
    fields:
      - { name: price, type: decimal, default: 0 }
actions:
  PRICE:
    state: item
    entity_id_expr: intent.id
    input: { id: { type: string, required: true }, price: { type: decimal, required: true } }
    core:
      rules:
        - name: price
          then:
            - { op: set, path: /price, value: intent.price }
            - { op: emit, event_type: PRICED, payload: {} }
  DROP:
    state: item
    entity_id_expr: intent.id
    input: { id: { type: string, required: true } }
    core:
      rules:
        - name: drop
          then: [{ op: emit, event_type: DROPPED, payload: {} }]
projections:
  items:
    source_events: [PRICED, DROPPED]
    target: { table: items, primary_key: [id] }
    fields: { id: TEXT, price: DECIMAL }
    derive: { id: event.entity_id, price: entity.price }
    mutations: { DROPPED: { op: delete } }
"""
COLUMNS = {"id": "TEXT", "n": "INT", "big": "BIGINT", "x": "DOUBLE", "unit price": "DECIMAL", "1st": "BOOLEAN"}
COLUMNS |= {"größe": "TIMESTAMP", 'say "hi"': "JSON"}
ROW = {"id": "a", "n": -(2**31), "big": 2**63 - 1, "x": 0.1, "unit price": "1." + "0" * 30 + "1", "1st": False}
ROW |= {"größe": "1969-12-31T23:59:59.999000Z", 'say "hi"': {"é": [10**30, None]}, "_version": 3}


@pytest.fixture
def app(app_name, tmp_path):
    (tmp_path / "shelf.yaml").write_text(SHELF)
    app = App(app_name, entities=tmp_path / "shelf.yaml")

    @app.workflow
    async def greet(ctx: Context, name: str) -> str:
        return f"hello {name}"

    return app


def written(host, topic):
    """As another program sees the topic."""
    session = host.client.session
    with contextlib.closing(hosts._open_host(Layout(session.name, session.settings), processes=False)) as log:
        ends = log.ends([topic])
        with contextlib.closing(log.read([topic])) as reader:
            return [record for batch in read_until(reader, ends) for record in batch]


def framed(registry, columns, row):
    with contextlib.closing(Registry(registry.url)) as client:
        outputs = Outputs(client, Layout("shop", Settings.load(), (), [Table("9-things", columns, ("id",))]))
    return outputs.framed(("projection.9-things", BY_KEY, b'{"id":"a"}', msgspec.json.encode(row), None))


@pytest.mark.parametrize("host", ["kafka"], indirect=True)
def test_confluent_reads_avro_while_listeners_lists_and_faust_need_no_registry(host, app, registry, kafka, tmp_path):
    heard, events, rows = [], [], []
    app.on("run.completed")(heard.append)
    faust_app = app.faust()

    @faust_app.agent(faust_app.events, name="events")
    async def on_event(stream):
        async for event in stream:
            events.append(event)
            if event.type == "run.completed":
                await faust_app.client.intent("PRICE", {"id": "a", "price": "0.10"}, id=event.id)
                await faust_app.client.intent("DROP", {"id": "a"}, id=f"{event.id}-drop")

    @faust_app.agent(faust_app.projection("items"), name="rows")
    async def on_row(stream):
        async for row in stream:
            rows.append(row)

    client = host.connect(app)
    registry.outage = 503
    assert client.start("greet", "Ada", id="r1").result() == "hello Ada"
    with Site(kafka, app.name, tmp_path) as site, serving(site, faust_app):
        eventually(lambda: len(rows) == 3 and heard)
    assert heard[0] in events
    assert rows[0] == {"id": "a", "price": Decimal("0.10"), "_version": 1, "_deleted": False}
    assert (rows[1]["_deleted"], rows[2]) == (True, {"id": "a", "_deleted": True})
    assert [(run.run_id, run.status) for run in client.runs()] == [("r1", "completed")]
    assert registry.turned_away == 0

    registry.outage = None
    record = [record for record in written(host, "events") if record.key == b"r1"][-1]
    event = registry.decode(f"{app.name}.events", record.value)
    assert (event["type"], event["key"], json.loads(event["payload"])) == ("run.completed", "r1", heard[0].payload)
    assert event["ts"] == datetime.fromtimestamp(heard[0].ts / 1000, UTC)
    assert dict(record.headers).items() >= {"content-type": b"application/avro", "ce_type": b"run.completed"}.items()
    run = registry.decode(f"{app.name}.projection.runs", written(host, "projection.runs")[-1].value)
    assert (run["status"], run["ended_at"], run["_deleted"]) == ("completed", event["ts"], False)


def test_turning_the_setting_on_and_off_keeps_keys_deletes_and_sinks(host, app, registry, monkeypatch):
    monkeypatch.delenv("SAGASTREAM_SCHEMA_REGISTRY")
    client = host.connect(app)
    for key in "ab":
        client.intent("PRICE", {"id": key, "price": "1"})
    monkeypatch.setenv("SAGASTREAM_SCHEMA_REGISTRY", registry.url)
    client = host.restart()
    client.intent("DROP", {"id": "a"})
    client.intent("PRICE", {"id": "c", "price": "2.5"})
    monkeypatch.delenv("SAGASTREAM_SCHEMA_REGISTRY")
    client = host.restart()
    assert {row["id"]: row["price"] for row in client.rows("items")} == {"b": 1, "c": Decimal("2.5")}
    assert [event.type for event in client.timeline("item", "a")] == ["PRICED", "DROPPED"]
    records = written(host, "projection.items")
    assert {record.key for record in records} == {b'{"id":"a"}', b'{"id":"b"}', b'{"id":"c"}'}
    assert [record.value for record in records if record.key == b'{"id":"a"}'][-1] is None
    assert {record.value[:1] for record in records if record.value} == {b"{", b"\0"}


def test_every_column_type_and_any_column_name_survive(registry):
    *_, value, headers = framed(registry, COLUMNS, ROW)
    assert registry.decode("shop.projection.9-things", value) == {
        **{name: ROW[name] for name in ("id", "n", "big", "x", "_version")},
        "unit_x20_price": ROW["unit price"],
        "_x31_st": False,
        "gr_xF6__xDF_e": datetime(1969, 12, 31, 23, 59, 59, 999_000, UTC),
        "say_x20__x22_hi_x22_": f'{{"é":[{10**30},null]}}',
        "_deleted": False,
    }
    assert as_json(value, headers) == (msgspec.json.encode(ROW), None)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.dictionaries(st.text("_x2 0é-", min_size=1, max_size=6), st.none() | st.text(), max_size=8))
def test_distinct_columns_stay_distinct_fields(cells):
    row = {"id": "a", **cells, "_version": 1, "_deleted": True}
    form = row_form(Table("t", dict.fromkeys(["id", *cells], "TEXT"), ("id",)))
    assert all(avro_name(name).isidentifier() and avro_name(name).isascii() for name in cells)
    assert json.loads(form.to_json(form.to_avro(bytes(5), msgspec.json.encode(row)))) == row


def test_a_new_column_is_backward_compatible(registry):
    old = framed(registry, {"id": "TEXT"}, {"id": "a", "_version": 1})[3]
    framed(registry, COLUMNS, ROW)
    row = registry.decode("shop.projection.9-things", old, registry.latest("shop.projection.9-things-value"))
    assert (row["id"], row["unit_x20_price"]) == ("a", None)


@pytest.mark.parametrize(
    ("old", "new", "refused"),
    [
        *(("INT", new, False) for new in ("BIGINT", "DOUBLE", "TIMESTAMP")),
        *(("TEXT", new, False) for new in ("DECIMAL", "JSON")),
        ("TIMESTAMP", "BIGINT", False),
        ("BIGINT", "INT", True),
        ("DOUBLE", "BIGINT", True),
        ("INT", "TEXT", True),
        ("BOOLEAN", "INT", True),
    ],
)
def test_only_a_type_that_avro_cannot_resolve_is_refused_and_its_rows_go_on_as_json(
    registry, caplog, old, new, refused
):
    row = {"id": "a", "n": None, "_version": 1}
    framed(registry, {"id": "TEXT", "n": old}, row)
    value = framed(registry, {"id": "TEXT", "n": new}, row)[3]
    assert (value == msgspec.json.encode(row)) == refused
    assert ("JSON, since the Schema Registry refused shop.projection.9-things-value" in caplog.text) == refused


@pytest.mark.parametrize(("refusal", "fix"), [((403, 40301), "right to write"), ((404, 404), "check the address")])
def test_a_lasting_refusal_of_the_events_schema_is_not_taken_for_an_outage(registry, refusal, fix):
    registry.refusals["/subjects/shop.events-value/versions"] = refusal
    with pytest.raises(UsageError, match=f"refused shop.events-value.*{fix}"):
        framed(registry, COLUMNS, ROW)


def test_a_timestamp_keeps_its_microseconds(registry):
    row = {"id": "a", "at": "1969-12-31T23:59:59.000001Z", "_version": 1}
    *_, value, headers = framed(registry, {"id": "TEXT", "at": "TIMESTAMP"}, row)
    assert registry.decode("shop.projection.9-things", value)["at"] == datetime(1969, 12, 31, 23, 59, 59, 1, UTC)
    assert json.loads(as_json(value, headers)[0]) == row


def test_a_row_whose_label_has_milliseconds_is_read_in_them():
    label = ("sagastream-form", b'[{"at":"TIMESTAMP"},["at"]]')
    value = bytes(5) + b"\x02\x02\x00"  # 1, 1 and false
    assert json.loads(as_json(value, [label])[0]) == {"at": "1970-01-01T00:00:00.001000Z", "_version": 1}


def test_a_cell_from_before_its_column_changed_type_is_kept_as_json(registry):
    assert json.loads(framed(registry, COLUMNS, ROW | {"n": "seven"})[3])["n"] == "seven"


@pytest.mark.parametrize(
    ("url", "outage", "error", "text"),
    [
        ("http://shop:s3cret%2Fhorse@{}", 503, Unavailable, "can't be used"),
        ("http://shop:s3cret@{}", None, UsageError, "check the user and password"),
        (f"http://shop:{PASSWORD}@{{}}", None, UsageError, "percent-encoded"),
        ("shop:s3cret@{}", None, UsageError, "must look like"),
    ],
)
def test_a_pod_does_not_start_without_its_schemas_and_never_tells_the_password(
    host, app, registry, monkeypatch, caplog, url, outage, error, text
):
    caplog.set_level(logging.DEBUG)
    registry.outage = outage
    monkeypatch.setenv("SAGASTREAM_SCHEMA_REGISTRY", url.format(registry.address))
    with pytest.raises(error, match=text) as raised:
        host.connect(app)
    assert "s3cret" not in caplog.text + str(raised.value)
