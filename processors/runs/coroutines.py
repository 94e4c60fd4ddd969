"""A pod's cache of live coroutines. A run that isn't in it is replayed from its history."""

from collections import OrderedDict

from sagastream.processors.runs.context import Context
from sagastream.processors.runs.execution import Blocked, Execution, Verdict
from sagastream.processors.runs.guard import start_watchdog
from sagastream.processors.runs.run import Run
from sagastream.processors.runs.steps import StartRecord
from sagastream.processors.tx import Tx
from sagastream.schemas.errors import Failure, Refusal, UsageError


class Coroutines:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._bytes = 0
        self._live: OrderedDict[str, Execution] = OrderedDict()  # least recently resumed first
        start_watchdog()

    def resume(self, run: Run) -> Verdict | None:
        execution = self._live.pop(run.id, None)
        if execution is not None:
            self._bytes -= execution.weight
            if execution.stamp != run.head.stamp:  # it ran ahead in a message that was discarded
                execution.close()
                execution = None
        if execution is None:
            begun = begin(run)
            if isinstance(begun, Blocked):
                return begun
            execution = begun
        verdict = execution.resume(run)
        if verdict is None:
            self._live[run.id] = execution
            self._bytes += execution.weight
            # The latest stays even if it is heavier than the whole cache, or each of its steps would be a replay.
            while self._bytes > self._most_bytes and len(self._live) > bool(self._most_bytes):
                self.evict(next(iter(self._live)))
        return verdict

    def evict(self, run_id: str) -> None:
        if (execution := self._live.pop(run_id, None)) is not None:
            self._bytes -= execution.weight
            execution.close()

    def drop(self, tx: Tx) -> None:
        """Evicts the runs of one partition."""
        for run_id in [run_id for run_id, execution in self._live.items() if execution.run.tx is tx]:
            self.evict(run_id)


def begin(run: Run, kind: type[Execution] = Execution) -> Execution | Blocked:
    head = run.head
    workflow = run.catalog.workflows.get(head.workflow, {}).get(head.version)
    if workflow is None:
        return Blocked(Failure("NotDeployed", _missing(run)))
    args = run.step(head.first, StartRecord).args
    try:
        values = workflow.signature.decode(args)
    except (Refusal, UsageError) as error:
        return Blocked(Failure("UndecodableValue", f"the run's recorded arguments don't fit the code: {error}"))
    execution = kind(run, workflow)
    execution.weight += len(args)
    execution.coroutine = workflow.signature.call(workflow.function, values, Context(execution))
    return execution


def _missing(run: Run) -> str:
    name, version = run.head.workflow, run.head.version
    options = f"name={name!r}" if version is None else f"name={name!r}, version={version!r}"
    if not (known := run.catalog.workflows.get(name)):
        return f"this code has no workflow {name!r}: register it with @app.workflow({options})"
    needed, *others = ("no version" if each is None else f"version {each!r}" for each in (version, *known))
    return (
        f"the run started on workflow {name!r} with {needed}, and this code has it only with {', '.join(others)}. "
        f"Until such runs have ended, also register it with @app.workflow({options}), before the newer version. "
        "One function can take both decorators"
    )
