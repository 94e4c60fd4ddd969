"""The way that docs/operating.md goes, with real processes."""

import json
import subprocess
import sys

from support.commands import environment, eventually, pod, run


def test_from_init_to_a_mended_saga_on_kafka(tmp_path, kafka, app_name):
    run(tmp_path, "init", app_name)
    folder, settings = tmp_path / app_name, {}

    def sagastream(*arguments, **options):
        return json.loads(run(folder, *arguments, "--json", **options, **settings).stdout)

    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=folder, env=environment(), check=True)
    assert sagastream("produce", "orders.jsonl", "--wait")["runs"] == {"completed": 1, "failed": 2}

    settings["SAGASTREAM_URL"] = f"kafka://{kafka}"
    with pod(folder, **settings, SAGASTREAM_PARTITIONS="2") as first:
        first.ready()
        assert sagastream("produce", "orders.jsonl", "--wait")["runs"] == {"completed": 1, "failed": 2}
        assert [each["run_id"] for each in sagastream("list", "--unresolved")] == ["order-3"]
        assert "sagastream resume order-3" in run(folder, "show", "order-3", **settings).stdout
        assert "sagastream_runs_unresolved 1.0" in first.probe("/metrics")[1]

        # A producer without the app's code sends an order that this code can't read.
        order = {"id": "A-4", "amount": "5", "country": "FR"}
        line = {"type": "start", "workflow": "checkout", "run_id": "order-4", "args": {"order": order}}
        (folder / "new.jsonl").write_text(json.dumps(line))
        sagastream("--app", app_name, "produce", "new.jsonl")
        (letter,) = eventually(lambda: sagastream("dead-letters"))
        assert "order.id" in letter["cause"]
        assert first.stop() == 0

    code = folder / "app.py"
    code.write_text(code.read_text().replace("Decimal(500)", "Decimal(5000)").replace("id: int", "id: int | str"))
    assert sagastream("check", "--replay")["replay"] == {"checked": 1, "mismatches": [], "warnings": []}
    with pod(folder, **settings) as second:
        second.ready()
        assert sagastream("resume", "order-3")["resumed"]
        eventually(lambda: sagastream("list", "--unresolved") == [])
        assert [sagastream("dead-letters", "--replay", letter["id"])[0]["sent"] for _ in range(2)] == [True, False]
        eventually(lambda: sagastream("show", "order-4")["result"] == "parcel-A-4")
        assert sagastream("dead-letters")[0]["replayed"]
        shown = run(folder, "topics", **settings).stdout
        assert f"({app_name}.processors)" in shown and "not created" not in shown
        assert second.stop() == 0
