"""Checks that a topic's rows were written under their table's primary key.

Under a new key the engine starts each row afresh, so a table that took both kinds would show 5 for a total of 105.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from sagastream.processors.downstream.warehouses.catalog import VERSION, Rekeyed
from sagastream.schemas.tables import KEY_ADVICE, Table
from sagastream.topics.log import Record
from sagastream.topics.rows import KEY_TYPES, key_pattern, key_types


class KeyCheck:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._matches = key_pattern(table).fullmatch
        self._types = key_types(table)
        self._headers = [(KEY_TYPES, self._types)]

    def __call__(self, records: Sequence[Record]) -> None:
        """Raises `Rekeyed`."""
        matches, usual = self._matches, self._headers
        for record in records:
            if not matches(record.key or b"") or (record.headers and record.headers != usual):
                self._examine(record)

    def _examine(self, record: Record) -> None:
        key, types = _members(record.key), dict(record.headers or ()).get(KEY_TYPES, self._types)
        text = msgspec.json.encode(key)
        if types == self._types and self._matches(text):
            return
        # What no engine could have written is only a bad record, and is dead-lettered as one.
        if key and None not in key.values() and VERSION in _members(record.value):
            typed = "" if types == self._types else f" ({types.decode(errors='replace'):.100})"
            raise Rekeyed(
                f"the table {self._table.name!r} has the primary key {self._table.key_text}, but its topic has a row "
                f"under another: {text.decode():.200}{typed}. {KEY_ADVICE}"
            )


def _members(text: bytes | None) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text or b"", type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return {}
