"""Draws a JSON file of results as an SVG: `python -m benchmarks.chart FILE [OUTPUT]`."""

import argparse
from html import escape
from pathlib import Path
from typing import NamedTuple

from benchmarks.processes import ROOT
from benchmarks.results import Result, load, number
from benchmarks.table import caveats

_WIDTH, _MARGIN, _LABELS, _LONGEST_BAR, _LINE = 780, 24, 270, 400, 26
# It brings its own background, since an image can't tell the theme of the page that shows it.
_STYLE = """
text { font: 13px system-ui, -apple-system, 'Segoe UI', Helvetica, Arial, sans-serif; fill: #1f2328 }
.card { fill: #ffffff; stroke: #d0d7de } .title { font-size: 15px; font-weight: 600 } .ours { font-weight: 600 }
.note { fill: #59636e; font-size: 12px; font-weight: 400 } rect.ours { fill: #0969da } rect.peer { fill: #afb8c1 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .card { fill: #0d1117; stroke: #30363d } .note { fill: #9198a1 }
  rect.ours { fill: #4493f8 } rect.peer { fill: #545d68 }
}
"""


class Panel(NamedTuple):
    title: str
    note: str
    ours: dict[str, str]  # a label for each row whose own figure is drawn
    peers: list[str]  # rows whose peer is drawn
    lower_is_better: bool = False


_PANELS = [
    Panel(
        "Checkout throughput",
        "runs a second; more is better",
        {
            "checkout": "Kafka",
            "checkout-synced": "Kafka with fsync",
            "checkout-queued": "via the task topic",
            "checkout-embedded": "embedded",
        },
        ["checkout", "checkout-dbos", "checkout-temporal", "checkout-temporal-local"],
    ),
    Panel("Ledger throughput", "intents a second; more is better", {"ledger": "Kafka"}, ["ledger"]),
    Panel(
        "Checkout latency",
        "median milliseconds, one run in flight; less is better",
        {"latency-embedded": "embedded", "latency": "Kafka"},
        ["latency-embedded", "latency-restate", "latency"],
        lower_is_better=True,
    ),
]


def _bars(panel: Panel, results: dict[str, Result]) -> list[tuple[float, str, str]]:
    """Each one's value, label and class, best first. What wasn't measured is left out."""
    sides = [(results[row].ours, f"sagastream, {label}", "ours") for row, label in panel.ours.items() if row in results]
    peers = [results[row].beside for row in panel.peers if row in results]
    sides += [(side, side.label, "peer") for side in peers if side]
    bars = [(side.median, label, kind) for side, label, kind in sides if side.samples]
    return sorted(bars, reverse=not panel.lower_is_better)


def svg(results: dict[str, Result]) -> str:
    parts, y = [], 10
    for panel in _PANELS:
        if not (bars := _bars(panel, results)):
            continue
        y += _LINE
        note = f'<tspan class="note" dx="10">{panel.note}</tspan>'
        parts.append(f'<text class="title" x="{_MARGIN}" y="{y}">{panel.title}{note}</text>')
        y += 4
        for value, label, kind in bars:
            y += _LINE
            left, length = _MARGIN + _LABELS, max(value / max(bars)[0] * _LONGEST_BAR, 2)
            parts += [
                f'<text class="{kind}" x="{left - 10}" y="{y}" text-anchor="end">{escape(label)}</text>',
                f'<rect class="{kind}" x="{left}" y="{y - 13}" width="{length:.1f}" height="17" rx="2"/>',
                f'<text class="{kind}" x="{left + length + 8:.1f}" y="{y}">{number(value)}</text>',
            ]
        y += 16
    machines = "; ".join(sorted({result.machine for result in results.values()}))
    for line in (f"Medians. Engine, broker or database, and load share one machine: {machines}.", *caveats(results)):
        y += 18
        parts.append(f'<text class="note" x="{_MARGIN}" y="{y}">{escape(line)}</text>')
    height = y + 20
    size = f'width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}"'
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">',
        "<title>sagastream beside its peers</title>",
        f"<style>{_STYLE}</style>",
        f'<rect class="card" x="0.5" y="0.5" width="{_WIDTH - 1}" height="{height - 1}" rx="8"/>',
    ]
    return "\n".join([*head, *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.chart", description="Draws benchmark results as an SVG.")
    parser.add_argument("file", type=Path, help="written by `python -m benchmarks --json FILE`")
    parser.add_argument("output", type=Path, nargs="?", default=ROOT / "docs/images/benchmarks.svg")
    arguments = parser.parse_args()
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    arguments.output.write_text(svg(load(arguments.file)), encoding="utf-8")


if __name__ == "__main__":
    main()
