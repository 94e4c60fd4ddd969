"""A pod's partitions on Kafka: each is assigned, taken over, restored, claimed, and only then read."""

import functools
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from sagastream.schemas.durations import wall_clock
from sagastream.schemas.errors import Halted, UsageError
from sagastream.state.store import Changes, Rows, Store
from sagastream.topics import names
from sagastream.topics.kafka import plan
from sagastream.topics.kafka.catalog import Catalog
from sagastream.topics.kafka.changelog import BOOKMARK, read_bookmark, write_bookmark
from sagastream.topics.kafka.clients import logger
from sagastream.topics.kafka.feed import Feed, passed_by_retention
from sagastream.topics.kafka.group import Group
from sagastream.topics.kafka.horizon import Horizons
from sagastream.topics.kafka.intake import Intake
from sagastream.topics.kafka.restore import Restore
from sagastream.topics.kafka.tables import Checkpoint, Tables
from sagastream.topics.kafka.takeover import Takeover, inputs_of, new_pod_id, take_over
from sagastream.topics.kafka.transactions import Transactions
from sagastream.topics.kafka.waiting import Bell, Errand
from sagastream.topics.log import Aborted, Lag, Offsets, Output, Poll

_LAG_EVERY_SECONDS = 0.25
_CATCH_UP_EVERY_SECONDS = 2.0


class KafkaLease:
    def __init__(self, catalog: Catalog, topics: Sequence[str], folder: Path) -> None:
        self._catalog = catalog
        self._ids = {name: topic.id for name, topic in catalog.ensure(topics).items()}
        self._tombstone_retention = int(catalog.check_settings(topics)[names.CHANGELOG]["delete.retention.ms"])
        self._tables = Tables(folder)
        self._restore = Restore(catalog, self._tables)
        self._feed = Feed(catalog)
        self._intake = Intake(catalog, self._feed)
        self._horizons = Horizons(catalog, self._feed)
        self._transactions = Transactions(catalog, topics, new_pod_id(catalog.app, self._tables.folder))
        self._bell = Bell()

        self._waiting: set[int] = set()  # assigned, and not yet ready
        self._asking: Errand[Takeover] | None = None
        self._takeover: Takeover | None = None
        self._ready: set[int] = set()
        self._committed: Offsets = {}
        self._lost: set[int] = set()
        self._lag = Lag(0, 0, False)
        self._lag_due = self._catch_up_due = 0.0
        self._group = Group(
            catalog,
            plan.PODS,
            self._transactions.id,
            names.INPUTS,
            on_assign=self._start_over,
            on_revoke=self._start_over,
        )

    def poll(self, timeout: float, limit: int, *, alert: bool) -> Poll:
        try:
            return self._poll(timeout, limit, alert or bool(self._waiting) or self._group.places is None)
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
                if self._waiting:
                    restoring, gained = self._advance()
            except Aborted:
                pass  # reported as a loss
            lost, self._lost = self._lost, set()
            changed = restoring or gained or lost
            records = self._intake.take(0 if changed else wait, limit) if limit else []
            if changed or records:
                self._bell.active()
                return Poll(lost, gained, records)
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
        self._lost |= self._ready
        self._ready, self._committed = set(), {}
        self._waiting = {partition for _, partition in self._group.places or ()}
        if self._asking is not None:
            self._asking.cancel()
        self._asking = self._takeover = None
        self._restore.cancel()
        self._intake.clear()
        self._horizons.clear()
        self._lag = Lag(0, 0, False)
        self._lag_due = 0
        self._bell.active()

    def _advance(self) -> tuple[bool, dict[int, Store]]:
        """One step towards ready: whether there is more to do at once, and the partitions that got there."""
        if self._takeover is None:
            # The producer comes first, since starting it settles a commit whose result was unknown.
            if self._asking is None and self._transactions.ready():
                self._asking = Errand(
                    functools.partial(take_over, self._catalog, self._transactions.id, sorted(self._waiting))
                )
            self._takeover = self._asking.result() if self._asking else None
            if self._takeover is None:
                return False, {}
            self._restore.begin(self._takeover.spans, self._tombstone_retention)
        busy, restored = self._restore.step(0)
        if restored:
            self._claim(self._takeover, restored)
        return busy, {partition: self._tables.store(partition) for partition in restored}

    def _claim(self, takeover: Takeover, partitions: Collection[int]) -> None:
        """Signs the offsets with our transactional id, for the next owner to fence, and starts reading from them."""
        starts = {}
        for place in inputs_of(partitions):
            topic, partition = place
            stored = self._tables.store(partition).get(BOOKMARK)
            known = [takeover.committed[place].offset] if place in takeover.committed else []
            if stored is not None and self._ids[topic] in (bookmark := read_bookmark(stored)):
                known.append(bookmark[self._ids[topic]])
            # An operator may move the group's offset forward. Moving it back would apply input twice.
            starts[place] = max(known, default=takeover.oldest[place])
            if starts[place] < takeover.oldest[place]:
                raise passed_by_retention(f"{self._catalog.full_name(topic)} partition {partition}", starts[place])
        if any(takeover.committed.get(place) != (at, self._transactions.id) for place, at in starts.items()):
            self._transact((), {}, starts)
        self._committed.update(starts)
        self._feed.add(starts)
        self._waiting.difference_update(partitions)
        self._ready.update(partitions)
        self._lag_due = 0

    def commit(self, outputs: Sequence[Output], changes: Mapping[int, Changes]) -> None:
        touched = self._intake.partitions.union(changes)
        if not touched <= self._ready:
            self._start_over()
            raise Aborted(f"partitions {sorted(touched - self._ready)} aren't this pod's")
        if not touched and not outputs:
            return

        # 1. Each partition that did anything sends an offset, even an unchanged one: that is what fences a zombie.
        positions = self._feed.positions(inputs_of(touched))
        offsets: Offsets = {}
        records: dict[int, Rows] = {}
        for partition in touched:
            places = inputs_of([partition])
            moved = {place: positions[place] for place in places if positions[place] != self._committed[place]}
            offsets.update(moved or {places[0]: positions[places[0]]})
            rows = changes[partition].records if partition in changes else {}
            if moved or rows:
                bookmark = write_bookmark({self._ids[place[0]]: positions[place] for place in places})
                records[partition] = {**rows, BOOKMARK: bookmark}

        # 2. One transaction holds the changelog, the outputs and the offsets.
        at = wall_clock()
        last = self._transact([*outputs, *self._intake.letters] if self._intake.letters else outputs, records, offsets)
        self._committed.update(offsets)
        self._intake.committed(quickly=wall_clock() - at < self._transactions.timeout / 4)

        # 3. Only then the store, with its place in the changelog: past the last record and the commit's marker.
        checkpoints = {it: Checkpoint(self._ids[names.CHANGELOG], offset + 2, at) for it, offset in last.items()}
        self._tables.write([*records.items(), *((it, changes[it].timers) for it in changes)], checkpoints)

    def _transact(self, outputs: Sequence[Output], records: Mapping[int, Rows], offsets: Offsets) -> dict[int, int]:
        began = time.monotonic()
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

    def horizon(self, partition: int, now: int) -> int:
        return self._horizons.of(partition, self._ready, now) if partition in self._ready else 0

    def expects(self, partition: int) -> bool:
        return self._group.places is None or partition in self._waiting

    def lag(self) -> Lag:
        return self._lag

    def _measure_lag(self) -> None:
        if self._restore or time.monotonic() >= self._lag_due:
            self._lag_due = time.monotonic() + _LAG_EVERY_SECONDS
            ready = self._group.places is not None and not self._waiting
            self._lag = Lag(self._feed.lag(), self._restore.backlog(), ready)

    def close(self) -> None:
        self._start_over()
        for part in (self._transactions, self._group, self._feed, self._restore, self._tables):
            part.close()


def _is_large(outputs: Sequence[Output], records: Mapping[int, Rows]) -> bool:
    """Whether its size, and not an outage, may be why a transaction ran out of time."""
    values = [*(output[3] for output in outputs), *(value for rows in records.values() for value in rows.values())]
    return sum(100 + len(value or b"") for value in values) > 1 << 20
