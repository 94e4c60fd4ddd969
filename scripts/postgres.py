"""A throwaway PostgreSQL on 127.0.0.1, for tests and benchmarks: `with Postgres() as server: server.database()`."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, Self

import psycopg

_START_SECONDS = 120


def find_binaries() -> Path | None:
    """The folder with `initdb` and `postgres`: on PATH, else the newest in Debian's place for them."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = shutil.which("initdb") or (debian[-1] if debian else None)
    return Path(initdb).resolve().parent if initdb else None


class Postgres:
    """`settings` are the server's own, such as `fsync="off"`."""

    def __init__(self, **settings: str) -> None:
        binaries = find_binaries()
        if binaries is None:
            raise FileNotFoundError("PostgreSQL's initdb is neither on PATH nor under /usr/lib/postgresql")
        self._binaries = binaries
        self._password = secrets.token_hex(16)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": "", **settings}
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        # Not under pytest's folder, which only its owner may enter.
        self._folder = Path(tempfile.mkdtemp(prefix="sagastream-postgres-"))
        self._spawn: dict[str, Any] = {"cwd": self._folder}
        try:
            self._initialise()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self._folder)

    def _initialise(self) -> None:
        password = self._folder / "password"
        password.write_text(self._password)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self._spawn |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self._folder, password):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        locale = "C.UTF-8" if os.uname().sysname == "Linux" else "en_US.UTF-8"
        options = ["-U", "postgres", "-A", "scram-sha-256", "--pwfile", "password", "-E", "UTF8", "--locale", locale]
        done = subprocess.run(
            [self._binaries / "initdb", "-D", "data", "--no-sync", *options], capture_output=True, **self._spawn
        )
        if done.returncode:
            raise RuntimeError(f"initdb failed: {done.stderr.decode()}")

    def start(self) -> None:
        log = self._folder / "log"
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        with log.open("ab") as output:
            command = [str(self._binaries / "postgres"), "-D", "data", *settings]
            self._process = subprocess.Popen(command, stdout=output, stderr=output, **self._spawn)
        deadline = time.monotonic() + _START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                psycopg.connect(self.url()).close()
                return
            except psycopg.OperationalError:
                time.sleep(0.05)
        raise RuntimeError(f"PostgreSQL didn't start: {log.read_text()}")

    def stop(self) -> None:
        """Cuts its clients off and keeps its data, so `start` can bring it back."""
        if self._process:
            self._process.send_signal(signal.SIGINT)
            self._process.wait()
            self._process = None

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://postgres:{self._password}@127.0.0.1:{self.port}/{database}"

    def database(self) -> str:
        """The URL of a new, empty database."""
        name = f"db_{secrets.token_hex(6)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)
