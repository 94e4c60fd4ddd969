"""The shape of a projection table, which its topic, its row writer and its warehouses share."""

from typing import Literal

from msgspec import Struct

ColumnType = Literal["TEXT", "INT", "BIGINT", "DOUBLE", "DECIMAL", "BOOLEAN", "TIMESTAMP", "JSON"]

# What a DECIMAL column holds, before and after the point. It is the most that every warehouse does.
DECIMAL_WHOLE, DECIMAL_PLACES = 20, 18

KEY_ADVICE = (
    "A key can't change once its table has rows, and dropping the table doesn't help. Give the table a new name, "
    "under which it starts empty, or declare the key as it was, which works unless rows were written under both."
)


class Index(Struct, frozen=True):
    columns: tuple[str, ...]
    descending: bool = False


class Table(Struct, frozen=True):
    """On the topic, each row also has `_version`, and a delete has `_deleted: true`."""

    name: str
    columns: dict[str, ColumnType]
    primary_key: tuple[str, ...]
    indexes: tuple[Index, ...] = ()

    @property
    def key_types(self) -> tuple[ColumnType, ...]:
        """Both sizes of integer make the same keys, so both are BIGINT here."""
        return tuple("BIGINT" if self.columns[name] == "INT" else self.columns[name] for name in self.primary_key)

    @property
    def key_text(self) -> str:
        return f"({', '.join(f'{name} {self.columns[name]}' for name in self.primary_key)})"


Operator = Literal["eq", "neq", "gt", "gte", "lt", "lte", "in", "nin", "like", "ilike"]


class Condition(Struct, frozen=True):
    column: str
    operator: Operator
    value: object


class Select(Struct, frozen=True):
    """A read of one table, with its values bound: what a declared query becomes, given its input."""

    table: str
    columns: tuple[str, ...] = ()  # empty for all
    where: tuple[Condition, ...] = ()
    order_by: tuple[tuple[str, bool], ...] = ()  # column, and whether descending
    limit: int | None = None


RUNS = Table(
    "runs",
    {
        "run_id": "TEXT",
        "workflow": "TEXT",
        "version": "TEXT",
        "status": "TEXT",
        "tenant": "TEXT",
        "tags": "JSON",  # an object of texts
        "parent": "TEXT",
        "awaiting": "JSON",  # a list of signal names
        "unresolved": "JSON",  # a list of step names
        "error": "TEXT",
        "started_at": "TIMESTAMP",
        "updated_at": "TIMESTAMP",
        "ended_at": "TIMESTAMP",
    },
    ("run_id",),
    (Index(("started_at",), descending=True),),
)

SAGAS = Table(
    "sagas",
    {"stream": "TEXT", "entity_id": "TEXT", "saga": "TEXT", "step": "TEXT", "since": "TIMESTAMP", "ended": "BOOLEAN"},
    ("stream", "entity_id", "saga"),
)
