"""A declared query, and binding it to its input."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from sagastream.processors.entities.inputs import Inputs, decode_numbers, invalid
from sagastream.processors.entities.rules import FAULTS, Frame, Getter
from sagastream.processors.entities.types import Misfit, Type, fit_integer
from sagastream.processors.entities.values import as_text
from sagastream.processors.projections.columns import comparand
from sagastream.schemas.entity_messages import encode_exact
from sagastream.schemas.settings import Settings
from sagastream.schemas.tables import Condition, Operator, Select, Table

_WRITTEN_AS_JSON = ("int", "integer", "number", "boolean", "timestamp", "array", "object")


class Filter(NamedTuple):
    column: str
    operator: Operator
    value: Getter
    needs: frozenset[str]  # the inputs without which it is dropped


@dataclass(frozen=True)
class Query:
    name: str
    table: Table
    inputs: Inputs
    columns: tuple[str, ...]
    filters: tuple[Filter, ...]
    order_by: tuple[tuple[str, bool], ...]
    limit: Getter

    def bind(self, params: Mapping[str, object], settings: Settings) -> Select:
        typed = {name: _from_text(self.inputs.fields.get(name), value) for name, value in params.items()}
        try:
            data = encode_exact(typed)
        except (TypeError, ValueError, RecursionError) as error:
            raise invalid(f"the input of query {self.name} isn't JSON: {error}") from None
        given = self.inputs.read(data)
        frame = Frame(settings, given, given)
        kept = (each for each in self.filters if all(given.get(name) is not None for name in each.needs))
        try:
            where = tuple(Condition(each.column, each.operator, self._operand(each, frame)) for each in kept)
            return Select(self.table.name, self.columns, where, self.order_by, _limit(self.limit(frame)))
        except FAULTS as error:
            raise invalid(f"query {self.name}: {error}") from None

    def _operand(self, condition: Filter, frame: Frame) -> object:
        value, kind = condition.value(frame), self.table.columns[condition.column]
        try:
            if condition.operator in ("like", "ilike"):
                return as_text(value)
            if condition.operator in ("in", "nin"):
                return [comparand(kind, each) for each in (value if type(value) is list else [value])]
            return comparand(kind, value)
        except Misfit as misfit:
            raise misfit.within(f"the value for {condition.column}") from None


def _limit(value: Any) -> int | None:
    if value is not None and not 0 <= fit_integer(value) < 1 << 63:
        raise Misfit.of("a count of rows", value).within("the limit")
    return None if value is None else int(value)


def _from_text(kind: Type | None, value: object) -> object:
    """A command line gives every value as text: `5`, `true`, `["a", "b"]` or `a,b`."""
    if kind is None or not isinstance(value, str) or kind.name not in _WRITTEN_AS_JSON:
        return value
    if kind.name == "array" and not value.lstrip().startswith("["):
        return [_from_text(kind.item, item.strip()) for item in value.split(",") if item]
    with contextlib.suppress(Misfit, ValueError, ArithmeticError, RecursionError, msgspec.DecodeError):
        return decode_numbers(value.lower() if kind.name == "boolean" else value)
    return value
