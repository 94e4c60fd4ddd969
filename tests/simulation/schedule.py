"""One schedule: a generated program under a storm of faults, then calm, then healing, then pruning."""

import contextlib
import logging
import traceback

from simulation import interpreter, promise, situations, tables
from simulation.agenda import Agenda, Violation
from simulation.cluster import FaultyLog
from simulation.fleet import Fleet
from simulation.journal import Journal
from simulation.outside import Outside
from simulation.programs import Program
from simulation.queues import Workers
from simulation.world import World

_DAY = 86_400_000
_LONGEST_LINE = 240
_DEPLOYS = ("lacked definitions", *interpreter.OLD_CODE)
_LIMITS = (
    *[{}] * 6,
    *[{"max_deliveries": 2}] * 2,
    *[{"max_deliveries": 3}] * 2,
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
        self._deploy = agenda.random.choice(_DEPLOYS) if agenda.fault(0.25) else None
        old_code, causes_to_block = interpreter.OLD_CODE.get(self._deploy, ((), []))
        alike = "NonDeterminism" in causes_to_block
        self.program = Program(agenda.random, healthy=agenda.gentle, overlapping=agenda.overlapping, alike=alike)
        self._log = FaultyLog(agenda, agenda.random.randint(2, 4))
        self._journal = Journal(agenda, self.program.nodes)
        self._journal.causes_to_block += causes_to_block
        self._world = World(agenda, self._journal)
        self._outside = Outside(self._log, self._journal)
        limits = {} if agenda.gentle else agenda.random.choice(_LIMITS)
        self._journal.isolates = limits.get("max_deliveries") != 2
        self._fleet = Fleet(self._log, self._world, self._journal, limits, old_code)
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
            self._fleet.close()

    def story(self):
        lines = (f"{now / 1000:9.3f} {' '.join(map(str, words))}" for now, words in self.agenda.trace)
        trace = "\n".join(line[:_LONGEST_LINE] for line in lines)
        return f"Program:\n{self.program}\n\nTrace, with each delivery as (step.delivery):\n{trace}"

    def _storm(self):
        agenda, random, outside, fleet = self.agenda, self.agenda.random, self._outside, self._fleet
        for plan in self.program.roots:
            outside.start(plan, self.program.workflows)
        span, commits = random.choice((300, 5_000, 15_000, 40_000)), random.choice((6, 15, 40))

        def sometime(*cue):
            """Work comes in bursts, which a moment picked from the clock alone would mostly miss."""
            if agenda.chance(0.7):
                self._journal.cues[random.randint(1, commits)].append(cue)
            else:
                agenda.after(random.randrange(span), *cue)

        deeds = [outside.signal, outside.signal, outside.pay, outside.read]
        faults = [fleet.move_partition, fleet.scale_out, fleet.drain]
        if agenda.gentle:
            agenda.count("there were only rebalances and drains")
            faults *= 3
        else:
            cancel = random.choice((outside.compensate, outside.compensate, outside.cancel))
            deeds += [outside.resume, outside.resolve, cancel]
            faults += [fleet.restart, fleet.pause, self._step_clock_back]
        for deed in deeds:
            for _ in range(random.choice((0, 0, 0, 1, 1, 2))):
                sometime(outside.meddle, deed)
        if agenda.fault(0.4):
            self._journal.on_unresolved.append(outside.attend)
        if agenda.overlapping and agenda.chance(0.6):
            self._journal.on_unresolved.append(fleet.stop_a_straggler)
        for fault in faults:
            for _ in range(random.choice((0, 0, 0, 0, 1, 1, 3))):
                sometime(fault)
        if self._deploy:
            agenda.count(f"a deploy replaced code that {self._deploy}")
            for _ in range(4):
                sometime(fleet.restart)
            agenda.after(random.randrange(span + 10_000), fleet.finish_deploy)
        agenda.run(_DAY)
        self._journal.cues.clear()
        self._journal.on_unresolved.clear()

    def _step_clock_back(self):
        self.agenda.offset -= (step := self.agenda.up_to(60_000))
        self.agenda.fault_happened("the clock stepped back", step)

    def _calm(self):
        """Gives runs the signals that they wait for, and nothing else, so that no takeover frees a stuck one."""
        agenda, runs = self.agenda, self._journal.runs
        agenda.calm = True
        agenda.say("--- calm")
        while sum(map(self._help, list(runs.values()))):
            agenda.run(_DAY)
        if missing := set(self._outside.roots) - runs.keys():
            raise Violation(f"stuck: {sorted(missing)} never started")
        self._check()
        for run in runs.values():
            agenda.situations.update(situations.of_run(run))

    def _help(self, run):
        """Says whether the run needed anything. One that began under code with another order can only be cancelled."""
        if run.head.blocked is not None and run.head.blocked.type == "NonDeterminism":
            self.agenda.count("a run was blocked by reordered calls")
            self._outside.compensate(run.id)
            return True
        awaited = (*(run.head.waits or ()), *dict.fromkeys(wait.name for wait in run.parked))
        for name in awaited:
            self._outside.signal(run.id, name)
        return bool(awaited)

    def _heal(self):
        """With the world mended, `resume` leaves only what a person must resolve."""
        runs = self._journal.runs
        if unresolved := [run for run in runs.values() if run.head.unresolved]:
            self.agenda.say("--- healing")
            failures = {attempt: attempt.undo_failures for run in runs.values() for attempt in run.attempts.values()}
            for run in unresolved:
                link = run.head.parent
                step = link and runs[link.run_id].steps.get(link.step)
                if not (step and step.listed):  # else its parent passes it on
                    self._outside.resume(run.id)
            self.agenda.run(_DAY)
            self._check(failures)

    def _prune(self):
        self.agenda.say("--- pruning")
        for run in self._journal.runs.values():
            for attempt in run.attempts.values():
                if attempt.listed:
                    self._outside.resolve(run.id, str(attempt.number))
        self.agenda.run(100 * _DAY)
        tables.check_pruned(self._log, self._fleet.hosts)
        tables.check_dead_letters(self._log)

    def _check(self, healed=None):
        for run in self._journal.runs.values():
            promise.check_at_rest(run, healed=healed)
            if self.agenda.gentle:
                promise.check_healthy(run)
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
