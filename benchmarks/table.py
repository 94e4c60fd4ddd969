"""Results as Markdown. `python -m benchmarks.table FILE` prints all that a JSON file holds."""

import statistics
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.results import COSTS, Result, Side, load, number

TIMES = "\N{MULTIPLICATION SIGN}"


def _table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *lines))


def _median(side: Side) -> str:
    return side.problem or number(side.median)


def _spread(side: Side | None) -> str:
    if side is None or len(side.samples) < 2 or not side.median:
        return "-"
    return f"{(max(side.samples) - min(side.samples)) / side.median:.0%}"


def _target(result: Result) -> str:
    if (target := result.target) is None:
        return ""
    return f"{'≥' if target.at_least else '≤'} {target.bound:g}{TIMES if target.of_ratio else ' ' + result.unit}"


def _line(name: str, result: Result) -> list[str]:
    ours, beside = result.ours, result.beside
    return [
        f"`{name}`",
        result.title,
        ours.problem or f"{number(ours.median)} {result.unit}",
        f"{beside.label}: {_median(beside)}" if beside else "",
        "" if result.ratio is None else f"{result.ratio:.2f}{TIMES}",
        f"{_spread(ours)} / {_spread(beside)}",
        _target(result),
        {True: "yes", False: "**no**", None: ""}[result.met],
    ]


def _costs(results: dict[str, Result]) -> list[list[str]]:
    by_title = {result.title: result.costs for result in results.values() if result.costs}
    return [
        [title, *(number(statistics.median(costs[cost])) if cost in costs else "" for cost in COSTS)]
        for title, costs in by_title.items()
    ]


def caveats(results: dict[str, Result]) -> list[str]:
    scales = sorted({result.scale for result in results.values()} - {1})
    return [f"Some loads ran at {scale:g} of their size, so these figures aren't for quoting." for scale in scales]


def markdown(results: dict[str, Result]) -> str:
    header = ["Row", "Workload", "Ours", "Beside", "Ratio", "Spread", "Target", "Met"]
    machines = "; ".join(sorted({result.machine for result in results.values()}))
    parts = [
        _table(header, (_line(name, result) for name, result in results.items())),
        "Figures are medians, and a ratio is ours over the other's. A spread is the samples' range over their median, "
        f"ours first. Every side first ran the same untimed warm-up. Measured on {machines}.",
        *caveats(results),
    ]
    if costs := _costs(results):
        parts.append(_table(["For one run or intent", *COSTS.values()], costs))
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(markdown(load(Path(sys.argv[1]))))
