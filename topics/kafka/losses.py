"""Whether a partition's restored state is all that was committed."""

from collections.abc import Mapping

from sagastream.topics.kafka.bookmarks import Bookmark
from sagastream.topics.kafka.tables import Checkpoint
from sagastream.topics.kafka.takeover import Takeover, inputs_of


def shortfall(
    takeover: Takeover, partition: int, bookmark: Bookmark | None, checkpoint: Checkpoint, topic_ids: Mapping[str, str]
) -> str | None:
    """What the state lacks, if anything. An offset that an operator has set says nothing about it."""
    places, restored = inputs_of([partition]), bookmark or Bookmark()
    notes = {place: takeover.notes[place] for place in places if place in takeover.notes}
    accepted = not notes and all(place in takeover.committed for place in places)
    if checkpoint.start > restored.start and not accepted:
        return f"its records before offset {checkpoint.start} are gone"
    if checkpoint.history not in (None, restored.history):
        return "the group's offsets have been reset since this copy was made"
    for place, note in notes.items():
        topic, committed = place[0], takeover.committed[place]
        if note.position is not None:
            if bookmark is None or bookmark.position < note.position:
                return f"a commit wrote to offset {note.position}, and the state is older than that"
        else:
            # Format 1 shows only which input was applied. It also signed offsets that had been moved past lost input.
            applied = 0 if bookmark is None else bookmark.offset(topic, topic_ids[topic])
            if applied is not None and committed > max(applied, takeover.oldest[place]):
                return f"{topic} was applied up to offset {committed}, and the state is of offset {applied}"
    return None
