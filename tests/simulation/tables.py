"""Checks of what a schedule leaves in the log and the stores."""

import msgspec
from simulation.agenda import Violation

from sagastream.state import timers
from sagastream.topics import dead_letters, names

_OPENING_BALANCE = 100
_SAGA_STEPS = {"DEPOSITED": "busy", "WITHDRAWN": "spending", "WENT_QUIET": "quiet"}
_SIGNS = {"DEPOSITED": 1, "WITHDRAWN": -1}
_LASTING = b"ewct"  # entities, rows, and the partition's two counters
# Outside callers don't wait for answers, so what they ask in vain is dead-lettered.
_EXPECTED_LETTERS = {
    b"RunClosed": [b""],
    b"Rejected": [b"TOO_POOR"],
    b"InvalidInput": [b"has no unresolved step", b"is being undone right now"],
}


def _records(log, topic):
    return [record for partition in range(log.partitions) for record in log.records.get((topic, partition), ())]


def _table(log, name, key):
    rows = {}
    for record in _records(log, names.projection(name)):
        row = msgspec.json.decode(record.value)
        if row[key] in rows and row["_version"] <= rows[row[key]]["_version"]:
            raise Violation(f"projection: _version didn't rise in {name}: {row}")
        rows[row[key]] = row
    return rows


def _expect(what, actual, expected):
    if actual != expected:
        raise Violation(f"projection: {what} is {actual}, where the events give {expected}")


def check_runs_table(log, runs):
    rows = _table(log, "runs", "run_id")
    _expect("the set of runs", sorted(rows), sorted(runs))
    for run in runs.values():
        row, end = rows[run.id], run.end
        actual = [row["status"], row["workflow"], row["parent"], row["awaiting"], row["error"] is None]
        parent = run.start and run.start.payload["parent"]
        _expect(run.id, actual, [end.type[4:], end.payload["workflow"], parent, [], "result" in end.payload])
        _expect(run.id, (row["tags"], set(row["unresolved"])), (run.head.tags or {}, set(run.head.unresolved or ())))


def check_wallets(log, journal, outside):
    balances, sagas, net = _table(log, "balances", "wallet"), _table(log, "sagas", "entity_id"), None
    orders = []
    for wallet, events in journal.entity_events.items():
        _expect(f"seq of {wallet}", [event.seq for event in events], list(range(1, len(events) + 1)))
        balance, step, moved = _OPENING_BALANCE, "idle", False
        for event in events:
            if event.type == "WENT_QUIET" and step != "busy":
                raise Violation(f"saga: {wallet} timed out in step {step}")
            if event.type == "ORDER_ENDED":
                orders.append(event.payload["run_id"])
            step = _SAGA_STEPS.get(event.type, step)
            if event.type in _SIGNS:
                change = _SIGNS[event.type] * event.payload["amount"]
                balance, net, moved = balance + change, (net or 0) + change, True
            if balance < 0:
                raise Violation(f"entity: {wallet} is overdrawn")
        if step == "busy":
            raise Violation(f"saga: {wallet} never timed out")
        _expect(f"the saga of {wallet}", sagas[wallet]["step"], step)
        _expect(f"the balance of {wallet}", balances.pop(wallet, {}).get("balance"), balance if moved else None)
    _expect("the rest of the balances", balances, {})
    _expect("the shared row", _table(log, "totals", "bank").get("everyone", {}).get("net"), net)
    _expect("the orders that ended", sorted(orders), sorted(outside.orders))
    for ref, times in journal.refs.items():
        if times > 1:
            raise Violation(f"entity: the intent {ref!r} was applied {times} times")
    for ref, action in outside.intents.items():
        if journal.refs[ref if action == "DEPOSIT" else f"{ref} passed on"] != (
            action == "DEPOSIT" or journal.refs[ref]
        ):
            raise Violation(f"entity: the intent {ref!r} or its follow-up was lost")


def check_dead_letters(log):
    for record in _records(log, names.DEAD_LETTERS):
        headers = dict(record.headers)
        expected = _EXPECTED_LETTERS.get(headers[dead_letters.ERROR], ())
        if not any(words in headers[dead_letters.CAUSE] for words in expected):
            raise Violation(f"dead letter: {headers}")


def check_stores(log):
    """A store may have stale timers beyond what a rebuild gives, and nothing else."""
    for store, changelog in zip(log.state, log.changelog, strict=True):
        needed = timers.index(changelog)
        if {key: value for key, value in store.rows.items() if key[0] or key in needed} != changelog | needed:
            raise Violation("store: it differs from a rebuild")


def check_pruned(log, hosts):
    for store in log.state:
        if orphans := [key for key in store.rows if key[0] not in _LASTING]:
            raise Violation(f"pruning: it left {orphans}")
    if any(counts != (0, 0) for host in hosts for counts in host.pod.stats.attention.values()):
        raise Violation("pruning: runs are still counted as blocked or unresolved")
