"""A throwaway PgBouncer on 127.0.0.1, in front of one database of the tests' PostgreSQL."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict
from support.warehouses import eventually


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def pgbouncer(url, **settings):
    """Gives the URL of the pool `shop`. The pool `gone` leads to a database that doesn't exist."""
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if not program:
        pytest.skip("needs pgbouncer")
    server = conninfo_to_dict(url)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="sagastream-pgbouncer-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": port,
            "unix_socket_dir": "",
            "auth_type": "scram-sha-256",
            "auth_file": folder / "users",
            "pool_mode": "transaction",
            **settings,
        }
        place = f"host=127.0.0.1 port={server['port']}"
        lines = ["[databases]", f"shop = {place} dbname={server['dbname']}", f"gone = {place}", "[pgbouncer]"]
        (folder / "ini").write_text("\n".join([*lines, *(f"{key} = {value}" for key, value in settings.items())]))
        (folder / "users").write_text(f'"{server["user"]}" "{server["password"]}"\n')
        user = ["--user", "nobody"] if os.geteuid() == 0 else []  # it refuses to run as root
        with subprocess.Popen([program, "--quiet", *user, folder / "ini"]) as process:
            try:
                eventually(lambda: _listens(port), True)
                yield f"postgresql://{server['user']}:{server['password']}@127.0.0.1:{port}/shop"
            finally:
                process.kill()
