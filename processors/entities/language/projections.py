"""Lowers each projection to a rule for each of its events, which notes a change to a row."""

from collections.abc import Callable
from typing import Any

from sagastream.processors.entities.language.actions import read_when
from sagastream.processors.entities.language.expressions import compile_object, compile_owned, compile_tree
from sagastream.processors.entities.language.nodes import Node
from sagastream.processors.entities.language.program import Program, Scope
from sagastream.processors.entities.language.reading import read_amount, read_value
from sagastream.processors.entities.language.roots import payload_keys
from sagastream.processors.entities.language.syntax import Expression, Literal, Object, needed_paths, paths
from sagastream.processors.entities.language.tables import TableDraft, declare_table
from sagastream.processors.entities.language.usage import Keys
from sagastream.processors.entities.rules import FAULTS, Frame, Getter, Op, RowEdit, Sum, rule_error
from sagastream.processors.entities.values import RuleError
from sagastream.processors.projections.faults import Faulty
from sagastream.processors.spelling import advice
from sagastream.schemas.errors import LimitExceeded
from sagastream.schemas.tables import Table

_KEEP = object()
_FAILURES = (*FAULTS, LimitExceeded)
_NUMERIC = ("INT", "BIGINT", "DOUBLE", "DECIMAL")

Aggregate = Callable[[Frame], Sum]


def compile_projections(program: Program, declarations: list[tuple[str, Node, Node]]) -> dict[str, Table]:
    """Returns the tables, by their own names and then by those of their projections."""
    drafts: dict[str, TableDraft] = {}
    projections = []
    for name, _, node in declarations:
        keys = node.fields(f"projection `{name}`", "source_events target", "fields derive mutations aggregates indexes")
        projections.append((name, keys, declare_table(drafts, name, keys)))
    tables = {name: draft.finish() for name, draft in drafts.items()}
    for name, keys, draft in projections:
        _compile_projection(program, name, keys, draft)
        tables.setdefault(name, tables[draft.name])
    return tables


def _compile_projection(program: Program, name: str, keys: dict[str, Node], table: TableDraft) -> None:
    events = program.awaited(keys["source_events"])
    if not events:
        keys["source_events"].error(f"projection `{name}` has no source events", "list one or more")
    mutations, aggregates = (_by_event(keys[key], key, events) for key in ("mutations", "aggregates"))
    derived = _by_column(keys["derive"], "derive", table)
    for event in events:
        delete, columns = False, derived
        if event in mutations:
            mutation = mutations[event].fields("the mutation", optional="op set")
            delete = mutation["op"].given and mutation["op"].choice("op", ("upsert", "delete")) == "delete"
            columns = derived | _by_column(mutation["set"], "set", table)
        for column in table.primary_key:
            if column not in columns and column in table.columns:
                message = f"projection `{name}` doesn't derive `{column}`, which is in the primary key"
                keys["target"].error(message, f"add `{column}: ...` under `derive`")
        counted = _by_column(aggregates[event], "aggregates", table) if event in aggregates else {}
        for column in counted.keys() & set(table.primary_key):
            counted[column].error(f"`{column}` is in the primary key, so it can't be an aggregate", "derive it")
        for state in program.states_of(event):
            scope = Scope(program, state)
            trees = {column: read_value(node, scope) for column, node in columns.items()}
            sums = {column: _aggregate(column, node, scope, table) for column, node in counted.items()}
            op = _change(name, table, trees, sums, scope, delete=delete)
            program.react(state, event, (f"projection {name}", None, op))


def _by_event(node: Node, what: str, events: list[str]) -> dict[str, Node]:
    found = {}
    for event, key, value in node.entries(f"`{what}`"):
        if event not in events:
            key.error(f"`{event}` isn't among the projection's source_events", advice(event, events))
        found[event] = value
    return found


def _by_column(node: Node, what: str, table: TableDraft) -> dict[str, Node]:
    return {name: value for name, key, value in node.entries(f"`{what}`") if table.column(name, key)}


def _change(
    projection: str,
    table: TableDraft,
    trees: dict[str, Expression],
    aggregates: dict[str, Aggregate],
    scope: Scope,
    *,
    delete: bool,
) -> Op:
    name, key = table.name, table.primary_key
    optional = {column: tree for column, tree in trees.items() if column not in key and _payload_fields(tree)}
    always = {column: tree for column, tree in trees.items() if column not in optional}
    # Only a JSON column can keep a list or an object, so no other needs its own copy.
    written = compile_object(Object(always), scope, [each for each in always if table.columns.get(each) != "JSON"])
    carried = [(column, _if_carried(tree, scope)) for column, tree in optional.items()]
    # Whichever event makes a row, all its counters start from 0.
    idle = [column for column in dict.fromkeys(table.counters) if column not in aggregates and column not in always]
    zeros: list[Sum] = [(column, "start", 0, None) for column in idle if table.columns.get(column) in _NUMERIC]
    if delete:
        always = {column: tree for column, tree in always.items() if column in key}
        written, carried, aggregates, zeros = compile_tree(Object(always), scope), [], {}, []
    getters = {column: compile_owned(tree, scope) for column, tree in always.items()} | dict(carried)
    totals = list(aggregates.values())

    def salvage(frame: Frame) -> RowEdit:
        """Computes each column by itself, so that those which fail cost neither the others nor the intent."""
        values, sums, faults = Faulty(), zeros.copy(), {}
        for column, get in getters.items():
            try:
                if (value := get(frame)) is not _KEEP:
                    values[column] = value
            except _FAILURES as error:
                values[column], faults[column] = None, error
        for column, aggregate in aggregates.items():
            try:
                sums.append(aggregate(frame))
            except _FAILURES as error:
                sums.append(_skipped(table, column))
                faults[column] = error
        values.keyed = faults.keys().isdisjoint(key)
        causes = "; ".join(rule_error(f"{name}.{column}", error).message for column, error in faults.items())
        event = f"{frame.type} {frame.seq} of {scope.state.name} {frame.entity_id!r:.100}"
        outcome = "The rest of the row was kept" if values.keyed else "No row was changed"
        values.cause = f"projection {projection}, on {event}: {causes}. {outcome}"
        return name, values, sums, delete

    def op(frame: Frame) -> None:
        work, frame.work = frame.work, frame.row_work
        try:
            values, sums = written(frame), zeros
            if carried:
                for column, get in carried:
                    if (value := get(frame)) is not _KEEP:
                        values[column] = value
            if totals:
                sums = zeros.copy()
                for aggregate in totals:
                    sums.append(aggregate(frame))
            frame.rows.append((name, values, sums, delete))
        except _FAILURES:
            frame.rows.append(salvage(frame))
        frame.row_work, frame.work = frame.work, work

    return op


def _payload_fields(tree: Expression) -> list[Keys]:
    """The payload fields that a column is derived from. It has none if it says what to do without them."""
    if not any(payload_keys(path) for path in needed_paths(tree)):
        return []
    return [keys for path in paths(tree) if (keys := payload_keys(path))]


def _carries(payload: Any, keys: Keys) -> bool:
    for key in keys:
        if type(payload) is not dict or key not in payload:
            return False
        payload = payload[key]
    return True


def _if_carried(tree: Expression, scope: Scope) -> Getter:
    """A column keeps its value if the event has none of its fields, or lacks one that it can't do without."""
    get, fields = compile_owned(tree, scope), _payload_fields(tree)
    if len(fields) == 1:
        field = fields[0]
        return lambda frame: get(frame) if _carries(frame.payload, field) else _KEEP

    def value(frame: Frame) -> Any:
        carried = [_carries(frame.payload, field) for field in fields]
        try:
            return get(frame) if any(carried) else _KEEP
        except RuleError:
            if all(carried):
                raise
            return _KEEP

    return value


def _aggregate(column: str, node: Node, scope: Scope, table: TableDraft) -> Aggregate:
    keys = node.fields(f"the aggregate of `{column}`", "op", "by when floor")
    op = keys["op"].choice("op", ("add", "sub", "set")) or "set"
    numeric = table.columns[column] in _NUMERIC
    if op != "set" and not numeric:
        keys["op"].error(f"`{column}` is {table.columns[column]}, so it can't count", "give it a numeric type")
    amount = Literal(1) if keys["by"].absent else (read_value if op == "set" else read_amount)(keys["by"], scope)
    by, floor = compile_owned(amount, scope), compile_tree(read_amount(keys["floor"], scope), scope)
    when, _ = read_when(keys["when"], scope)

    def null() -> Any:
        if op != "set":
            raise RuleError(f"can't {op} null")
        return None

    if when is None and not keys["floor"].given:
        return lambda frame: (column, op, null() if (it := by(frame)) is None else it, None)
    skipped = _skipped(table, column)

    def aggregate(frame: Frame) -> Sum:
        if when is None or when(frame):
            return column, op, null() if (it := by(frame)) is None else it, floor(frame)
        return skipped

    return aggregate


def _skipped(table: TableDraft, column: str) -> Sum:
    return column, "start", 0 if table.columns[column] in _NUMERIC else None, None
