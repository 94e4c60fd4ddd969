"""Gathers the tables that projections declare. Several may feed one, and their columns are united."""

import re
import typing
from dataclasses import dataclass, field

from sagastream.processors.entities.language.nodes import Node
from sagastream.processors.spelling import advice
from sagastream.schemas.tables import RUNS, SAGAS, ColumnType, Index, Table

COLUMN_TYPES: dict[str, ColumnType] = {name: name for name in typing.get_args(ColumnType)}
BUILT_IN = {table.name: table for table in (RUNS, SAGAS)}
_TOPIC_NAME = re.compile(r"[A-Za-z0-9._-]{1,100}")
_RESERVED_COLUMNS = ("_version", "_deleted")


@dataclass
class TableDraft:
    name: str
    key: Node  # the `primary_key` of the first projection to name the table
    columns: dict[str, ColumnType] = field(default_factory=dict)
    indexes: list[Node] = field(default_factory=list)
    counters: list[str] = field(default_factory=list)  # the columns that aggregates feed

    @property
    def primary_key(self) -> tuple[str, ...]:
        return _names(self.key)

    def add_columns(self, fields: Node) -> None:
        for name, key, node in fields.entries("`fields`"):
            written = node.text("a column type")
            kind = COLUMN_TYPES.get(written.upper())
            twin = next((other for other in self.columns if other != name and other.lower() == name.lower()), None)
            if name in _RESERVED_COLUMNS or "\0" in name:
                key.error(f"`{name}` can't name a column", "choose another name")
            elif twin:
                key.error(f"duplicate column `{name}`: a warehouse can't tell it from `{twin}`", "rename one")
            elif kind is None and written:
                node.error(f"unknown column type `{written}`", f"use one of: {', '.join(COLUMN_TYPES)}")
            elif kind and self.columns.get(name, kind) != kind:
                message = f"column `{name}` of `{self.name}` is {self.columns[name]} in another projection"
                node.error(message, "give it one type everywhere")
            self.columns.setdefault(name, kind or "TEXT")

    def column(self, name: str, node: Node) -> bool:
        return known_column(self.name, self.columns, name, node)

    def finish(self) -> Table:
        if not self.primary_key or len(set(self.primary_key)) < len(self.primary_key):
            self.key.error("a primary key lists one or more columns, once each", "write one such as `[order_id]`")
        for node in self.key.one_or_more():
            if self.column(node.source, node) and self.columns[node.source] == "JSON":
                node.error(f"`{node.source}` is JSON, so it can't be in the key", "make it TEXT")
        return Table(self.name, self.columns, self.primary_key, tuple(dict.fromkeys(map(self._index, self.indexes))))

    def _index(self, node: Node) -> Index:
        keys = node.fields("the index", "columns", "direction")
        if not keys["columns"].one_or_more():
            keys["columns"].error("an index lists one or more columns", "write one such as `[updated_at]`")
        for each in keys["columns"].one_or_more():
            self.column(each.source, each)
        return Index(_names(keys["columns"]), descends(keys["direction"]))


def _names(node: Node) -> tuple[str, ...]:
    return tuple(each.source for each in node.one_or_more())


def known_column(table: str, columns: typing.Collection[str], name: str, node: Node) -> bool:
    if name not in columns:
        node.error(f"unknown column `{name}` in table `{table}`", advice(name, columns))
    return name in columns


def descends(direction: Node) -> bool:
    if direction.given and direction.source.lower() not in ("asc", "desc"):
        direction.error(f"unknown direction `{direction.source}`", "write `asc` or `desc`")
    return direction.source.lower() == "desc"


def declare_table(drafts: dict[str, TableDraft], projection: str, keys: dict[str, Node]) -> TableDraft:
    target = keys["target"].fields("`target`", "primary_key", "table")
    name = target["table"].text("a table's name") or projection
    named = keys["target"] if target["table"].absent else target["table"]
    if name.lower() in BUILT_IN:
        named.error(f"`{name}` is a built-in table", "choose another name")
    elif not _TOPIC_NAME.fullmatch(name):
        named.error(f"`{name}` can't name a topic", "use up to 100 letters, digits, dots, dashes and underscores")
    elif twin := next((other for other in drafts if other != name and other.lower() == name.lower()), None):
        named.error(f"duplicate table `{name}`: a warehouse can't tell it from `{twin}`", "spell both alike")
    draft = drafts.setdefault(name, TableDraft(name, target["primary_key"]))
    if _names(target["primary_key"]) != draft.primary_key:
        message = f"table `{name}` has another primary key at {draft.key.place}"
        target["primary_key"].error(message, f"write [{', '.join(draft.primary_key)}]")
    draft.add_columns(keys["fields"])
    draft.indexes += keys["indexes"].items("indexes")
    for _, _, aggregates in keys["aggregates"].entries("`aggregates`"):
        draft.counters += [column for column, _, _ in aggregates.entries("an event's aggregates")]
    return draft
