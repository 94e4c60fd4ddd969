import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.timeout(1200)
def test_nothing_is_lost_doubled_or_left_applied_in_silence_under_faults(java):
    rounds = ["--rounds", "add+drain", "timers", "kill+pause", "deploy", "takeover"]
    command = [sys.executable, Path(__file__).with_name("run.py"), *rounds, "--transfers=5000", "--seed=662607"]
    with subprocess.Popen(command) as chaos:
        try:
            assert chaos.wait() == 0
        finally:
            chaos.terminate()  # it then ends its own pods and brokers
