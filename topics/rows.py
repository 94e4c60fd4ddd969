"""The records of a projection's topic: a whole row as JSON, keyed by the JSON of its primary key."""

import functools
from typing import Any

import msgspec

from sagastream.schemas.tables import Table
from sagastream.topics import names
from sagastream.topics.log import BY_KEY, Output

TableRows = dict[tuple[str, tuple[Any, ...]], tuple[Table, Any, bool]]  # by table and key; whether deleted

_to_json = msgspec.json.Encoder().encode


def row_outputs(rows: TableRows) -> list[Output]:
    """A delete is a row that says so, and then a tombstone for compaction."""
    outputs: list[Output] = []
    for (name, key), (table, row, deleted) in rows.items():
        topic, form = _form(name, table.primary_key)
        row_key = form % (_to_json(key[0]) if len(key) == 1 else tuple(map(_to_json, key)))
        outputs.append((topic, BY_KEY, row_key, row if type(row) is bytes else _to_json(row), None))
        if deleted:
            outputs.append((topic, BY_KEY, row_key, None, None))
    return outputs


@functools.cache
def _form(table: str, primary_key: tuple[str, ...]) -> tuple[str, bytes]:
    """A table's topic, and the JSON of a row's key with `%b` for each value."""
    members = (_to_json(column).replace(b"%", b"%%") + b":%b" for column in primary_key)
    return names.projection(table), b"{" + b",".join(members) + b"}"
