"""One topic in RocksDB: a row for each chunk of records, keyed by the offset that follows the chunk."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from operator import attrgetter

import msgspec
from msgspec import Struct

from sagastream.schemas.durations import wall_clock
from sagastream.state.store import Rows, Store
from sagastream.topics.log import Output, Record

_CHUNK_BYTES = 256 << 10
_TAIL_BYTES = 1 << 20
_TAIL_CHUNKS = 128
_READ_BYTES = 8 << 20


class Extent(Struct, array_like=True, gc=False):
    """What is stored about a topic."""

    floor: int = 0  # records below this were dropped
    end: int = 0
    size: int = 0  # bytes
    compacted_to: int = 0
    compacted_size: int = 0  # `size` after the last compaction
    compact_to: int = 0  # the goal of the next compaction, if above `compacted_to`
    compact_at: int = 0  # when that may start, in epoch ms


class Chunk(Struct, gc=False):
    end: int
    size: int
    outputs: Sequence[Output | None]  # None where compaction took a record out

    @property
    def start(self) -> int:
        return self.end - len(self.outputs)


Packed = list[tuple[Sequence[Output], bytes]]

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[int, list[Output | None]]).decode
_decode_time = msgspec.msgpack.Decoder(tuple[int, msgspec.Raw]).decode
_end = attrgetter("end")


def pack_by_topic(outputs: Sequence[Output]) -> dict[str, Packed]:
    topics: dict[str, list[Output]] = {}
    for output in outputs:
        try:
            topics[output[0]].append(output)
        except KeyError:
            topics[output[0]] = [output]
    now = wall_clock()
    return {name: _pack(records, now) for name, records in topics.items()}


def _pack(outputs: Sequence[Output], now: int) -> Packed:
    """Records as chunks small enough that reading a few of them doesn't decode a whole backlog."""
    data = _encode((now, outputs))
    if len(data) <= _CHUNK_BYTES:
        return [(outputs, data)]
    count = max(1, len(outputs) * _CHUNK_BYTES // len(data))
    pieces = (outputs[start : start + count] for start in range(0, len(outputs), count))
    return [(piece, _encode((now, piece))) for piece in pieces]


class Topic:
    """Methods that change it put their rows in `rows`, which the caller must write before anyone reads."""

    def __init__(self, name: str, extent: Extent, store: Store) -> None:
        self.name = name
        self.extent = extent
        self._store = store
        self._prefix = name.encode() + b"\0"
        self._tail: list[Chunk] = []
        self._tail_bytes = 0
        self._loaded = Chunk(0, 0, ())  # a reader that takes a few records at a time comes back for the same chunk

    def _key(self, end: int) -> bytes:
        return self._prefix + end.to_bytes(8)

    def add(self, packed: Packed, rows: Rows) -> None:
        extent, tail = self.extent, self._tail
        for outputs, data in packed:
            extent.end += len(outputs)
            extent.size += len(data)
            rows[self._key(extent.end)] = data
            tail.append(Chunk(extent.end, len(data), outputs))
            self._tail_bytes += len(data)
        while tail and (self._tail_bytes > _TAIL_BYTES or len(tail) > _TAIL_CHUNKS):
            self._tail_bytes -= tail.pop(0).size

    def read(self, offset: int, limit: int, key: bytes | None, into: list[Record]) -> int:
        """Adds up to `limit` records, and returns the offset to go on from."""
        if offset >= self.extent.end:
            return offset
        name, full, budget = self.name, len(into) + limit, _READ_BYTES
        for chunk in self._chunks(offset):
            start = chunk.start
            offset = max(offset, start)
            stop = chunk.end if key is not None else min(chunk.end, offset + full - len(into))
            into += [
                Record(name, 0, at, output[2], output[3], output[4])
                for at, output in enumerate(chunk.outputs[offset - start : stop - start], offset)
                if output is not None and (key is None or output[2] == key)
            ]
            if len(into) > full:
                stop = into[full].offset
                del into[full:]
            offset = stop
            budget -= chunk.size
            if stop < chunk.end or len(into) == full or budget <= 0:
                return offset
        return self.extent.end

    def _chunks(self, offset: int) -> Iterator[Chunk]:
        tail = self._tail
        if tail and offset >= tail[0].start:
            yield from tail[bisect_right(tail, offset, key=_end) :]
            return
        if self._loaded.start <= offset < self._loaded.end:
            offset = self._loaded.end
            yield self._loaded
        for chunk in self.stored(offset):
            self._loaded = chunk
            yield chunk

    def _rows(self, offset: int) -> Iterator[tuple[int, bytes]]:
        for key, data in self._store.scan(self._key(offset + 1), self._key(self.extent.end + 1)):
            yield int.from_bytes(key[-8:]), data

    def stored(self, offset: int) -> Iterator[Chunk]:
        """The chunks on disk, from the one that holds `offset`."""
        return (Chunk(end, len(data), _decode(data)[1]) for end, data in self._rows(offset))

    def rewrite(self, chunk: Chunk, outputs: Sequence[Output | None], rows: Rows) -> None:
        data = _encode((0, outputs)) if any(outputs) else None
        rows[self._key(chunk.end)] = data
        self.extent.size += len(data or b"") - chunk.size

    def drop(self, below: int, before: int | None, budget: int, rows: Rows) -> None:
        """Drops up to about `budget` bytes of chunks that lie below an offset and were written before a time."""
        if below <= self.extent.floor:
            return
        for end, data in self._rows(self.extent.floor):
            if end > below or budget <= 0 or (before is not None and _decode_time(data)[0] >= before):
                return
            self.extent.floor = end
            self.extent.size -= len(data)
            rows[self._key(end)] = None
            budget -= len(data)
