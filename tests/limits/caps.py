"""Runs a test in a process of its own with little memory and CPU time, and measures growth by counting work."""

import cProfile
import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from sagastream.schemas.errors import Refusal

MEMORY_BYTES = 1 << 30
CPU_SECONDS = 120

_PROGRAM = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, ({memory}, {memory}))
resource.setrlimit(resource.RLIMIT_CPU, ({seconds}, {seconds}))
from support.rig import no_errors_logged
from limits.{module} import {name}
with no_errors_logged():
    {name}.__wrapped__(**{arguments!r})
"""


def capped(test):
    """The caps only catch a runaway. Parameters must be literals."""

    @functools.wraps(test)
    def in_subprocess(**arguments):
        module, name = Path(test.__code__.co_filename).stem, test.__name__
        program = _PROGRAM.format(
            memory=MEMORY_BYTES, seconds=CPU_SECONDS, module=module, name=name, arguments=arguments
        )
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
        done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3_000:]

    return in_subprocess


def work(scenario, size):
    """Function calls, store reads among them, and bytes committed. The scenario gives its `Rig`."""
    with cProfile.Profile() as profile:
        rig = scenario(size)
    return sum(entry.callcount for entry in profile.getstats()), rig.lease.written


def assert_linear(scenario, size=60):
    scenario(2)  # first uses compile schemas
    small, large = work(scenario, size), work(scenario, 10 * size)
    assert all(more <= 12 * less for less, more in zip(small, large, strict=True)), f"{small} grew to {large}"


def assert_names(text, setting, actual, limit):
    assert f": {actual} is over the limit of {limit} (SAGASTREAM_{setting})" in str(text), text


def refusal_of(rig, request):
    with pytest.raises(Refusal) as raised:
        rig.ask(request)
    return raised.value
