import json

import pytest

from sagastream import App, current

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def start(run_id, **fields):
    return {"type": "start", "workflow": "flow", "run_id": run_id, "args": {"n": 1}, **fields}


@pytest.fixture
def client(app, host):
    @app.workflow
    async def flow(ctx, n: int) -> int:
        return n + await ctx.signal("add", int)

    return lambda: host.connect(app)


def test_plain_json_reaches_its_run_from_any_partition_and_key(host, client):
    client = client()
    for partition in range(client.session.log.partitions):
        run_id = f"r{partition}"
        host.produce("intents", start(run_id, tags={"vip": True}, tenant="acme"), partition=partition)
        signal = {"type": "signal", "run_id": run_id, "name": "add", "payload": 2}
        host.produce("signals", signal, key="wrong", partition=0)
        assert client.run(run_id).result(60) == 3
        assert (client.run(run_id).info().tags, host.events(run_id)[0].tenant) == ({"vip": "true"}, "acme")


def test_a_signal_or_cancel_that_comes_first_waits_for_its_run(host, client):
    client = client()
    host.produce("signals", {"type": "signal", "run_id": "a", "name": "add", "payload": 4}, key="a")
    host.produce("intents", {"type": "cancel", "run_id": "b", "compensate": True, "reason": "fraud"}, key="b")
    host.advance("300ms")
    for run_id in "ab":
        host.produce("intents", start(run_id), key=run_id)
    assert client.run("a").result(60) == 5
    assert host.status(client.run("b"), "cancelled").error.message == "fraud"


def test_a_start_without_a_run_id_gets_one_and_an_id_makes_a_repeat_harmless(host, client):
    client = client()
    for message in (start(None), start(None, id="mail-1"), start(None, id="mail-1"), start("last")):
        host.produce("intents", message, partition=0)
    client.run("last").info()
    host.until(lambda: len(client.runs()) >= 3)
    assert len([event for event in host.events() if event.type == "run.started"]) == 3


def test_bad_records_are_dead_lettered_and_the_partition_goes_on(host, client):
    client = client()
    bad = {
        b"{not json": "not a valid JSON message",
        None: "no value",
        b'{"type":"start","workflow":"flow","run_id":"\\ud800 x","args":{"n":1}}': "not a valid JSON message",
        b'{"type":"start","workflow":"flow","arg":{}}': "unknown field `arg`",
        b"\xc3\x01": "neither JSON nor Avro",
        json.dumps(start("wrong", args={"n": "one"})).encode(): "n: Input should be a valid integer",
        json.dumps(start("big", args={"n": "1" * 600_000})).encode(): "SAGASTREAM_MAX_PAYLOAD_BYTES",
        json.dumps(start("deep", args={"n": json.loads("[" * 150 + "]" * 150)})).encode(): "SAGASTREAM_MAX_NESTING",
    }
    for value in (*bad, start("good")):
        host.produce("intents", value, partition=0)
    assert client.run("good").info().status == "waiting"
    letters = dict(host.dead_letters(len(bad)))
    assert {value: cause in letters[value] for value, cause in bad.items()} == dict.fromkeys(bad, True)


def test_held_messages_are_dead_lettered_in_the_end(host, client, monkeypatch):
    monkeypatch.setenv("SAGASTREAM_HOLD", "200ms")
    client()
    host.produce("signals", {"type": "signal", "run_id": "nobody", "name": "add"}, key="nobody")
    host.produce("intents", start("r", workflow="unknown"), key="r")
    causes = sorted(cause for _, cause in host.dead_letters(2))
    assert ("no workflow 'unknown'" in causes[0], "no run 'nobody'" in causes[1]) == (True, True)


def test_a_start_waits_for_the_deploy_that_brings_its_workflow(app, host, client):
    host.connect(App(app.name))
    host.produce("intents", start("r"), key="r")
    host.produce("signals", {"type": "signal", "run_id": "r", "name": "add", "payload": 1}, key="r")
    host.advance("300ms")
    client = host.restart(app)
    host.until(lambda: client.runs(status="completed"))
    assert client.run("r").result(60) == 2


def test_events_have_cloudevents_headers_and_the_trace_follows_the_run(app, host):
    @app.action(connection="kafka")
    async def trace() -> str | None:
        return current().traceparent

    @app.workflow
    async def child(ctx) -> str | None:
        return await ctx.action(trace)

    @app.workflow
    async def flow(ctx, n: int) -> str | None:
        return await ctx.child(child)

    client = host.connect(app)
    host.produce("intents", start("r"), partition=0, headers=[("traceparent", TRACE.encode())])
    assert client.run("r").result(60) == TRACE
    for record in host.records("events"):
        event, headers = json.loads(record.value), {name: value.decode() for name, value in record.headers}
        assert list(event) == ["id", "type", "key", "seq", "ts", "tenant", "payload"]
        assert headers == {
            "ce_specversion": "1.0",
            "ce_id": event["id"],
            "ce_source": f"/sagastream/{app.name}",
            "ce_type": event["type"],
            "content-type": "application/json",
            "traceparent": TRACE,
        }


def test_a_row_is_whole_and_its_version_rises(host, client):
    run = client().start("flow", 1, id="r")
    run.signal("add", 1)
    records = host.until(lambda: len(found := host.records("projection.runs")) == 2 and found)
    first, last = (json.loads(record.value) for record in records)
    assert [json.loads(record.key) for record in records] == [{"run_id": "r"}] * 2
    assert (first["status"], first["awaiting"], first["ended_at"]) == ("waiting", ["add"], None)
    assert (last["status"], last["awaiting"], last["ended_at"][-1]) == ("completed", [], "Z")
    assert first["_version"] < last["_version"]
