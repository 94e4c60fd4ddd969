"""The ledger on Kafka, and what reads its topics: the sinks, and a pod that restores."""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

import duckdb
import psycopg
from confluent_kafka import murmur2

from benchmarks import servers, sizes
from benchmarks.broker import PARTITIONS
from benchmarks.deployment import KafkaDeployment, on_kafka
from benchmarks.deposits import DEPOSITED, Deposits
from benchmarks.lab import Lab
from benchmarks.measures import Figures
from benchmarks.method import expect, warm_up
from benchmarks.processes import figures_of
from benchmarks.traffic import Record

_BALANCES = "SELECT account_id, balance FROM balances"


def throughput(lab: Lab, count: int, accounts: int | None = None) -> Figures:
    deposits, count = Deposits(accounts or lab.size(sizes.ACCOUNTS)), lab.size(count)
    with on_kafka(lab, "ledger") as deployment, deployment.traffic() as traffic:
        intents = deposits.warm(traffic, count)
        with deployment.costs(count) as costs:
            seconds = traffic.seconds(intents, DEPOSITED, count)
        deposits.check(deployment.broker, deployment.name)
    yield from {"rate": count / seconds, **costs}.items()


def hot_row(lab: Lab) -> Figures:
    """Timed until the one row that all accounts share has counted the last deposit."""
    deposits, count = Deposits(lab.size(sizes.ACCOUNTS)), lab.size(sizes.HOT_INTENTS)
    with on_kafka(lab, "totals") as deployment, deployment.traffic("projection.totals") as traffic:
        for each in (warm_up(count), count):
            intents = deposits.intents(each)
            row = b'"deposits":%d,"total":%d,' % (deposits.count, deposits.balances.total())
            with deployment.costs(each) as costs:
                seconds = traffic.seconds(intents, [row], 1)
        deposits.check(deployment.broker, deployment.name)
        *_, last = deployment.broker.values(f"{deployment.name}.projection.totals")
        expect("the last row has the totals", row in last, True)
    yield from {"rate": count / seconds, **costs}.items()


class _Filled(NamedTuple):
    deployment: KafkaDeployment
    deposits: Deposits

    def records(self, *topics: str) -> int:
        return sum(1 for topic in topics for _ in self.deployment.broker.values(f"{self.deployment.name}.{topic}"))


@contextlib.contextmanager
def _filled(lab: Lab) -> Iterator[_Filled]:
    """The topics that a ledger leaves behind. No pod serves them."""
    deposits = Deposits(lab.size(sizes.ACCOUNTS))
    with on_kafka(lab, "ledger", pods=0) as deployment:
        with deployment.pod(), deployment.traffic() as traffic:
            # A round of the accounts at a time, since a pod writes only a key's last value of each transaction.
            for _ in range(sizes.FILLING_ROUNDS):
                traffic.seconds(deposits.intents(deposits.accounts), DEPOSITED, deposits.accounts)
        yield _Filled(deployment, deposits)


def sink(lab: Lab, kind: str) -> Figures:
    """Rows of the projection topics a second, into a new warehouse."""
    filled = lab.shared(_filled)
    deployment = filled.deployment
    with lab.scratch() as folder:
        file = folder / "ledger.duckdb"
        warehouse = f"duckdb:///{file}" if kind == "duckdb" else lab.shared(servers.postgres).database()
        figures = figures_of([sys.executable, "-m", "benchmarks.loads.sink", deployment.url, warehouse], deployment.env)
        with duckdb.connect(file) if kind == "duckdb" else psycopg.connect(warehouse) as connection:
            balances = dict(connection.execute(_BALANCES).fetchall())
    expect("the warehouse's balances", balances, dict(filled.deposits.balances))
    yield "rate", filled.records("projection.balances", "projection.sagas") / figures["seconds"]


def restore(lab: Lab) -> Figures:
    """Changelog records a second, from when an empty pod gets its partitions until each has applied an intent."""
    filled = lab.shared(_filled)
    deployment, deposits = filled
    records = filled.records("changelog")
    probes: list[Record] = []
    unprobed = set(range(PARTITIONS))
    while unprobed and len(probes) < deposits.accounts:
        probes += deposits.intents(1)
        unprobed.discard(murmur2(probes[-1][0], PARTITIONS))
    with deployment.traffic() as traffic:
        traffic.receive(DEPOSITED, deposits.count - len(probes))
        traffic.send(probes)
        # Without the other roles, whose imports would be timed as part of the restore.
        with deployment.launched("--role", "processor") as pod, deployment.profiling(pod):
            pod.wait_until("the pod to get its partitions", deployment.is_balanced)
            began = time.perf_counter()
            traffic.receive(DEPOSITED, len(probes))
            seconds = time.perf_counter() - began
            # Every balance must go on from its restored value.
            traffic.seconds(deposits.intents(deposits.accounts), DEPOSITED, deposits.accounts)
    deposits.check(deployment.broker, deployment.name)
    yield "rate", records / seconds
