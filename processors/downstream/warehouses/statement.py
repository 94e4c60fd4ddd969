"""Builds and runs one SELECT on a table. Identifiers are checked and quoted, and every value is bound."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import msgspec

from sagastream.processors.downstream.warehouses.values import BOUND, READ
from sagastream.processors.downstream.warehouses.warehouse import Warehouse
from sagastream.processors.projections.columns import BOUNDS
from sagastream.schemas.errors import InvalidInput
from sagastream.schemas.tables import ColumnType, Condition, Table

_COMPARISONS = {"eq": "=", "neq": "<>", "gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
_BIGINTS = range(-BOUNDS["BIGINT"], BOUNDS["BIGINT"])


class Statement:
    def __init__(self, warehouse: Warehouse, table: Table) -> None:
        self._warehouse = warehouse
        self._table = table
        self._conditions: list[str] = []
        self._values: list[object] = []

    def column(self, name: str) -> str:
        if name not in self._table.columns:
            known = ", ".join(self._table.columns)
            raise InvalidInput(f"the table {self._table.name!r} has no column {name!r}. It has: {known}")
        return f"held.{self._warehouse.quote(name)}"

    def where(self, condition: Condition) -> None:
        name, operator, value = condition.column, condition.operator, condition.value
        column, kind = self.column(name), self._table.columns[name]
        if kind == "JSON":
            if operator not in ("eq", "neq", "in", "nin"):
                raise InvalidInput(f"{operator} doesn't apply to {name!r}, which is JSON")
            column = f"CAST({column} AS TEXT)"
        if value is None and operator in ("eq", "neq"):
            sql = f"{column} IS {'NOT ' * (operator == 'neq')}NULL"
        elif operator in _COMPARISONS:
            [text], cast = self._texts(name, [value])
            sql = f"{column} {_COMPARISONS[operator]} CAST({self._bind(text)} AS {cast})"
        elif operator in ("in", "nin"):
            sql = self._membership(name, column, value, operator == "nin")
        elif operator in ("like", "ilike"):
            sql = self._match(name, column, value, self._warehouse.ilike if operator == "ilike" else "LIKE")
        else:
            raise InvalidInput(f"{operator!r} isn't an operator. Use {', '.join(_COMPARISONS)}, in, nin, like or ilike")
        self._conditions.append(sql)

    def where_contains(self, name: str, part: object) -> None:
        """The JSON column has these members, or these items."""
        value = f"CAST({self._bind(msgspec.json.encode(part).decode())} AS {self._warehouse.types['JSON']})"
        self._conditions.append(self._warehouse.contains.format(column=self.column(name), value=value))

    def where_empty(self, name: str, empty: bool) -> None:
        """The JSON column is an empty list or null, or else it isn't."""
        self._conditions.append(f"coalesce(CAST({self.column(name)} AS TEXT), '[]') {'=' if empty else '<>'} '[]'")

    def rows(
        self, columns: Sequence[str], order_by: Iterable[tuple[str, bool]], limit: int | None
    ) -> list[dict[str, Any]]:
        """The primary key settles ties, so that the order is the same everywhere."""
        order = dict(order_by)
        order |= {column: False for column in self._table.primary_key if column not in order}
        terms = (f"{self.column(name)} {'DESC' if down else 'ASC'} NULLS LAST" for name, down in order.items())
        tail = f"ORDER BY {', '.join(terms)}"
        if limit is not None:
            if not isinstance(limit, int) or isinstance(limit, bool) or limit < 0:
                raise InvalidInput(f"a limit must be a whole number from 0 up: got {limit!r:.80}")
            tail += f" LIMIT CAST({self._bind(str(min(limit, 2**60)))} AS BIGINT)"
        return self._run({name: (self.column(name), self._table.columns[name]) for name in columns}, tail)

    def groups(self, by: Sequence[str], figures: Mapping[str, tuple[str, ColumnType]]) -> list[dict[str, Any]]:
        """`figures` gives each aggregate's SQL and type."""
        keys = {name: (self.column(name), self._table.columns[name]) for name in by}
        listed = ", ".join(column for column, _ in keys.values())
        return self._run({**keys, **figures}, f"GROUP BY {listed} ORDER BY {listed}")

    def _run(self, outputs: Mapping[str, tuple[str, ColumnType]], tail: str) -> list[dict[str, Any]]:
        selected = ", ".join(READ[kind][0].format(sql) if kind in READ else sql for sql, kind in outputs.values())
        where = " AND ".join(self._conditions) or "TRUE"
        sql = f"SELECT {selected} FROM {self._warehouse.quote(self._table.name)} AS held WHERE {where} {tail}"
        rows = [dict(zip(outputs, row, strict=True)) for row in self._warehouse.run(sql, *self._values)]
        for name, (_, kind) in outputs.items():
            if kind in READ:
                convert = READ[kind][1]
                for row in rows:
                    if row[name] is not None:
                        row[name] = convert(row[name])
        return rows

    def _membership(self, name: str, column: str, value: object, negated: bool) -> str:
        if not isinstance(value, list | tuple | set | frozenset):
            raise InvalidInput(f"in and nin on {name!r} take a list: got {value!r:.80}")
        texts, cast = self._texts(name, [item for item in value if item is not None])
        sql = f"{column} IN (SELECT unnest(CAST({self._bind(texts)} AS {cast}[])))" if texts else "FALSE"
        if any(item is None for item in value):
            sql = f"{sql} OR {column} IS NULL"
        return f"{'NOT ' * negated}({sql})"

    def _match(self, name: str, column: str, pattern: object, operator: str) -> str:
        if self._table.columns[name] != "TEXT":
            raise InvalidInput(f"like and ilike apply to TEXT, and {name!r} is {self._table.columns[name]}")
        [text], _ = self._texts(name, [pattern])
        if (len(text) - len(text.rstrip("\\"))) % 2:
            raise InvalidInput(f"the pattern for {name!r} ends in a backslash, which escapes nothing. Double it.")
        return f"{column} {operator} {self._bind(text)} ESCAPE {self._bind(chr(92))}"

    def _texts(self, name: str, values: Iterable[object]) -> tuple[list[str], str]:
        """Values for a column as texts, and the type to cast them to without rounding."""
        kind = self._table.columns[name]
        expected, convert = BOUND[kind]
        texts = []
        for value in values:
            try:
                texts.append(convert(value))
            except (ValueError, TypeError, ArithmeticError):
                raise InvalidInput(f"the value for {name!r} must be {expected}: got {value!r:.80}") from None
        if kind in ("INT", "BIGINT"):
            kind = "BIGINT" if all(map(_is_bigint, texts)) else "DECIMAL"
        if kind == "DECIMAL":
            self._warehouse.check([Decimal(text) for text in texts])
        return texts, self._warehouse.types["TEXT" if kind == "JSON" else kind]

    def _bind(self, value: object) -> str:
        self._values.append(value)
        return f"${len(self._values)}"


def _is_bigint(text: str) -> bool:
    return len(text) <= 20 and text.lstrip("-").isdigit() and int(text) in _BIGINTS
