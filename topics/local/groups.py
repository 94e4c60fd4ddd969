"""Consumer groups. A topic has one partition, so one member of a group reads it and the rest stand by."""

from collections.abc import Mapping

from msgspec import Struct

from sagastream.topics.local.topic import Extent


class Cursor(Struct, array_like=True, gc=False):
    """What is stored about one group on one topic."""

    offset: int = 0
    suspect: int = 0  # a member that didn't leave cleanly may have started records below this
    member: str = ""  # the last to read, unless it has left. It is on disk before the member gets a record.


Cursors = dict[str, dict[str, Cursor]]  # by topic, then group


class Groups:
    def __init__(self, cursors: Cursors, extents: Mapping[str, Extent]) -> None:
        self._cursors = cursors
        self._handed: dict[tuple[str, str], int] = {}  # by topic and group, while the member is connected
        for topic, groups in cursors.items():
            for cursor in groups.values():
                if cursor.member:
                    cursor.suspect = extents[topic].end

    def cursor(self, topic: str, group: str) -> Cursor:
        groups = self._cursors.setdefault(topic, {})
        return groups.get(group) or groups.setdefault(group, Cursor())

    def consumed(self, topic: str) -> int:
        """The offset below which every group has finished."""
        return min((cursor.offset for cursor in self._cursors.get(topic, {}).values()), default=0)

    def occupied(self, topic: str, group: str) -> bool:
        return (topic, group) in self._handed

    def hand(self, topic: str, group: str, position: int) -> None:
        self._handed[topic, group] = position

    def release(self, members: str, *, clean: bool) -> bool:
        """Frees the topics of the members whose names start so. Returns whether they had any."""
        freed = False
        for topic, groups in self._cursors.items():
            for group, cursor in groups.items():
                if cursor.member.startswith(members):
                    handed = self._handed.pop((topic, group), 0)
                    cursor.member, freed = "", True
                    if not clean:
                        cursor.suspect = max(cursor.suspect, handed)
        return freed
