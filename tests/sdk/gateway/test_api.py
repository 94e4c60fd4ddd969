import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sagastream.engine import Engine

BIG = "123456789012345678901234567890"
FINE = "0.12345678901234567890123"


def cause(response):
    return response.status_code, response.json()["error"]["type"]


def start(gateway, workflow, **body):
    return gateway.http.post("/runs", json={"workflow": workflow, **body})


def test_a_start_that_waits_gives_the_result(gateway):
    response = start(gateway, "checkout", id="waited", wait="30s")
    assert response.status_code == 200
    assert response.json() == {"run_id": "waited", "status": "completed", "result": "shipped", "error": None}


def test_a_failed_run_is_an_outcome_and_not_an_http_error(gateway):
    response = start(gateway, "checkout", args={"problem": "no carrier"}, wait=30)
    assert (response.status_code, response.json()["status"]) == (200, "failed")
    assert response.json()["error"]["message"] == "no carrier"


def test_a_run_is_started_signalled_and_awaited(gateway):
    started = start(gateway, "listen", tags={"n": 7}, tenant="acme", timeout="1h")
    assert started.status_code == 202
    run = f"/runs/{started.json()['run_id']}"
    for wait in ("0", "50ms"):
        assert gateway.http.get(f"{run}/result", params={"wait": wait}).status_code == 202
    info = gateway.http.get(run).json()
    assert (info["status"], info["awaiting"], info["tags"], info["tenant"]) == ("waiting", ["word"], {"n": "7"}, "acme")
    assert gateway.http.post(f"{run}/signal", json={"name": "word", "payload": [1], "id": "s1"}).status_code == 204
    for wait in ("30", "0"):
        assert gateway.http.get(f"{run}/result", params={"wait": wait}).json()["result"] == [1]
    assert gateway.http.post(f"{run}/signal", json={"name": "word", "id": "s1"}).status_code == 204
    assert cause(gateway.http.post(f"{run}/signal", json={"name": "word"})) == (409, "RunClosed")


def test_a_repeated_id_joins_its_run_unless_the_arguments_differ(gateway):
    assert [start(gateway, "echo", id="twice", args={"value": 1}, wait=30).json()["result"] for _ in "ab"] == [1, 1]
    assert cause(start(gateway, "echo", id="twice", args={"value": 2})) == (409, "RunConflict")


def test_a_batch_gives_its_outcomes_in_order(gateway):
    body = {"workflow": "echo", "args": [{"value": n} for n in range(50)], "wait": 30}
    assert [each["result"] for each in gateway.http.post("/batches", json=body).json()] == list(range(50))


def test_a_batch_whose_wait_ends_reports_the_runs_that_did_end(gateway):
    body = {"workflow": "checkout", "args": [{"approval": True}, {}], "ids": ["slow", "quick"], "wait": 1}
    gateway.client.start("checkout", id="quick").result("30s")
    response = gateway.http.post("/batches", json=body)
    assert (response.status_code, [each["status"] for each in response.json()]) == (202, [None, "completed"])


def test_one_wrong_run_keeps_its_batch_from_starting(gateway):
    body = {"workflow": "pay", "args": [{"amount": 1}, {"amount": "much"}], "ids": ["good", "bad"]}
    assert cause(gateway.http.post("/batches", json=body)) == (422, "InvalidInput")
    assert cause(gateway.http.get("/runs/good")) == (404, "RunNotFound")


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.text("a/é %2F?#+&.\\😀\n", min_size=1, max_size=12).filter(lambda text: text not in (".", "..")))
def test_any_id_works_in_a_path(gateway, run_id):
    start(gateway, "echo", id=run_id)
    assert gateway.http.get(f"/runs/{quote(run_id, safe='')}").json()["run_id"] == run_id


def test_an_id_that_ends_like_a_call_is_still_an_id(gateway):
    start(gateway, "echo", id="a/result")
    assert gateway.http.get("/runs/a%2Fresult").json()["workflow"] == "echo"


def test_numbers_pass_through_unrounded(gateway):
    assert f'"result":{BIG}' in start(gateway, "echo", args={"value": int(BIG)}, wait=30).text
    assert start(gateway, "pay", args={"amount": FINE}, wait=30).json()["result"] == FINE
    gateway.waiting("exact")
    gateway.post_text("/runs/exact/signal", f'{{"name": "other", "payload": [{BIG},{FINE},1.10]}}')
    assert f"[{BIG},{FINE},1.10]" in gateway.http.get("/runs/exact").text


def test_cancel_leaves_steps_applied_and_compensate_undoes_them(gateway):
    for call, effect in (("cancel", "applied"), ("compensate", "undone")):
        gateway.waiting(call)
        assert gateway.http.post(f"/runs/{call}/{call}", json={"reason": "fraud"}).json() == {"changed": True}
        outcome = gateway.http.get(f"/runs/{call}/result").json()
        assert (outcome["status"], outcome["error"]["message"]) == ("cancelled", "fraud")
        assert gateway.http.get(f"/runs/{call}").json()["history"][1]["effect"] == effect
        assert gateway.http.post(f"/runs/{call}/{call}").json() == {"changed": False}


def test_a_halted_rollback_is_resolved_and_resumed(gateway):
    run = gateway.halted("halted")
    assert [each["run_id"] for each in gateway.http.get("/runs?unresolved=true").json()] == ["halted"]
    assert gateway.http.post("/runs/halted/resolve", json={"step": "reserve", "note": "by hand"}).status_code == 204
    assert gateway.http.post("/runs/halted/resume").json() == {"changed": True}
    gateway.until(lambda: not run.info().unresolved)
    assert [entry.effect for entry in run.info().history[1:3]] == ["undone", "resolved"]


def test_runs_are_filtered_and_counted(gateway):
    first = gateway.waiting("f1", tenant="filters", tags={"k": "a=b", "n": 1}).info()
    gateway.client.start("echo", id="f2", tenant="filters", tags={"n": 1}).result("30s")

    def ids(**filters):
        return [each["run_id"] for each in gateway.http.get("/runs", params={"tenant": "filters", **filters}).json()]

    assert ids() == ["f2", "f1"]
    assert ids(status="waiting") == ids(tag=["k=a=b", "n=1"]) == ids(awaiting="approval") == ["f1"]
    assert ids(awaiting="true") == ["f1"]
    assert ids(workflow="echo") == ids(awaiting="false") == ids(limit=1) == ["f2"]
    assert ids(before=first.started_at.isoformat()) == ids(after="2999-01-01T00:00:00Z") == []
    assert gateway.http.get("/run-counts").json()["waiting"] == len(gateway.client.runs(status="waiting"))


def test_an_entity_is_changed_and_read_with_exact_decimals(gateway):
    body = f'{{"action": "PICK_UP", "input": {{"parcel_id": "p/1", "courier": "ann", "fee": {FINE}}}}}'
    receipt = gateway.post_text("/intents", body)
    assert [event["type"] for event in receipt.json()["events"]] == ["PICKED_UP"]
    for response in (receipt, *(gateway.http.get(f"/entities/parcel/p%2F1{more}") for more in ("", "/timeline"))):
        assert FINE in response.text
    rejected = gateway.post_text("/intents", body)
    assert (*cause(rejected), rejected.json()["error"]["code"]) == (409, "Rejected", "WRONG_SAGA_STATE")


def test_an_intents_id_tells_a_repeat_from_a_conflict(gateway):
    def send(id, **more):
        body = {"action": "PICK_UP", "input": {"parcel_id": "again", **more}, "id": id}
        return gateway.http.post("/intents", json=body)

    assert [send("first").json()["repeat"] for _ in range(2)] == [False, True]
    assert [send("second").json()["error"].get("repeat") for _ in range(2)] == [None, True]
    conflict = send("first", fee=1)
    assert (*cause(conflict), conflict.json()["error"]["code"]) == (409, "Rejected", "ID_CONFLICT")


def test_projections_and_sagas_are_read(gateway):
    gateway.client.intent("PICK_UP", {"parcel_id": "p2", "courier": "bo", "fee": "10.5"})
    assert gateway.http.post("/queries/by_courier", json={"courier": "bo"}).json() == [{"parcel_id": "p2"}]
    for least, found in (("10.5", 1), ("10.5000000000000001", 0)):
        body = f'{{"courier": "bo", "least": {least}, "most": 11.5}}'
        assert gateway.post_text("/queries/by_courier", body).json() == [{"parcel_id": "p2"}] * found
    (row,) = (row for row in gateway.http.get("/tables/fees").json() if row["parcel_id"] == "p2")
    assert row["fee"].rstrip("0") == "10.5"
    (step,) = gateway.http.get("/sagas").json()
    entities = gateway.http.get("/sagas/entities?stream=parcel&saga=delivery&step=moving").json()
    assert (step["step"], step["entities"], step["oldest"]) == ("moving", len(entities), entities[0]["since"])


def test_a_fork_is_apart_from_main(gateway):
    gateway.http.post("/intents", json={"action": "DELIVER", "input": {"parcel_id": "p3"}, "fork": "trial"})
    assert gateway.http.get("/entities/parcel/p3?fork=trial").json()["_tmp"]["delivery"]["step"] == 2
    assert cause(gateway.http.get("/entities/parcel/p3")) == (404, "NotFound")


def test_a_dead_letter_is_replayed_once(gateway):
    gateway.produce("junk", "not json")
    (letter,) = gateway.until(lambda: gateway.http.get("/dead-letters").json())
    assert (letter["key"], letter["value"]) == ("junk", "not json")
    replays = [gateway.http.post("/dead-letters/replay", json={"ids": [letter["id"]]}).json() for _ in "ab"]
    assert [each["sent"] for (each,) in replays] == [True, False]


@pytest.mark.parametrize(
    ("call", "body", "status", "words"),
    [
        ("POST /runs", "{", 422, "truncated"),
        ("POST /runs", "", 422, "workflow"),
        ("POST /runs", '{"workflow": "echo", "arg": {}}', 422, "unknown field `arg`"),
        ("POST /runs", '{"workflow": "echo", "args": [1]}', 422, "wrong arguments"),
        ("POST /runs", '{"workflow": "echo", "wait": "soon"}', 422, "not a duration"),
        ("POST /runs", '{"workflow": "echo", "wait": "2h"}', 422, "10m at most"),
        ("POST /runs", '{"workflow": "echo", "id": "a\\u0000"}', 422, "NUL"),
        ("POST /runs", b'{"workflow": "echo", "args": {"value": "\xff"}}', 422, "utf-8"),
        ("POST /runs", '{"workflow": "chekout"}', 404, "checkout"),
        ("POST /runs", json.dumps({"workflow": "echo", "args": {"value": "x" * 600_000}}), 413, "MAX_PAYLOAD_BYTES"),
        ("POST /runs", '{"workflow": "echo", "args": ' + "[" * 200 + "]" * 200 + "}", 413, "MAX_NESTING"),
        ("POST /runs", '{"workflow": "echo", "args": ' + "[" * 200_000, 422, "MAX_NESTING"),
        ("POST /batches", '{"workflow": "echo", "args": [{}], "ids": []}', 400, "0 ids for 1"),
        ("POST /runs/nobody/resume", "", 404, "nobody"),
        ("GET /runs/nobody/result", "", 404, "nobody"),
        ("GET /runs/nobody/result?wait=0", "", 404, "nobody"),
        ("GET /runs/%ff", "", 422, "UTF-8"),
        ("GET /runs/a/b", "", 404, "%2F"),
        ("DELETE /runs/a", "", 405, "/docs"),
        ("GET /runs?status=stuck", "", 422, "blocked"),
        ("GET /runs?state=failed", "", 422, "state"),
        ("GET /runs?tag=team", "", 422, "key=value"),
        ("GET /runs?before=2027-01-01T00:00", "", 422, "timezone"),
        ("GET /tables/nothing", "", 422, "fees"),
        ("POST /queries/by_courier", "{}", 422, "courier"),
        ("POST /intents", '{"action": "PICK_UP"}', 422, "parcel_id"),
        ("POST /dead-letters/replay", '{"ids": ["9-9"]}', 422, "9-9"),
    ],
    ids=lambda value: f"{value!s:.30}",
)
def test_a_mistake_is_answered_with_its_cause(gateway, call, body, status, words):
    response = gateway.http.request(*call.split(), content=body, headers={"content-type": "application/json"})
    assert response.status_code == status, response.text
    assert words in response.json()["error"]["message"]


def test_a_body_with_a_byte_order_mark_reads_the_same(gateway):
    assert gateway.post_text("/runs", '\ufeff{"workflow": "echo"}\r\n').status_code == 202


def test_the_openapi_document_is_whole_and_the_manual_names_every_call(gateway):
    response = gateway.http.get("/openapi.json")
    document = response.json()
    assert set(re.findall(r'"#/components/schemas/(\w+)"', response.text)) <= set(document["components"]["schemas"])
    manual = (Path(__file__).parents[3] / "docs/http.md").read_text()
    calls = [f"`{method.upper()} {path}`" for path, methods in document["paths"].items() for method in methods]
    assert "`POST /api/runs`" in calls
    assert [call for call in calls if call not in manual] == []


def test_stopping_answers_the_calls_that_are_waiting(own_gateway):
    gateway = own_gateway()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(start, gateway, "listen", id="forever", wait="10m")
        gateway.until(lambda: gateway.client.runs(awaiting=True))
        gateway.stop.set()
        assert waiting.result(30).status_code == 202
    gateway.thread.join(30)
    assert not gateway.thread.is_alive()
    assert gateway.client.run("forever").info().status == "waiting"


def test_a_gateway_needs_none_of_the_apps_code(own_gateway):
    gateway = own_gateway(with_code=False)
    assert gateway.http.get("/app").json()["workflows"] == []
    assert start(gateway, "pay", args={"amount": "1.10"}, wait=30).json()["result"] == "1.10"
    assert cause(start(gateway, "pay")) == (422, "InvalidInput")
    gateway.http.post("/intents", json={"action": "PICK_UP", "input": {"parcel_id": "p1"}})
    assert gateway.http.post("/queries/by_courier", json={"courier": "c9"}).json() == [{"parcel_id": "p1"}]


def test_a_run_goes_through_kafka(own_gateway, kafka, tmp_path):
    gateway = own_gateway(f"kafka://{kafka}", state=tmp_path)
    session = gateway.client.session
    gateway.callback(Engine(gateway.app, session.log, session.settings).close)
    assert start(gateway, "checkout", id="é/1", wait=30).json()["result"] == "shipped"
    (row,) = gateway.until(lambda: gateway.http.get("/runs?status=completed").json())
    assert row["run_id"] == "é/1"


def test_with_no_processor_a_wait_runs_out_and_wrong_arguments_are_refused(own_gateway, kafka):
    gateway = own_gateway(f"kafka://{kafka}", call_timeout="10s")
    assert gateway.http.get("/runs/nobody/result?wait=1s").status_code == 202
    assert gateway.http.post("/runs", json={"workflow": "pay", "args": {"amount": "lots"}}).status_code == 422
