"""The pod loop, the same on every host. A turn takes input, outcomes and due timers, and commits once."""

import logging
import time
from collections.abc import Callable, Collection, Sequence
from random import Random

from sagastream.processors.catalog import Catalog
from sagastream.processors.partition import Partition
from sagastream.processors.runs.guard import fence
from sagastream.processors.slots import Slots
from sagastream.processors.stats import Stats
from sagastream.processors.tx import Tx
from sagastream.processors.workers.runner import Runner
from sagastream.schemas import wire
from sagastream.schemas.durations import NEVER, wall_clock
from sagastream.schemas.messages import Outcome
from sagastream.schemas.settings import Settings
from sagastream.state.store import Changes
from sagastream.topics import names
from sagastream.topics.log import BY_KEY, Aborted, Lease, Output, Poll, Record
from sagastream.topics.partitioning import partition_of

logger = logging.getLogger("sagastream.pod")

_SMALLEST_BATCH = 256
_SPARE_SLOTS = 4  # one in so many is left for the smallest batches, which are taken however busy the pod is
_TURN_SECONDS = 0.4  # spent on input; well below the age at which a task must be claimed
_OUTCOME_BYTES = 32 << 20  # of results and the tasks that follow them, so that a turn fits in a transaction
_HORIZON_SECONDS = 0.005  # between looks at a deadline that waits for its partition's input
_TIMEOUT_SECONDS = 0.05  # between looks at running actions' timeouts


class Pod:
    def __init__(
        self,
        catalog: Catalog,
        settings: Settings,
        lease: Lease,
        partitions: int,
        runner: Runner,
        queues: Collection[str],
        clock: Callable[[], int] = wall_clock,
        random: Random | None = None,
    ) -> None:
        self.stats = Stats()
        self.owned: dict[int, Partition] = {}
        self.slots = Slots(runner, queues)
        self.draining = False  # take no more input
        self._catalog = catalog
        self._settings = settings
        self._lease = lease
        self._partitions = partitions
        self._runner = runner
        self._clock = clock
        self._random = random or Random()
        self._now = 0
        self._begun = False  # whether the lease has started on the next commit
        self._alone: str | None = None  # the action that the last turn started, if it started only one
        self._instant: set[str] = set()  # the actions that ended at once when they last ran alone
        self._tasks_per_record = 1.0
        self._seconds_per_record = 0.0
        self._locate: Callable[[str], int] = (
            (lambda key: 0) if partitions == 1 else (lambda key: partition_of(key.encode(), partitions))
        )

    @property
    def wake_at(self) -> int:
        """When the next timer falls due, at the earliest."""
        return min((partition.wake_at for partition in self.owned.values()), default=NEVER)

    def turn(self, timeout: float) -> bool:
        """Waits up to `timeout` seconds for work, does it, and says whether there was any."""
        self.stats.heartbeat = time.monotonic()
        poll = self._poll(timeout)
        self._now = max(self._now, self._clock())
        self._reassign(poll)
        if poll.records:
            self._begin(poll.records[0].partition)
        for partition in self.owned.values():
            partition.tx.now = self._now

        self.slots.outcomes += self._runner.collect()
        with fence():
            outputs, unplaced = self._apply_outcomes()
            if poll.records:
                self._apply_input(poll.records)
            for number, partition in self.owned.items():
                if partition.wake_at <= self._now and not self.draining:
                    partition.fire_timers(self._lease.horizon(number, self._now))
        return self._commit(outputs, unplaced) or bool(poll.lost or poll.gained)

    def _apply_input(self, records: Sequence[Record]) -> None:
        began, wanted, owned = time.monotonic(), self.slots.wanted, self.owned
        for record in records:
            owned[record.partition].receive(record)
        self.stats.messages += len(records)
        self._tasks_per_record = (self.slots.wanted - wanted) / len(records)
        self._seconds_per_record = (time.monotonic() - began) / len(records)

    def _poll(self, timeout: float) -> Poll:
        self.slots.outcomes += self._runner.collect()
        busy = self._runner.busy()
        if self._alone is not None:
            (self._instant.discard if busy else self._instant.add)(self._alone)
            self._alone = None
        if self._begun or any(self._begin(self._locate(outcome.run_id)) for outcome in self.slots.outcomes):
            timeout = 0
        elif timeout:
            until_due = (self.wake_at - max(self._now, self._clock())) / 1000
            timeout = min(timeout, until_due if until_due > 0 else _HORIZON_SECONDS)
            if busy or self.slots.outcomes:
                timeout = min(timeout, _TIMEOUT_SECONDS)
        return self._lease.poll(timeout, 0 if self.draining else self._batch(), alert=busy)

    def _begin(self, number: int) -> bool:
        """Tells the lease that a partition has work, if it is ours. Gives whether it is."""
        partition = self.owned.get(number)
        if partition is not None and not self._begun and self._lease.begin(number):
            self._begun = partition.touched = True
        return partition is not None

    def _batch(self) -> int:
        """As much input as is likely to find free slots and to be applied soon. Other tasks go through their topic."""
        free = self._runner.room() - len(self.slots.outcomes) - self._settings.slots // _SPARE_SLOTS
        fits = min(free / max(self._tasks_per_record, 1e-3), _TURN_SECONDS / max(self._seconds_per_record, 1e-7))
        return min(self._settings.batch, max(_SMALLEST_BATCH, int(fits)))

    def _reassign(self, poll: Poll) -> None:
        for number in poll.lost:
            self._drop(number)
        for number, store in poll.gained.items():
            name, settings = self._catalog.name, self._settings
            tx = Tx(name, settings, number, store, self.slots, self.stats, self._random, self._locate)
            tx.now, tx.orderly = self._now, number in poll.orderly
            self.owned[number] = Partition(self._catalog, tx, self._partitions, self._cache_bytes())

    def _cache_bytes(self) -> int:
        return self._settings.cache_bytes // self._partitions

    def _drop(self, number: int) -> None:
        if (partition := self.owned.pop(number, None)) is not None:
            partition.close()

    def _apply_outcomes(self) -> tuple[list[Output], list[Outcome]]:
        """Gives the outcomes to send to other pods, and those to keep for a later turn."""
        forwarded: list[Output] = []
        unplaced = []
        slots, room = self.slots, _OUTCOME_BYTES
        for outcome in slots.outcomes:
            number = self._locate(outcome.run_id)
            if slots.bytes > room:
                unplaced.append(outcome)
            elif (partition := self.owned.get(number)) is not None:
                room -= len(outcome.value)
                partition.receive(outcome)
            elif self._lease.expects(number) and not self.draining:
                unplaced.append(outcome)
            else:
                room -= len(outcome.value)
                forwarded.append((names.OUTCOMES, BY_KEY, outcome.run_id.encode(), wire.encode(outcome), None))
        return forwarded, unplaced

    def _commit(self, outputs: list[Output], unplaced: list[Outcome]) -> bool:
        # 1. Gather what each partition did.
        changes: dict[int, Changes] = {}
        for number, partition in self.owned.items():
            if partition.touched:
                tx = partition.tx
                produced, changes[number] = tx.end_turn(self._cache_bytes())
                outputs += produced
                partition.next_due = min(partition.next_due, tx.earliest or NEVER)
                partition.touched, tx.earliest = False, None
        tasks, self._begun = self.slots.end_turn(), False
        if not outputs and not changes:
            return False

        # 2. Commit it to the log, and then to the stores. After an abort only the outcomes are kept.
        began = time.monotonic()
        try:
            self._lease.commit(outputs, changes)
        except Aborted as error:
            logger.warning("a commit was aborted, and its work will be done again: %s", error)
            self.stats.aborts += 1
            self.close()
            return True
        self.stats.commits += 1
        self.stats.commit_seconds += time.monotonic() - began

        # 3. Only now may an action start.
        self.slots.outcomes = unplaced
        if len(tasks) == 1:
            self._alone = tasks[0].action
            if self._alone in self._instant:  # its outcome will be here before the commit needs it
                self._begin(self._locate(tasks[0].run_id))
        if tasks:
            self._runner.submit(tasks)
        return True

    def close(self) -> None:
        """Drops everything that is in memory."""
        for number in list(self.owned):
            self._drop(number)
