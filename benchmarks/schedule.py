"""Takes the measurements that some rows need, a repeat at a time, so that a noisy spell falls on both sides."""

import gc
import os
import platform
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from benchmarks.lab import Lab
from benchmarks.peers.install import NotInstalled
from benchmarks.plan import MEASUREMENTS, ONCE, PEERS
from benchmarks.processes import await_quiet
from benchmarks.results import COSTS, FAILED, NOT_RUN, Result, Side, number
from benchmarks.rows import Row


def _measurement(figure: str) -> str:
    return figure.partition(".")[0]


class Schedule:
    def __init__(self, rows: Sequence[Row], *, peers: bool, baselines: bool) -> None:
        self._rows = rows
        self._samples: dict[str, list[float]] = defaultdict(list)
        self._problems: dict[str, str] = {}
        besides = {_measurement(row.beside.figure) for row in rows if row.beside}
        self._needed = {_measurement(row.figure) for row in rows}
        self._needed |= {name for name in besides if (peers if name in PEERS else baselines)}
        self.failed = False

    def run(self, lab: Lab, repeats: int) -> None:
        names = [name for name in MEASUREMENTS if name in self._needed]
        turns = [name for _ in range(repeats) for name in names if name not in ONCE]
        turns += [name for name in names if name in ONCE]
        for turn, name in enumerate(turns, 1):
            if name not in self._problems:
                began = time.monotonic()
                outcome = self._take(lab, name)
                progress = f"[{turn}/{len(turns)}] {name} ({time.monotonic() - began:.0f} s): {outcome}"
                print(progress, file=sys.stderr, flush=True)

    def _take(self, lab: Lab, name: str) -> str:
        taken = []
        gc.collect()
        await_quiet(lab.size(2, 0))  # for what the last measurement left the broker and the disk to do
        gc.disable()  # this process is the load, and holds every input
        try:
            for figure, value in MEASUREMENTS[name](lab):
                self._samples[f"{name}.{figure}"].append(value)
                taken.append(f"{figure} {number(value)}")
        except NotInstalled as error:
            self._problems[name] = NOT_RUN
            return f"not run: {error}"
        except Exception:
            self._problems[name], self.failed = FAILED, True
            return f"FAILED\n{traceback.format_exc()}"
        finally:
            gc.enable()
        return ", ".join(taken)

    def results(self, scale: float) -> dict[str, Result]:
        machine = (
            f"{os.cpu_count()} cores, {platform.machine()} {platform.system()}, Python {platform.python_version()}"
        )
        return {
            row.name: Result(
                title=row.title,
                unit=row.unit,
                ours=self._side("sagastream", row.figure),
                beside=self._side(*row.beside) if row.beside else None,
                target=row.target,
                costs=self._costs(_measurement(row.figure)),
                scale=scale,
                machine=machine,
                at=datetime.now(UTC).replace(microsecond=0),
            )
            for row in self._rows
        }

    def _side(self, label: str, figure: str) -> Side:
        """A measurement that failed in any repeat has no figure, so a wrong result can't hide behind a median."""
        name = _measurement(figure)
        if name in self._problems or not self._samples[figure]:
            return Side(label, [], self._problems.get(name, NOT_RUN))
        return Side(label, self._samples[figure])

    def _costs(self, name: str) -> dict[str, list[float]]:
        costs = {cost: self._side(cost, f"{name}.{cost}").samples for cost in COSTS}
        return {cost: samples for cost, samples in costs.items() if samples}
