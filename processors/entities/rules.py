"""The rule engine. Actions, saga steps, listeners and projections all compile to its rules."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec import Struct

from sagastream.processors.entities.records import Entity
from sagastream.processors.entities.values import CONTAINERS, RuleError
from sagastream.schemas.entity_messages import FollowUp, decode_exact, encode_exact
from sagastream.schemas.errors import Rejected
from sagastream.schemas.messages import Signal, Start
from sagastream.schemas.settings import Settings

_BYTES_A_UNIT = 32
_UNOPENED: Any = None  # an entity's id is computed before the entity is read

Sum = tuple[str, str, Any, Any]  # column, op (add, sub, set, or start to fill a null), by, floor
RowEdit = tuple[str, dict[str, Any], Sequence[Sum], bool]  # table, values, sums, whether to delete


class Frame(Struct, gc=False):
    """All that one intent's rules read and change. Nothing leaves it unless they all succeed."""

    settings: Settings
    input: dict[str, Any]
    # `event`: first the intent, and then each emitted event in turn.
    payload: dict[str, Any]
    type: str = ""
    id: str | None = None
    seq: int = 0
    ts: int = 0
    entity_id: str = ""

    now: int = 0
    record_key: str = ""
    record: Entity = _UNOPENED
    state: dict[str, Any] = _UNOPENED
    item: Any = None  # `it`
    found: dict[str, Any] | None = None  # by the name in `as`
    work: int = 0
    row_work: int = 0  # of projections, which have a budget of their own

    wrote: bool = False
    corrected: frozenset[str] = frozenset()  # sagas whose object the action's own rules wrote
    moved: frozenset[str] = frozenset()  # sagas whose row or deadline changed
    emitted: list[tuple[str, dict[str, Any]]] = []
    sends: list[FollowUp | Start | Signal] = []
    rows: list[RowEdit] = []

    def spend(self, work: int) -> None:
        """Counts loops and copies, so that no intent can hold up its partition."""
        self.work += work
        if self.work > self.settings.max_rule_work:
            raise self.settings.exceeded("max_rule_work", "work done by one intent's rules", self.work)

    def spend_bytes(self, count: int) -> None:
        self.spend(count // _BYTES_A_UNIT)

    def visit(self, items: list[Any]) -> Iterator[Any]:
        """Makes each item `it` in turn. Read to the end, it gives `it` back to an enclosing loop."""
        self.spend(len(items))
        outer = self.item
        for self.item in items:
            yield self.item
        self.item = outer

    def own(self, value: Any) -> Any:
        """A copy that later changes to the original don't reach."""
        if type(value) in CONTAINERS:
            self.spend(0)  # projections go on after their budget is spent, but must copy no more
            data = encode_exact(value)
            self.spend_bytes(len(data))
            return decode_exact(data)
        if type(value) is str:
            self.spend_bytes(len(value))
        return value


Getter = Callable[[Frame], Any]
Op = Callable[[Frame], None]
Rule = tuple[str, Getter | None, Op]  # what errors call it, when, then

FAULTS = (RuleError, ArithmeticError, RecursionError)


def in_order(ops: Sequence[Op]) -> Op:
    if len(ops) == 1:
        return ops[0]

    def each(frame: Frame) -> None:
        for op in ops:
            op(frame)

    return each


def run(rules: Sequence[Rule], frame: Frame) -> None:
    for name, when, then in rules:
        try:
            if when is None or when(frame):
                then(frame)
        except FAULTS as error:
            raise rule_error(name, error) from None


def rule_error(name: str, error: Exception) -> Rejected:
    cause = "a value is nested too deeply" if isinstance(error, RecursionError) else error
    return Rejected("RULE_ERROR", f"{name}: {cause}")
