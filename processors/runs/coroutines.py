"""A pod's cache of live coroutines. A run that isn't in it is replayed from its history."""

from collections import OrderedDict

from sagastream.processors.runs.context import Context
from sagastream.processors.runs.guard import start_watchdog
from sagastream.processors.runs.invocation import Blocked, Invocation, Verdict
from sagastream.processors.runs.run import Run
from sagastream.processors.runs.steps import StartRecord
from sagastream.processors.tx import Tx
from sagastream.schemas.errors import Failure, Refusal, UsageError


class Coroutines:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._bytes = 0
        self._live: OrderedDict[str, Invocation] = OrderedDict()  # least recently resumed first
        start_watchdog()

    def resume(self, run: Run) -> Verdict | None:
        invocation = self._live.pop(run.id, None)
        if invocation is not None:
            self._bytes -= invocation.weight
            if invocation.stamp != run.head.stamp:  # it ran ahead in a message that was discarded
                invocation.close()
                invocation = None
        if invocation is None:
            begun = begin(run)
            if isinstance(begun, Blocked):
                return begun
            invocation = begun
        verdict = invocation.resume(run)
        if verdict is None:
            self._live[run.id] = invocation
            self._bytes += invocation.weight
            # The latest stays even if it is heavier than the whole cache, or each of its steps would be a replay.
            while self._bytes > self._most_bytes and len(self._live) > bool(self._most_bytes):
                self.evict(next(iter(self._live)))
        return verdict

    def evict(self, run_id: str) -> None:
        if (invocation := self._live.pop(run_id, None)) is not None:
            self._bytes -= invocation.weight
            invocation.close()

    def drop(self, tx: Tx) -> None:
        """Evicts the runs of one partition."""
        for run_id in [run_id for run_id, invocation in self._live.items() if invocation.run.tx is tx]:
            self.evict(run_id)


def begin(run: Run, kind: type[Invocation] = Invocation) -> Invocation | Blocked:
    head = run.head
    workflow = run.catalog.workflows.get(head.workflow, {}).get(head.version)
    if workflow is None:
        return Blocked(Failure("NotDeployed", _missing(run)))
    args = run.step(head.first, StartRecord).args
    try:
        values = workflow.signature.decode(args)
    except (Refusal, UsageError) as error:
        return Blocked(Failure("UndecodableValue", f"the run's recorded arguments don't fit the code: {error}"))
    invocation = kind(run, workflow)
    invocation.weight += len(args)
    invocation.coroutine = workflow.signature.call(workflow.function, values, Context(invocation))
    return invocation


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
