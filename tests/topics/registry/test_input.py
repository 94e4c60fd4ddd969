"""Input from Confluent's own serializer."""

import contextlib
import json
import re
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference
from support.hosts import eventually

from sagastream import App, Context, Unavailable
from sagastream.dead_letters import list_dead_letters, replay
from sagastream.probes import Health
from sagastream.schemas.settings import Settings
from sagastream.topics.log import Layout
from sagastream.topics.memory import MemoryLog
from sagastream.topics.registry.client import Registry
from sagastream.topics.registry.lease import RegistryLease


def record(name, /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": it, "type": kind} for it, kind in fields.items()]}


MANUAL = Path(__file__).parents[3] / "docs" / "registry.md"
MESSAGE = json.loads(re.search("```json(.*?)```", MANUAL.read_text(), re.DOTALL)[1])
AMOUNT = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
ORDER = record("Order", amount=AMOUNT, at={"type": "long", "logicalType": "timestamp-millis"})


@pytest.fixture
def app(app_name):
    app = App(app_name)

    @app.workflow
    async def echo(ctx: Context, word: str) -> str:
        return word

    @app.workflow
    async def order(ctx: Context, amount: Decimal, at: datetime) -> str:
        return f"{amount} {at:%F} {await ctx.signal('go')}"

    return app


def start(registry, run_id, workflow="echo", args='{"word": "hi"}'):
    return registry.encode("in", MESSAGE, {"type": "start", "workflow": workflow, "run_id": run_id, "args": args})


def result(host, run_id):
    eventually(lambda: any(event.type == "run.completed" for event in host.events(run_id)))
    return host.client.run(run_id).result()


def test_nested_records_references_and_json_text_are_read(host, app, registry):
    host.connect(app)
    registry.client.register_schema("order", Schema(json.dumps(ORDER), "AVRO"))
    typed = json.dumps(record("Start", type="string", workflow="string", run_id="string", args="Order"))
    args = {"amount": Decimal("12.50"), "at": datetime(2026, 5, 1, tzinfo=UTC)}
    message = {"type": "start", "workflow": "order", "run_id": "o1", "args": args}
    signal = {"type": "signal", "run_id": "o1", "name": "go", "payload": {"n": 1}}
    host.produce("signals", registry.encode("in", MESSAGE, signal))
    schema = Schema(typed, "AVRO", [SchemaReference("Order", "order", 1)])
    host.produce("intents", registry.encode("typed", schema, message))
    host.produce("intents", start(registry, "e1"))
    assert (result(host, "o1"), result(host, "e1")) == ("12.50 2026-05-01 {'n': 1}", "hi")


def test_bad_input_is_dead_lettered_with_its_cause_and_its_original_bytes(host, app, registry, monkeypatch):
    monkeypatch.setenv("SAGASTREAM_HOLD", "100ms")
    host.connect(app)
    good = start(registry, "good")

    def under(schema, kind="AVRO"):
        number = registry.client.register_schema(f"bad{len(registry.schemas)}", Schema(json.dumps(schema), kind))
        return number.to_bytes(5) + b"\xfe\xff\xff\xff\xff\x0f"

    causes = {
        (999).to_bytes(5) + b"x": "no schema with the id 999",
        b"\0\x7f\xff\xff\xffx": "no schema with the id 2147483647",
        b"\0\x80\0\0\x01x": "no schema with the id -2147483647",
        b"\0\xff\xff\xff\xffx": "no schema with the id -1",
        bytes(6): "no schema with the id 0",
        good[:-3]: "not a valid Avro message",
        good + b"\0": "left over",
        b"\0\0": "ends before its schema id",
        under({"type": "object"}, "JSON"): "is JSON",
        under(record("Bomb", items={"type": "array", "items": "null"})): "items hold nothing",
        under(record("Link", next=["null", "Link"])): "contains itself",
        start(registry, "a", args="{"): "not a valid Avro message",
        start(registry, "b", args='{"word": 1}'): "word",
        start(registry, "held-first", workflow="missing"): "missing",
    }
    for value in (*causes, good):
        host.produce("intents", value, headers=[("mine", b"1"), ("sagastream-original", b"forged")])
    letters = dict(host.dead_letters(len(causes)))
    assert letters.keys() == causes.keys()
    assert [letters[value] for value, cause in causes.items() if cause not in letters[value]] == []
    for letter in host.records("dead-letters"):
        assert [name for name, _ in letter.headers if name == "mine" or name.startswith("sagastream")] == ["mine"]
    assert result(host, "good") == "hi"


def test_without_the_setting_the_cause_names_it_and_a_replay_then_works(host, app, registry, monkeypatch):
    monkeypatch.delenv("SAGASTREAM_SCHEMA_REGISTRY")
    host.connect(app)
    host.produce("intents", value := start(registry, "e1"))
    [(original, cause)] = host.dead_letters(1)
    assert original == value
    assert "set SAGASTREAM_SCHEMA_REGISTRY" in cause
    monkeypatch.setenv("SAGASTREAM_SCHEMA_REGISTRY", registry.url)
    session = host.restart().session
    replay(session, [letter.id for letter in list_dead_letters(session)])
    assert result(host, "e1") == "hi"


@pytest.mark.parametrize("refusal", [(403, 40301), (403, None), (404, 404), (422, 42202)], ids=str)
def test_a_schema_that_is_withheld_stops_no_other_input_and_its_record_can_be_replayed(host, app, registry, refusal):
    session = host.connect(app).session
    private = record("Private", type="string", workflow="string", run_id="string", args="string")
    message = {"type": "start", "workflow": "echo", "run_id": "e1", "args": '{"word": "psst"}'}
    value = registry.encode("private", private, message)
    registry.refusals[f"/schemas/ids/{int.from_bytes(value[:5])}"] = refusal
    host.produce("intents", value)
    host.produce("intents", start(registry, "e2"))
    assert result(host, "e2") == "hi"
    [(original, cause)] = host.dead_letters(1)
    assert original == value
    assert re.search(f"won't give out the schema .*denied.*{refusal[0]}", cause)
    registry.refusals.clear()
    replay(session, [letter.id for letter in list_dead_letters(session)])
    assert result(host, "e1") == "psst"


@pytest.mark.parametrize("answer", [(401, 401), (408, 408), (429, 42901), (404, None), (500, 50001)], ids=str)
def test_an_answer_that_is_no_fault_of_the_record_is_an_outage(registry, answer):
    registry.refusals["/schemas/ids/1"] = answer
    with contextlib.closing(Registry(registry.url)) as client, pytest.raises(Unavailable, match=str(answer[0])):
        client.schemas(1)


@pytest.mark.parametrize(("host", "status"), [("embedded", 404), ("kafka", 503)], indirect=["host"])
def test_an_outage_loses_nothing_and_the_pod_stays_alive(host, app, registry, status, caplog):
    session = host.connect(app).session
    health = Health(session.settings)
    health.engine = session.engine
    values = [start(registry, f"e{number}") for number in range(4)]
    registry.outage = status
    for value in values:
        host.produce("intents", value, partition=0)  # the wrong one for some, which are forwarded
    eventually(lambda: registry.turned_away >= 2)
    beat = session.engine.pod.stats.heartbeat
    eventually(lambda: session.engine.pod.stats.heartbeat > beat)
    assert health.why_not_live() is None
    assert health.why_not_ready() is not None
    registry.outage = None
    assert [result(host, f"e{number}") for number in range(4)] == ["hi"] * 4
    assert [event.type for event in host.events()].count("run.started") == 4
    assert host.records("dead-letters") == []
    assert "input waits for its schema" in caplog.text
    assert "s3cret" not in caplog.text


@pytest.mark.parametrize("handed_over", [False, True])
def test_after_an_outage_a_pod_comes_back_under_a_new_name_unless_it_has_handed_over(
    registry, monkeypatch, handed_over
):
    monkeypatch.setattr("sagastream.topics.registry.lease._RETRY_SECONDS", 0)
    log = MemoryLog()
    with contextlib.closing(RegistryLease(log, Layout("shop", Settings.load()), registry.url)) as lease:
        assert list(lease.poll(0, 10, alert=False).members) == [name := lease.name]
        log.append([("intents", 0, b"e", start(registry, "e"), None)])
        registry.outage = 503
        assert set(lease.poll(0, 10, alert=False).lost) == {0}
        registry.outage = None
        if handed_over:
            lease.hand_over()
        polls = [lease.poll(0, 10, alert=False) for _ in range(3)]
        assert [list(poll.members) for poll in polls if poll.gained] == ([] if handed_over else [[lease.name]])
        assert (lease.name == name) is handed_over
