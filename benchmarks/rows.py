"""The table's rows: which figure stands beside which, and the target. A figure is `measurement.name`."""

from typing import NamedTuple

import msgspec


class Target(msgspec.Struct, frozen=True):
    bound: float
    at_least: bool
    of_ratio: bool = True  # else of our own figure


class Beside(NamedTuple):
    label: str
    figure: str


class Row(NamedTuple):
    name: str
    title: str
    unit: str  # more is better if it ends in "/s"
    figure: str
    beside: Beside | None
    target: Target | None = None


def _times(bound: float) -> Target:
    return Target(bound, at_least=True)


def _within(bound: float) -> Target:
    return Target(bound, at_least=False)


def _under(bound: float) -> Target:
    return Target(bound, at_least=False, of_ratio=False)


_RESTATE = Beside("Restate", "restate.rate")
_RESTATE_LARGE = Beside("Restate", "restate.large_rate")
_RESTATE_P50 = Beside("Restate", "restate.p50")
_DBOS_P50 = Beside("DBOS", "dbos.p50")
_TEMPORAL = Beside("Temporal's development server", "temporal.rate")
_TEMPORAL_LOCAL = Beside("Temporal, local activities", "temporal.local_rate")
_FLOOR = Beside("four bare transactions", "latency.floor_p50")
_FULL_FLOOR = Beside("the same writes with no engine", "latency.full_p50")
_CHECKOUT = Beside("checkout, raw JSON", "checkout.rate")
_LEDGER = Beside("the ledger's rate", "ledger.rate")
_RUNS, _INTENTS = "runs/s", "intents/s"

# fmt: off
ROWS = {row.name: row for row in (
    Row("checkout", "Checkout, Kafka", _RUNS, "checkout.rate", _RESTATE, _times(3)),
    Row("checkout-queued", 'Checkout, connection="kafka"', _RUNS, "queued.rate", _RESTATE, _times(2)),
    Row("checkout-synced", "Checkout, broker syncing every write", _RUNS, "synced.rate", _RESTATE),
    Row("checkout-embedded", "Checkout, embedded", _RUNS, "embedded.rate", _RESTATE, _times(3)),
    Row("checkout-in-process", "Checkout, embedded in the caller", _RUNS, "in-process.rate", _RESTATE),
    Row("checkout-dbos", "Checkout, Kafka", _RUNS, "checkout.rate", Beside("DBOS", "dbos.rate")),
    Row("checkout-temporal", "Checkout, Kafka", _RUNS, "checkout.rate", _TEMPORAL),
    Row("checkout-temporal-local", "Checkout, Kafka", _RUNS, "checkout.rate", _TEMPORAL_LOCAL),
    Row("two-pods", "Checkout, two pods", _RUNS, "two-pods.rate", Beside("one pod", "checkout.rate")),
    Row("two-processes", "Checkout, --processes 2", _RUNS, "two-processes.rate", _RESTATE, _times(7)),

    Row("latency-embedded", "Latency p50, embedded", "ms", "embedded-latency.p50", _DBOS_P50, _within(0.5)),
    Row("latency-embedded-restate", "Latency p50, embedded", "ms", "embedded-latency.p50", _RESTATE_P50),
    Row("latency", "Latency p50, Kafka", "ms", "latency.p50", _FLOOR, _within(1.3)),
    Row("latency-writes", "Latency p50, Kafka", "ms", "latency.p50", _FULL_FLOOR),
    Row("latency-restate", "Latency p50, Kafka", "ms", "latency.p50", _RESTATE_P50),
    Row("latency-dbos", "Latency p50, Kafka", "ms", "latency.p50", _DBOS_P50),

    Row("ledger", "Ledger, Kafka", _INTENTS, "ledger.rate", Beside("Quix Streams", "quix.rate"), _times(2)),
    Row("hot-entity", "Ledger, one hot entity", _INTENTS, "hot-entity.rate", _LEDGER),
    Row("hot-row", "Ledger, one hot projection row", _INTENTS, "hot-row.rate", _LEDGER),
    Row("sink-duckdb", "Sink to DuckDB", "records/s", "duckdb.rate", _LEDGER, _times(5)),
    Row("sink-postgres", "Sink to PostgreSQL", "records/s", "postgres.rate", _LEDGER, _times(5)),
    Row("restore", "Restore from the changelog", "records/s", "restore.rate", _LEDGER, _times(10)),

    Row("sync-client", "Sync client, start_many", _RUNS, "sync-client.rate", _CHECKOUT),
    Row("async-client", "Async client, 1,000 tasks", _RUNS, "async-client.rate", _CHECKOUT),
    Row("produce", "produce --wait", _RUNS, "produce.rate", _CHECKOUT),
    Row("http", "HTTP, 200 connections", _RUNS, "http.rate", _RESTATE),
    Row("large", "100 KB, raw JSON", _RUNS, "large.rate", _RESTATE_LARGE),
    Row("large-sync-client", "100 KB, sync client", _RUNS, "sync-client.large_rate", _RESTATE_LARGE),
    Row("large-async-client", "100 KB, async client", _RUNS, "async-client.large_rate", _RESTATE_LARGE),
    Row("large-produce", "100 KB, produce --wait", _RUNS, "produce.large_rate", _RESTATE_LARGE),
    Row("large-http", "100 KB, HTTP", _RUNS, "http.large_rate", _RESTATE_LARGE),
    Row("large-embedded", "100 KB, embedded", _RUNS, "embedded.large_rate", _RESTATE_LARGE),

    Row("models", "examples/checkout, with models", _RUNS, "models.rate", _CHECKOUT),
    Row("plain-actions", "Plain-function actions", _RUNS, "plain.rate", _CHECKOUT),
    Row("slow-actions", "Actions that await 10 ms", _RUNS, "slow.rate", _CHECKOUT),
    Row("children", "Two children in each run", _RUNS, "children.rate", _CHECKOUT),
    Row("signals", "A signal in each run", _RUNS, "signals.rate", _CHECKOUT),

    Row("waiting-memory", "Resident with 1,000,000 waiting runs", "MB", "waiting.full_megabytes",
        Beside("an empty store", "waiting.empty_megabytes"), _under(500)),
    Row("waiting-checkout", "Checkout with 1,000,000 waiting runs", _RUNS, "waiting.full",
        Beside("an empty store", "waiting.empty"), _times(0.85)),
    Row("late-step", "Step 50,000 of a run", "ms", "late-step.late",
        Beside("the tenth", "late-step.early"), _within(1.5)),
    Row("late-child", "Child 10,000 of a parent", "ms", "late-child.late",
        Beside("the tenth", "late-child.early"), _within(1.5)),
    Row("fan-out", "10,000 children at once, completing", "µs a child", "fan-out.many",
        Beside("1,000 children", "fan-out.few"), _within(1.5)),
    Row("fan-back", "10,000 children at once, rolling back", "µs a child", "fan-back.many",
        Beside("1,000 children", "fan-back.few"), _within(1.5)),

    Row("idle", "Idle pod", "% of a core", "idle.percent", None, _under(2)),
    Row("help", "sagastream --help", "s", "help.seconds", Beside("Python's own start", "help.python"), _under(0.3)),
    Row("sandbox", "A Sandbox test", "ms", "sandbox.millis", None, _under(20)),
)}
# fmt: on
