"""Asking runs whether their old or redelivered tasks should still run."""

import functools
import logging
import time
from collections import deque
from collections.abc import Callable, Iterator

from msgspec import Struct

from sagastream.processors.inbox import RETRY_SECONDS, Ticket
from sagastream.schemas.errors import Unavailable
from sagastream.schemas.messages import Claim, Task
from sagastream.topics.calls import Answer, Calls
from sagastream.topics.log import Log

logger = logging.getLogger("sagastream.worker")

RESEND_SECONDS = 5.0
_LONGEST_RESEND_SECONDS = 60.0


class Job(Struct, eq=False):
    """A task that a worker has in hand."""

    ticket: Ticket
    task: Task
    plain: bool  # it needs a thread
    redelivery: bool
    doubtful: bool  # it must be claimed, however fresh it looks
    alone: bool = False  # it may be what kills workers


class Claims:
    def __init__(self, log: Log, wake: Callable[[], None]) -> None:
        self._log = log
        self._wake = wake
        self._calls: Calls | None = None  # most workers never need one
        self._open: dict[Job, list[Answer]] = {}  # an answer for each time that it was sent
        self._unsent: list[Job] = []
        self._answered: deque[Job] = deque()
        self._sent_at: dict[Job, float] = {}
        self._check_at = 0.0
        self._retry_at = 0.0

    def __len__(self) -> int:
        return len(self._open)

    def ask(self, job: Job) -> None:
        self._open[job] = []
        self._unsent.append(job)

    def flush(self) -> None:
        """Sends new claims, and again those that have long gone unanswered."""
        now = time.monotonic()
        if self._sent_at and now >= self._check_at:
            self._check_at = now + RESEND_SECONDS / 5
            for job, sent_at in list(self._sent_at.items()):
                if now - sent_at >= min(RESEND_SECONDS * len(self._open[job]), _LONGEST_RESEND_SECONDS):
                    del self._sent_at[job]
                    self._unsent.append(job)
        if not self._unsent or now < self._retry_at:
            return
        jobs = [job for job in dict.fromkeys(self._unsent) if job in self._open]
        try:
            self._calls = self._calls or Calls(self._log)
            answers = self._calls.send([(job.task.run_id, _claim(job)) for job in jobs])
        except Unavailable as error:
            logger.warning("can't claim tasks, and will try again: %s", error)
            self._retry_at = time.monotonic() + RETRY_SECONDS
            return
        self._unsent = []
        for job, answer in zip(jobs, answers, strict=True):
            self._open[job].append(answer)
            self._sent_at[job] = now
            answer.notify = functools.partial(self._notify, job)
            if answer.reply is not None:
                self._notify(job)

    def _notify(self, job: Job) -> None:
        self._answered.append(job)
        if len(self._answered) == 1:
            self._wake()

    def answers(self) -> Iterator[tuple[Job, Answer]]:
        while self._answered:
            job = self._answered.popleft()
            for answer in self._open.get(job, ()):
                if answer.reply is not None:
                    del self._open[job]
                    self._sent_at.pop(job, None)
                    yield job, answer
                    break

    def close(self) -> None:
        if self._calls is not None:
            self._calls.close()


def _claim(job: Job) -> Claim:
    task = job.task
    return Claim(task.run_id, task.incarnation, task.step, task.delivery, job.redelivery, job.alone)
