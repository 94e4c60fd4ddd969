"""Queue workers, as the engine sees them: they claim old tasks, die, drain, lose partitions and repeat themselves."""

import msgspec

from sagastream.schemas import wire
from sagastream.schemas.messages import FRESH_MILLIS, Claim, Custody, Grant
from sagastream.topics import names
from sagastream.topics.log import BY_KEY

_CALLER = "worker"
_LONGEST_PATIENCE = 10_000
_grant = msgspec.json.Decoder(Grant).decode


class _Worker:
    """Each has one record of a task topic, so that its fate is its own."""

    departures = 0

    def __init__(self, workers, holder, task, redelivery, orderly):
        self.workers = workers
        self.holder = holder
        self.task = task  # as the topic has it
        self.redelivery = redelivery
        self.orderly = orderly
        self.alive = True
        self.has_partition = True
        self.claiming = False
        self.alone = False
        self.patience = 500
        self.running = None  # the task as it was granted, until its last outcome
        self.has_reported = False

    def __str__(self):
        return f"worker{self.holder}"

    def report(self, outcome):
        self.has_reported = True
        if outcome.status != "timeout":
            self.running = None
        self.workers.send(outcome)
        if self.workers.agenda.fault(0.1):
            self.workers.agenda.count("an outcome was redelivered")
            self.workers.agenda.after(self.workers.agenda.up_to(30_000), self.workers.send, outcome)

    def die(self):
        if self.alive:
            self.workers.agenda.fault_happened("a worker died", self)
            self.alive = False
            self.workers.pass_on(self, orderly=False)

    def declare(self, task, state):
        self.workers.agenda.say(task.run_id, "hears from", self, f"that ({task.step}.{task.delivery}) is", state)
        self.workers.send(Custody.of(task, self.holder, state))


class Workers:
    def __init__(self, log, world, journal):
        self.agenda = log.agenda
        self._log = log
        self._world = world
        self._journal = journal
        self._workers = []
        self._claims = []  # each with its worker, by call; None where that has stopped listening
        self._backlog = self.agenda.random.choice((0, 0.2, 0.6))
        self._churn = self.agenda.random.choice((0, 0, 0.2, 0.5))
        log.followers["tasks"] = lambda record: self._hand_out(wire.decode(record.value), False, True)
        log.followers[names.REPLIES] = self._answer

    def send(self, message):
        self._log.append([(names.OUTCOMES, BY_KEY, message.run_id.encode(), wire.encode(message), None)])

    def _hand_out(self, task, redelivery, orderly):
        agenda = self.agenda
        self._workers.append(worker := _Worker(self, len(self._workers) + 1, task, redelivery, orderly))
        queued = agenda.random.randrange(9_000) if agenda.fault(self._backlog) else agenda.up_to(20)
        agenda.after(queued, self._take, worker)
        if not agenda.calm and agenda.chance(self._churn):
            agenda.after(queued + agenda.up_to(8_000) - 2, _Worker.die if agenda.fault(0.55) else self._move_on, worker)

    def pass_on(self, worker, *, orderly):
        """Even a finished record comes again, if an earlier one kept its offset from being committed."""
        if worker.has_partition:
            worker.has_partition = False
            self._hand_out(worker.task, True, worker.orderly and orderly)

    def _move_on(self, worker):
        """A worker that only loses the partition finishes what it has started."""
        agenda = self.agenda
        if not worker.alive:
            return
        agenda.fault_happened("a worker lost its task", worker)
        if worker.running and not worker.has_reported:
            worker.declare(worker.running, "running")
        self.pass_on(worker, orderly=True)
        if agenda.fault(0.4):
            agenda.after(agenda.up_to(5_000), agenda.random.choice((_Worker.die, self._end_drain)), worker)

    def _end_drain(self, worker):
        if not worker.alive:
            return
        self.agenda.fault_happened("a worker's drain ended", worker)
        if worker.running:
            worker.declare(worker.running, "abandoned")
        elif worker.claiming:
            worker.declare(worker.task, "released")
        worker.alive = False

    def _take(self, worker):
        if not (worker.alive and worker.has_partition):
            return
        if worker.redelivery or self.agenda.clock() - worker.task.sent > FRESH_MILLIS:
            self._claim(worker)
        else:
            self._run(worker, worker.task)

    def _run(self, worker, task):
        worker.running = task
        self._world.perform(task, worker, direct=False)

    def _claim(self, worker):
        task, worker.claiming = worker.task, True
        for listener in (None, worker) if self.agenda.fault(0.05) else (worker,):
            claim = Claim(task.run_id, task.incarnation, task.step, task.delivery, worker.redelivery, worker.alone)
            claim.caller, claim.call, claim.worker = _CALLER, len(self._claims), worker.holder
            if worker.redelivery:
                claim.orderly, claim.members = worker.orderly, [each.holder for each in self._workers if each.alive]
            self._claims.append((claim, listener))
            self.send(claim)

    def _answer(self, record):
        if record.key != _CALLER.encode():
            return
        reply = wire.decode(record.value)
        (claim, worker), grant = self._claims[reply.call], _grant(reply.value)
        self.agenda.count(f"a claim was answered with {grant.verdict}")
        how = "first" if not claim.redelivery else "orderly" if claim.orderly else "redelivered"
        self.agenda.say(claim.run_id, how, f"claim of ({claim.step}.{claim.delivery}) by worker{claim.worker}:", grant)
        self._journal.granted(claim, grant)
        if worker is not None:
            self.agenda.after(self.agenda.up_to(50), self._obey, worker, grant)

    def _obey(self, worker, grant):
        worker.claiming = False
        if not worker.alive:
            return
        if grant.verdict == "run":
            self._run(worker, msgspec.structs.replace(worker.task, delivery=grant.delivery))
        elif grant.verdict == "alone":
            worker.alone = True
            self._take(worker)
        elif grant.verdict == "wait":
            self.agenda.after(worker.patience, self._take, worker)
            worker.alone, worker.patience = False, min(2 * worker.patience, _LONGEST_PATIENCE)
