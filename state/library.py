"""RocksDB's library, in a form that works after a fork.

Its background threads and its list of locked folders belong to the process, from the first database on. A forked child
inherits their records but not the threads, so its flushes would wait for ever, and it couldn't open a
folder that its parent has let go.
"""

import importlib.util
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import rocksdict

from sagastream.schemas.errors import Halted

_used: dict[int, Any] = {}  # by process id


def library(folder: Path) -> Any:
    """`rocksdict`, or a fresh copy if an ancestor of this process has used it. `folder` is one that we can write to."""
    if os.getpid() not in _used:
        _used.setdefault(os.getpid(), _load_again(folder) if _used.keys() - {os.getpid()} else rocksdict)
    return _used[os.getpid()]


def _load_again(folder: Path) -> Any:
    """The system loads each file only once, so this takes a copy of the file."""
    extension = importlib.import_module("rocksdict.rocksdict")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(suffix=".so", dir=folder) as copy:
            shutil.copyfile(str(extension.__file__), copy.name)
            spec = importlib.util.spec_from_file_location(extension.__name__, copy.name)
            assert spec is not None and spec.loader is not None
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
    except (OSError, ImportError) as error:  # such as a full disk, or one that is mounted `noexec`
        raise Halted(
            f"this process was forked from one that had used RocksDB, and can't load a copy of its own in {folder}: "
            f"{error}. Connect only after the fork, or start the process with `spawn`"
        ) from error
    return module
