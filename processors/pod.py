"""The pod loop, the same on every host. A turn takes input, outcomes and due timers, and commits once."""

import logging
import time
from collections.abc import Callable, Collection, Sequence
from random import Random

from sagastream.processors.catalog import Catalog
from sagastream.processors.partition import Partition
from sagastream.processors.quarantine import Quarantine
from sagastream.processors.runs.coroutines import Coroutines
from sagastream.processors.runs.guard import fence
from sagastream.processors.slots import Slots
from sagastream.processors.stats import Stats
from sagastream.processors.tx import Budget, Tx
from sagastream.processors.workers.runner import Runner
from sagastream.schemas import wire
from sagastream.schemas.durations import NEVER, wall_clock
from sagastream.schemas.messages import Custody, Outcome, holder_of
from sagastream.schemas.settings import Settings
from sagastream.state.store import Changes
from sagastream.topics import names
from sagastream.topics.log import BY_KEY, Aborted, Lease, Output, Poll, Record
from sagastream.topics.partitioning import partition_of

logger = logging.getLogger("sagastream.pod")

_SMALLEST_BATCH = 256
_SPARE_SLOTS = 4  # one in so many is left for the smallest batches, which are taken however busy the pod is
_TURN_SECONDS = 0.4  # spent on input; well below the age at which a task must be claimed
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
        quarantine: Quarantine | None = None,
    ) -> None:
        self.stats = Stats()
        self.owned: dict[int, Partition] = {}
        self.slots = Slots(runner, queues, quarantine)
        self.draining = False  # take no more input
        self._catalog = catalog
        self._settings = settings
        self._lease = lease
        self._partitions = partitions
        self._runner = runner
        self._clock = clock
        self._random = random or Random()
        self._coroutines = Coroutines(settings.cache_bytes)
        self._budget = Budget()
        self._holders: set[int] = set()  # its own, should its lease come back under another name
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

        self.slots.collect()
        with fence():
            # Each of the three has a budget of its own, so that none can starve another.
            self._budget.renew()
            outputs, unplaced = self._apply_outcomes()
            self._budget.renew()
            due = [partition for partition in self.owned.values() if partition.wake_at <= self._now]
            for partition in due:
                if partition.backlog.length and not self.draining:
                    partition.work_off_backlog()
            if poll.records:
                self._apply_input(poll.records)
            self._budget.renew()
            for partition in () if self.draining else due:
                partition.fire_timers(self._lease)
        return self._commit(outputs, unplaced) or bool(poll.lost or poll.gained)

    def _apply_input(self, records: Sequence[Record]) -> None:
        began, wanted, owned = time.monotonic(), self.slots.wanted, self.owned
        for record in records:
            owned[record.partition].receive(record)
        self.stats.messages += len(records)
        self._tasks_per_record = (self.slots.wanted - wanted) / len(records)
        self._seconds_per_record = (time.monotonic() - began) / len(records)

    def _poll(self, timeout: float) -> Poll:
        self.slots.collect()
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
        behind = any(partition.backlog.length for partition in self.owned.values())
        return self._lease.poll(timeout, 0 if self.draining or behind else self._batch(), alert=busy)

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
        if poll.gained:
            self.slots.holder = holder_of(self._lease.name)
            self._holders.add(self.slots.holder)
        for number, store in poll.gained.items():
            name, settings = self._catalog.name, self._settings
            tx = Tx(name, settings, number, store, self.slots, self.stats, self._random, self._locate, self._budget)
            tx.now, tx.members = self._now, self._holders.union(map(holder_of, poll.members))
            self.owned[number] = Partition(self._catalog, tx, self._partitions, self._coroutines)

    def _cache_bytes(self) -> int:
        return self._settings.cache_bytes // self._partitions

    def _drop(self, number: int) -> None:
        if (partition := self.owned.pop(number, None)) is not None:
            partition.close()

    def _apply_outcomes(self) -> tuple[list[Output], list[Outcome | Custody]]:
        """Gives the outcomes to send to other pods, and those to keep for a later turn."""
        forwarded: list[Output] = []
        unplaced: list[Outcome | Custody] = []
        for outcome in self.slots.outcomes:
            number = self._locate(outcome.run_id)
            if self._budget.left <= 0:
                unplaced.append(outcome)
            elif (partition := self.owned.get(number)) is not None:
                partition.receive(outcome)
            elif self._lease.expects(number) and not self.draining:
                unplaced.append(outcome)
            else:
                value = wire.encode(outcome)
                self._budget.left -= len(value)
                forwarded.append((names.OUTCOMES, BY_KEY, outcome.run_id.encode(), value, None))
        return forwarded, unplaced

    def _commit(self, outputs: list[Output], unplaced: list[Outcome | Custody]) -> bool:
        # 1. Gather what each partition did.
        changes: dict[int, Changes] = {}
        for number, partition in self.owned.items():
            if partition.touched:
                produced, changes[number] = partition.tx.end_turn(self._cache_bytes())
                outputs += produced
                partition.end_turn()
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
            # It may have landed all the same, and then the runs would wait for this pod. The clock moves on, so that
            # they can tell these tasks from those of a turn that is done again.
            self.slots.outcomes += [Custody.of(task, self.slots.holder, "unstarted") for task in tasks]
            self._now += 1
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

    def drain(self) -> None:
        """Hands the partitions over, and starts nothing more. Further turns pass on the outcomes of running actions."""
        self.draining, self.slots.queues = True, ()
        if self._runner.busy():  # else leaving hands them over, in one rebalance instead of two
            self._lease.hand_over()

    def abandon(self) -> None:
        """Has the next turn tell their runs of the actions that are still running, so that they count as no crash."""
        self.slots.collect()
        self.slots.outcomes += [Custody.of(task, self.slots.holder, "abandoned") for task in self._runner.unfinished()]

    def close(self) -> None:
        """Drops everything that is in memory."""
        for number in list(self.owned):
            self._drop(number)
