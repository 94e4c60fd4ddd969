"""An entity's events, read back from the `events` topic."""

from contextlib import closing

from sagastream.processors.entities.model import STREAM_SUFFIX
from sagastream.schemas.events import LIFECYCLE_TYPES, Event, decode_event
from sagastream.topics import names
from sagastream.topics.log import Log, read_until


def timeline(log: Log, stream: str, entity_id: str) -> list[Event]:
    """Oldest first, as far back as the topic's retention reaches. Rejections changed nothing, so they are left out."""
    ends = log.ends([names.EVENTS])
    with closing(log.read([names.EVENTS], key=entity_id.encode())) as reader:
        events = [decode_event(record.value) for batch in read_until(reader, ends) for record in batch if record.value]
    own = [event for event in events if event.type not in LIFECYCLE_TYPES]
    exact = [event for event in own if event.stream == stream]
    return exact or [event for event in own if event.stream == stream.removesuffix(STREAM_SUFFIX)]
