import contextlib
import json
import re
import signal
import socket

import duckdb
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.commands import eventually, get, pod, run

from sagastream import connect
from sagastream.metrics import METRICS, PREFIX

APP = """
import asyncio
import logging
import os
import time
from pathlib import Path

from sagastream import App, Context

app = App("shop")


@app.action
async def slow() -> str:
    logging.getLogger("shop").info("token %s at postgresql://me:hunter2@db/x", os.environ.get("SAGASTREAM_TOKEN"))
    while not Path("go").exists():
        await asyncio.sleep(0.02)
    return "done"


@app.workflow
async def job(ctx: Context) -> str:
    ctx.log.info("working\\nhard")
    return await ctx.action(slow)
"""
HANGING = """
@app.action(timeout="100ms")
def fetch() -> None:
    while not Path("answer").exists():
        time.sleep(0.02)


@app.action
def look_up() -> None: ...


@app.workflow
async def read(ctx: Context, hangs: bool) -> None:
    await ctx.action(fetch if hangs else look_up)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    return tmp_path


@contextlib.contextmanager
def taken_port():
    """Nothing else can have it, and a connection to it is refused."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_drains_the_pod_and_its_log_is_json_without_secrets(folder, how):
    with pod(folder, "--role", "processor,worker", SAGASTREAM_TOKEN="s3cret-token") as served:
        served.ready()
        with connect("shop", folder / ".sagastream") as client:
            client.start("job", id="j1")
        served.wait_for(r"^token \*\*\* at postgresql://me:\*\*\*@db/x$")
        served.process.send_signal(how)
        eventually(lambda: served.probe("/readyz") == (503, "draining\n"))
        assert served.probe("/livez")[0] == 200
        (folder / "go").touch()
        assert served.process.wait(60) == 0
        (entry,) = [entry for entry in served.log() if entry["message"] == "working\nhard"]
    assert (entry["level"], entry["run_id"], entry["workflow"]) == ("info", "j1", "job")
    assert json.loads(run(folder, "show", "j1", "--json").stdout)["result"] == "done"


def test_all_roles_run_by_default_and_every_metric_is_served(folder):
    (folder / "go").touch()
    warehouse_url = "duckdb:///warehouse.duckdb"
    with pod(folder, SAGASTREAM_WAREHOUSE=warehouse_url) as served:
        served.ready()
        assert get(served.url("gateway"))[0] == 200
        run(folder, "start", "job", "--wait")
        families = list(text_string_to_metric_families(served.probe("/metrics")[1]))
        samples = {(it.name, *it.labels.values()): it.value for family in families for it in family.samples}
        # A metric with a label may have no sample yet.
        served_names = {name for name, *_ in samples} | {family.name for family in families}
        assert {PREFIX + metric.name for metric in METRICS} <= served_names
        assert samples["sagastream_runs_ended_total", "completed"] == samples["sagastream_ready",] == 1
        assert served.probe("/other")[0] == 404
        listed = ("list", "--status", "completed")  # which fails until the sink has made its tables
        eventually(lambda: "job" in run(folder, *listed, code=None, SAGASTREAM_WAREHOUSE=warehouse_url).stdout)
        assert served.stop() == 0
    with duckdb.connect(folder / "warehouse.duckdb") as warehouse:
        assert warehouse.sql("SELECT status FROM runs").fetchall() == [("completed",)]


def test_a_sink_that_is_refused_stops_no_other_role_and_starts_once_mended(folder):
    (folder / "go").touch()
    (file := folder / "warehouse.duckdb").write_text("not a database")
    warehouse = {"SAGASTREAM_WAREHOUSE": "duckdb:///warehouse.duckdb"}
    with pod(folder, "--role", "processor,worker,sink", **warehouse) as served:
        served.ready()
        served.wait_for("The sink has stopped.*can't be opened")
        with connect("shop", folder / ".sagastream") as client:
            assert client.start("job").result(timeout=60) == "done"
        file.unlink()
        eventually(lambda: "job" in run(folder, "list", code=None, **warehouse).stdout)
        assert served.stop() == 0


def test_two_pods_with_the_default_ports_both_start(folder):
    defaults = {"SAGASTREAM_PROBES": "", "SAGASTREAM_GATEWAY": ""}
    with pod(folder, **defaults) as first:
        first.ready()
        with pod(folder, **defaults) as second:
            second.ready()
            second.wait_for("127.0.0.1:8470 is taken")
            assert all(first.url(what) != second.url(what) for what in ("probes", "gateway"))


@pytest.mark.parametrize("setting", ["SAGASTREAM_PROBES", "SAGASTREAM_GATEWAY"])
def test_a_chosen_port_that_is_taken_stops_the_pod(folder, setting):
    with taken_port() as address, pod(folder, **{setting: address}) as served:
        assert served.process.wait(60) == 1
        assert f"can't listen on {address}" in served.log()[-1]["message"]
        assert setting in served.log()[-1]["message"]


def test_a_pod_waits_for_a_broker_that_is_down_and_says_why(folder):
    with taken_port() as address, pod(folder, SAGASTREAM_URL=f"kafka://{address}") as served:
        served.wait_for(f"will keep trying.*Kafka at {address}")
        assert served.probe("/livez") == (200, "ok\n")
        status, why = served.probe("/readyz")
        assert status == 503 and "SAGASTREAM_URL" in why
        assert "sagastream_ready 0.0" in served.probe("/metrics")[1]
        assert served.stop() == 0


def test_a_halt_exits_non_zero_with_one_line(folder, kafka, app_name):
    (folder / "app.py").write_text(APP.replace('"shop"', repr(app_name)))
    url = f"kafka://{kafka}"
    run(folder, "dead-letters", SAGASTREAM_URL=url, SAGASTREAM_PARTITIONS="2")
    with pod(folder, SAGASTREAM_URL=url, SAGASTREAM_PARTITIONS="3") as served:
        assert served.process.wait(60) == 1
        last = served.log()[-1]
    assert last["level"] == "critical" and "traceback" not in last
    assert last["message"].startswith("Halted: SAGASTREAM_PARTITIONS is 3")


def test_stuck_threads_are_counted_and_at_their_bound_the_pod_is_not_live_but_works_on(folder):
    (folder / "app.py").write_text(APP + HANGING)
    (folder / "go").touch()
    with pod(folder, "--role", "processor,worker", SAGASTREAM_THREADS="2", SAGASTREAM_MAX_STUCK_THREADS="3") as served:
        served.ready()
        with connect("shop", folder / ".sagastream") as client:
            hung = client.start_many("read", [(True,)] * 20)
            eventually(lambda: served.probe("/livez")[0] == 503)
            assert "in fetch" in served.probe("/livez")[1]
            assert [client.start("job").result(60), client.start("read", False).result(60)] == ["done", None]
            stuck = float(re.search(r"^sagastream_stuck_threads (.*)", served.probe("/metrics")[1], re.MULTILINE)[1])
            assert 3 <= stuck < 3 + 2 * 2  # the pod and its worker may each have had two running
            (folder / "answer").touch()
            eventually(lambda: all(run.info().status in ("completed", "failed") for run in hung))
        eventually(lambda: served.probe("/livez")[0] == 200)
