"""A log whose readers get events and rows as JSON in whichever form they were written."""

from collections.abc import Callable, Collection, Iterator, Sequence

from sagastream.state.store import Store
from sagastream.topics import names
from sagastream.topics.log import Layout, Lease, Log, Member, Offsets, Output, Reader, Record, Share
from sagastream.topics.registry.forms import as_json


class RegistryLog:
    """Needed without the setting too, since a pod that has it, or once had it, may have written the topics."""

    def __init__(self, log: Log, layout: Layout) -> None:
        self._log = log
        self._layout = layout

    @property
    def partitions(self) -> int:
        return self._log.partitions

    @property
    def identity(self) -> str:
        return self._log.identity

    def append(self, outputs: Sequence[Output]) -> None:
        self._log.append(outputs)

    def ends(self, topics: Collection[str]) -> Offsets:
        return self._log.ends(topics)

    def read(self, topics: Collection[str], start: Offsets | None = None, *, key: bytes | None = None) -> Reader:
        reader = self._log.read(topics, start, key=key)
        return _Reader(reader) if any(map(_is_output, topics)) else reader

    def follow(self, topic: str, key: bytes) -> Reader:
        reader = self._log.follow(topic, key)
        return _Reader(reader) if _is_output(topic) else reader

    def join(self, group: str, topics: Collection[str]) -> Member:
        member = self._log.join(group, topics)
        return _Member(member) if any(map(_is_output, topics)) else member

    def lease(self) -> Lease:
        if (url := self._layout.settings.schema_registry) is None:
            return self._log.lease()
        from sagastream.topics.registry.lease import RegistryLease  # the registry's client loads slowly

        return RegistryLease(self._log, self._layout, url)

    def stores(self) -> Iterator[Store]:
        return self._log.stores()

    def require_pod(self) -> None:
        self._log.require_pod()

    def close(self) -> None:
        self._log.close()


def _is_output(topic: str) -> bool:
    return topic == names.EVENTS or topic.startswith(names.PROJECTION)


def _unframed(records: Sequence[Record]) -> list[Record]:
    return [
        Record(it.topic, it.partition, it.offset, it.key, *as_json(it.value, it.headers))
        if it.value and not it.value[0] and _is_output(it.topic)
        else it
        for it in records
    ]


class _Reader:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def read(self, timeout: float, limit: int) -> list[Record]:
        return _unframed(self._reader.read(timeout, limit))

    def positions(self) -> Offsets:
        return self._reader.positions()

    def close(self) -> None:
        self._reader.close()


class _Member:
    def __init__(self, member: Member) -> None:
        self.name = member.name
        self._member = member

    @property
    def before_loss(self) -> Callable[[], bool] | None:
        return self._member.before_loss

    @before_loss.setter
    def before_loss(self, callback: Callable[[], bool] | None) -> None:
        self._member.before_loss = callback

    def hand_over(self) -> None:
        self._member.hand_over()

    def poll(self, timeout: float, limit: int, *, alert: bool = False) -> Share:
        share = self._member.poll(timeout, limit, alert=alert)
        return share._replace(records=_unframed(share.records))

    def wake(self) -> None:
        self._member.wake()

    def commit(self, offsets: Offsets) -> None:
        self._member.commit(offsets)

    def close(self, offsets: Offsets, *, clean: bool, failed: bool = False) -> None:
        self._member.close(offsets, clean=clean, failed=failed)
