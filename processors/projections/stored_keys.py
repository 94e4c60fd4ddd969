"""Notices that a table's primary key has changed, from the rows that a partition has stored."""

from itertools import islice

import msgspec

from sagastream.processors.entities.records import Entity, Row
from sagastream.processors.entities.values import as_text
from sagastream.schemas.tables import Table
from sagastream.state.store import Store
from sagastream.topics.rows import key_pattern

_LOOKED_AT = 10_000  # records at most; the first settles it unless the key has changed


def has_another_key(store: Store, prefix: str, table: Table) -> bool:
    """Whether there are rows under the prefix, and none is stored where the table's key would put it."""
    start, pattern, found = prefix.encode(), key_pattern(table), False
    for record_key, value in islice(store.scan(start, start + b"\xff"), _LOOKED_AT):
        record = msgspec.msgpack.decode(value, type=Row)
        if record.home:
            record = msgspec.msgpack.decode(store.get(record.home.encode()) or b"", type=Entity).rows[table.name]
        if record.json:
            row = msgspec.json.decode(record.json)
            cells = [row.get(column) for column in table.primary_key]
            key = msgspec.json.encode(dict(zip(table.primary_key, cells, strict=True)))
            if pattern.fullmatch(key) and record_key == start + as_text(cells if cells[1:] else cells[0]).encode():
                return False
            found = True
    return found
