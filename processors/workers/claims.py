"""Asking runs whether their old or redelivered tasks should still run.

A claim that is merely slow isn't sent again. An overdue one is followed by a harmless probe along the same path, and
only if the probe's answer comes first was the claim lost.
"""

import functools
import logging
import time
from collections import deque
from collections.abc import Iterator

from msgspec import Struct

from sagastream.processors.inbox import RETRY_SECONDS, Inbox, Ticket
from sagastream.schemas.errors import Unavailable
from sagastream.schemas.messages import Claim, Task, holder_of
from sagastream.topics.calls import Answer, Calls
from sagastream.topics.log import Log

logger = logging.getLogger("sagastream.worker")

PROBE_SECONDS = 5.0
_LONGEST_PROBE_SECONDS = 60.0


class Job(Struct, eq=False):
    """A task that a worker has in hand."""

    ticket: Ticket
    task: Task
    plain: bool  # it needs a thread
    redelivery: bool
    doubtful: bool  # it must be claimed, however fresh it looks
    crowd: int = 0  # if it may be what kills workers, how many such may run at once
    patience: float = 0.0  # seconds between its claims, while another worker has it


class _Pending(Struct, eq=False):
    job: Job
    patience: float  # seconds until the next probe
    probe_at: float = 0.0
    answer: Answer | None = None  # None while the claim is to be sent
    probe: Answer | None = None


class Claims:
    def __init__(self, log: Log, inbox: Inbox) -> None:
        self._log = log
        self._inbox = inbox
        self._calls: Calls | None = None  # most workers never need one
        self._open: set[_Pending] = set()
        self._unsent: list[_Pending] = []
        self._answered: deque[_Pending] = deque()
        self._check_at = 0.0
        self._retry_at = 0.0

    def __len__(self) -> int:
        return len(self._open)

    def jobs(self) -> list[Job]:
        return [pending.job for pending in self._open]

    def ask(self, job: Job) -> None:
        pending = _Pending(job, PROBE_SECONDS)
        self._open.add(pending)
        self._unsent.append(pending)

    def flush(self) -> None:
        """Sends the claims that are new or lost, and a probe after each that is overdue."""
        now = time.monotonic()
        if not self._open or now < self._retry_at:
            return
        due = self._unsent
        if now >= self._check_at:
            self._check_at = now + PROBE_SECONDS / 5
            due = due + [pending for pending in self._open if pending.answer and pending.probe_at <= now]
        if not due:
            return
        try:
            self._calls = self._calls or Calls(self._log)
            worker, members = holder_of(self._inbox.name), [holder_of(name) for name in self._inbox.members]
            claims = [_claim(pending, worker, members) for pending in due]
            answers = self._calls.send_addressed([self._calls.address(claim.run_id, claim) for claim in claims])
        except Unavailable as error:
            logger.warning("can't claim tasks, and will try again: %s", error)
            self._retry_at = time.monotonic() + RETRY_SECONDS
            return
        self._unsent = []
        for pending, answer in zip(due, answers, strict=True):
            if pending.answer is None:
                pending.answer = answer
            else:
                pending.probe, pending.patience = answer, min(2 * pending.patience, _LONGEST_PROBE_SECONDS)
            pending.probe_at = now + pending.patience
            answer.notify = functools.partial(self._notify, pending)
            if answer.reply is not None:
                self._notify(pending)

    def _notify(self, pending: _Pending) -> None:
        self._answered.append(pending)
        if len(self._answered) == 1:
            self._inbox.wake()

    def answers(self) -> Iterator[tuple[Job, Answer]]:
        while self._answered:
            pending = self._answered.popleft()
            overtaken = pending.probe is not None and pending.probe.reply is not None  # read before the claim's reply
            answer = pending.answer
            if answer is not None and answer.reply is not None:
                pending.answer = pending.probe = None
                self._open.remove(pending)
                yield pending.job, answer
            elif overtaken:
                pending.answer = pending.probe = None
                self._unsent.append(pending)

    def close(self) -> None:
        if self._calls is not None:
            self._calls.close()


def _claim(pending: _Pending, worker: int, members: list[int]) -> Claim:
    job, task = pending.job, pending.job.task
    incarnation = task.incarnation if pending.answer is None else ""  # a probe is a claim that fits no run
    claim = Claim(task.run_id, incarnation, task.step, task.delivery, job.redelivery, job.crowd != 0, worker=worker)
    if job.redelivery:
        claim.orderly, claim.members = job.ticket.orderly, members
    return claim
