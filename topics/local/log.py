"""The embedded host's log: one partition in a folder, which any number of processes may open at once."""

import itertools
import threading
from collections.abc import Collection, Iterator, Sequence

from sagastream.state.store import Store
from sagastream.topics.local.access import Access
from sagastream.topics.local.folder import Folder, apps_in
from sagastream.topics.local.journal import Journal
from sagastream.topics.local.lease import LocalLease
from sagastream.topics.local.readers import LocalMember, LocalReader, StateView, as_offsets
from sagastream.topics.log import Layout, Lease, Log, Member, Offsets, Output, Reader

__all__ = ["apps_in", "open_local"]


def open_local(layout: Layout, *, processes: bool) -> Log:
    """`processes` says that this process has the app's code and will call `lease`."""
    folder = Folder(layout.settings.url, layout.app)
    access = Access(folder, layout.settings.call_timeout / 1000, processes=processes)
    try:
        return LocalLog(access)
    except BaseException:
        access.close()
        raise


class LocalLog:
    partitions = 1

    def __init__(self, access: Access) -> None:
        self._access = access
        self._appending = threading.Lock()  # appends must reach the journal in the order of their numbers
        self._numbers = itertools.count(1)
        self.identity = access.call(Journal.identity)

    def append(self, outputs: Sequence[Output]) -> None:
        if outputs:
            with self._appending:
                self._access.call(Journal.append, outputs, self._access.name, next(self._numbers))

    def ends(self, topics: Collection[str]) -> Offsets:
        return as_offsets(self._access.call(Journal.ends, list(topics)))

    def read(self, topics: Collection[str], start: Offsets | None = None, *, key: bytes | None = None) -> Reader:
        oldest = self._access.call(Journal.starts, list(topics))
        return LocalReader(self._access, {name: (start or {}).get((name, 0), oldest[name]) for name in topics}, key)

    def follow(self, topic: str, key: bytes) -> Reader:
        return LocalReader(self._access, self._access.call(Journal.ends, [topic]), key)

    def join(self, group: str, topics: Collection[str]) -> Member:
        return LocalMember(self._access, group, topics)

    def lease(self) -> Lease:
        return LocalLease(self._access)

    def stores(self) -> Iterator[Store]:
        yield StateView(self._access)

    def require_pod(self) -> None:
        self._access.require_pod()

    def close(self) -> None:
        self._access.close()
