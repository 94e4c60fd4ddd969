"""The changelog's records: Avro `sagastream.Change` in single-object encoding, framed by hand for speed.

The schema's version is the format of the state inside. A release reads its own and all earlier ones, and stops at any
other, so state that an earlier release would misread takes a new version.
"""

from itertools import repeat

from sagastream.schemas import wire
from sagastream.schemas.avro_writer import long
from sagastream.schemas.errors import Halted
from sagastream.state.store import Rows

BOOKMARK = b"\x01offsets"  # the key of the record that ends each transaction

_HEADERS = tuple(map(wire.single_object_header, reversed(wire.released_schemas("Change"))))
FORMAT = len(_HEADERS)
_HEADER = _HEADERS[0]
_LENGTH_AT = len(_HEADER)


def frame(state: bytes) -> bytes:
    return _HEADER + long(len(state)) + state


def unframe(framed: Rows) -> Rows:
    """A batch at a time, since a call for each record would be a fifth of a restore."""
    values = [value for value in framed.values() if value is not None]
    if not all(map(bytes.startswith, values, repeat(_HEADERS))):
        foreign = next(value for value in values if not value.startswith(_HEADERS))
        raise Halted(
            f"the changelog holds a record that starts with {foreign[:_LENGTH_AT].hex()}, which this release can't "
            "read. It was written by a later release, or by something else."
        )
    # The length follows the 10 bytes of the header. Its last byte is the first without the top bit.
    return {
        key: it and (it[11:] if it[10] < 0x80 else it[12:] if it[11] < 0x80 else _long_state(it))
        for key, it in framed.items()
    }


def _long_state(value: bytes) -> bytes:
    last = _LENGTH_AT
    while value[last] >= 0x80:
        last += 1
    return value[last + 1 :]
