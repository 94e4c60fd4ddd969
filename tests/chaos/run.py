"""Moves money between wallets on three pods and three brokers, breaks them meanwhile, and checks the books."""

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
from chaos.outside import Events, Sender, dead_letters  # noqa: E402
from support.pods import Fleet, sharing  # noqa: E402

import sagastream  # noqa: E402
from scripts.kafka import Cluster  # noqa: E402

APP = "bank"
TARGET_SECONDS = 15
_PROBLEMS_SHOWN = 20


def run(folder, seed, fault_count, transfer_count):
    """Gives what is wrong."""
    chance, planned, books = random.Random(seed), transfers.plan(seed, transfer_count), audit.Books()
    warehouse = folder / "bank.duckdb"
    with contextlib.ExitStack() as stack:

        def opened(resource):
            return stack.enter_context(contextlib.closing(resource))

        cluster = stack.enter_context(Cluster(folder, size=3))
        fleet = stack.enter_context(Fleet(folder, HERE / "apps" / "bank.py", cluster.address))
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
        pinger = Sender(cluster.address, APP, partitioner="murmur2_random")
        chaos = faults.Faults(chance, cluster, fleet, client.session.log.partitions, pinger, events, load)
        times, began = defaultdict(list), time.monotonic()
        for kinds in faults.rounds(chance, fault_count):
            seconds = chaos.strike(kinds)
            if kinds not in faults.UNTIMED:
                times[kinds].append(seconds)
            load.faults_left -= len(kinds)
            print(
                f"{time.monotonic() - began:5.0f} s  fault {fault_count - load.faults_left:3}  {' + '.join(kinds):22}"
                f"{seconds:5.1f} s  {len(load.sent):7,} transfers sent",
                flush=True,
            )
        load.finish()
        endings = events.ended(planned)
        with ThreadPoolExecutor(100) as threads:  # each read takes a commit, which many can share
            entities = dict(threads.map(lambda it: (it, client.entity("wallet", it)["balance"]), transfers.WALLETS))
        problems = [f"{pod.name} failed to drain" for pod in (*chaos.pods, sink) if pod.stop()]
        events.catch_up()
        fleet.command("sink", f"duckdb:///{warehouse.name}", "--once")

        problems += events.flaws
        problems += [f"a dead letter: {letter}" for letter in dead_letters(cluster.address, APP)]
        problems += [f"{pod.name} logged {entry}" for pod in fleet.pods for entry in pod.errors()]
        problems += audit.endings_are_right(planned, events.endings)
        problems += audit.rejections_are_right(events.endings, events.rejections)
        problems += audit.money_is_right(planned, events.endings, books, entities)
        problems += audit.warehouse_is_right(opened(duckdb.connect(warehouse)), events.endings, books, entities)

    completed = sum(ending.type == "run.completed" for ending in endings)
    unlucky = sum(map(audit.died_too_often, endings))
    print(f"\n{transfer_count:,} transfers: {completed:,} completed, {transfer_count - completed - unlucky:,} rejected")
    print(f"and {unlucky} failed because an action died with too many pods. {events.count:,} events.\n")
    report(times)
    return problems


def report(times):
    """A round with a broker in it also waits for Kafka to move its leaders, so it stands apart."""
    rows = {" + ".join(kinds): times[kinds] for kinds in sorted(times)}
    kills = [it for kinds in times if {"kill", "wipe"} & {*kinds} and "broker" not in kinds for it in times[kinds]]
    print(f"{'Seconds until work resumed':28}{'rounds':>7}{'median':>8}{'p95':>8}{'max':>8}")
    for name, seconds in (rows | {"all kills of pods alone": kills} if kills else rows).items():
        p95 = sorted(seconds)[math.ceil(0.95 * len(seconds)) - 1]
        print(f"{name:28}{len(seconds):7}{statistics.median(seconds):8.1f}{p95:8.1f}{max(seconds):8.1f}")
    print(
        f"{sum(it > TARGET_SECONDS for it in kills)} of those {len(kills)} missed the target of {TARGET_SECONDS} s.\n"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--transfers", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000), help="of the transfers and faults")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("SAGASTREAM_")]:
        del os.environ[name]
    # Three brokers that keep restarting would spend two cores on the optimising compiler.
    os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder, began = Path(tempfile.mkdtemp(prefix="sagastream-chaos-")), time.monotonic()
    print(f"Seed {options.seed}. If it fails, the logs and data stay in {folder}\n", flush=True)

    problems = run(folder, options.seed, options.faults, options.transfers)

    if problems:
        sys.exit("\n".join([*problems[:_PROBLEMS_SHOWN], f"{len(problems)} problems, with seed {options.seed}."]))
    shutil.rmtree(folder)
    print(f"Nothing was lost or doubled. Seed {options.seed}, {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
