"""Measures each row beside its peer or baseline, checks every result, and prints a Markdown table."""

import argparse
import signal
import sys
from pathlib import Path

from benchmarks import results, table
from benchmarks.lab import Lab
from benchmarks.rows import ROWS
from benchmarks.schedule import Schedule

_QUICK_SCALE = 0.02


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    option = parser.add_argument
    option("rows", nargs="*", metavar="ROW", help="all by default")
    option("--list", action="store_true", help="name the rows")
    option("--repeat", type=int, metavar="N", help="3 by default; 1 with --quick or --profile")
    option("--quick", action="store_true", help=f"check that it all works, at --scale {_QUICK_SCALE}")
    option("--scale", type=float, metavar="FACTOR", help="multiply the size of every load")
    option("--json", type=Path, metavar="FILE", help="also keep the results here, replacing the same rows")
    option("--kafka", metavar="HOST:PORT", help="use this broker, but for checkout-synced, which needs its own")
    option("--no-peers", action="store_true", help="measure only our side and our own baselines")
    option(
        "--profile",
        metavar="COMMAND",
        help="measure only the rows themselves, and run this beside each pod until SIGINT, as in "
        "'py-spy record --gil --format raw --output /tmp/{pid}.txt --pid {pid}'",
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; --list names them")
    if any(given is not None and not given > 0 for given in (arguments.repeat, arguments.scale)):
        parser.error("--repeat and --scale must be above 0")
    if arguments.json and arguments.json.exists():
        try:
            results.load(arguments.json)
        except ValueError as error:
            parser.error(f"{arguments.json} doesn't hold benchmark results: {error}")
    return arguments


def main() -> int:
    arguments = _arguments()
    if arguments.list:
        for row in ROWS.values():
            print(f"{row.name:26}{row.title}{f', beside {row.beside.label}' if row.beside else ''}")
        return 0
    scale = arguments.scale or (_QUICK_SCALE if arguments.quick else 1.0)
    repeats = arguments.repeat or (1 if arguments.quick or arguments.profile else 3)
    rows = [row for row in ROWS.values() if row.name in arguments.rows or not arguments.rows]
    schedule = Schedule(rows, peers=not (arguments.no_peers or arguments.profile), baselines=not arguments.profile)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped too
    try:
        with Lab(scale, arguments.kafka, arguments.profile) as lab:
            schedule.run(lab, repeats)
    finally:
        measured = schedule.results(scale)
        if arguments.json:
            results.merge(arguments.json, measured)
        print(table.markdown(measured))
    return int(schedule.failed)


if __name__ == "__main__":
    sys.exit(main())
