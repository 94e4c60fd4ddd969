import json
import runpy
from pathlib import Path

from sagastream.testing import Sandbox

HERE = Path(__file__).parent


def test_the_sample_orders_end_shipped_or_undone():
    with Sandbox(runpy.run_path(str(HERE / "app.py"))["app"]) as box:
        for line in (HERE / "orders.jsonl").read_text().splitlines():
            start = json.loads(line)
            box.start(start["workflow"], args=start["args"], id=start["run_id"])

        undos = {run.id: [] for run in box.runs(status="failed")}
        for event in box.events("compensation.completed"):
            undos[event.key].append(event.payload["action"])
        both = ["release", "refund"]
        assert undos == {"order-4": [], "order-7": both, "order-13": ["refund"], "order-18": both}
        assert len(box.runs(status="completed")) == 16
