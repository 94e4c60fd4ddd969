"""Readers outside Python never see the notes that a stored value carries."""

import json
from datetime import datetime
from zoneinfo import ZoneInfo

import msgspec
import pytest
from pydantic import BaseModel

from sagastream import App
from sagastream.cli.output import print_json
from sagastream.gateway.client import GatewayClient
from sagastream.operations.runs import ref, verbatim_info
from sagastream.testing import Sandbox

PLAIN = {"at": "2027-01-01T00:00:00+01:00", "note": ""}


class Visit(BaseModel):
    at: datetime
    note: str = ""


@pytest.fixture
def box():
    app = App("shop")

    @app.action
    def plan() -> Visit:
        return Visit(at=datetime(2027, 1, 1, tzinfo=ZoneInfo("Europe/Oslo")))

    @app.workflow
    async def flow(ctx) -> Visit:
        return await ctx.action(plan)

    with Sandbox(app) as box:
        assert box.start(flow, id="r").result().at.tzinfo.key == "Europe/Oslo"
        yield box


def test_an_event_has_the_plain_result(box):
    assert [event.payload["result"] for event in box.events("run.completed")] == [PLAIN]


def test_the_http_api_gives_the_plain_result_and_history(box):
    info = box.perform(verbatim_info(box.session, ref(box.session, "r")))
    assert json.loads(bytes(info.result)) == PLAIN
    assert b"$sagastream" not in msgspec.json.encode(info)
    box.stopping = False
    (outcome,) = box.perform(GatewayClient.outcomes(box, [ref(box.session, "r")], 5))
    assert json.loads(bytes(outcome.result)) == PLAIN


def test_the_command_line_prints_the_plain_result(box, capsys):
    print_json(box.run("r").info())
    assert json.loads(capsys.readouterr().out)["result"] == PLAIN
