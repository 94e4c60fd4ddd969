import json
from pathlib import Path

import pytest

from sagastream.schemas.settings import Settings
from sagastream.topics.local.log import open_local
from sagastream.topics.log import Layout


def start(run_id, workflow="echo", **args):
    return json.dumps({"type": "start", "workflow": workflow, "run_id": run_id, "args": args}, ensure_ascii=False)


def sent(topic):
    log = open_local(Layout("shop", Settings()), processes=False)
    reader = log.read([topic])
    try:
        return [(record.key, record.value) for record in reader.read(0, 100)]
    finally:
        reader.close()
        log.close()


@pytest.mark.parametrize(
    ("first", "between", "last"), [("", "\n", ""), ("\ufeff", "\r\n", "\r\n"), ("\ufeff\n", "\n \t\n", "\n\n")]
)
def test_a_file_reads_the_same_however_it_was_saved(cli, shop, first, between, last):
    lines = [start("café", value="crème\u2028brûlée"), start("r2", "doomed")]
    Path("in.jsonl").write_bytes((first + between.join(lines) + last).encode())
    summary = cli.json("produce", "in.jsonl", "--wait")
    assert (summary["sent"], summary["runs"]) == ({"start": 2}, {"completed": 1, "failed": 1})
    assert cli.json("show", "café")["result"] == "crème\u2028brûlée"


def test_every_bad_line_is_reported_and_nothing_is_sent(cli, shop):
    bad = {
        "{not json": "JSON is malformed",
        "[": "one whole message a line",
        '{"type": "strat"}': "strat",
        '{"type": "cancel", "run_id": "r", "compensat": true}': "compensat",
        start("r", "ecko"): "did you mean 'echo'",
        start("r", value=[]): "wrong arguments",
        start("", value="x"): "a run's id",
        start("r", value="x" * 600_000): "SAGASTREAM_MAX_PAYLOAD_BYTES",
        '{"type": "intent", "action": "NOPE"}': "NOPE",
        start("r", value="é"): "save the file as UTF-8",
    }
    Path("in.jsonl").write_bytes("\n".join([start("good", value="x"), "", *bad]).encode("latin-1"))
    *reports, verdict = cli("produce", "in.jsonl", code=1).stderr.splitlines()
    for number, (report, cause) in enumerate(zip(reports, bad.values(), strict=True), 3):
        assert report.startswith(f"line {number}: ") and cause in report
    assert "nothing was sent" in verdict
    assert cli.json("list") == []


def test_lines_go_out_as_written_with_their_key_and_topic(cli):
    lines = [start("r1", value="x"), '{"type":"signal",  "run_id":"r1", "name":"go"}']
    cli("--app", "shop", "produce", "-", input="\r\n".join(lines))
    assert sent("intents") == [(b"r1", lines[0].encode())]
    assert sent("signals") == [(b"r1", lines[1].encode())]


@pytest.mark.parametrize("wait", [[], ["--wait"]])
def test_a_cancel_never_overtakes_an_earlier_signal(cli, shop, wait):
    lines = [
        start("r1", "approved", amount=1),
        '{"type": "signal", "run_id": "r1", "name": "other"}',
        '{"type": "cancel", "run_id": "r1"}',
    ]
    cli("produce", "-", *wait, input="\n".join(lines))
    info = cli.json("show", "r1")
    assert (info["status"], info["history"][-1]["name"]) == ("cancelled", "other")
    assert cli.json("dead-letters") == []


def test_waiting_reports_refused_lines_and_unfinished_runs(cli, shop):
    result = cli("produce", "-", "--wait", code=1, input=f"{start('r1', value='a')}\n{start('r1', value='b')}")
    assert "line 2: run r1 exists with other arguments" in result.stderr
    parked = start("r2", "approved", amount=1)
    assert cli.json("produce", "-", "--wait", "--timeout", "200ms", code=1, input=parked)["runs"] == {"unfinished": 1}


def test_repeats_are_counted_and_a_conflict_is_reported_by_its_line(cli, parcels):
    lines = [
        json.dumps({"type": "intent", "action": "PICK_UP", "input": {"parcel_id": "p", "fee": fee}, "id": id})
        for id, fee in [("a", 1), ("a", 1), ("a", 2), ("b", 1), ("b", 1)]
    ]
    done = cli("produce", "-", "--wait", "--json", input="\n".join(lines), code=1)
    summary = json.loads(done.stdout)
    assert summary["intents"] == {"accepted": 1, "rejected": 1, "repeated": 2, "refused": 1}
    assert summary["repeated_rejections"] == {"WRONG_SAGA_STATE": 1}
    assert "line 3: ID_CONFLICT" in done.stderr


def test_intents_are_counted_by_their_answer(cli, parcels):
    lines = [json.dumps({"type": "intent", "action": "PICK_UP", "input": {"parcel_id": id}}) for id in "aab"]
    summary = cli.json("produce", "-", "--wait", input="\n".join(lines))
    assert (summary["intents"], summary["rejections"]) == ({"accepted": 2, "rejected": 1}, {"WRONG_SAGA_STATE": 1})


def test_a_file_of_several_batches_is_sent_whole(cli, parcels, monkeypatch):
    monkeypatch.setattr("sagastream.cli.produce._BATCH_LINES", 10)
    lines = (json.dumps({"type": "intent", "action": "PICK_UP", "input": {"parcel_id": f"p{n}"}}) for n in range(25))
    assert cli.json("produce", "-", "--wait", input="\n".join(lines))["intents"] == {"accepted": 25}
