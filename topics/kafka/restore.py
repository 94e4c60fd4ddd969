"""Brings partitions' local tables up to a point in the changelog, a batch at a time."""

from collections.abc import Collection, Mapping
from itertools import groupby
from typing import NamedTuple

import msgspec
from confluent_kafka import Message

from sagastream.schemas.errors import Halted
from sagastream.state import timers
from sagastream.state.store import Rows
from sagastream.topics.kafka.catalog import Catalog
from sagastream.topics.kafka.changelog import BOOKMARK, unframe
from sagastream.topics.kafka.clients import logger
from sagastream.topics.kafka.feed import Feed
from sagastream.topics.kafka.tables import Checkpoint, Tables
from sagastream.topics.names import CHANGELOG

_BATCH = 50_000


class Span(NamedTuple):
    """What a partition of the changelog held at some moment."""

    start: int
    end: int  # the high watermark
    at: int  # epoch ms, before the broker was asked


class _Progress(msgspec.Struct):
    span: Span
    checkpoint: Checkpoint
    whole: bool = True  # whether what has been applied ends with a transaction


class Restore:
    def __init__(self, catalog: Catalog, tables: Tables, *, owned_elsewhere: bool = False) -> None:
        """While another pod writes to a partition, a span may end in the middle of one of its transactions."""
        self._owned_elsewhere = owned_elsewhere
        self._name = catalog.full_name(CHANGELOG)
        self._topic_id = catalog.topic(CHANGELOG).id
        self._tables = tables
        self._feed = Feed(catalog)
        self._active: dict[int, _Progress] = {}

    def __bool__(self) -> bool:
        return bool(self._active)

    def begin(self, spans: Mapping[int, Span], tombstone_retention: int) -> None:
        starts = {}
        for partition, span in spans.items():
            checkpoint = self._usable_checkpoint(partition, span, tombstone_retention)
            if checkpoint.start < span.start:
                logger.warning(
                    "%s partition %d no longer has its records before offset %d. Only this pod's disk has their state",
                    *(self._name, partition, span.start),
                )
            self._active[partition] = _Progress(span, checkpoint)
            if checkpoint.position < span.end:
                starts[CHANGELOG, partition] = checkpoint.position
        self._feed.add(starts)

    def _usable_checkpoint(self, partition: int, span: Span, tombstone_retention: int) -> Checkpoint:
        checkpoint = self._tables.checkpoint(partition)
        if checkpoint is not None and (flaw := self._flaw(checkpoint, span, tombstone_retention)):
            logger.warning("Rebuilding the local state of partition %d: %s", partition, flaw)
            self._tables.wipe(partition)
            checkpoint = None
        return checkpoint or Checkpoint(self._topic_id, span.start, span.at, span.start, history=None)

    def _flaw(self, checkpoint: Checkpoint, span: Span, tombstone_retention: int) -> str | None:
        if checkpoint.changelog != self._topic_id:
            return "it is from another cluster or a later release, or the changelog was re-created"
        # A commit's checkpoint counts its marker, which the broker writes a moment later.
        if not span.start <= checkpoint.position <= span.end + 1:
            return f"it is at offset {checkpoint.position}, but the changelog has {span.start} to {span.end}"
        # The half allows for the restore's own time, and for clocks that differ.
        if checkpoint.position < span.end and span.at - checkpoint.current_at > tombstone_retention // 2:
            return "it is so old that the changelog may have dropped deletes since"
        return None

    def step(self, timeout: float) -> tuple[bool, list[int]]:
        """Whether it found anything to apply, and the partitions that are now complete."""
        messages = self._feed.take(timeout, _BATCH)
        latest: dict[int, Rows] = {}
        for partition, run in groupby(messages, Message.partition):
            assert partition is not None
            self._gather(self._active[partition], list(run), latest.setdefault(partition, {}))
        positions = self._feed.positions()
        done, checkpoints = [], {}
        for partition, progress in self._active.items():
            span, checkpoint, place = progress.span, progress.checkpoint, (CHANGELOG, partition)
            position = positions.get(place, checkpoint.position)
            # Records past the end may have been left out, so the checkpoint never follows the feed beyond it.
            checkpoint.position = max(checkpoint.position, min(position, span.end))
            if position >= span.end and (progress.whole or not self._owned_elsewhere):
                checkpoint.current_at = span.at
                done.append(partition)
            if partition in latest or partition in done:
                checkpoints[partition] = checkpoint
        if checkpoints:
            self._tables.write([part for it in latest.items() for part in self._decode(*it)], checkpoints)
        self._end(done)
        return bool(messages), done

    def _gather(self, progress: _Progress, run: list[Message], rows: Rows) -> None:
        """Keeps each key's last value. Past the end, it only finishes the transaction that the end fell in."""
        end = progress.span.end
        beyond: list[Message] = []
        while run and (run[-1].offset() or 0) >= end:
            beyond.append(run.pop())
        if run:
            rows.update(zip(map(Message.key, run), map(Message.value, run), strict=True))  # type: ignore[arg-type]
            progress.whole = run[-1].key() == BOOKMARK
        while beyond and not progress.whole:
            message = beyond.pop()
            rows[message.key() or b""] = message.value()
            progress.whole = message.key() == BOOKMARK
            progress.checkpoint.position = (message.offset() or 0) + 1

    def _decode(self, partition: int, framed: Rows) -> list[tuple[int, Rows]]:
        try:
            rows = unframe(framed)
            bookmark = {BOOKMARK: rows.pop(BOOKMARK)} if BOOKMARK in rows else {}
            return [(partition, rows), (partition, timers.index(rows)), (partition, bookmark)]
        except (IndexError, msgspec.DecodeError) as error:
            raise Halted(f"{self._name} partition {partition} holds a record that isn't ours: {error}") from None

    def backlog(self) -> int:
        return sum(max(0, it.span.end - it.checkpoint.position) for it in self._active.values())

    def _end(self, partitions: Collection[int]) -> None:
        self._feed.remove([(CHANGELOG, partition) for partition in partitions])
        for partition in partitions:
            del self._active[partition]

    def cancel(self) -> None:
        self._end(list(self._active))

    def close(self) -> None:
        self._feed.close()
