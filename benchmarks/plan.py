"""Every measurement by name, in the order that a repeat takes them: each peer next to what it is compared with."""

from collections.abc import Callable
from functools import partial

from benchmarks import sizes, workloads
from benchmarks.lab import Lab
from benchmarks.measures import Figures, checkout, comfort, growth, interfaces, ledger, peers

_checkout = partial(checkout.throughput, workload=workloads.CHECKOUT, count=sizes.RUNS)
_untuned = partial(checkout.throughput, count=sizes.OTHER_RUNS)

MEASUREMENTS: dict[str, Callable[[Lab], Figures]] = {
    "queued": partial(_checkout, workload=workloads.QUEUED),
    "checkout": _checkout,
    "restate": peers.restate,
    "synced": checkout.synced,
    "two-pods": partial(_checkout, pods=2),
    "two-processes": partial(_checkout, processes=2),
    "embedded": interfaces.embedded,
    "in-process": partial(interfaces.in_process, mode="sync", figure="rate", count=sizes.RUNS),
    "embedded-latency": partial(interfaces.in_process, mode="serial", figure="p50", count=sizes.LATENCY_SAMPLES),
    "dbos": peers.dbos,
    "temporal": peers.temporal,
    "latency": checkout.latency,
    "ledger": partial(ledger.throughput, count=sizes.INTENTS),
    "quix": peers.quix,
    "hot-entity": partial(ledger.throughput, count=sizes.HOT_INTENTS, accounts=1),
    "hot-row": ledger.hot_row,
    "duckdb": partial(ledger.sink, kind="duckdb"),
    "postgres": partial(ledger.sink, kind="postgres"),
    "restore": ledger.restore,
    "sync-client": partial(interfaces.client, mode="sync"),
    "async-client": partial(interfaces.client, mode="async"),
    "produce": interfaces.produce,
    "http": interfaces.http,
    "large": partial(_checkout, workload=workloads.LARGE, count=sizes.LARGE_RUNS),
    "models": partial(_untuned, workload=workloads.MODELS),
    "plain": partial(_untuned, workload=workloads.PLAIN),
    "slow": partial(_untuned, workload=workloads.SLOW),
    "children": partial(_untuned, workload=workloads.CHILDREN),
    "signals": partial(_untuned, workload=workloads.SIGNALS),
    "late-step": partial(growth.lengthy, length=sizes.STEPS, children=False),
    "late-child": partial(growth.lengthy, length=sizes.CHILDREN, children=True),
    "fan-out": partial(growth.fan_out, roll_back=False),
    "fan-back": partial(growth.fan_out, roll_back=True),
    "idle": comfort.idle,
    "help": comfort.help_text,
    "sandbox": comfort.sandbox,
    "waiting": growth.waiting,
}
PEERS = {"restate", "dbos", "temporal", "quix"}
ONCE = {"waiting"}  # after the last repeat of the others
