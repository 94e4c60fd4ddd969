"""A pod's partitions on Kafka: each is assigned, taken over, restored, claimed, and only then read."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from sagastream.schemas.durations import wall_clock
from sagastream.schemas.errors import Halted, UsageError
from sagastream.state.store import Changes, Rows, Store
from sagastream.topics import names
from sagastream.topics.kafka import plan
from sagastream.topics.kafka.bookmarks import Bookmark, Note, write_bookmark
from sagastream.topics.kafka.catalog import Catalog
from sagastream.topics.kafka.changelog import BOOKMARK
from sagastream.topics.kafka.clients import logger
from sagastream.topics.kafka.cluster import Committed
from sagastream.topics.kafka.feed import Feed
from sagastream.topics.kafka.group import Group
from sagastream.topics.kafka.horizon import Horizons
from sagastream.topics.kafka.intake import Intake
from sagastream.topics.kafka.succession import Succession
from sagastream.topics.kafka.tables import Checkpoint, Tables
from sagastream.topics.kafka.takeover import inputs_of, new_pod_id
from sagastream.topics.kafka.transactions import Transactions
from sagastream.topics.kafka.waiting import Bell
from sagastream.topics.log import Aborted, Lag, Offsets, Output, Place, Poll

_LAG_EVERY_SECONDS = 0.25
_CATCH_UP_EVERY_SECONDS = 0.1  # every pod's deadlines wait for these offsets


class KafkaLease:
    def __init__(self, catalog: Catalog, topics: Sequence[str], folder: Path) -> None:
        self._ids = {name: topic.id for name, topic in catalog.ensure(topics).items()}
        tombstone_retention = int(catalog.check_settings(topics)[names.CHANGELOG]["delete.retention.ms"])
        self._tables = Tables(folder)
        self._feed = Feed(catalog)
        self._intake = Intake(catalog, self._feed)
        self._horizons = Horizons(catalog, self._feed)
        self.name = new_pod_id(catalog.app, self._tables.folder)
        self._transactions = Transactions(catalog, topics, self.name)
        self._succession = Succession(catalog, self._tables, self.name, self._ids, tombstone_retention)
        self._bell = Bell()

        self._ready: set[int] = set()
        self._committed: Offsets = {}
        self._bookmarks: dict[int, Bookmark] = {}  # the latest of each ready partition
        self._checkpoints: dict[int, Checkpoint] = {}
        self._lost: set[int] = set()
        self._begun: int | None = None  # the partition that the open transaction has written to
        self._lag = Lag(0, 0, False)
        self._lag_due = self._catch_up_due = 0.0
        self._group = Group(
            catalog,
            plan.PODS,
            self.name,
            names.INPUTS,
            on_assign=self._start_over,
            on_revoke=self._start_over,
        )

    def poll(self, timeout: float, limit: int, *, alert: bool) -> Poll:
        try:
            return self._poll(timeout, limit, alert or bool(self._succession.waiting) or self._group.places is None)
        except UsageError as error:
            raise Halted(str(error)) from None
        except KeyboardInterrupt:  # it can drop records that the feed counts as handed out
            self._start_over()
            raise
        finally:
            self._measure_lag()

    def _poll(self, timeout: float, limit: int, alert: bool) -> Poll:
        for wait in self._bell.turns(timeout, alert=alert, reading=limit > 0):
            self._group.poll()
            restoring = False
            gained: dict[int, Store] = {}
            try:
                self._commit_unseen_input()
                if self._succession.waiting:
                    restoring, gained = self._advance()
            except Aborted:
                pass  # reported as a loss
            lost, self._lost = self._lost, set()
            changed = restoring or gained or lost
            records = self._intake.take(0 if changed else wait, limit) if limit else []
            if changed or records:
                self._bell.active()
                return Poll(lost, gained, records, self._succession.members())
        self._transactions.ready()
        return Poll((), {}, ())

    def _commit_unseen_input(self) -> None:
        """Moves offsets past what the pod never sees: records that are too large, aborted ones, and markers.

        An offset that rested before a marker would look like lost input once retention had taken the marker.
        """
        if not self._intake.partitions and time.monotonic() >= self._catch_up_due:
            self._catch_up_due = time.monotonic() + _CATCH_UP_EVERY_SECONDS
            if behind := {place[1] for place, at in self._feed.positions().items() if at != self._committed[place]}:
                self.commit((), dict.fromkeys(behind, Changes({}, {})))
        elif self._intake.letters:
            self.commit((), {})

    def _start_over(self) -> None:
        """Drops all that isn't committed. Whatever is assigned is then taken over like anyone else's."""
        if self._begun is not None:
            self._begun = None
            self._transactions.abandon()
        self._lost |= self._ready
        self._ready, self._committed = set(), {}
        # One topic decides, or a leader with stale metadata of another could give a partition to two pods.
        self._succession.start_over({it for topic, it in self._group.places or () if topic == names.INTENTS})
        self._intake.clear()
        self._horizons.clear()
        self._lag = Lag(0, 0, False)
        self._lag_due = 0
        self._bell.active()

    def _advance(self) -> tuple[bool, dict[int, Store]]:
        """One step towards ready: whether there is more to do at once, and the partitions that got there."""
        # The producer comes first, since starting it settles a commit whose result was unknown.
        if not self._transactions.ready():
            return False, {}
        busy, starts = self._succession.step()
        if not starts:
            return busy, {}
        offsets = {(topic, it): at for it, start in starts.items() for topic, (_, at) in start.bookmark.inputs.items()}
        for partition, start in starts.items():
            self._bookmarks[partition], self._checkpoints[partition] = start.bookmark, start.checkpoint
        if not all(start.claimed for start in starts.values()):
            # With our transactional id, for the next owner to fence, and a bookmark that earlier formats stop at.
            self._write((), {partition: {} for partition in starts}, {}, offsets, offsets)
        self._committed.update(offsets)
        self._feed.add(offsets)
        gained = {partition: self._tables.store(partition) for partition in starts}
        self._ready.update(gained)
        self._lag_due = 0
        return busy, gained

    def begin(self, partition: int) -> bool:
        """Repeats the partition's last bookmark, which changes nothing."""
        if self._begun is None and partition in self._ready and not self._succession.waiting:
            bookmark = write_bookmark(self._bookmarks[partition])
            self._begun = partition if self._transactions.begin(partition, BOOKMARK, bookmark) else None
        return self._begun == partition

    def commit(self, outputs: Sequence[Output], changes: Mapping[int, Changes]) -> None:
        touched = self._intake.partitions.union(changes, () if self._begun is None else [self._begun])
        if not touched <= self._ready:
            self._start_over()
            raise Aborted(f"partitions {sorted(touched - self._ready)} aren't this pod's")
        if not touched and not outputs:
            return

        # Each partition that did anything sends an offset, even an unchanged one: that is what fences a zombie.
        positions = self._feed.positions(inputs_of(touched))
        offsets: Offsets = {}
        rows: dict[int, Rows] = {}
        for partition in touched:
            places = inputs_of([partition])
            moved = {place: positions[place] for place in places if positions[place] != self._committed[place]}
            offsets.update(moved or {places[0]: positions[places[0]]})
            records = changes[partition].records if partition in changes else {}
            if moved or records or partition == self._begun:
                rows[partition] = records

        began, letters = time.monotonic(), self._intake.letters
        in_place = self._write([*outputs, *letters] if letters else outputs, rows, changes, positions, offsets)
        self._committed.update(offsets)
        self._intake.committed(quickly=time.monotonic() - began < self._transactions.timeout / 4000)
        if not in_place:
            logger.warning("Kafka put changelog records before earlier ones, so the partitions are checked again")
            self._start_over()

    def _write(
        self,
        outputs: Sequence[Output],
        rows: Mapping[int, Rows],
        changes: Mapping[int, Changes],
        positions: Offsets,
        offsets: Offsets,
    ) -> bool:
        """Gives False if the changelog seems to have shrunk, which only a takeover can tell from a false report."""
        # 1. A bookmark ends each partition's rows, and the notes beside its offsets say where that will be.
        bookmarks = {it: self._next_bookmark(it, len(rows[it]), positions) for it in rows}
        records = {it: {**rows[it], BOOKMARK: write_bookmark(bookmarks[it])} for it in rows}
        noted = _noted(offsets, self.name, self._bookmarks | bookmarks)

        # 2. One transaction holds the changelog, the outputs and the offsets.
        now = wall_clock()
        reported = self._transact(outputs, records, noted)
        self._bookmarks.update(bookmarks)

        # 3. Only then the store, with its place in the changelog: past the bookmark and the commit's marker.
        checkpoints = {it: self._checkpoints[it] for it in rows}
        for partition, checkpoint in checkpoints.items():
            checkpoint.position = max(bookmarks[partition].position, reported.get(partition, 0)) + 2
            checkpoint.current_at = now
        self._tables.write([*records.items(), *((it, changes[it].timers) for it in changes)], checkpoints)
        return all(offset >= bookmarks[partition].position for partition, offset in reported.items())

    def _next_bookmark(self, partition: int, rows: int, positions: Offsets) -> Bookmark:
        inputs = {topic: (self._ids[topic], positions[topic, partition]) for topic in names.INPUTS}
        return replace(self._bookmarks[partition], inputs=inputs, position=self._checkpoints[partition].position + rows)

    def _transact(
        self, outputs: Sequence[Output], records: Mapping[int, Rows], offsets: Mapping[Place, Committed]
    ) -> dict[int, int]:
        began, self._begun = time.monotonic(), None
        try:
            return self._transactions.commit(outputs, records, offsets, self._group.generation)
        except UsageError as error:
            raise Halted(str(error)) from None
        except Aborted as error:
            logger.warning("A transaction failed, so its turn starts again from what is committed: %s", error)
            slow = time.monotonic() - began > self._transactions.timeout / 2000
            self._transactions.replace(more_time=slow and not self._intake.shrink() and _is_large(outputs, records))
            self._start_over()
            raise

    def wake(self) -> None:
        self._bell.ring()

    def caught_up(self, partition: int) -> bool:
        return partition in self._ready and self._horizons.caught_up(partition, self._ready)

    def holdup(self, partition: int) -> Place | None:
        return self._horizons.holdup(partition)

    def horizon(self, partition: int, now: int) -> int:
        return self._horizons.of(partition, self._ready, self._committed, now) if partition in self._ready else 0

    def expects(self, partition: int) -> bool:
        return self._group.places is None or partition in self._succession.waiting

    def lag(self) -> Lag:
        return self._lag

    def _measure_lag(self) -> None:
        if self._succession.backlog() or time.monotonic() >= self._lag_due:
            self._lag_due = time.monotonic() + _LAG_EVERY_SECONDS
            ready = self._group.places is not None and not self._succession.waiting
            self._lag = Lag(self._feed.lag(), self._succession.backlog(), ready)

    def hand_over(self) -> None:
        self._group.hand_over()

    def close(self) -> None:
        self._start_over()
        for part in (self._transactions, self._group, self._feed, self._succession, self._tables):
            part.close()


def _noted(offsets: Offsets, pod: str, bookmarks: Mapping[int, Bookmark]) -> dict[Place, Committed]:
    return {place: Committed(at, str(Note(pod, bookmarks[place[1]].position))) for place, at in offsets.items()}


def _is_large(outputs: Sequence[Output], records: Mapping[int, Rows]) -> bool:
    """Whether its size, and not an outage, may be why a transaction ran out of time."""
    values = [*(output[3] for output in outputs), *(value for rows in records.values() for value in rows.values())]
    return sum(100 + len(value or b"") for value in values) > 1 << 20
