"""Installs each peer on first use, in a folder of its own under the user's cache folder."""

import os
import platform
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.processes import Failed, run

_PACKAGES = {
    "restate": ["restate-sdk==1.5.5", "granian==3.0.0", "uvloop", "aiohttp"],
    "dbos": ["dbos==3.9.0"],
    "temporal": ["temporalio==1.38.0"],
    "quix": ["quixstreams==3.28.1"],
}
_RESTATE_SERVER = "1.8.1"


class NotInstalled(Exception):
    pass


def _home(peer: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sagastream", "peers", peer)


def _once(receipt: Path, wanted: str, install: Callable[[], object]) -> None:
    if receipt.exists() and receipt.read_text() == wanted:
        return
    print(f"installing {wanted} in {receipt.parent}", file=sys.stderr)
    try:
        install()
    except (Failed, FileNotFoundError) as error:
        raise NotInstalled(f"{wanted} can't be installed: {error}") from None
    receipt.write_text(wanted)


def python(peer: str) -> Path:
    home = _home(peer)

    def install() -> None:
        run([sys.executable, "-m", "venv", home])
        run([home / "bin/python", "-m", "pip", "install", "--quiet", *_PACKAGES[peer]])

    _once(home / "packages.installed", " ".join(_PACKAGES[peer]), install)
    return home / "bin/python"


def restate_server() -> Path:
    home = _home("restate")
    machine = "x64" if platform.machine() == "x86_64" else "arm64"
    package = f"@restatedev/restate-server-{sys.platform}-{machine}"
    pinned = f"{package}@{_RESTATE_SERVER}"
    command = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", home, pinned]
    _once(home / "server.installed", pinned, lambda: run(command))
    return home / "node_modules" / package / "bin/restate-server"


def temporal_server() -> Path:
    """Temporal's CLI: the one on PATH, else conda-forge's."""
    if found := shutil.which("temporal"):
        return Path(found)
    home = _home("temporal")
    command = ["micromamba", "create", "-q", "-y", "-p", home / "server", "-c", "conda-forge", "temporalio-cli"]
    _once(home / "server.installed", "temporalio-cli", lambda: run(command))
    return home / "server/bin/temporal"
