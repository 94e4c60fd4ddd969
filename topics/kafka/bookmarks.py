"""How a partition's changelog and its committed offsets point at each other.

Each transaction ends its writes to the changelog with a bookmark of the input offsets. Kafka forgets the offsets of a
group that has been empty for a week, and without the bookmark all input would then be applied again. The note beside
the offsets says where that bookmark is, so that a new owner can tell whether it has restored everything.
"""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from sagastream.schemas.errors import Halted
from sagastream.topics import names

LEFT = "left"  # format 1 wrote this in place of the id of a pod that stopped in order


class Bookmark(msgspec.Struct, array_like=True, frozen=True):
    inputs: dict[str, tuple[str, int]] = {}  # by each topic's name: its id, and the next offset to read
    position: int = 0  # this record's own offset in the changelog is no lower
    start: int = 0  # the state needs the changelog from this offset on; above 0 only once a loss has been accepted
    history: int = 0  # changes whenever a pod goes on without a pod's offsets, as it does after a loss

    def offset(self, topic: str, topic_id: str) -> int | None:
        """None if the topic has been re-created since."""
        known_id, offset = self.inputs.get(topic, ("", None))
        return offset if known_id == topic_id else None


write_bookmark = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Bookmark | dict[str, int]).decode


def read_bookmark(stored: bytes, topic_ids: Mapping[str, str]) -> Bookmark:
    try:
        found: Bookmark | dict[str, int] = _decode(stored)
    except msgspec.DecodeError as error:
        raise Halted(f"the changelog holds a bookmark that isn't ours: {error}") from None
    if isinstance(found, Bookmark):
        return found
    # Format 1 has only the offsets, by topic id.
    ids = {topic: topic_ids[topic] for topic in names.INPUTS}
    return Bookmark({topic: (it, found[it]) for topic, it in ids.items() if it in found})


class Note(NamedTuple):
    """What a pod commits beside an offset. Kafka's own tools leave the note empty."""

    pod: str  # whom the next owner may have to fence
    position: int | None  # of the partition's latest bookmark. Format 1 doesn't say

    def __str__(self) -> str:
        return f"{self.pod} {self.position}"


def read_note(text: str, pod_prefix: str) -> Note | None:
    """None if no pod wrote it. A later format may add words."""
    pod, position, *_ = *text.split(" "), ""
    if pod != LEFT and not pod.startswith(pod_prefix):
        return None
    return Note(pod, int(position) if position.isdecimal() else None)
