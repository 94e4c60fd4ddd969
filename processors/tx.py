"""A state machine's view of its partition: records, messages, events, rows, the time and new ids.

Changes gather in three stages. A message's own are dropped if it fails; a turn's are dropped if its commit does;
the rest are in the store.
"""

import functools
from collections import deque
from collections.abc import Callable, Collection
from random import Random
from typing import Any, TypeVar

import msgspec

from sagastream.processors.slots import Slots
from sagastream.processors.stats import Stats
from sagastream.schemas import wire
from sagastream.schemas.durations import NEVER
from sagastream.schemas.errors import Failure, LimitExceeded
from sagastream.schemas.events import Event
from sagastream.schemas.messages import Message, Reply, Request, Task
from sagastream.schemas.settings import PREFIX, Settings
from sagastream.schemas.tables import Table
from sagastream.state import timers
from sagastream.state.store import Changes, Rows, Store, Stored
from sagastream.topics import names
from sagastream.topics.dead_letters import dead_letter
from sagastream.topics.kafka.plan import record_bytes
from sagastream.topics.log import BY_KEY, Output, Place, Record
from sagastream.topics.rows import TableRows, row_outputs

S = TypeVar("S", bound=Stored)

_pack = msgspec.msgpack.Encoder().encode
to_json = msgspec.json.Encoder().encode

BUDGET_BYTES = 32 << 20
_OBJECT_BYTES = 1_000  # what a decoded record takes beyond its encoded size, roughly
_FRAME_BYTES = 1_000  # left for the changelog's framing and Kafka's own
_SPEC_VERSION = ("ce_specversion", b"1.0")
_CONTENT_TYPE = ("content-type", b"application/json")


@functools.cache
def _unpacker(kind: type[Stored]) -> Callable[[bytes], Any]:
    return msgspec.msgpack.Decoder(kind).decode


@functools.lru_cache(maxsize=1_024)
def _type_header(event_type: str) -> tuple[str, bytes]:
    return "ce_type", event_type.encode()


class Budget:
    """The bytes that a part of a pod's turn may still write or hand to actions. What doesn't fit waits for the next."""

    __slots__ = ("left",)

    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        self.left = BUDGET_BYTES


class Tx:
    def __init__(
        self,
        app: str,
        settings: Settings,
        partition: int,
        store: Store,
        slots: Slots,
        stats: Stats,
        random: Random,
        locate: Callable[[str], int] = lambda key: 0,
        budget: Budget | None = None,
    ) -> None:
        self.app = app
        self.settings = settings
        self.partition = partition
        self.store = store
        self.slots = slots
        self.stats = stats
        self.budget = budget or Budget()
        self.members: Collection[int] = ()  # the pods that were in the group when this one gained the partition
        self.holdup: Place | None = None  # the input that the partition's due deadlines wait for
        self.now = 0  # epoch ms; the same throughout a turn
        self.source: Record | None = None  # the record being handled; None for a local message or a timer
        self.local: deque[Message | Record] = deque()  # to be applied before the next input
        self.outputs: list[Output] = []
        self.sent_until: dict[int, int] = {}  # by partition: the place in `outputs` after the last message sent there
        self.earliest = [NEVER, NEVER]  # the earliest deadline and alarm set in this turn
        self._random = random
        self._largest = record_bytes(settings) - _FRAME_BYTES
        self.locate = locate  # the partition of a key
        self._event_source = ("ce_source", f"/sagastream/{app}".encode())

        self._touched: list[str] = []
        self._staged: dict[str, Stored | None] = {}
        self._staged_timers: Rows = {}
        self._sent: list[Message | Record] = []
        self._staged_rows: TableRows = {}
        self._output_mark = 0

        self._records: Rows = {}
        self._timers: Rows = {}
        self._rows: TableRows = {}

        # Two generations make a cheap LRU: what wasn't used while the young one filled is dropped.
        self._young: dict[str, Any] = {}
        self._old: dict[str, Any] = {}
        self._young_bytes = 0

    def get(self, key: str, kind: type[S], upgrade: Callable[[bytes], S] | None = None) -> S | None:
        """The record, to change in place and `put`. It is the same object until a message that got it fails.

        `upgrade` reads it if it is in an earlier release's format.
        """
        self._touched.append(key)
        record: S | None = self._young.get(key)
        if record is None:
            if key in self._staged:
                return None
            record = self._old.pop(key, None)
            if record is None:
                raw = key.encode()
                value = self._records[raw] if raw in self._records else self.store.get(raw)
                if value is None:
                    return None
                try:
                    record = _unpacker(kind)(value)
                except msgspec.ValidationError:
                    if upgrade is None:
                        raise
                    record = upgrade(value)
                self._young_bytes += len(value)
            self._young[key] = record
        return record

    def put(self, key: str, record: Stored, due: int = 0, live: bool = False) -> None:
        """Stores the record as it stands when the message ends. `due` and `live` replace its earlier ones."""
        if record.due != due or record.live != live:
            self._schedule(key, record, due, live)
        self._staged[key] = self._young[key] = record

    def delete(self, key: str) -> None:
        record = self._young.pop(key, self._old.pop(key, None))
        if record is not None:
            self._schedule(key, record, 0, False)
        self._staged[key] = None

    def _schedule(self, key: str, record: Stored, due: int, live: bool) -> None:
        raw = key.encode()
        if record.due != due:
            if record.due:
                self._staged_timers[timers.entry(record.due, raw)] = None
            if due:
                self._staged_timers[timers.entry(due, raw)] = b""
                at, is_alarm = timers.time_of(due)
                self.earliest[is_alarm] = min(self.earliest[is_alarm], at)
            record.due = due
        if record.live != live:
            self._staged_timers[timers.entry(timers.TAKEOVER, raw)] = b"" if live else None
            record.live = live

    def send(self, message: Message | Record) -> None:
        """To the message's key: in this turn and in order if that is on this partition, else through its topic."""
        self._sent.append(message)

    def reply(self, request: Request, answer: object = None) -> None:
        """Answers the caller, if one is waiting. The answer is anything that msgspec writes as JSON."""
        if request.caller is not None:
            self.tell(request.caller, request.call, answer)

    def tell(self, caller: str, call: int, answer: object, *, refused: bool = False) -> None:
        reply = Reply(call, msgspec.Raw(to_json(answer)), refused)
        self.budget.left -= len(reply.value)
        self.outputs.append((names.REPLIES, BY_KEY, caller.encode(), wire.encode(reply), None))

    def refuse(self, message: Message | None, failure: Failure) -> None:
        """Tells the waiting caller, else writes a dead letter. Raising a `Refusal` also discards changes."""
        if isinstance(message, Request) and message.caller is not None:
            self.tell(message.caller, message.call, failure, refused=True)
        else:
            self.dead_letter(self.original(message), failure)

    def original(self, message: Message | None) -> Record:
        """The record that the current message came in, or one made for it if it never left the partition."""
        if self.source is not None:
            return self.source
        assert message is not None
        return Record(message.topic, self.partition, -1, None, wire.encode(message))

    def dead_letter(self, record: Record, failure: Failure) -> None:
        self.stats.dead_letters += 1
        self.outputs.append(dead_letter(self.app, record, failure, self.now))

    def enqueue(self, task: Task, queue: str) -> None:
        """Sends a task to the workers of a queue."""
        key = f"{task.key}.{task.delivery}".encode()
        self.outputs.append((names.tasks(queue), BY_KEY, key, wire.encode(task), None))

    def emit(self, event: Event, trace: str | None = None) -> None:
        """Publishes an event keyed by an id of this partition."""
        headers = [
            _SPEC_VERSION,
            ("ce_id", event.id.encode()),
            self._event_source,
            _type_header(event.type),
            _CONTENT_TYPE,
        ]
        if trace is not None:
            headers.append(("traceparent", trace.encode()))
        value = to_json(event)
        self.budget.left -= len(value)
        self.outputs.append((names.EVENTS, self.partition, event.key.encode(), value, headers))

    def write_row(self, table: Table, key: tuple[Any, ...], row: object, *, deleted: bool = False) -> None:
        """Publishes a whole row, with its `_version` (and `_deleted`). Only a key's last row in a turn is written.

        `key` has the primary key's values. `row` is written as JSON when the turn ends, so don't change it later.
        Bytes are taken to be that JSON.
        """
        self._staged_rows[table.name, key] = (table, row, deleted)

    def new_id(self) -> str:
        return self._random.getrandbits(96).to_bytes(12).hex()

    def schedule_of(self, key: bytes) -> Stored | None:
        """A record's `due` and `live`, whatever its kind."""
        value = self._records[key] if key in self._records else self.store.get(key)
        return None if value is None else timers.schedule(value)

    def wrote(self, key: bytes) -> bool:
        return key in self._records

    def drop_timer(self, due: int, key: bytes) -> None:
        self._timers[timers.entry(due, key)] = None

    def keep(self) -> None:
        """Ends a message, and adds its changes to the turn's."""
        staged = self._staged
        if len(staged) == 1:
            [(key, record)] = staged.items()  # it stays staged, for `discard`, until it has been encoded
            raw = key.encode()
            self._records[raw] = None if record is None else self._packed(raw, record)
            staged.clear()
        elif staged:
            # Encoding can fail, so it is done before anything is kept.
            packed: Rows = {}
            for key, record in staged.items():
                raw = key.encode()
                packed[raw] = None if record is None else self._packed(raw, record)
            self._records |= packed
            staged.clear()
        if self._staged_timers:
            self._timers.update(self._staged_timers)
            self._staged_timers.clear()
        if self._staged_rows:
            self._rows |= self._staged_rows
            self._staged_rows.clear()
        if self._sent:
            self.local.extend(self._sent)
            self._sent.clear()
        self._touched.clear()
        self._output_mark = len(self.outputs)
        self.slots.kept = len(self.slots.staged)

    def _packed(self, key: bytes, record: Stored) -> bytes:
        """A record that the changelog can't hold would stop every pod that got the partition. Its message fails."""
        data = _pack(record)
        if (size := len(data) + len(key)) > self._largest:
            raise LimitExceeded(
                f"bytes in the stored record {key!r:.100}: {size} is over the limit of {self._largest}, "
                f"which follows from {PREFIX}MAX_PAYLOAD_BYTES"
            )
        self.budget.left -= size
        return data

    def discard(self) -> None:
        """Drops the current message's changes so far. Records that it got are stale: get them again."""
        for key in (*self._touched, *self._staged):
            self._young.pop(key, None)
            self._old.pop(key, None)
        for part in (self._touched, self._staged, self._staged_timers, self._staged_rows, self._sent):
            part.clear()
        del self.outputs[self._output_mark :]
        del self.slots.staged[self.slots.kept :]

    def end_turn(self, cache_bytes: int) -> tuple[list[Output], Changes]:
        """Hands over what the turn must commit."""
        outputs, changes = self.outputs, Changes(self._records, self._timers)
        outputs += row_outputs(self._rows)
        self._young_bytes += sum(map(len, filter(None, self._records.values())))
        if self._young_bytes + _OBJECT_BYTES * len(self._young) > cache_bytes // 2:
            self._old, self._young, self._young_bytes = self._young, {}, 0
        self.outputs, self._records, self._timers, self._rows, self._output_mark = [], {}, {}, {}, 0
        self.sent_until.clear()
        return outputs, changes
