"""The programs that the harness starts: servers that it watches, and loads that it waits for."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

import psutil

ROOT = Path(__file__).parent.parent
HOST = "127.0.0.1"
PATIENCE_SECONDS = 120  # without progress
_LOAD_SECONDS = 600
_STOP_SECONDS = 30
_QUIET_PERCENT = 15

Command = Sequence[object]


class Failed(Exception):
    pass


def _environment(given: Mapping[str, str] | None) -> dict[str, str]:
    """Without the caller's own SAGASTREAM_* variables, so that every setting has its default."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SAGASTREAM_")}
    return {**inherited, "PYTHONPATH": str(ROOT), **(given or {})}


def run(command: Command, env: Mapping[str, str] | None = None) -> str:
    words = list(map(str, command))
    done = subprocess.run(words, env=_environment(env), capture_output=True, text=True, timeout=_LOAD_SECONDS)
    if done.returncode:
        raise Failed(f"{' '.join(words)} exited with {done.returncode}:\n{(done.stdout + done.stderr)[-2000:]}")
    return done.stdout


def figures_of(command: Command, env: Mapping[str, str] | None = None) -> dict[str, float]:
    """Runs a load, whose last line is its figures."""
    figures: dict[str, float] = json.loads(run(command, env).splitlines()[-1])
    return figures


def cpu_seconds(pid: int) -> float:
    """With that of its running children."""
    parent = psutil.Process(pid)
    return sum(times.user + times.system for times in (each.cpu_times() for each in (parent, *parent.children())))


def await_quiet(seconds: float) -> None:
    """Returns once the machine is nearly idle, or after `seconds`."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and psutil.cpu_percent(0.2) > _QUIET_PERCENT:
        pass


class Server:
    """Runs for the length of a `with` block, with its output in `log`."""

    def __init__(
        self, command: Command, log: Path, env: Mapping[str, str] | None = None, stop: int = signal.SIGTERM
    ) -> None:
        self._log = log
        self._stop = stop
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                list(map(str, command)),
                env=_environment(env),
                cwd=ROOT,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
            )
        self.pid = self._process.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception) and (output := self.output()):
            error.add_note(f"{self._log.name} ends with:\n{output[-2000:]}")
        self._process.send_signal(self._stop)
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def check(self) -> None:
        if self._process.poll() is not None:
            raise Failed(f"{self._log.stem} exited with {self._process.returncode}")

    def resident_megabytes(self) -> float:
        return psutil.Process(self.pid).memory_info().rss / 1e6

    def wait_until(self, what: str, ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise Failed(f"waited {PATIENCE_SECONDS} s for {what}")
            time.sleep(0.02)

    def wait_for_port(self, port: int) -> None:
        def listening() -> bool:
            with contextlib.closing(socket.socket()) as probe:
                return probe.connect_ex((HOST, port)) == 0

        self.wait_until(f"port {port}", listening)
