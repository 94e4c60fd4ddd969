"""An app's folder on the embedded host: where it is, its format, its locks and its socket's address."""

import contextlib
import fcntl
import io
import os
import re
import socket
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from sagastream.schemas.errors import Halted, Unavailable, UsageError

FORMAT = 2  # of the files, and of what is said over the socket
_EARLIER_FORMATS = [str(number) for number in range(1, FORMAT)]
_PREFIX = "embedded-"
_SOCKET = "socket"
_ADDRESS_BYTES = 100  # a socket's address holds 104 on macOS and 108 on Linux

_Descriptor = TypeVar("_Descriptor", socket.socket, io.FileIO)
_descriptors: weakref.WeakSet[socket.socket | io.FileIO] = weakref.WeakSet()


def uninherited(descriptor: _Descriptor) -> _Descriptor:
    """Has forked children close it. One that outlived us would otherwise keep the folder locked and unanswered."""
    _descriptors.add(descriptor)
    return descriptor


def _close_inherited() -> None:
    for descriptor in list(_descriptors):
        descriptor.close()


os.register_at_fork(after_in_child=_close_inherited)


def _root(url: str | os.PathLike[str]) -> Path:
    # Only the scheme is quoted, since the rest of a URL may hold a password.
    if scheme := re.match(r"([A-Za-z][\w+.-]*):/", os.fspath(url)):
        raise UsageError(f"unknown URL scheme '{scheme[1]}': give kafka://host:9092, or the path of a folder")
    return Path(url).expanduser().absolute()


def apps_in(folder: str | os.PathLike[str]) -> list[str]:
    """The names of the apps that keep their data in this folder."""
    return sorted(file.parent.name.removeprefix(_PREFIX) for file in _root(folder).glob(f"{_PREFIX}*/format"))


class Folder:
    def __init__(self, url: str, app: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9._-]+", app):
            raise UsageError(f"an app's name takes only letters, digits, '.', '_' and '-': got {app!r:.80}")
        self.path = _root(url) / f"{_PREFIX}{app}"
        self.database = self.path / "rocksdb"
        self.socket = self.path / _SOCKET
        self._format = self.path / "format"
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self._needs_marking():
                self._mark()
            self.check_format()
            self.holder_lock = FileLock(self.path / "holder.lock")  # whose process has the database open
            self.pod_lock = FileLock(self.path / "pod.lock")  # whose process runs the pod, and so gets the other lock
        except OSError as error:
            raise Unavailable(f"can't keep data in {self.path}: {error.strerror}; check SAGASTREAM_URL") from error

    def _found_format(self) -> str:
        return self._format.read_text(errors="replace").strip()

    def _needs_marking(self) -> bool:
        return not self._format.exists() or self._found_format() in _EARLIER_FORMATS

    def _mark(self) -> None:
        """Before anything is written, since an earlier release can't read our records and looks only at this file."""
        self.database.mkdir(exist_ok=True)
        with _opened(self.path) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if self._needs_marking():
                with (self.path / "format.new").open("w") as draft:
                    print(FORMAT, file=draft, flush=True)
                    os.fsync(draft.fileno())
                os.replace(draft.name, self._format)
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing wouldn't, if a child was forked meanwhile
        for folder in (self.path, self.path.parent):
            with _opened(folder) as descriptor:
                os.fsync(descriptor)

    def check_format(self) -> None:
        found = self._found_format()
        if found != str(FORMAT):
            raise Halted(f"{self.path} has format {found:.20} and this release reads {FORMAT}: upgrade sagastream")

    @contextlib.contextmanager
    def address(self) -> Iterator[str]:
        """A path to the socket that fits a socket address, however long the folder's own path is."""
        if len(os.fsencode(self.socket)) <= _ADDRESS_BYTES:
            yield str(self.socket)
        elif os.path.isdir("/proc/self/fd"):
            with _opened(self.path) as descriptor:
                yield f"/proc/self/fd/{descriptor}/{_SOCKET}"
        else:
            with tempfile.TemporaryDirectory() as short:
                os.symlink(self.path, f"{short}/app")
                yield f"{short}/app/{_SOCKET}"

    def close(self) -> None:
        self.holder_lock.close()
        self.pod_lock.close()


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class FileLock:
    """Excludes other processes and other instances in this one. The kernel frees it when its process dies."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = uninherited(io.FileIO(path, "a"))
        self.held = False

    def acquire(self) -> bool:
        """Doesn't wait."""
        self.held = self.held or _lock(self._file, fcntl.LOCK_EX)
        return self.held

    def release(self) -> None:
        if self.held:
            self.held = False
            fcntl.flock(self._file, fcntl.LOCK_UN)

    def taken(self) -> bool:
        """Whether anyone holds it."""
        with uninherited(io.FileIO(self._path, "a+")) as probe:
            return not _lock(probe, fcntl.LOCK_SH)

    def close(self) -> None:
        self.release()
        self._file.close()


def _lock(file: io.FileIO, mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
