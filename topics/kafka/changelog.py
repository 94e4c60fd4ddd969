"""The changelog's records: Avro `sagastream.Change` in single-object encoding, framed by hand for speed.

Each transaction ends its writes to a partition with a bookmark of the input offsets. Kafka forgets the offsets of a
group that has been empty for a week, and without the bookmark all input would then be applied again.
"""

import msgspec

from sagastream.schemas import wire
from sagastream.schemas.errors import Halted

BOOKMARK = b"\x01offsets"
Bookmark = dict[str, int]  # by topic id, so that it says nothing about a re-created topic

_HEADER = wire.single_object_header(wire.released_schemas("Change")[-1])
_LENGTH_AT = len(_HEADER)


def _head(length: int) -> bytes:
    rest, head = length << 1, bytearray(_HEADER)
    while rest > 0x7F:
        head.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes(head) + bytes([rest])


_HEADS = [_head(length) for length in range(2_048)]


def frame(state: bytes) -> bytes:
    length = len(state)
    return (_HEADS[length] if length < 2_048 else _head(length)) + state


def unframe(value: bytes) -> bytes:
    if not value.startswith(_HEADER):
        raise Halted(
            f"the changelog holds a record that starts with {value[:_LENGTH_AT].hex()}, which this release can't "
            "read. It was written by a later release, or by something else."
        )
    last = _LENGTH_AT
    while value[last] > 0x7F:
        last += 1
    return value[last + 1 :]


write_bookmark = msgspec.msgpack.Encoder().encode
read_bookmark = msgspec.msgpack.Decoder(Bookmark).decode
