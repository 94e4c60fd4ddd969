"""The runs that a measurement starts, and the check that each did exactly what its workload says."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec

from benchmarks.method import expect
from benchmarks.traffic import Record, Traffic, of_type
from benchmarks.workloads import Workload

ENDS = of_type("run.completed", "run.failed", "run.cancelled", "run.expired")
_UNTOLD = {"run.started", "compensation.started", "child.started", "signal.received"}


class _Payload(msgspec.Struct, gc=False):
    action: str = ""
    workflow: str = ""
    result: object = None
    unresolved: tuple[str, ...] = ()


class _Event(msgspec.Struct, gc=False):
    type: str
    key: str
    seq: int
    payload: _Payload


def start_record(workload: Workload, number: int) -> Record:
    run_id = workload.run_id(number)
    start = {"type": "start", "workflow": workload.workflow, "run_id": run_id, "args": workload.arguments(number)}
    return run_id.encode(), msgspec.json.encode(start)


def signal_record(run_id: str, name: str) -> Record:
    return run_id.encode(), msgspec.json.encode({"type": "signal", "run_id": run_id, "name": name, "payload": True})


def drive(traffic: Traffic, workload: Workload, starts: list[Record]) -> float:
    """Sends these starts, and gives the seconds until the last run has ended."""
    ends = len(starts) * (1 + workload.children)
    if workload.signal is None:
        return traffic.seconds(starts, ENDS, ends)
    signals = [signal_record(run_id.decode(), workload.signal) for run_id, _ in starts]
    waiting = traffic.seconds(starts, of_type("action.completed"), len(starts))
    return waiting + traffic.seconds(signals, ENDS, ends, to="signals")


class Runs:
    """Of one deployment."""

    def __init__(self) -> None:
        self._taken: list[tuple[Workload, range]] = []
        self._next = 0

    def take(self, workload: Workload, count: int) -> range:
        """The numbers of `count` new runs, which the caller will start."""
        numbers = range(self._next, self._next + count)
        self._next = numbers.stop
        self._taken.append((workload, numbers))
        return numbers

    def starts(self, workload: Workload, count: int) -> list[Record]:
        return [start_record(workload, number) for number in self.take(workload, count)]

    def check(self, events: Iterable[bytes]) -> None:
        """Every run's events came once and in order, and tell its workload's story."""
        seqs: dict[str, int] = defaultdict(int)
        stories: dict[str, list[str]] = defaultdict(list)
        results: dict[str, object] = {}
        for event in map(msgspec.json.Decoder(_Event).decode, events):
            run_id, payload = event.key, event.payload
            seqs[run_id] += 1
            if event.seq != seqs[run_id] or payload.unresolved:
                expect(f"seq and unresolved steps of {run_id}", (event.seq, payload.unresolved), (seqs[run_id], ()))
            if event.type in _UNTOLD:
                continue
            if event.type.startswith("run."):
                stories[run_id].append(event.type)
                results[run_id] = payload.result
            else:
                stories[run_id].append(f"{event.type} {payload.action or payload.workflow}")
        for workload, numbers in self._taken:
            for number in numbers:
                run_id = workload.run_id(number)
                expect(f"{run_id} has started", seqs.pop(run_id, 0) > 0, True)
                expect(f"the events of {run_id}", stories.pop(run_id, []), list(workload.story(number)))
                expect(f"the result of {run_id}", results.get(run_id), workload.result(number))
        expect("child runs", len(seqs), sum(workload.children * len(numbers) for workload, numbers in self._taken))
        for child in seqs:
            expect(f"the events of child {child}", stories[child][1:], ["run.completed"])
