"""One owned partition: it routes each message to its machine, turns bad ones down, and fires timers."""

import logging
import re
from collections.abc import Callable
from itertools import islice

import msgspec

from sagastream.processors.backlog import Backlog
from sagastream.processors.catalog import Catalog
from sagastream.processors.entities.machine import Entities
from sagastream.processors.holding import Holding
from sagastream.processors.machine import Machine
from sagastream.processors.projections.machine import Rows
from sagastream.processors.replays import Replays
from sagastream.processors.runs.coroutines import Coroutines
from sagastream.processors.runs.machine import Runs
from sagastream.processors.tx import Tx
from sagastream.schemas import wire
from sagastream.schemas.durations import NEVER
from sagastream.schemas.errors import Failure, Halted, InvalidInput, NotDeployed, Refusal, RunNotFound
from sagastream.schemas.messages import Close, Describe, Intent, Message, Request, Start, Sweep
from sagastream.state import timers
from sagastream.topics import names
from sagastream.topics.log import Lease, Record

logger = logging.getLogger("sagastream.pod")

_TIMERS_A_TURN = 2_000
_TRACEPARENT = re.compile(rb"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


class Partition:
    def __init__(self, catalog: Catalog, tx: Tx, partitions: int, coroutines: Coroutines) -> None:
        self.tx = tx
        self.backlog = Backlog(tx)
        self.touched = False  # in this turn
        self._catalog = catalog
        self._partitions = partitions
        self._holding = Holding(tx)
        self.runs = Runs(catalog, tx, self._holding, coroutines)
        entities, rows = Entities(catalog.entities, tx), Rows(catalog.entities.tables, tx)
        self._machines: list[Machine] = [self.runs, entities, entities.intents, rows, Replays(tx)]
        self._routes = {kind: machine for machine in self._machines for kind in machine.messages}
        owners: list[Machine | Holding] = [*self._machines, self._holding]
        self._owners = {ord(prefix): owner for owner in owners for prefix in owner.prefixes}
        self._next = [1, 1]  # no deadline, and no alarm, is earlier; the first look finds the real ones
        self._unrecovered: bytes | None = b""  # the first `live` record not yet recovered

    def receive(self, item: Record | Message) -> None:
        """Applies a record or a direct outcome, and then whatever that sent to this partition."""
        self.touched = True
        self._take(item, may_wait=type(item) is Record)
        if self.tx.local:
            self._take_local()

    def work_off_backlog(self) -> None:
        self.touched = True
        while self.backlog.length and self.tx.budget.left > 0:
            self._take(self.backlog.pop())
            self._take_local()

    def _take_local(self) -> None:
        """Only children may wait, as they can fan out without bound. The rest belongs with what sent it."""
        local = self.tx.local
        while local:
            item = local.popleft()
            self._take(item, may_wait=isinstance(item, Start | Close))

    def _take(self, item: Record | Message, *, may_wait: bool = False, swept: bool = False) -> None:
        tx = self.tx
        message = key = None
        try:
            if isinstance(item, Record):
                tx.source = item
                message = wire.decode(item.value)
                if item.headers:
                    _follow_trace(item, message)
            else:
                tx.source, message = None, item
            machine = self._routes.get(type(message))
            if machine is None:
                self._answer(message)
            else:
                key = machine.key(message)
                home = tx.locate(key)
                if home == tx.partition:
                    if may_wait and (tx.budget.left <= 0 or self.backlog.length):
                        self.backlog.push(tx.original(message))
                    else:
                        machine.handle(key, message)
                elif tx.source is None:
                    tx.outputs.append((message.topic, home, key.encode(), wire.encode(message), None))
                    tx.sent_until[home] = len(tx.outputs)
                else:
                    tx.outputs.append((tx.source.topic, home, key.encode(), tx.source.value, tx.source.headers))
            tx.keep()
        except (Halted, MemoryError):
            raise
        except Exception as error:
            tx.discard()
            self._turn_down(key, message, error, swept)
            tx.keep()

    def _answer(self, message: Message) -> None:
        """The messages that belong to no key."""
        if isinstance(message, Describe):
            self.tx.reply(message, self._catalog.tables)
        elif not isinstance(message, Sweep):
            raise InvalidInput(f"a {type(message).__name__} isn't input for a processor")
        elif message.hops > 1:
            self._sweep(message.request, min(message.hops, self._partitions) - 1)
        else:
            assert self.tx.source is not None
            self._take(msgspec.structs.replace(self.tx.source, value=message.request), may_wait=True, swept=True)

    def _sweep(self, request: bytes, hops: int) -> None:
        following = (self.tx.partition + 1) % self._partitions
        self.tx.outputs.append((names.INTENTS, following, None, wire.encode(Sweep(request, hops)), None))

    def _turn_down(self, key: str | None, message: Message | None, error: Exception, swept: bool) -> None:
        tx = self.tx
        waiting = isinstance(message, Request) and message.caller is not None
        if waiting and isinstance(error, RunNotFound) and not swept:
            self._sweep(tx.original(message).value or b"", self._partitions)
        elif not waiting and isinstance(error, RunNotFound | NotDeployed):
            try:
                self._holding.hold(key or "", tx.original(message), error)
                tx.keep()
            except Refusal as too_large:
                tx.discard()
                tx.refuse(message, Failure.of(too_large))
        else:
            if not isinstance(error, Refusal):
                logger.error("a message failed on partition %d, and was set aside", tx.partition, exc_info=error)
            tx.refuse(message, Failure.of(error))

    @property
    def wake_at(self) -> int:
        return 0 if self._unrecovered is not None or self.backlog.length else min(self._next)

    def end_turn(self) -> None:
        self._next = list(map(min, self._next, self.tx.earliest))
        self.touched, self.tx.earliest = False, [NEVER, NEVER]

    def fire_timers(self, lease: Lease) -> None:
        """Alarms fire by the clock, once the partition is recovered. Deadlines wait for the input before them."""
        tx = self.tx
        if self._unrecovered is None:
            self._fire(tx.now, alarms=True)
        elif not self.backlog.length and lease.caught_up(tx.partition):
            self._recover(self._unrecovered)
        self._fire(0, alarms=False)  # only finds the first that is left
        if self._next[0] <= tx.now and not self.backlog.length:
            self._fire(lease.horizon(tx.partition, tx.now), alarms=False)
        if self._next[0] > tx.now:
            tx.holdup = None
            tx.stats.held.pop(tx.partition, None)
        elif (holdup := lease.holdup(tx.partition)) is not None:
            tx.holdup, tx.stats.held[tx.partition] = holdup, (holdup, (tx.now - self._next[0]) / 1000)

    def _fire(self, until: int, *, alarms: bool) -> None:
        tx, base = self.tx, timers.ALARM if alarms else 0
        if (start := self._next[alarms]) > tx.now:
            return
        first = NEVER
        for count, (due, key) in enumerate(timers.entries(tx.store, base + start, base + timers.ALARM)):
            over = due - base > tx.now or count == _TIMERS_A_TURN or tx.budget.left <= 0
            if not over and ((record := tx.schedule_of(key)) is None or record.due != due):
                self.touched = True
                tx.drop_timer(due, key)  # whatever the horizon, or it would pass for a deadline that is held
                continue
            if over or due - base > until:
                first = min(first, due - base)
                break
            tx.stats.timer_lateness = (tx.now - due + base) / 1000
            woken = self._run(self._owners[key[0]].wake, key)
            if woken and tx.wrote(key) and (record := tx.schedule_of(key)) is not None and record.due == due:
                first = min(first, due - base)  # it asked for the same time again
        self._next[alarms] = first

    def _recover(self, first: bytes) -> None:
        """One kind of record a turn. A step that has just left its run's record is listed only after a commit."""
        listed = timers.entries(self.tx.store, timers.TAKEOVER, timers.TAKEOVER + 1, first)
        keys = [key for _, key in islice(listed, _TIMERS_A_TURN + 1)]
        keys = [key for key in keys if key[0] == keys[0][0]]
        if len(keys) > _TIMERS_A_TURN:
            self._unrecovered = keys.pop()
        else:
            self._unrecovered = bytes([keys[0][0] + 1]) if keys else None
        for key in keys:
            if self.tx.budget.left <= 0:
                self._unrecovered = key
                return
            if (record := self.tx.schedule_of(key)) is not None and record.live:
                self._run(self._owners[key[0]].recover, key)
            else:
                self.touched = True
                self.tx.drop_timer(timers.TAKEOVER, key)

    def _run(self, method: Callable[[str], None], key: bytes) -> bool:
        tx = self.tx
        self.touched = True
        tx.source = None
        try:
            method(key.decode())
            tx.keep()
        except (Halted, MemoryError):
            raise
        except Exception:
            tx.discard()
            logger.exception("the timer of %r failed, and fires again when its partition next gets an owner", key)
            return False
        self._take_local()
        return True

    def replay_all(self) -> None:
        """Checks every unfinished run against this code now. Those that don't match turn `blocked`."""
        for key, _ in list(self.tx.store.scan(b"r", b"s")):
            self._run(self.runs.replay, key)

    def close(self) -> None:
        for machine in self._machines:
            machine.close()
        self.tx.stats.held.pop(self.tx.partition, None)


def _follow_trace(record: Record, message: Message) -> None:
    if isinstance(message, Start | Intent) and message.trace is None:
        for name, value in record.headers or ():
            if name == "traceparent" and value and _TRACEPARENT.fullmatch(value):
                message.trace = value.decode()
