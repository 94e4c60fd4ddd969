import os
import shutil
import time
import uuid
from pathlib import Path

import pytest
from support.commands import eventually, pod

import sagastream
from scripts.kafka import Cluster

HERE = Path(__file__).parent


@pytest.fixture
def broker(tmp_path):
    if address := os.environ.get("SAGASTREAM_TEST_KAFKA"):
        yield address
    elif shutil.which("java"):
        with Cluster(tmp_path / "kafka") as cluster:
            yield cluster.address
    else:
        pytest.skip("needs Java 17 to run Kafka, or a broker's host:port in SAGASTREAM_TEST_KAFKA")


@pytest.fixture
def name(tmp_path):
    """Of a copy of the app, with one window so long that the test can't straddle two."""
    name = f"monitor-{uuid.uuid4().hex[:12]}"
    code = (HERE / "app.py").read_text().replace('App("monitor")', f'App("{name}")')
    (tmp_path / "app.py").write_text(code.replace("WINDOW_SECONDS = 60", "WINDOW_SECONDS = 10**9"))
    return name


def test_a_window_with_too_many_failures_starts_one_alert_even_across_a_restart(broker, name, tmp_path):
    window = int(time.time()) // 10**9 * 10**9
    alert = f"failure-rate-{window}"
    settings = {"SAGASTREAM_URL": f"kafka://{broker}", "SAGASTREAM_PARTITIONS": "2"}

    def wait_for(what, check):
        try:
            eventually(check)
        except AssertionError as error:
            pytest.fail(f"waiting for {what}, with {counted()} counted: {error}")

    def pay(*amounts):
        for run in client.start_many("pay", [(amount,) for amount in amounts]):
            wait_for("a payment to end", lambda run=run: run.info().status in ("completed", "failed"))

    def counted():
        """The table's changelog has three records for each ending."""
        return sum(client.session.log.ends(["agents-counts-changelog"]).values()) // 3

    def alerts():
        return [run.run_id for run in client.runs(workflow="raise_alert")]

    with sagastream.connect(name, settings["SAGASTREAM_URL"]) as client:
        with pod(tmp_path, **settings) as first:
            first.ready()
            pay(10, 10, 500, 500)
            wait_for("the first pod to count 4 endings", lambda: counted() == 4)
            assert alerts() == []
            assert first.stop() == 0
            assert not [entry for entry in first.log() if entry["level"] in ("error", "critical")]
        with pod(tmp_path, **settings) as second:
            second.ready()
            pay(500, 500, 500)  # too few, but for the counts from before
            wait_for("the second pod to count 3 more", lambda: counted() == 7)
            assert str(window) in client.run(alert).result(timeout=90)
            assert alerts() == [alert]
            assert second.stop() == 0
    assert (tmp_path / ".sagastream" / f"@{name}.agents").is_dir()


def test_the_embedded_host_says_that_agents_need_kafka_and_runs_the_rest(name, tmp_path):
    with pod(tmp_path) as embedded:
        embedded.ready().wait_for("Faust agents need Kafka")
        with sagastream.connect(name, tmp_path / ".sagastream") as client:
            assert client.start("pay", 10).result(timeout=90) is None
        assert embedded.stop() == 0
