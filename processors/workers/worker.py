"""A worker: runs the tasks of its queues' topics, and appends their outcomes.

All workers are one group, whatever their queues: a topic's partitions go only to the members that subscribe to it.
A task waits for room, is claimed from its run if need be, runs, and is finished once its outcome is acknowledged.
A worker that loses a partition goes on with the tasks that it has started. It tells their runs first, which then have
the next worker wait for as long as this one is in the group.
"""

import heapq
import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from contextlib import closing
from contextvars import Context

import msgspec

from sagastream.processors.catalog import Catalog
from sagastream.processors.inbox import Inbox, Ticket
from sagastream.processors.quarantine import Quarantine
from sagastream.processors.workers.claims import Claims, Job
from sagastream.processors.workers.executor import Executor
from sagastream.schemas import wire
from sagastream.schemas.durations import wall_clock
from sagastream.schemas.errors import Failure, InvalidInput, NotDeployed, Refusal
from sagastream.schemas.messages import FRESH_MILLIS, Custody, CustodyState, Grant, Outcome, Task, holder_of
from sagastream.schemas.settings import Settings
from sagastream.topics import names
from sagastream.topics.dead_letters import dead_letter
from sagastream.topics.log import BY_KEY, Log, Output

logger = logging.getLogger("sagastream.worker")

GROUP = "workers"
_IDLE_SECONDS = 1.0
_BUSY_SECONDS = 0.05  # between looks at running actions' timeouts
_PACE_SECONDS = 0.5
_SHORTEST_PATIENCE, _LONGEST_PATIENCE = 0.5, 10.0
_CLAIM_DRAIN_SECONDS = 1.0  # the pods may be stopping too, and then no answer will come

_grant = msgspec.json.Decoder(Grant).decode


class Worker:
    def __init__(
        self,
        log: Log,
        catalog: Catalog,
        settings: Settings,
        queues: Collection[str],
        context: Context | None = None,
        quarantine: Quarantine | None = None,
    ) -> None:
        self._catalog = catalog
        self._settings = settings
        self._plain_actions = {name for name, action in catalog.actions.items() if not action.is_async}
        self._inbox = Inbox(log, GROUP, [names.tasks(queue) for queue in queues], settings.cache_bytes, self._declare)
        self._executor = Executor(catalog, settings, wall_clock, self._inbox.wake, context)
        self._claims = Claims(log, self._inbox)
        self._waiting: defaultdict[str, deque[Job]] = defaultdict(deque)  # by action, so that none blocks another
        self._suspects: deque[Job] = deque()  # waiting for room in the quarantine
        self._quarantine = quarantine or Quarantine()
        self._elsewhere: list[tuple[float, int, Job]] = []  # other workers have these; a heap by when to ask
        self._running: dict[tuple[str, str, int, int], Job] = {}
        self._held: deque[tuple[int, Ticket, NotDeployed]] = deque()  # with when to give up on a deploy
        self._plain = 0  # plain jobs that are claimed or running
        self._pace = 0  # plain jobs that finished lately: as many more can wait for a thread and still start promptly
        self._pace_until = 0.0

    def idle(self) -> bool:
        """Whether all that was appended to its partitions is finished and reported. Any thread may ask."""
        return self._inbox.idle()

    def run(self, stop: threading.Event) -> None:
        with self._inbox.open(stop), closing(self._claims), closing(self._executor):
            while not stop.is_set():
                self._turn(draining=False)
            self._drain()

    def _drain(self) -> None:
        if self._running:  # else leaving hands the partitions over, in one rebalance instead of two
            self._inbox.hand_over()
        began = time.monotonic()
        while self._running or self._inbox.unsent or (self._claims and time.monotonic() - began < _CLAIM_DRAIN_SECONDS):
            if time.monotonic() - began >= self._settings.drain_timeout / 1000:
                logger.warning("stopping with tasks unfinished; they will be delivered again")
                break
            self._turn(draining=True)
        self._collect()  # late outcomes
        self._executor.close()
        jobs = [*self._claims.jobs(), *self._suspects, *(job for jobs in self._waiting.values() for job in jobs)]
        for output in self._custody((job.task for job in jobs if job.ticket.started), "released"):
            self._inbox.send(output, None)
        for task in self._executor.unfinished():
            job = self._running.pop((task.run_id, task.incarnation, task.step, task.delivery), None)
            self._inbox.send(self._custody([task], "abandoned")[0], None if job is None else job.ticket)
        self._inbox.flush()

    def _declare(self) -> bool:
        """Before the partitions go to other workers."""
        return self._inbox.append_now(self._custody((job.task for job in self._running.values()), "running"))

    def _custody(self, tasks: Iterable[Task], state: CustodyState) -> list[Output]:
        holder = holder_of(self._inbox.name)
        return [_to_run(Custody.of(task, holder, state)) for task in tasks]

    def _turn(self, *, draining: bool) -> None:
        busy = bool(self._running or self._claims or self._waiting or self._suspects)
        tickets = self._inbox.poll(_BUSY_SECONDS if busy else _IDLE_SECONDS, busy=busy, take=not draining)
        now = wall_clock()
        for ticket in tickets:
            self._admit(ticket, now)
        self._expire(now)
        self._ask_again()
        self._collect()
        self._take_grants(now)
        if not draining and not self._inbox.stalled:
            self._start(now)
            self._collect()  # quick actions are done already, and can share the append
        self._inbox.flush()
        self._claims.flush()
        if not self._running and not self._claims:
            self._quarantine.idle(self)

    def _ask_again(self) -> None:
        while self._elsewhere and self._elsewhere[0][0] <= time.monotonic():
            job = heapq.heappop(self._elsewhere)[2]
            self._waiting[job.task.action].append(job)

    def _put_back(self, job: Job) -> bool:
        """A job that holds no grant is ours only while its partition is. Says whether it is."""
        job.ticket.started = False
        if not job.ticket.is_ours:
            self._inbox.finish(job.ticket)
        return job.ticket.is_ours

    def _admit(self, ticket: Ticket, now: int) -> None:
        try:
            task = wire.decode(ticket.record.value)
            if type(task) is not Task:
                raise InvalidInput(f"a task topic takes only tasks, not {type(task).__name__} messages")
        except NotDeployed as error:
            logger.warning("holding a task for a later release: %s", error)
            self._held.append((now + self._settings.hold, ticket, error))
        except Refusal as error:
            self._refuse(ticket, error, now)
        else:
            job = Job(ticket, task, task.action in self._plain_actions, ticket.redelivery, ticket.redelivery)
            self._waiting[task.action].append(job)

    def _expire(self, now: int) -> None:
        while self._held and (self._held[0][0] <= now or self._held[0][1].void):
            _, ticket, error = self._held.popleft()
            if not ticket.void:
                self._refuse(ticket, error, now)

    def _refuse(self, ticket: Ticket, error: Refusal, now: int) -> None:
        logger.warning("dead-lettered a record of %s: %s", ticket.record.topic, error)
        self._inbox.send(dead_letter(self._catalog.name, ticket.record, Failure.of(error), now), ticket)

    def _start(self, now: int) -> None:
        while self._suspects:
            if not (job := self._suspects[0]).ticket.void:
                if self._room(job) <= 0 or not self._quarantine.admit(self, job, job.crowd, now):
                    break
                self._claim(job)
            self._suspects.popleft()
        if not self._waiting or not self._quarantine.is_open(self, now):
            return
        for action, jobs in list(self._waiting.items()):
            room = self._room(jobs[0])
            if room <= 0:
                continue
            fresh = []
            while jobs and room:
                job = jobs.popleft()
                if job.ticket.void:
                    continue
                room -= 1
                if job.doubtful or now - job.task.sent > FRESH_MILLIS:
                    self._claim(job)
                else:
                    job.ticket.start()
                    self._plain += job.plain
                    fresh.append(job)
            self._submit(fresh)
            del self._waiting[action]
            if jobs:
                self._waiting[action] = jobs  # at the back, so that the next room goes to another action

    def _room(self, job: Job) -> int:
        room = self._executor.room(job.task.action) - len(self._claims)
        if not job.plain:
            return room
        if time.monotonic() > self._pace_until:
            self._pace, self._pace_until = 0, time.monotonic() + _PACE_SECONDS
        return min(room, self._settings.threads + self._pace - self._plain)

    def _claim(self, job: Job) -> None:
        job.ticket.start()  # a grant is ours to carry out, even if the partition is lost meanwhile
        self._plain += job.plain
        self._claims.ask(job)

    def _take_grants(self, now: int) -> None:
        granted = []
        for job, answer in self._claims.answers():
            try:
                grant = _grant(answer.value())
            except Refusal as error:
                self._release(job)
                self._refuse(job.ticket, error, now)
                continue
            if grant.verdict == "run":
                job.task.delivery, job.task.sent, job.redelivery = grant.delivery, now, False
                granted.append(job)
                continue
            self._release(job)
            if grant.verdict == "drop":
                self._inbox.finish(job.ticket)
            elif not self._put_back(job):
                continue
            elif grant.verdict == "alone":
                job.crowd = grant.crowd
                self._suspects.append(job)
            else:
                job.crowd, job.patience = 0, min(max(2 * job.patience, _SHORTEST_PATIENCE), _LONGEST_PATIENCE)
                heapq.heappush(self._elsewhere, (time.monotonic() + job.patience, id(job), job))
        self._submit(granted)

    def _submit(self, jobs: list[Job]) -> None:
        tasks = []
        for job in jobs:
            task = job.task
            if self._running.setdefault((task.run_id, task.incarnation, task.step, task.delivery), job) is job:
                tasks.append(task)
            else:  # a copy of one that is running, whose own record stays unfinished
                self._release(job)
                self._inbox.finish(job.ticket)
        if tasks:
            self._executor.submit(tasks)

    def _release(self, job: Job) -> None:
        self._plain -= job.plain
        if job.crowd:
            self._quarantine.release(job)

    def _collect(self) -> None:
        for outcome in self._executor.collect():
            # An outcome that follows a timeout has no job any more. Its run still needs it, to undo a late success.
            job = self._running.pop((outcome.run_id, outcome.incarnation, outcome.step, outcome.delivery), None)
            if job is not None:
                self._release(job)
                if outcome.status == "stale":
                    job.doubtful = True
                    (self._suspects if job.crowd else self._waiting[job.task.action]).appendleft(job)
                    continue
                self._pace += job.plain
            self._inbox.send(_to_run(outcome), None if job is None else job.ticket)


def _to_run(message: Outcome | Custody) -> Output:
    return names.OUTCOMES, BY_KEY, message.run_id.encode(), wire.encode(message), None
