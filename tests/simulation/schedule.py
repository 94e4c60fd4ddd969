"""One schedule: a generated program under a storm of faults, then calm, then healing, then pruning."""

import contextlib
import logging
import traceback

from simulation import interpreter, promise, situations, tables
from simulation.agenda import Agenda, Violation
from simulation.cluster import FaultyLog
from simulation.hosts import Host
from simulation.journal import Journal
from simulation.outside import Outside
from simulation.programs import Program
from simulation.queues import Workers
from simulation.world import World

_DAY = 86_400_000
_LONGEST_LINE = 240
_LIMITS = (
    *[{}] * 6,
    *[{"max_deliveries": 2}] * 3,
    {"max_history": 7},
    {"max_recorded_bytes": 400},
    {"max_payload_bytes": 2_000, "max_child_depth": 1},
)


class _Alarm(logging.Handler):
    def emit(self, record):
        cause = "".join(traceback.format_exception(record.exc_info[1])) if record.exc_info else ""
        raise _Logged(f"logged error: {record.getMessage()}\n{cause}")


class _Logged(BaseException):
    """Passes through the pod's own handlers."""


@contextlib.contextmanager
def _errors_raised():
    logger, alarm = logging.getLogger("sagastream"), _Alarm()
    level = logger.level
    logger.setLevel(logging.ERROR)
    logger.addHandler(alarm)
    try:
        yield
    except _Logged as logged:
        raise Violation(*logged.args) from None
    finally:
        logger.removeHandler(alarm)
        logger.setLevel(level)


class Schedule:
    def __init__(self, seed):
        self.seed = seed
        self.agenda = agenda = Agenda(seed)
        self.program = Program(agenda.random)
        self._log = FaultyLog(agenda, agenda.random.randint(2, 4))
        self._journal = Journal(agenda, self.program.nodes)
        self._world = World(agenda, self._journal)
        self._outside = Outside(self._log, self._journal)
        self._limits = agenda.random.choice(_LIMITS)
        self._deploying = agenda.chance(0.15)
        self._journal.causes_to_block += ["NotDeployed"] * self._deploying
        self._hosts = [self._new_host() for _ in range(agenda.random.choice((2, 2, 3)))]
        Workers(self._log, self._world, self._journal)

    def run(self):
        """Raises `Violation`."""
        interpreter.nodes[:] = self.program.nodes
        try:
            with _errors_raised():
                self._storm()
                self._calm()
                if self.agenda.chance(0.5):
                    self._heal()
                    self._prune()
        finally:
            for host in self._hosts:
                host.pod.close()

    def story(self):
        lines = (f"{now / 1000:9.3f} {' '.join(map(str, words))}" for now, words in self.agenda.trace)
        trace = "\n".join(line[:_LONGEST_LINE] for line in lines)
        return f"Program:\n{self.program}\n\nTrace, with each delivery as (step.delivery):\n{trace}"

    def _new_host(self):
        catalog = interpreter.app.catalog
        if self._deploying and self.agenda.fault(0.5):
            self.agenda.fault_happened("a pod had old code")
            catalog = self.agenda.random.choice(interpreter.OLD_CODE)
        return Host(self._log, self._world, self._journal, catalog, self._limits)

    def _storm(self):
        agenda, random, outside = self.agenda, self.agenda.random, self._outside
        for partition in range(self._log.partitions):
            self._log.assign(partition, self._hosts[partition % len(self._hosts)].lease)
        for plan in self.program.roots:
            outside.start(plan)
        span, commits = random.choice((300, 5_000, 15_000, 40_000)), random.choice((6, 15, 40))

        def sometime(*cue):
            """Work comes in bursts, which a moment picked from the clock alone would mostly miss."""
            if agenda.chance(0.7):
                self._journal.cues[random.randint(1, commits)].append(cue)
            else:
                agenda.after(random.randrange(span), *cue)

        deeds = (outside.signal, outside.signal, outside.resume, outside.resolve, outside.pay, outside.read)
        for deed in (*deeds, random.choice((outside.compensate, outside.compensate, outside.cancel))):
            for _ in range(random.choice((0, 0, 0, 1, 1, 2))):
                sometime(outside.meddle, deed)
        if agenda.chance(0.4):
            self._journal.on_unresolved = outside.attend
        for fault in (self._move_partition, self._restart_pod, self._pause_pod, self._step_clock_back):
            for _ in range(random.choice((0, 0, 0, 1, 3))):
                sometime(fault)
        if self._deploying:
            for _ in range(4):
                sometime(self._restart_pod)
            agenda.after(random.randrange(span + 10_000), self._finish_deploy)
        agenda.run(_DAY)
        self._journal.cues.clear()
        self._journal.on_unresolved = None

    def _move_partition(self):
        partition = self.agenda.random.randrange(self._log.partitions)
        self.agenda.fault_happened("a partition moved", partition)
        self._log.assign(partition, self.agenda.random.choice(self._hosts).lease)

    def _restart_pod(self):
        self._replace_pod(self.agenda.random.randrange(len(self._hosts)))

    def _finish_deploy(self):
        self._deploying = False
        for index, host in enumerate(self._hosts):
            if host.catalog is not interpreter.app.catalog:
                self._replace_pod(index)

    def _replace_pod(self, index):
        agenda = self.agenda
        agenda.fault_happened("a pod restarted", index)
        dead, self._hosts[index] = self._hosts[index], self._new_host()
        dead.crash()
        self._hosts[index].paused_until = agenda.now + agenda.up_to(15_000)
        for partition, owner in enumerate(self._log.owners):
            if owner is dead.lease:
                self._log.assign(partition, agenda.random.choice(self._hosts).lease)

    def _pause_pod(self):
        self.agenda.fault_happened("a pod paused")
        self.agenda.random.choice(self._hosts).paused_until = self.agenda.now + self.agenda.up_to(20_000)

    def _step_clock_back(self):
        self.agenda.offset -= (step := self.agenda.up_to(60_000))
        self.agenda.fault_happened("the clock stepped back", step)

    def _calm(self):
        """Gives runs the signals that they wait for, and nothing else, so that no takeover frees a stuck one."""
        agenda, runs = self.agenda, self._journal.runs
        agenda.calm = True
        agenda.say("--- calm")
        while awaited := [
            (run.id, name)
            for run in runs.values()
            for name in (*(run.head.waits or ()), *dict.fromkeys(wait.name for wait in run.parked))
        ]:
            for run_id, name in awaited:
                self._outside.signal(run_id, name)
            agenda.run(_DAY)
        if missing := set(self._outside.roots) - runs.keys():
            raise Violation(f"stuck: {sorted(missing)} never started")
        self._check()
        for run in runs.values():
            agenda.situations.update(situations.of_run(run))

    def _heal(self):
        """With the world mended, `resume` leaves only what a person must resolve."""
        runs = self._journal.runs
        if unresolved := [run for run in runs.values() if run.head.unresolved]:
            self.agenda.say("--- healing")
            failures = {attempt: attempt.undo_failures for run in runs.values() for attempt in run.attempts.values()}
            for run in unresolved:
                link = run.head.parent
                step = link and runs[link.run_id].steps.get(link.step)
                if not (step and step.listed and step.child_note is None):  # else its parent passes it on
                    self._outside.resume(run.id)
            self.agenda.run(_DAY)
            self._check(failures)

    def _prune(self):
        self.agenda.say("--- pruning")
        for run in self._journal.runs.values():
            for step in run.steps.values():
                if step.listed:
                    self._outside.resolve(run.id, str(step.number))
        self.agenda.run(100 * _DAY)
        tables.check_pruned(self._log, self._hosts)
        tables.check_dead_letters(self._log)

    def _check(self, healed=None):
        for run in self._journal.runs.values():
            promise.check_at_rest(run, healed=healed)
        tables.check_runs_table(self._log, self._journal.runs)
        tables.check_wallets(self._log, self._journal, self._outside)
        tables.check_dead_letters(self._log)
        tables.check_stores(self._log)


def simulate(seed):
    """Gives the situations that the schedule reached, or raises a `Violation` that tells its whole story."""
    schedule = Schedule(seed)
    try:
        schedule.run()
    except Exception as error:
        verdict = str(error) if isinstance(error, Violation) else f"crash: {traceback.format_exc()}"
        again = f"python tests/simulation/soak.py --first-seed {seed} --schedules 1"
        raise Violation(f"{verdict}\n\n{schedule.story()}\n\nSeed {seed} failed. To repeat it: {again}") from None
    return schedule.agenda.situations
