"""What must be true of the bank once the faults are over. Each check yields what is wrong."""

from collections import Counter
from decimal import Decimal

from chaos.transfers import OPENING_BALANCE, WALLETS

_MOVEMENTS = {"DEPOSITED": 1, "WITHDRAWN": -1}


class Books:
    """The wallets as their events have them."""

    def __init__(self):
        self.balances, self.movements = Counter(), Counter()

    def note(self, event):
        if sign := _MOVEMENTS.get(event.type):
            self.balances[event.key] += sign * Decimal(event.payload["amount"])
            self.movements[event.key] += 1


def died_too_often(ending):
    """The one cause that faults give a sound transfer to fail, with that step's outcome unknown."""
    return ending.type == "run.failed" and ending.payload["error"]["type"] == "DeliveriesExhausted"


def endings_are_right(transfers, endings):
    for run_id, transfer in transfers.items():
        ending = endings[run_id]
        if died_too_often(ending):
            right = ending.payload["unresolved"] in ([], ["register"], ["register_abroad"])
        elif transfer.rejected_at:
            right = ending.type == "run.failed" and ending.payload["error"]["step"] == transfer.rejected_at
        else:
            right = ending.type == "run.completed"
        if not right or (ending.payload["unresolved"] and not died_too_often(ending)):
            yield f"{transfer} ended as {ending}"


def rejections_are_right(endings, published):
    failed = sum(ending.type == "run.failed" and not died_too_often(ending) for ending in endings.values())
    if published != failed:
        yield f"{published} rejections were published, and {failed} transfers were rejected"


def money_is_right(transfers, endings, books, entities):
    if (total := sum(entities.values())) != OPENING_BALANCE * len(WALLETS):
        yield f"the total is {total}, and was {OPENING_BALANCE * len(WALLETS)}"
    folded = dict.fromkeys(WALLETS, OPENING_BALANCE)
    for run_id, transfer in transfers.items():
        if endings[run_id].type == "run.completed":
            folded[transfer.source] -= transfer.amount
            folded[transfer.target] += transfer.amount
    yield from _differences("the completed transfers", folded, "the entities", entities)
    yield from _differences("the events", books.balances, "the entities", entities)


def warehouse_is_right(warehouse, endings, books, entities):
    rows = warehouse.sql("SELECT wallet_id, balance, movements FROM balances").fetchall()
    wallets = {wallet: (balance, books.movements[wallet]) for wallet, balance in entities.items()}
    yield from _differences("the warehouse", {row[0]: row[1:] for row in rows}, "the entities", wallets)
    rows = warehouse.sql("SELECT run_id, 'run.' || status FROM runs").fetchall()
    yield from _differences("the warehouse", dict(rows), "the events", {key: it.type for key, it in endings.items()})


def _differences(name, found, other_name, other):
    for key in sorted(found.keys() | other.keys()):
        if found.get(key) != other.get(key):
            yield f"{key} is {found.get(key)} by {name}, and {other.get(key)} by {other_name}"
