"""Runs many schedules, and prints the situations that they reached, or the story of the first that failed."""

import argparse
import multiprocessing
import sys
import time
from collections import Counter
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parent.parent)

from simulation.agenda import Violation  # noqa: E402
from simulation.schedule import simulate  # noqa: E402

_CHUNK = 250
_FAILURES_SHOWN = 20


def _run(seeds):
    reached, failures, began = Counter(), [], time.process_time()
    for seed in seeds:
        try:
            reached.update(simulate(seed).keys())
        except Violation as violation:
            failures.append((seed, str(violation)))
    return reached, failures, time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedules", type=int, default=100_000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--processes", type=int, default=multiprocessing.cpu_count())
    options = parser.parse_args()
    if options.schedules < 1 or options.processes < 1:
        parser.error("--schedules and --processes are at least 1")
    seeds = range(options.first_seed, options.first_seed + options.schedules)
    chunks = [seeds[start : start + _CHUNK] for start in range(0, len(seeds), _CHUNK)]

    reached, failures, seconds, done = Counter(), [], 0.0, 0
    with multiprocessing.Pool(min(options.processes, len(chunks))) as pool:
        for chunk, (more, failed, took) in zip(chunks, pool.imap(_run, chunks), strict=True):
            reached, failures, seconds, done = reached + more, failures + failed, seconds + took, done + len(chunk)
            for seed, _ in failed:
                print(f"seed {seed} failed", file=sys.stderr)
            if done % 10_000 == 0:
                print(f"{done:,} of {len(seeds):,} schedules, {len(failures)} failed", file=sys.stderr)
            if len(failures) >= _FAILURES_SHOWN:
                break

    if failures:
        print(failures[0][1], end="\n\n")
        for seed, story in failures[:_FAILURES_SHOWN]:
            print(f"seed {seed}: {story.splitlines()[0]:.200}")
    else:
        print("Schedules in which")
        for situation, schedules in reached.most_common():
            print(f"{schedules:9,}  {situation}")
    print(f"{done:,} schedules, {len(failures)} failed, {seconds / done * 1000:.1f} ms of CPU each")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
