"""Each workflow workload: what starts its nth run, and what that run must do."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from benchmarks.method import NOTE, fails, shipment

_RESERVED = ("action.completed charge", "action.completed reserve")
_SHIPPED = ("action.completed ship", "run.completed")
_UNDONE = ("action.failed ship", "compensation.completed release", "compensation.completed refund", "run.failed")


class Workload(NamedTuple):
    app: str  # a file in apps/
    workflow: str
    arguments: Callable[[int], dict[str, object]] = lambda order: {"order": order}
    story: Callable[[int], Sequence[str]] = lambda order: _RESERVED + (_UNDONE if fails(order) else _SHIPPED)
    result: Callable[[int], object] = shipment
    children: int = 0  # of each run
    signal: str | None = None  # sent once the first action has completed

    def run_id(self, number: int) -> str:
        return f"{self.workflow}-{number}"


def _order(number: int) -> dict[str, object]:
    lines = [{"sku": f"mug-{line}", "quantity": line + 1, "price": "8.50"} for line in range(number % 3 + 1)]
    country = "AQ" if fails(number) else "FR"
    return {"order": {"id": number, "customer": f"c{number % 997}", "card": "visa", "country": country, "lines": lines}}


def _shipment(number: int) -> object:
    return None if fails(number) else {"order": number, "tracking": f"TRK{number:08}"}


def _family(order: int) -> Sequence[str]:
    return ("child.completed charging", "child.completed reserving", *(_UNDONE if fails(order) else _SHIPPED))


CHECKOUT = Workload("checkout", "checkout")
QUEUED = Workload("checkout", "queued")
LARGE = Workload("checkout", "noted", lambda order: {"order": order, "note": NOTE})
MODELS = Workload("example", "checkout", _order, result=_shipment)
PLAIN = Workload("plain", "checkout")
SLOW = Workload("slow", "checkout")
CHILDREN = Workload("checkout", "delegated", story=_family, children=2)
SIGNALS = Workload("checkout", "approved", signal="approval")
PARKED = Workload("checkout", "parked", story=lambda order: (), result=lambda order: None)

SIZED = {workload.workflow: workload for workload in (CHECKOUT, LARGE)}  # what each interface is timed with
