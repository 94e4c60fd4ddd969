"""The timer index: keys of a store that order its records by when they fall due.

It is derived from each record's `due` and `live`, so it costs the changelog nothing. An entry may be stale,
which is harmless: the record decides, when the entry comes up, whether anything is due.
"""

from collections.abc import Iterator

import msgspec

from sagastream.state.store import Rows, Store, Stored

TAKEOVER = 0  # the time under which `live` records are listed
ALARM = 1 << 61  # added to the time of an alarm, so that alarms stand apart from deadlines and never wait behind them
_PREFIX = b"\x00"
_END = 1 << 63

schedule = msgspec.msgpack.Decoder(Stored).decode


def due(deadline: int, alarm: int) -> int:
    """A record's `due` for the earlier of the two. A deadline waits for the input before it, and an alarm doesn't."""
    return ALARM + alarm if alarm and not 0 < deadline <= alarm else deadline


def time_of(due: int) -> tuple[int, bool]:
    """And whether it is an alarm's."""
    return (due - ALARM, True) if due >= ALARM else (due, False)


def entry(due: int, key: bytes) -> bytes:
    return _PREFIX + due.to_bytes(8) + key


def entries(store: Store, start: int, stop: int = _END, first: bytes = b"") -> Iterator[tuple[int, bytes]]:
    """The time and record key of each entry from `start` (and the key `first`) up to but not including `stop`."""
    for key, _ in store.scan(entry(start, first), entry(stop, b"")):
        yield int.from_bytes(key[1:9]), key[9:]


def index(records: Rows) -> Rows:
    """The entries that restored records need."""
    rows: Rows = {}
    for key, value in records.items():
        if value is not None:
            record = schedule(value)
            if record.due:
                rows[entry(record.due, key)] = b""
            if record.live:
                rows[entry(TAKEOVER, key)] = b""
    return rows
