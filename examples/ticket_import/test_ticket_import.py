import json
from pathlib import Path

import pytest

from sagastream import App, Rejected
from sagastream.testing import Sandbox

HERE = Path(__file__).parent
app = App(entities=HERE)
UPLOAD = {"import_id": "i1", "user_id": "u1", "file": "stub.pdf"}


@pytest.fixture
def box():
    with Sandbox(app) as box:
        yield box


def flow(box, fork="main"):
    return box.entity("ticket_import", "i1", fork)["_tmp"]["import_flow"]


def test_the_sample_intents_fill_the_status_table(box):
    for line in (HERE / "intents.jsonl").read_text(encoding="utf-8").splitlines():
        message = json.loads(line)
        box.intent(message["action"], message["input"])

    assert box.query("imports") == [
        {"import_id": "i1", "status": "complete", "artist": "Orquesta Añil", "reason": None, "attempts": 1},
        {"import_id": "i2", "status": "failed", "artist": "The Offsets", "reason": "No show matched", "attempts": 1},
        {"import_id": "i3", "status": "parsing", "artist": None, "reason": None, "attempts": 2},
    ]


def test_an_import_starts_once_and_skips_no_step(box):
    box.intent("START_IMPORT", UPLOAD)

    with pytest.raises(Rejected, match="already started"):
        box.intent("START_IMPORT", UPLOAD)
    with pytest.raises(Rejected, match="WRONG_SAGA_STATE"):
        box.intent("REPORT_ENRICHED", {"import_id": "i1"})


def test_a_stalled_import_fails_and_ignores_a_late_report(box):
    box.intent("START_IMPORT", UPLOAD)
    box.advance("10m")
    box.intent("REPORT_PARSED", {"import_id": "i1", "artist": "The Offsets"})

    assert flow(box) == {"step": -1, "status": "failed", "reason": "No progress for 10 minutes"}


def test_a_reset_can_be_tried_on_a_fork(box):
    box.intent("START_IMPORT", UPLOAD)
    box.intent("FAIL_IMPORT", {"import_id": "i1", "reason": "Unreadable"})
    box.intent("RESET_IMPORT", {"import_id": "i1"}, fork="trial")

    assert (flow(box, "trial")["status"], flow(box)["status"]) == ("idle", "failed")
