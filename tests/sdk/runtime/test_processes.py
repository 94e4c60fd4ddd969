"""Real pods of several processes."""

import contextlib
import os
import re
import signal
import socket
from urllib.parse import urlsplit

import psutil
import pytest
from support.commands import SAGASTREAM, cli, eventually, get, pod, run  # noqa: F401

from sagastream import connect

APP = """
import asyncio
import logging
import os
from pathlib import Path

from sagastream import App, Context

app = App(os.environ["APP_NAME"])


@app.lifespan
def resources():
    if Path("down").exists():
        raise ConnectionError("the database is down")
    yield


@app.action
async def work(number: int) -> int:
    logging.getLogger("shop").info("working on %d", number)
    while Path("wait").exists():
        await asyncio.sleep(0.02)
    logging.getLogger("shop").info("finished %d", number)
    return os.getpid()


@app.workflow
async def job(ctx: Context, number: int) -> int:
    return await ctx.action(work, number)
"""
PARTITIONS = 2


@pytest.fixture
def serving(tmp_path, app_name):
    """Each pod leads a process group, as in a shell."""
    (tmp_path / "app.py").write_text(APP)

    def start(address, *arguments, **settings):
        fixed = {"APP_NAME": app_name, "SAGASTREAM_URL": f"kafka://{address}", "SAGASTREAM_PARTITIONS": str(PARTITIONS)}
        return pod(tmp_path, *arguments, program=("setsid", *SAGASTREAM, "serve"), **fixed | settings)

    return start


@pytest.fixture
def gateways(serving):
    """Starts two processes that need no broker, and has none."""
    with socket.socket() as holder, contextlib.ExitStack() as pods:
        holder.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{holder.getsockname()[1]}"

        def start(**settings):
            served = pods.enter_context(serving(address, "--role", "gateway", "--processes", "2", **settings))
            eventually(lambda: set(numbers(served, "will keep trying")) == {1, 2})
            return served

        yield start


def numbers(served, text):
    return [entry.get("process") for entry in served.log() if text in entry["message"]]


def pids(served):
    """The latest of each number."""
    found = (re.fullmatch(r"started process (\d+) with pid (\d+)", entry["message"]) for entry in served.log())
    return {int(each[1]): int(each[2]) for each in found if each}


def metric(served, name):
    return float(re.search(rf"^sagastream_{name} (\S+)$", served.probe("/metrics")[1], re.MULTILINE)[1])


def has_ended(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def refuses(url):
    with socket.socket() as caller:
        return caller.connect_ex(("127.0.0.1", urlsplit(url).port)) != 0


def test_on_kafka_processes_share_the_work_are_replaced_and_drain(serving, kafka, app_name, tmp_path):
    completed = 'runs_ended_total{status="completed"}'
    with (
        serving(kafka, "--processes", "3", SAGASTREAM_WAREHOUSE="duckdb:///warehouse.duckdb") as served,
        connect(app_name, f"kafka://{kafka}") as client,
    ):
        served.wait_for("give work to only 2 of 3 processes")
        served.ready()
        first, done = pids(served), []

        def both_have_worked():
            done.append(client.start("job", args={"number": len(done)}).result(timeout=60))
            return set(done) == set(first.values())

        eventually(both_have_worked)
        eventually(lambda: metric(served, completed) == len(done))
        assert numbers(served, "sink") == [1]
        assert {path.name for path in (tmp_path / ".sagastream" / app_name).iterdir() if path.is_dir()} == {"0", "1"}
        eventually(lambda: get(served.url("gateway") + "/api/run-counts") == (200, f'{{"completed":{len(done)}}}'))

        # Its first replacement fails too, which is no reason to stop a pod that has worked.
        (tmp_path / "down").touch()
        os.kill(first[2], signal.SIGKILL)
        served.wait_for(r"process 2 was ended by signal 9 .* replaced in 0.5 s")
        served.wait_for("process 2 exited with 1, and is replaced in 1 s")
        status, why = served.probe("/readyz")
        assert status == 503 and "process 2: " in why
        assert served.probe("/livez") == (200, "ok\n")
        assert metric(served, completed) == len(done)
        (tmp_path / "down").unlink()
        served.ready()
        assert pids(served)[1] == first[1] and metric(served, "processes") == 2
        assert metric(served, completed) == len(done) and metric(served, "processes_replaced_total") >= 2

        (tmp_path / "wait").touch()
        client.start("job", args={"number": 1_000})
        served.wait_for("working on 1000")
        os.killpg(served.process.pid, signal.SIGINT)
        eventually(lambda: served.probe("/readyz") == (503, "draining\n") and refuses(served.url("gateway")))
        assert served.probe("/livez")[0] == 200
        (tmp_path / "wait").unlink()
        assert served.process.wait(60) == 0
        assert all(map(has_ended, pids(served).values()))
        assert (served.log()[-1]["message"], served.log()[-1]["process"]) == ("stopped", 0)
        assert len(numbers(served, "working on 1000")) == len(numbers(served, "finished 1000")) == 1


def test_on_kafka_a_failure_at_the_first_start_stops_the_pod(serving, kafka, tmp_path):
    (tmp_path / "down").touch()
    with serving(kafka, "--role", "worker", SAGASTREAM_PROCESSES="2") as served:
        assert served.process.wait(120) == 1
        (critical,) = [entry for entry in served.log() if entry["level"] == "critical"]
        assert critical == served.log()[-1] and critical["message"] == "ConnectionError: the database is down"
        assert all(map(has_ended, pids(served).values()))


def test_on_kafka_a_lasting_refusal_stops_a_pod_that_has_worked(serving, kafka, tmp_path):
    with serving(kafka, "--role", "gateway", "--processes", "2") as served:
        served.ready()
        (tmp_path / "app.py").write_text("")
        os.kill(pids(served)[1], signal.SIGTERM)
        served.wait_for("process 1 exited with 0, and is replaced")
        assert served.process.wait(120) == 1
        assert re.match(r"UsageError: .*app.py has no App", served.log()[-1]["message"])
        assert all(map(has_ended, pids(served).values()))


def test_a_frozen_process_fails_the_probes_and_none_outlives_the_parent(gateways):
    served = gateways(SAGASTREAM_TRANSACTION_TIMEOUT="1s", SAGASTREAM_CALL_TIMEOUT="1s")
    eventually(lambda: re.match("process 1: .*SAGASTREAM_URL.*; process 2: ", served.probe("/readyz")[1]))
    os.kill(pids(served)[2], signal.SIGSTOP)
    eventually(lambda: served.probe("/livez")[1].startswith("process 2: has not answered"))
    eventually(lambda: "process 2: has not answered" in served.probe("/readyz")[1])
    assert metric(served, "ready") == 0
    served.process.kill()
    eventually(lambda: all(map(has_ended, pids(served).values())) and refuses(served.url("gateway")))


def test_sigterm_to_the_group_stops_the_pod_and_replaces_nothing(gateways):
    served = gateways()
    os.killpg(served.process.pid, signal.SIGTERM)
    assert served.process.wait(60) == 0
    assert numbers(served, "started process") == [0, 0] and all(map(has_ended, pids(served).values()))


def test_a_crash_in_native_code_leaves_a_trace(tmp_path):
    (tmp_path / "app.py").write_text(
        "import ctypes, resource\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))\nctypes.string_at(0)"
    )
    crashed = run(tmp_path, "serve", code=-signal.SIGSEGV, PYTHONFAULTHANDLER="")
    assert "Segmentation fault" in crashed.stderr and 'app.py", line 3' in crashed.stderr


@pytest.mark.parametrize("count", ["0", "-1", "1.5", "many"])
def test_a_mistyped_count_is_refused(cli, count, monkeypatch):  # noqa: F811
    assert "--processes" in cli.mistake("serve", "--processes", count, code=2)
    monkeypatch.setenv("SAGASTREAM_PROCESSES", count)
    assert "SAGASTREAM_PROCESSES" in cli.mistake("serve")
