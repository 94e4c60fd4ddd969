"""Queue workers, as the engine sees them: they claim old tasks, die, lose their partitions and repeat themselves."""

import msgspec

from sagastream.schemas import wire
from sagastream.schemas.messages import FRESH_MILLIS, ORDERLY_HEADER, Claim, Grant
from sagastream.topics import names
from sagastream.topics.log import BY_KEY

_CALLER = "worker"
_grant = msgspec.json.Decoder(Grant).decode


class _Job:
    """A task in one worker's hands."""

    def __init__(self, workers, task, redelivery, orderly):
        self.workers = workers
        self.task = task
        self.redelivery = redelivery
        self.orderly = orderly
        self.alone = False
        self.started = False
        self.alive = True

    def report(self, outcome):
        self.workers.send(outcome)
        if self.workers.agenda.fault(0.1):
            self.workers.agenda.count("an outcome was redelivered")
            self.workers.agenda.after(self.workers.agenda.up_to(30_000), self.workers.send, outcome)


class Workers:
    def __init__(self, log, world, journal):
        self.agenda = log.agenda
        self._log = log
        self._world = world
        self._journal = journal
        self._claims = []  # each with its job, by call; None for a job that has stopped listening
        self._backlog = self.agenda.random.choice((0, 0.2, 0.6))
        self._mortality = self.agenda.random.choice((0, 0, 0.15, 0.5))
        log.followers["tasks"] = lambda record: self._hand_out(wire.decode(record.value), redelivery=False)
        log.followers[names.REPLIES] = self._answer

    def send(self, message, headers=None):
        self._log.append([(names.OUTCOMES, BY_KEY, message.run_id.encode(), wire.encode(message), headers)])

    def _hand_out(self, task, redelivery, orderly=False):
        agenda, job = self.agenda, _Job(self, task, redelivery, orderly)
        queued = agenda.random.randrange(9_000) if agenda.fault(self._backlog) else agenda.up_to(20)
        agenda.after(queued, self._take, job)
        if agenda.fault(self._mortality):
            agenda.after(queued + agenda.up_to(5_000) - 2, self._take_away, job)

    def _take_away(self, job):
        """A worker that only loses the partition finishes what it has started."""
        job.alive = job.started and self.agenda.chance(0.4)
        self.agenda.fault_happened("a worker lost its task" if job.alive else "a worker died", job.task.run_id)
        self._hand_out(job.task, redelivery=True, orderly=job.alive)

    def _take(self, job):
        if not job.alive:
            return
        job.started = True
        if job.redelivery or self.agenda.clock() - job.task.sent > FRESH_MILLIS:
            self._claim(job)
        else:
            self._world.perform(job.task, job, direct=False)

    def _claim(self, job):
        task = job.task
        for listener in (None, job) if self.agenda.fault(0.05) else (job,):
            claim = Claim(task.run_id, task.incarnation, task.step, task.delivery, job.redelivery, job.alone)
            claim.caller, claim.call = _CALLER, len(self._claims)
            self._claims.append((claim, listener))
            self.send(claim, [ORDERLY_HEADER] if job.orderly else None)

    def _answer(self, record):
        if record.key != _CALLER.encode():
            return
        reply = wire.decode(record.value)
        (claim, job), grant = self._claims[reply.call], _grant(reply.value)
        self.agenda.count(f"a claim was answered with {grant.verdict}")
        self.agenda.say(claim.run_id, "claim", f"({claim.step}.{claim.delivery})", claim.redelivery, grant)
        if attempt := self._journal.runs[claim.run_id].attempts.get(claim.step):
            if grant.verdict == "run" and claim.run_id not in self._journal.open_until_now:
                attempt.broke("forward work", "was granted to a worker after its run began to close")
            if grant.verdict == "run" and claim.redelivery:
                attempt.silent.add(grant.delivery)
            elif grant.verdict == "drop" and not claim.redelivery:
                attempt.silent.discard(claim.delivery)
        if job is not None:
            self.agenda.after(self.agenda.up_to(50), self._obey, job, grant)

    def _obey(self, job, grant):
        if job.alive and grant.verdict == "run":
            self._world.perform(msgspec.structs.replace(job.task, delivery=grant.delivery), job, direct=False)
        elif job.alive and grant.verdict == "alone":
            job.alone = True
            self._claim(job)
