"""A group member for work that finishes in any order. It commits only below the lowest unfinished record.

Workers and listeners both stand on it. A record finishes at once, or when what it gave rise to is acknowledged.
"""

import contextlib
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from msgspec import Struct

from sagastream.schemas.durations import NEVER
from sagastream.schemas.errors import Unavailable
from sagastream.topics.log import Log, Member, Offsets, Output, Place, Record, Share

logger = logging.getLogger("sagastream.inbox")

RETRY_SECONDS = 1.0  # after the log couldn't be reached
_COMMIT_SECONDS = 0.1
_ANSWER_SECONDS = 0.5  # a loop that takes longer than this to answer `idle` is at work
_POLL_RECORDS = 2_000
_TICKET_BYTES = 1_000  # what a record in hand costs beyond its value


@dataclass
class _Progress:
    """Of one partition. It outlives a loss of the partition, since what was started goes on."""

    unfinished: dict[int, "Ticket"] = field(default_factory=dict)  # by offset
    first: int = 0  # the first offset read since the partition was gained
    next: int = 0  # 0 until then, and once it is lost
    suspect: int = 0  # as in `Share.gained`
    orderly: int = 0  # as in `Share.orderly`
    started_below: int = 0

    def safe(self) -> int:
        return max(self.first, min(self.next, min(self.unfinished, default=self.next)))

    def clean(self) -> bool:
        """Whether nothing was started that the next member will be given."""
        return self.started_below <= self.safe() if self.next else not self.unfinished


class Ticket(Struct):
    """An unfinished record."""

    record: Record
    progress: _Progress
    redelivery: bool  # someone may have started it before
    orderly: bool  # and if so, has told its run
    started: bool = False
    void: bool = False  # its partition was lost before it started, so it is another member's now

    def start(self) -> None:
        self.started = True
        if self.record.offset >= self.progress.started_below:
            self.progress.started_below = self.record.offset + 1

    @property
    def is_ours(self) -> bool:
        return self.progress.next > 0


class Inbox:
    """One thread drives it, but for `wake` and `idle`."""

    def __init__(
        self,
        log: Log,
        group: str,
        topics: Collection[str],
        max_bytes: int,
        before_loss: Callable[[], bool] | None = None,
    ) -> None:
        self.members: Collection[str] = ()  # as in `Share`
        self._before_loss = before_loss
        self._log = log
        self._group = group
        self._topics = topics
        self._room = max_bytes
        self._member: Member | None = None
        self._places: dict[Place, _Progress] = {}
        self._outputs: list[Output] = []
        self._reported: list[Ticket] = []  # finished once `_outputs` are acknowledged
        self._retry_at = 0.0
        self._commit_at = 0.0
        self._uncommitted = False
        self._questions: deque[tuple[threading.Event, list[bool]]] = deque()
        self._busy = False
        self._closed = False

    @contextlib.contextmanager
    def open(self, stop: threading.Event) -> Iterator[None]:
        """While it is open, setting `stop` wakes `poll`."""

        def relay() -> None:
            stop.wait()
            self.wake()

        threading.Thread(target=relay, name="sagastream-stop", daemon=True).start()
        failed = True
        try:
            yield
            failed = False
        finally:
            self._closed = True
            if (member := self._member) is not None:
                clean = all(progress.clean() for progress in self._places.values())
                with contextlib.suppress(Unavailable):  # the next member takes it for a crash, which is safe
                    member.close(self._offsets(), clean=clean, failed=failed)
            self._member = None

    @property
    def name(self) -> str:
        return "" if self._member is None else self._member.name

    def hand_over(self) -> None:
        if self._member is not None:
            self._member.hand_over()

    def wake(self) -> None:
        if (member := self._member) is not None:
            member.wake()

    def idle(self) -> bool:
        """Whether a poll that began after this call found nothing to do. Partitions of other members don't count."""
        if self._closed or self._busy:
            return self._closed
        answered, answer = question = threading.Event(), list[bool]()
        self._questions.append(question)
        self.wake()
        return answered.wait(_ANSWER_SECONDS) and answer[0]

    @property
    def unsent(self) -> bool:
        return bool(self._outputs)

    @property
    def stalled(self) -> bool:
        """Whether the last `flush` met an outage. Starting more work would only pile up outputs."""
        return self._retry_at > 0

    def poll(
        self, timeout: float, *, busy: bool, take: bool = True, wanted: Callable[[Record], bool] | None = None
    ) -> list[Ticket]:
        """New work. `busy` says that the caller has some in hand. Records that aren't `wanted` are finished."""
        self._busy = busy = busy or self.unsent
        questions = [self._questions.popleft() for _ in range(len(self._questions))]
        take = take and self._room > 0 and not self.unsent
        if self._uncommitted or self.unsent:
            timeout = min(timeout, _COMMIT_SECONDS)
        tickets, quiet = [], False
        try:
            if self._member is None:
                self._member = self._log.join(self._group, self._topics)
                self._member.before_loss = self._before_loss
                timeout = 0  # a `wake` until now went unheard
            share = self._member.poll(0 if questions else timeout, _POLL_RECORDS if take else 0, alert=busy)
        except Unavailable as error:
            logger.warning("%s can't read, and will try again: %s", self._group, error)
            time.sleep(min(timeout, _COMMIT_SECONDS) if busy else RETRY_SECONDS)
        else:
            tickets, quiet = self._receive(share, wanted), take and not busy and not share.records
        for answered, answer in questions:
            answer.append(quiet)
            answered.set()
        return tickets

    def _receive(self, share: Share, wanted: Callable[[Record], bool] | None) -> list[Ticket]:
        for place in self._places.keys() & share.lost:
            progress = self._places[place]
            progress.next = 0
            for ticket in [ticket for ticket in progress.unfinished.values() if not ticket.started]:
                ticket.void = True
                self.finish(ticket)
        for place, suspect in share.gained.items():
            progress = self._places.setdefault(place, _Progress())
            progress.suspect, progress.orderly = max(suspect, progress.started_below), share.orderly.get(place, NEVER)
            self.members = share.members
        tickets = []
        for record in share.records:
            progress, offset = self._places[record.topic, record.partition], record.offset
            if not progress.next:
                progress.first = offset
            progress.next = offset + 1
            if offset not in progress.unfinished and (wanted is None or wanted(record)):
                ticket = Ticket(record, progress, offset < progress.suspect, offset >= progress.orderly)
                progress.unfinished[offset] = ticket
                self._room -= _TICKET_BYTES + len(record.value or b"")
                tickets.append(ticket)
        self._uncommitted |= bool(share.records)
        return tickets

    def finish(self, ticket: Ticket) -> None:
        del ticket.progress.unfinished[ticket.record.offset]
        self._room += _TICKET_BYTES + len(ticket.record.value or b"")
        self._uncommitted = True

    def send(self, output: Output, ticket: Ticket | None) -> None:
        """Has `flush` append the output, and then finish the ticket."""
        self._outputs.append(output)
        if ticket is not None:
            ticket.start()
            self._reported.append(ticket)

    def append_now(self, outputs: list[Output]) -> bool:
        """Appends these behind what was sent, and says whether that worked. It may be called during `poll`."""
        try:
            self._append(outputs)
        except Unavailable as error:
            logger.warning("%s can't write: %s", self._group, error)
            return False
        return True

    def _append(self, more: list[Output]) -> None:
        if self._outputs or more:
            self._log.append(self._outputs + more)
            for ticket in self._reported:
                self.finish(ticket)
            self._outputs, self._reported = [], []

    def flush(self) -> None:
        """Appends what was sent, and commits. What an outage keeps back stays `unsent` for a later call."""
        now = time.monotonic()
        if now < self._retry_at:
            return
        try:
            self._append([])
            if self._uncommitted and now >= self._commit_at and self._member is not None:
                self._member.commit(self._offsets())
                self._uncommitted, self._commit_at = False, now + _COMMIT_SECONDS
        except Unavailable as error:
            logger.warning("%s can't write, and will try again: %s", self._group, error)
            self._retry_at = time.monotonic() + RETRY_SECONDS
        else:
            self._retry_at = 0.0

    def _offsets(self) -> Offsets:
        return {place: progress.safe() for place, progress in self._places.items() if progress.next}
