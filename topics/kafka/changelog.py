"""The changelog's records: Avro `sagastream.Change` in single-object encoding, framed by hand for speed.

Each transaction ends its writes to a partition with a bookmark of the input offsets. Kafka forgets the offsets of a
group that has been empty for a week, and without the bookmark all input would then be applied again.
"""

from itertools import repeat

import msgspec

from sagastream.schemas import wire
from sagastream.schemas.avro_writer import long
from sagastream.schemas.errors import Halted
from sagastream.state.store import Rows

BOOKMARK = b"\x01offsets"
Bookmark = dict[str, int]  # by topic id, so that it says nothing about a re-created topic

_HEADER = wire.single_object_header(wire.released_schemas("Change")[-1])
_LENGTH_AT = len(_HEADER)


def frame(state: bytes) -> bytes:
    return _HEADER + long(len(state)) + state


def unframe(framed: Rows) -> Rows:
    """A batch at a time, since a call for each record would be a fifth of a restore."""
    values = [value for value in framed.values() if value is not None]
    if not all(map(bytes.startswith, values, repeat(_HEADER))):
        foreign = next(value for value in values if not value.startswith(_HEADER))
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


write_bookmark = msgspec.msgpack.Encoder().encode
read_bookmark = msgspec.msgpack.Decoder(Bookmark).decode
