"""The log, as pods, workers, listeners, sinks and clients see it on every host.

Readers only ever see committed records. Offsets rise, but may have gaps.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from sagastream.schemas.settings import Settings
from sagastream.schemas.tables import Table
from sagastream.state.store import Changes, Store

Headers = list[tuple[str, bytes]]
Place = tuple[str, int]  # topic, partition
Offsets = dict[Place, int]  # the next offset to read

BY_KEY = -1
# Topic, partition or BY_KEY, key, value, headers. A plain tuple, since a turn makes thousands.
Output = tuple[str, int, bytes | None, bytes | None, Headers | None]


class Record(Struct, gc=False):
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: Headers | None = None


class Layout(NamedTuple):
    """What a host must know of an app to give it a log. A client without the app's code knows only the name."""

    app: str
    settings: Settings
    queues: Collection[str] = ()
    tables: Collection[Table] = ()


class Aborted(Exception):
    """A commit didn't happen, or may not have. The next poll reports every partition as lost."""


class Poll(NamedTuple):
    """Take these in order. A partition can be both lost and gained, and `records` are all from owned partitions."""

    lost: Collection[int]
    gained: Mapping[int, Store]  # restored and ready
    records: Sequence[Record]
    # With `gained`: the names of the pods in the group, this one included, as seen after that assignment. Whenever one
    # of them leaves or dies, every partition is lost and gained again.
    members: Collection[str] = ()


class Lease(Protocol):
    """A pod's share of the partitions: their input, their stores, and the right to commit to them.

    One thread drives it: `poll`, then `commit` if there is anything to commit, and again. Only `wake` and `lag`
    may be called from others. Any method may raise `Halted`.
    """

    @property
    def name(self) -> str:
        """This pod's id, as other pods find it in `Poll.members`. No other lease ever has it."""

    def poll(self, timeout: float, limit: int, *, alert: bool) -> Poll:
        """Up to about `limit` records of the input topics (fewer if they are large), waiting up to `timeout` seconds.

        It also advances restores, a little at a time. `alert` says that a `wake` is likely and must be heard at once.
        """

    def wake(self) -> None:
        """Makes a waiting `poll`, or else the next, return."""

    def caught_up(self, partition: int) -> bool:
        """Whether `poll` has handed out all that was in the partition's input when it was gained."""

    def horizon(self, partition: int, now: int) -> int:
        """A time, at most `now`, before which all input for the partition has been handed out by `poll`.

        That includes what was appended to other partitions, and has had to be forwarded. The pod asks only while a
        deadline is due, and again every few milliseconds until the answer has passed it.
        """

    def holdup(self, partition: int) -> Place | None:
        """The unread input that keeps the partition's horizon back, if the host knows of any."""

    def expects(self, partition: int) -> bool:
        """Whether a partition that isn't ready may soon be: it is being restored, or a rebalance is under way."""

    def begin(self, partition: int) -> bool:
        """Offers the host a head start on the next commit. If it takes that, `commit` must follow without a wait."""

    def commit(self, outputs: Sequence[Output], changes: Mapping[int, Changes]) -> None:
        """Commits outputs, changes and the offsets of all polled records together, then writes the stores.

        `changes` has an entry, perhaps empty, for each partition that did anything. Raises `Aborted`.
        """

    def lag(self) -> "Lag": ...

    def hand_over(self) -> None:
        """Gives every partition to the other pods for good, and stays among their `members` until `close`.

        What isn't committed is dropped, and the next `poll` reports the loss. Go on polling, since the group waits for
        each member. Outputs can still be committed. A host that has only one pod does nothing.
        """

    def close(self) -> None: ...


class Lag(NamedTuple):
    input: int  # records not yet polled
    restore: int  # changelog records not yet restored
    ready: bool  # in the group, with nothing left to restore


class Reader(Protocol):
    """Reads topics from positions that the caller keeps. One thread drives it."""

    def read(self, timeout: float, limit: int) -> list[Record]:
        """Returns as soon as there is a record, or after `timeout` seconds."""

    def positions(self) -> Offsets:
        """For every partition, the offset below which everything has been returned, past any gaps."""

    def close(self) -> None: ...


class Share(NamedTuple):
    """What a group's member has been given since it last asked. Take these in order."""

    lost: Collection[Place]
    # For each new place: records below this offset may have been handed to an earlier member that didn't finish them.
    gained: Offsets
    records: Sequence[Record]
    # For a new place: from this offset on, the earlier members each got through `Member.before_loss`.
    orderly: Mapping[Place, int] = {}
    members: Collection[str] = ()  # as in `Poll`


class Member(Protocol):
    """One of a group that shares topics and keeps its offsets in the log. One thread drives it, but for `wake`."""

    name: str  # as in `Share.members`
    # Where members can take over from each other, this is called before any gets a place that this one had. It says
    # whether it has dealt with all that was started.
    before_loss: Callable[[], bool] | None

    def hand_over(self) -> None:
        """As `Lease.hand_over`."""

    def poll(self, timeout: float, limit: int, *, alert: bool = False) -> Share:
        """As `Lease.poll`. With a `limit` of 0 it takes no records, and only stays in the group."""

    def wake(self) -> None: ...

    def commit(self, offsets: Offsets) -> None:
        """Records progress, without waiting. Offsets of lost places are dropped."""

    def close(self, offsets: Offsets, *, clean: bool, failed: bool = False) -> None:
        """Commits and leaves. `clean` promises that no record from `offsets` on was started. `failed` is as a crash."""


class Log(Protocol):
    """One app's topics. Safe to share between threads. Methods raise `Unavailable` when they can't reach it."""

    @property
    def partitions(self) -> int: ...

    @property
    def identity(self) -> str:
        """Differs between clusters, folders and re-created apps, so that offsets kept elsewhere can be checked."""

    def append(self, outputs: Sequence[Output]) -> None:
        """Durable when it returns, and in order within a partition. Not atomic."""

    def ends(self, topics: Collection[str]) -> Offsets:
        """For each partition, an offset past everything that was committed before this call."""

    def read(self, topics: Collection[str], start: Offsets | None = None, *, key: bytes | None = None) -> Reader:
        """From `start`, and from the oldest record kept for a partition that it leaves out.

        With `key`, only that key's records. A `start` that retention has passed raises `Halted`.
        """

    def follow(self, topic: str, key: bytes) -> Reader:
        """One key's records, from those appended once this returns."""

    def join(self, group: str, topics: Collection[str]) -> Member:
        """A new group starts at the oldest record kept."""

    def lease(self) -> Lease: ...

    def stores(self) -> Iterator[Store]:
        """Each partition's committed state in turn, for reading, without disturbing its owner."""

    def require_pod(self) -> None:
        """Raises `Unavailable` if the host can tell that no pod is there to answer a request."""

    def close(self) -> None: ...


def read_until(reader: Reader, ends: Offsets, limit: int = 10_000) -> Iterator[list[Record]]:
    """Batches of records until the reader has reached `ends` in every partition that it reads."""
    while any(position < ends.get(place, 0) for place, position in reader.positions().items()):
        if records := reader.read(0.05, limit):
            yield records
