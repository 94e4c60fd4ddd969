"""The development broker, as `make kafka` runs it."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from support.logs import until

from scripts import kafka


@pytest.fixture
def script(java, tmp_path):
    """In a process group of its own."""
    environment = {**os.environ, "KAFKA_PORT": str(kafka.free_ports(1)[0])}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, kafka.__file__]
    with subprocess.Popen(command, cwd=tmp_path, env=environment, start_new_session=True, **pipes) as process:
        yield process
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("ready", [False, True])
def test_a_signal_to_the_group_and_its_repeats_end_the_script_and_the_broker(script, ready):
    if ready:
        assert "ready" in script.stdout.readline()
    until(psutil.Process(script.pid).children)
    children = psutil.Process(script.pid).children()
    os.killpg(script.pid, signal.SIGTERM)
    for _ in range(200):  # `make` passes its own on, at a moment that nobody chooses
        script.send_signal(signal.SIGTERM)
        time.sleep(0.0001)
    assert script.communicate(timeout=3 * kafka.STOP_SECONDS)[1] == ""
    assert not any(child.is_running() for child in children)
