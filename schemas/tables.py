"""The shape of a projection table, which its topic, its row writer and its warehouses share."""

from typing import Literal

from msgspec import Struct

ColumnType = Literal["TEXT", "INT", "BIGINT", "DOUBLE", "DECIMAL", "BOOLEAN", "TIMESTAMP", "JSON"]

# What a DECIMAL column holds, before and after the point. It is the most that every warehouse does.
DECIMAL_WHOLE, DECIMAL_PLACES = 20, 18


class Index(Struct, frozen=True):
    columns: tuple[str, ...]
    descending: bool = False


class Table(Struct, frozen=True):
    """On the topic, each row also has `_version`, and a delete has `_deleted: true`."""

    name: str
    columns: dict[str, ColumnType]
    primary_key: tuple[str, ...]
    indexes: tuple[Index, ...] = ()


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
