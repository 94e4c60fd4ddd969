"""Faust's aiokafka driver, made fit for topics that are written in transactions, and to skip no record."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any

from faust.transport.drivers import aiokafka as driver
from faust.types import TP

from sagastream.processors.downstream.agents.decoding import Conductor
from sagastream.processors.downstream.agents.leaving import Interruptible


class CommittedReads(Interruptible):
    """Faust reads aborted records unless exactly-once is on, and that mode fails at shutdown on Kafka 4."""

    def _create_consumer(self, loop: Any) -> Any:
        consumer = super()._create_consumer(loop)
        consumer._isolation_level = "read_committed"  # read when it starts
        return consumer


class Progress:
    """Of one partition: the offsets that were fetched and aren't finished, whatever gaps lie between them."""

    def __init__(self) -> None:
        self.unfinished: deque[int] = deque()
        self.safe: int | None = None

    def fetched(self, offsets: list[int]) -> None:
        while self.unfinished and self.unfinished[-1] >= offsets[0]:  # the consumer went back
            self.unfinished.pop()
        self.unfinished += offsets

    def finish(self, acknowledged: set[int]) -> int | None:
        """Takes what it can from the set, and gives the offset to commit."""
        while self.unfinished and self.unfinished[0] in acknowledged:
            offset = self.unfinished.popleft()
            acknowledged.remove(offset)
            self.safe = offset + 1
        return self.safe


class _Matching:
    """Partitions to fetch, judged as their records arrive. A set won't do: to aiokafka an empty one means all."""

    def __init__(self, wanted: Callable[[TP], bool]) -> None:
        self._wanted = wanted

    def __contains__(self, tp: TP) -> bool:
        return self._wanted(tp)


class Consumer(driver.Consumer):
    """Commits below the first unfinished record.

    Faust commits the first run of consecutive offsets that it finds acknowledged. That stalls at a transaction's
    marker, and passes a record that is still at work when none before it is waiting to be committed.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._progress: dict[TP, Progress] = defaultdict(Progress)
        self.recovered = False  # the app sets it as each rebalance ends
        super().__init__(*args, **kwargs)

    def _new_consumer_thread(self) -> CommittedReads:
        return CommittedReads(self, loop=self.loop, beacon=self.beacon)

    def _may_fetch(self, tp: TP) -> bool:
        """Until a recovery is over, only the changelogs that it waits for.

        Faust resumes the other partitions, then seeks them to their commits, and then empties every queue. A record
        fetched before the seek would come twice, and one fetched after it never.
        """
        tables: Any = self.app.tables
        awaited = tables.recovery.in_recovery and tp in tables.recovery.active_tps
        return tp in self._active_partitions and (self.recovered or awaited)

    async def _getmany(self, active_partitions: set[TP] | None, timeout: float) -> Any:
        wanted: Any = _Matching(self._may_fetch)
        batches = await super()._getmany(wanted, timeout)
        for place, records in batches.items():
            if records and self.app.topics.acks_enabled_for(place.topic):
                self._progress[TP(*place)].fetched([record.offset for record in records])
        return batches

    async def _add_gap(self, tp: TP, offset_from: int, offset_to: int) -> None:
        """`Progress` needs no list of gaps."""

    def _filter_tps_with_pending_acks(self, topics: Any = None) -> Iterator[TP]:
        return (tp for tp in self._progress if topics is None or tp in topics or tp.topic in topics)

    def _new_offset(self, tp: TP) -> int | None:
        self._acked[tp].clear()
        return self._progress[tp].finish(self._acked_index[tp])

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        for tp in revoked & self._progress.keys():
            self._new_offset(tp)  # Faust forgets its acknowledgements before its last commit
        await super().on_partitions_revoked(revoked)

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        self.recovered = False
        self._progress.clear()  # every partition is read again from its committed offset
        await super().on_partitions_assigned(assigned, generation_id)


class Transport(driver.Transport):
    Consumer = Consumer
    Conductor = Conductor
