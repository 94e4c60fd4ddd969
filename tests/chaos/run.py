"""Runs transfers and sagas on three pods and three brokers, breaks them meanwhile, and checks what became of both."""

import argparse
import contextlib
import math
import os
import random
import shutil
import signal
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb

HERE = Path(__file__).resolve().parent
sys.path[:1] = [str(HERE.parent), str(HERE.parents[1])]

from chaos import audit, faults, transfers  # noqa: E402
from chaos.booking_audit import Audit  # noqa: E402
from chaos.bookings import SETTLE_SECONDS, Bookings  # noqa: E402
from chaos.outside import Events, Sender, dead_letters  # noqa: E402
from chaos.service import Service  # noqa: E402
from support.pods import Fleet, sharing  # noqa: E402

import sagastream  # noqa: E402
from scripts.kafka import Cluster  # noqa: E402

APP = "bank"
TARGET_SECONDS = 15
_PROBLEMS_SHOWN = 5  # of each kind


def run(folder, options):
    """Gives what is wrong, by kind."""
    seed, transfer_count = options.seed, options.transfers
    chance, planned, books = random.Random(seed), transfers.plan(seed, transfer_count), audit.Books()
    rounds = options.rounds or list(faults.rounds(chance, options.faults))
    fault_count = sum(map(len, rounds))
    warehouse = folder / "bank.duckdb"
    with contextlib.ExitStack() as stack:

        def opened(resource):
            return stack.enter_context(contextlib.closing(resource))

        cluster = stack.enter_context(Cluster(folder, size=options.brokers))
        service = stack.enter_context(Service())
        fleet = stack.enter_context(Fleet(folder, HERE / "apps" / "travel.py", cluster.address, settle=SETTLE_SECONDS))
        fleet.env |= {"SERVICE_PORT": str(service.port), "RELEASE": "1"}
        sharing(*[fleet.start() for _ in range(faults.PODS)])
        sink = fleet.start("--role", "sink", warehouse=f"duckdb:///{warehouse.name}")
        client = opened(sagastream.connect(APP, f"kafka://{cluster.address}"))
        events = opened(Events(cluster.address, APP, books.note))
        sender = Sender(cluster.address, APP)
        for wallet in transfers.WALLETS:
            sender.intent("OPEN", wallet, wallet_id=wallet)
            sender.intent("DEPOSIT", wallet, wallet_id=wallet, amount=str(transfers.OPENING_BALANCE))
        events.until(lambda: len(books.balances) == len(transfers.WALLETS))

        load = opened(transfers.Load(planned, fault_count, sender, client))
        bookings = opened(Bookings(seed, options.sagas, Sender(cluster.address, APP)))
        chaos = faults.Faults(chance, cluster, fleet, APP, client.session.log.partitions, events, load, bookings)
        times, began = defaultdict(list), time.monotonic()
        for kinds in rounds:
            seconds = chaos.strike(kinds)
            if kinds not in faults.UNTIMED:
                times[kinds].append(seconds)
            load.faults_left -= len(kinds)
            print(
                f"{time.monotonic() - began:5.0f} s  fault {fault_count - load.faults_left:3}  {' + '.join(kinds):22}"
                f"{seconds:5.1f} s  {len(load.sent):7,} transfers and {len(bookings.sagas):5,} sagas sent",
                flush=True,
            )
        while chaos.takeovers and not any(chaos.takeovers):
            assert len(chaos.takeovers) < 5, "every takeover was over before its broker died"
            chaos.strike(("takeover",))
        load.finish()
        bookings.finish()
        endings = dict(zip(planned, events.ended(planned), strict=True))
        events.ended(bookings.sagas)
        unresolved, ledger = once_settled(service, client, events, bookings.sagas)
        with ThreadPoolExecutor(100) as threads:  # each read takes a commit, which many can share
            entities = dict(threads.map(lambda it: (it, client.entity("wallet", it)["balance"]), transfers.WALLETS))
        problems = [f"{pod.name} failed to drain" for pod in (*chaos.pods, sink) if pod.stop()]
        events.catch_up()
        fleet.command("sink", f"duckdb:///{warehouse.name}", "--once")

        problems += events.flaws
        problems += [f"a dead letter: {letter}" for letter in dead_letters(cluster.address, APP)]
        problems += [f"{pod.name} logged {entry}" for pod in fleet.pods for entry in pod.errors()]
        problems += audit.endings_are_right(planned, events.endings)
        problems += audit.rejections_are_right(endings, events.rejections)
        problems += audit.money_is_right(planned, events.endings, books, entities)
        problems += audit.warehouse_is_right(opened(duckdb.connect(warehouse)), events.endings, books, entities)

    completed = sum(ending.type == "run.completed" for ending in endings.values())
    unlucky = sum(map(audit.died_too_often, endings.values()))
    print(f"\n{transfer_count:,} transfers: {completed:,} completed, {transfer_count - completed - unlucky:,} rejected")
    print(f"and {unlucky} failed because an action died with too many pods. {events.count:,} events.\n")
    outside = Audit(bookings, ledger, events, unresolved, chaos.rough)
    print(outside.summary(), end="")
    print(f"{len(events.blocked)} runs blocked on a release that reordered their calls.")
    print(f"{sum(chaos.takeovers)} of {len(chaos.takeovers)} timed takeovers were under way as their broker died.\n")
    report(times)
    return outside.problems | ({"the bank or its pods went wrong": problems} if problems else {})


def once_settled(service, client, events, run_ids):
    """What each run that didn't complete lists, and then the ledger, once the last blind undo has been repeated."""

    def listed(run_id):
        return run_id, client.run(run_id).info().unresolved

    quiet_from = time.monotonic() + SETTLE_SECONDS + 2
    events.until(lambda: time.monotonic() > quiet_from and not service.ask("busy"))
    with ThreadPoolExecutor(100) as threads:
        unresolved = dict(threads.map(listed, [it for it in run_ids if events.endings[it].type != "run.completed"]))
    return unresolved, service.ask("ledger")


def report(times):
    """A round with a broker in it also waits for Kafka to move its leaders, so it stands apart."""
    rows = {" + ".join(kinds): times[kinds] for kinds in sorted(times)}
    of_pods = [kinds for kinds in times if {"kill", "wipe"} & {*kinds} and not faults.WITH_BROKER & {*kinds}]
    kills = [it for kinds in of_pods for it in times[kinds]]
    print(f"{'Seconds until work resumed':28}{'rounds':>7}{'median':>8}{'p95':>8}{'max':>8}")
    for name, seconds in (rows | {"all kills of pods alone": kills} if kills else rows).items():
        p95 = sorted(seconds)[math.ceil(0.95 * len(seconds)) - 1]
        print(f"{name:28}{len(seconds):7}{statistics.median(seconds):8.1f}{p95:8.1f}{max(seconds):8.1f}")
    print(
        f"{sum(it > TARGET_SECONDS for it in kills)} of those {len(kills)} missed the target of {TARGET_SECONDS} s.\n"
    )


def round_of(text):
    kinds = tuple(text.split("+"))
    if len(kinds) > faults.PODS or not all((kind,) in faults.SINGLES for kind in kinds):
        raise argparse.ArgumentTypeError(f"a round is up to three of {', '.join(it for (it,) in faults.SINGLES)}")
    return kinds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=18, help="the first nine are one of each kind")
    parser.add_argument("--rounds", type=round_of, nargs="+", help="instead of --faults: add kill+pause ...")
    parser.add_argument("--transfers", type=int, default=20_000, help="in all")
    parser.add_argument("--sagas", type=float, default=5, help="a second, besides a burst before each round")
    parser.add_argument("--brokers", type=int, choices=(1, 3), default=3, help="1 is for --rounds that kill none")
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000), help="of the load and the faults")
    options = parser.parse_args()
    if options.brokers == 1 and any(faults.WITH_BROKER & {*kinds} for kinds in options.rounds or faults.SINGLES):
        parser.error("a broker can be killed only if there are three")
    for name in [name for name in os.environ if name.startswith("SAGASTREAM_")]:
        del os.environ[name]
    # Three brokers that keep restarting would spend two cores on the optimising compiler.
    os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder, began = Path(tempfile.mkdtemp(prefix="sagastream-chaos-")), time.monotonic()
    print(f"Seed {options.seed}. If it fails, the logs and data stay in {folder}")
    print(f"Settings are the defaults, but for SAGASTREAM_SETTLE={SETTLE_SECONDS}s.\n", flush=True)

    problems = run(folder, options)

    if problems:
        for kind, cases in problems.items():
            print(f"{len(cases)} times, {kind}:", *cases[:_PROBLEMS_SHOWN], sep="\n  ")
        sys.exit(f"{sum(map(len, problems.values()))} problems, with seed {options.seed}.")
    shutil.rmtree(folder)
    print(
        f"Nothing was lost, doubled or left applied in silence. Seed {options.seed}, {time.monotonic() - began:.0f} s."
    )


if __name__ == "__main__":
    main()
