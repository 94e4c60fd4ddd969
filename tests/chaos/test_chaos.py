import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.timeout(600)
def test_no_money_is_lost_or_doubled_under_one_fault_of_each_kind(java):
    command = [sys.executable, Path(__file__).with_name("run.py"), "--faults=6", "--transfers=5000", "--seed=1"]
    with subprocess.Popen(command) as chaos:
        try:
            assert chaos.wait() == 0
        finally:
            chaos.terminate()  # it then ends its own pods and brokers
