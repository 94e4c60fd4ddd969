"""Producers and operators: they start, signal, cancel, resume and resolve runs, and send intents to wallets."""

import zlib

import msgspec
from simulation.programs import SIGNALS, WALLETS

from sagastream.schemas import wire
from sagastream.schemas.messages import Cancel, Intent, ReadRun, Resolve, Resume, Signal, Start
from sagastream.topics.log import BY_KEY


def _raw(value):
    return msgspec.Raw(msgspec.json.encode(value))


class Outside:
    def __init__(self, log, journal):
        self.roots = []
        self.orders = []  # the roots that an entity starts
        self.intents = {}  # each one's action, by its ref
        self._log = log
        self._agenda = log.agenda
        self._journal = journal
        self._sent = 0
        self._by_crc32 = self._agenda.chance(0.4)  # as librdkafka's producers choose partitions

    def send(self, key, message):
        agenda = self._agenda
        agenda.say(key, "<-", msgspec.json.encode(message).decode())
        partition = zlib.crc32(key.encode()) % self._log.partitions if self._by_crc32 else BY_KEY
        if isinstance(message, Signal | Cancel):
            self._journal.acknowledged[key].append((agenda.clock(), message))
        if agenda.fault(0.15):
            agenda.count("input was misplaced")
            partition = agenda.random.randrange(self._log.partitions)
        output = (message.topic, partition, key.encode(), wire.encode(message), None)
        self._log.append([output])
        if agenda.fault(0.15):
            agenda.count("input was sent twice")
            agenda.after(agenda.up_to(20_000), self._log.append, [output])

    def _new_id(self):
        self._sent += 1
        return f"m{self._sent}"

    def start(self, plan, workflows):
        agenda, random = self._agenda, self._agenda.random
        self.roots.append(run_id := f"root{plan.id}")
        if agenda.chance(0.1):
            self.orders.append(run_id)
            wallet = random.choice(WALLETS)
            order = _raw({"wallet": wallet, "run": run_id, "plan": plan.id})
            self.send(wallet, Intent("ORDER", order, self._new_id()))
            return
        start = Start(random.choice(workflows), run_id, _raw({"plan": plan.id}))
        start.timeout = random.choice((0.05, 3)) if agenda.fault(0.25) else None
        start.delay = 2 if agenda.chance(0.1) else None
        self.send(run_id, start)

    def meddle(self, deed):
        """Aims at a run where the deed is likely to matter, if there is one."""
        random, runs = self._agenda.random, self._journal.runs
        if deed in (self.resume, self.resolve):
            apt = [run.id for run in runs.values() if run.head.unresolved]
        else:
            apt = [run.id for run in runs.values() if run.end is None]
        deed(random.choice(apt + self.roots if not apt or self._agenda.chance(0.3) else apt))

    def attend(self, run_id):
        """An eager operator, who acts while the run is still moving."""
        agenda = self._agenda
        if self._sent < 12 and agenda.chance(0.3):
            deed = agenda.random.choice((self.resume, self.resume, self.resolve, self.resolve, self.compensate))
            agenda.after(agenda.up_to(3_000), deed, run_id)

    def signal(self, run_id, name=None):
        signal_id = self._new_id()
        self.send(run_id, Signal(run_id, name or self._agenda.random.choice(SIGNALS), _raw(signal_id), signal_id))

    def cancel(self, run_id):
        self.send(run_id, Cancel(run_id, reason="plain"))

    def compensate(self, run_id):
        self.send(run_id, Cancel(run_id, compensate=True, reason="compensating"))

    def resume(self, run_id):
        self._journal.asked[run_id].add("resume")
        self.send(run_id, Resume(run_id, self._new_id()))

    def resolve(self, run_id, step=None):
        if (run := self._journal.runs.get(run_id)) is not None and run.head.unresolved:
            run.asked.add("resolve")
            step, note = step or self._agenda.random.choice(list(run.head.unresolved)), self._new_id()
            self.send(run_id, Resolve(run_id, step, note, note, applied=self._agenda.chance(0.3)))

    def read(self, run_id):
        if run_id in self._journal.runs:
            self.send(run_id, ReadRun(run_id, caller="reader"))

    def pay(self, run_id):
        random, ref = self._agenda.random, self._new_id()
        wallet, action = random.choice(WALLETS), random.choice(("DEPOSIT", "WITHDRAW"))
        given = {"wallet": wallet, "amount": random.choice((5, 60)), "ref": ref}
        if action == "WITHDRAW":
            given["to"] = random.choice(WALLETS)
        self.intents[ref] = action
        self.send(wallet, Intent(action, _raw(given), ref))
