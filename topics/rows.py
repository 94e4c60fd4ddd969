"""The records of a projection's topic: a whole row as JSON, keyed by the JSON of its primary key."""

import re
from typing import Any

import msgspec

from sagastream.schemas.tables import ColumnType, Table
from sagastream.topics import names
from sagastream.topics.log import BY_KEY, Headers, Output

TableRows = dict[tuple[str, tuple[Any, ...]], tuple[Table, Any, bool]]  # by table and key; whether deleted

KEY_TYPES = "sagastream-key"  # a header, on rows whose key has a type that its JSON doesn't tell from TEXT

_to_json = msgspec.json.Encoder().encode
# How each type is written in a key. There is one way for each value, since compaction compares bytes.
_KEY_CELLS: dict[ColumnType, bytes] = {
    "TEXT": rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"',
    "BIGINT": rb"-?\d++",
    "DOUBLE": rb"-?\d++[.e][-+e\d]++",
    "DECIMAL": rb'"(?!-0")-?(?:0|[1-9]\d*+)(?:\.\d*[1-9])?"',
    "BOOLEAN": rb"(?:true|false)",
    "TIMESTAMP": rb'"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.(?!0{6})\d{6})?Z"',
}


def row_outputs(rows: TableRows) -> list[Output]:
    """A delete is a row that says so, and then a tombstone for compaction."""
    outputs: list[Output] = []
    forms: dict[str, tuple[str, bytes, Headers | None]] = {}
    for (name, key), (table, row, deleted) in rows.items():
        topic, form, headers = forms.get(name) or forms.setdefault(name, _form(table))
        row_key = form % (_to_json(key[0]) if len(key) == 1 else tuple(map(_to_json, key)))
        outputs.append((topic, BY_KEY, row_key, row if type(row) is bytes else _to_json(row), headers))
        if deleted:
            outputs.append((topic, BY_KEY, row_key, None, None))
    return outputs


def _form(table: Table) -> tuple[str, bytes, Headers | None]:
    """A table's topic, the JSON of a row's key with `%b` for each value, and a row's headers."""
    members = (_to_json(column).replace(b"%", b"%%") + b":%b" for column in table.primary_key)
    headers = [(KEY_TYPES, key_types(table))] if {"DECIMAL", "TIMESTAMP"} & set(table.key_types) else None
    return names.projection(table.name), b"{" + b",".join(members) + b"}", headers


def key_types(table: Table) -> bytes:
    return ",".join(table.key_types).encode()


def key_pattern(table: Table) -> re.Pattern[bytes]:
    """Matches the keys that this table's rows can have: its columns in their order, and each value in its type."""
    columns = zip(table.primary_key, table.key_types, strict=True)
    members = (re.escape(_to_json(column)) + b":" + _KEY_CELLS[kind] for column, kind in columns)
    return re.compile(rb"\{" + b",".join(members) + rb"\}")
