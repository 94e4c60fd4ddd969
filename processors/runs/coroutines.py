"""A partition's cache of live coroutines. A run that isn't in it is replayed from its history."""

from collections import OrderedDict

from sagastream.processors.runs.context import Context
from sagastream.processors.runs.execution import Blocked, Execution, Verdict
from sagastream.processors.runs.guard import start_watchdog
from sagastream.processors.runs.run import Run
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

    def close(self) -> None:
        for run_id in list(self._live):
            self.evict(run_id)


def begin(run: Run, kind: type[Execution] = Execution) -> Execution | Blocked:
    head = run.head
    workflow = run.catalog.workflows.get(head.workflow, {}).get(head.version)
    if workflow is None:
        version = "" if head.version is None else f" of version {head.version!r}"
        return Blocked(Failure("NotDeployed", f"this code has no workflow {head.workflow!r}{version}"))
    args = run.step(head.first).args
    assert args is not None
    try:
        values = workflow.signature.decode(args)
    except (Refusal, UsageError) as error:
        return Blocked(Failure("UndecodableValue", f"the run's recorded arguments don't fit the code: {error}"))
    execution = kind(run, workflow)
    execution.weight += len(args)
    execution.coroutine = workflow.signature.call(workflow.function, values, Context(execution))
    return execution
