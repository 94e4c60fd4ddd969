"""Compiles declared queries."""

import typing

from sagastream.processors.entities.inputs import Inputs
from sagastream.processors.entities.language.declarations import read_types
from sagastream.processors.entities.language.expressions import compile_tree
from sagastream.processors.entities.language.nodes import Node
from sagastream.processors.entities.language.program import Program, Scope, unknown_state
from sagastream.processors.entities.language.reading import read_amount, read_value
from sagastream.processors.entities.language.syntax import Expression, needed_paths
from sagastream.processors.entities.language.tables import BUILT_IN, descends, known_column
from sagastream.processors.entities.queries import Filter, Query
from sagastream.processors.spelling import advice
from sagastream.schemas.tables import Operator, Table

_OPERATORS: dict[str, Operator] = {name: name for name in typing.get_args(Operator)}


def compile_query(program: Program, name: str, node: Node, tables: dict[str, Table]) -> Query | None:
    keys = node.fields(f"query `{name}`", "from", "input fields where order_by limit")
    inputs = Inputs(read_types(keys["input"], "input"))
    tables = BUILT_IN | tables
    source = keys["from"].choice("table", tables)
    if source is None:
        return None
    table = tables[source]

    def column(node: Node) -> str:
        name = node.text("a column")
        if name not in table.columns:
            name = name.removeprefix(f"{source}.").removeprefix(f"{table.name}.")
        if name:
            known_column(table.name, table.columns, name, node)
        return name

    scope = Scope(program, unknown_state(), frozenset({"intent"}))
    filters = []
    for _, key, conditions in keys["where"].entries("`where`"):
        filters += _filters(column(key), conditions, scope)
    orders = [entry for each in keys["order_by"].one_or_more() for entry in each.entries("`order_by`")]
    order_by = tuple((column(key), descends(direction)) for _, key, direction in orders)
    columns = tuple(dict.fromkeys(column(each) for each in keys["fields"].items("columns")))
    limit = compile_tree(read_amount(keys["limit"], scope), scope)
    if isinstance(keys["limit"].value, float) or (isinstance(keys["limit"].value, int) and keys["limit"].value < 0):
        keys["limit"].error("a limit is a count of rows", "write one such as `100`")
    for read, place, offset in scope.inputs:
        if read not in inputs.fields:
            place.error(f"`{read}` isn't an input of query `{name}`", advice(read, inputs.fields), offset)
    return Query(name, table, inputs, columns, tuple(filters), order_by, limit)


def _filters(column: str, conditions: Node, scope: Scope) -> list[Filter]:
    if not isinstance(conditions.value, dict):
        conditions.error(f"the condition on `{column}` has no operator", "write one such as `{ eq: input.name }`")
        return []
    filters = []
    for _, key, node in conditions.entries("a condition"):
        tree = read_value(node, scope)
        value = compile_tree(tree, scope)
        if operator := key.choice("operator", _OPERATORS):
            filters.append(Filter(column, _OPERATORS[operator], value, _inputs_needed(tree)))
    return filters


def _inputs_needed(tree: Expression) -> frozenset[str]:
    return frozenset(path.keys[0] for path in needed_paths(tree) if path.keys)
