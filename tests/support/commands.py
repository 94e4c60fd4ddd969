"""Runs the command line: in this process where that is enough, and as real pods where it isn't."""

import contextlib
import gc
import json
import logging
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import threading
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.hosts import eventually

from sagastream.cli import main

SAGASTREAM = (sys.executable, "-m", "sagastream")
FREE_PORTS = {"SAGASTREAM_PROBES": "127.0.0.1:0", "SAGASTREAM_GATEWAY": "127.0.0.1:0"}


class Cli:
    def __call__(self, *arguments, code=0, input=None):
        result = CliRunner().invoke(main, arguments, input=input, prog_name="sagastream", catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def mistake(self, *arguments, code=1):
        """The one line that it prints."""
        result = self(*arguments, code=code)
        assert not result.stdout
        (line,) = result.stderr.splitlines()
        return line


@contextlib.contextmanager
def alone_in_the_log():
    """A command takes over the root logger, and would print whatever earlier tests' threads and garbage still log."""
    others, keeps = set(threading.enumerate()) - {threading.current_thread()}, logging.Logger.filter
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logging.Logger, "filter", lambda *it: threading.current_thread() not in others and keeps(*it))
        gc.freeze()
        try:
            yield
        finally:
            gc.unfreeze()


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """In an empty folder. A command owns its process, so what it sets up is undone afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # tests edit an app twice within a second
    monkeypatch.setattr(logging.root, "handlers", [])
    level = logging.root.level
    with alone_in_the_log():
        yield Cli()
    logging.root.setLevel(level)
    logging.captureWarnings(False)
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def environment(**settings):
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    return {**os.environ, "PATH": path, "PYTHONDONTWRITEBYTECODE": "1", **settings}


def run(folder, *arguments, code=0, **settings):
    done = subprocess.run(
        [*SAGASTREAM, *arguments], cwd=folder, env=environment(**settings), capture_output=True, text=True, timeout=120
    )
    assert code in (None, done.returncode), done.stdout + done.stderr
    return done


def get(url, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        response = opener.open(urllib.request.Request(url, headers=headers), timeout=30)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode()


class Pod:
    def __init__(self, process, log):
        self.process = process
        self._log = log

    def log(self):
        """Every line must be JSON."""
        with open(self._log.name) as file:
            return [json.loads(line) for line in file if line.endswith("\n")]

    def wait_for(self, pattern):
        def logged():
            exited = self.process.poll() is not None
            found = next(filter(None, (re.search(pattern, entry["message"]) for entry in self.log())), None)
            assert found or not exited, self.log()
            return found

        return eventually(logged)

    def url(self, what):
        return self.wait_for(rf"listening for the {what} on (\S+)")[1]

    def probe(self, path):
        return get(self.url("probes") + path)

    def ready(self):
        self.wait_for("serving app")
        eventually(lambda: self.probe("/readyz")[0] == 200)
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)


@contextlib.contextmanager
def pod(folder, *arguments, program=(*SAGASTREAM, "serve"), **settings):
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            [*program, *arguments], cwd=folder, env=environment(**FREE_PORTS | settings), stderr=log
        )
        try:
            yield Pod(process, log)
        except BaseException:  # which includes pytest's own failures and timeouts
            print(f"The log of pod {process.pid}:", Path(log.name).read_text(), sep="\n", file=sys.stderr)
            raise
        finally:
            process.kill()
            process.wait()
