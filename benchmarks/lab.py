"""What measurements share: the scale of their loads, scratch space, and servers that last for the whole run."""

import contextlib
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


class Lab(contextlib.ExitStack):
    """`kafka` is a broker to use instead of starting one. `profiler` is a command to run beside each pod."""

    def __init__(self, scale: float = 1.0, kafka: str | None = None, profiler: str | None = None) -> None:
        super().__init__()
        self.scale = scale
        self.kafka = kafka
        self.profiler = profiler
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="sagastream-bench-")))
        self._shared: dict[object, Any] = {}

    def size(self, full: int, least: int = 10) -> int:
        return max(round(full * self.scale), least)

    def shared(self, opener: Callable[["Lab"], contextlib.AbstractContextManager[T]]) -> T:
        """Opened on first use, and closed with the lab."""
        if opener not in self._shared:
            self._shared[opener] = self.enter_context(opener(self))
        opened: T = self._shared[opener]
        return opened

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """A new folder. Its name is unique, so it also serves as an app's name."""
        folder = self._folder / f"bench-{secrets.token_hex(4)}"
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder)
