"""The state machine of a partition's projection rows. A row lives on the partition of its primary key."""

from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import count
from typing import Any, Literal

from msgspec import Raw
from msgspec.structs import replace

from sagastream.processors.entities.rules import Frame, RowEdit, Sum
from sagastream.processors.projections.faults import Faulty
from sagastream.processors.projections.outbox import Outbox
from sagastream.processors.projections.timed_writer import TimedWriter
from sagastream.processors.projections.writer import ROW, Upsert, Writer
from sagastream.processors.tx import Tx
from sagastream.schemas import wire
from sagastream.schemas.entity_messages import RowChange, decode_exact, encode_exact, exact_decoder
from sagastream.schemas.errors import Failure, InvalidInput, NotDeployed, Refusal
from sagastream.schemas.limits import check_payload, unchecked_bytes
from sagastream.schemas.messages import Message
from sagastream.schemas.tables import Table
from sagastream.topics.log import Record

_Sums = list[tuple[str, Literal["add", "sub", "set", "start"], Any, Any]]
_decode_later = exact_decoder(tuple[dict[str, Any], _Sums]).decode_lines


class Rows:
    messages: Collection[type[Message]] = (RowChange,)
    prefixes = ROW

    def __init__(self, tables: Sequence[Table], tx: Tx) -> None:
        self._tx = tx
        self._small = unchecked_bytes(tx.settings)
        self._tables = {table.name: table for table in tables}
        self._writers: dict[str, Writer] = {}  # made on first use, since each looks at its stored rows
        self._outbox = Outbox(tx)

    def change(self, edit: RowEdit, frame: Frame) -> int:
        """Applies an entity's change to a row, or sends it to the row. One that doesn't fit is dead-lettered.

        Returns how many bytes it takes to send, wherever the row is, so that no limit depends on the partitions.
        """
        table, values, sums, delete = edit
        tx, writer, route = self._tx, self._writers.get(table) or self._open(table), frame.entity_id
        try:
            if writer.refusal:
                raise InvalidInput(writer.refusal)
            if type(values) is Faulty:
                spent = self._dead_letter(route, edit, InvalidInput(values.cause))
                return spent + self.change((table, dict(values), sums, delete), frame) if values.keyed else spent
            if values.get(writer.id_column) == route or (route := writer.route(values)) == frame.entity_id:
                writer.apply(route, values, sums, delete, frame)
                return 0
            message = self._message(table, route, values, sums, delete)
            if tx.locate(route) == tx.partition:
                writer.apply(route, values, sums, delete, None)
            else:
                tx.send(message)
            return len(message.values) + len(message.sums)
        except Refusal as refusal:
            return self._dead_letter(route, edit, refusal)

    def _open(self, name: str) -> Writer:
        if (table := self._tables.get(name)) is None:
            raise NotDeployed(f"no projection has the table {name!r:.100}")
        writer = self._writers[name] = (TimedWriter if "TIMESTAMP" in table.key_types else Writer)(table, self._tx)
        return writer

    def _dead_letter(self, route: str, edit: RowEdit, refusal: Refusal) -> int:
        """Returns the letter's size."""
        tx, (table, values, sums, delete) = self._tx, edit
        try:
            letter = wire.encode(self._message(table, route, values, sums, delete))
        except Refusal:
            letter = None  # too large for any topic
        tx.dead_letter(Record(RowChange.topic, tx.partition, -1, route.encode(), letter), Failure.of(refusal))
        return tx.settings.max_payload_bytes if letter is None else len(letter)

    def _message(self, table: str, route: str, values: dict[str, Any], sums: Sequence[Sum], delete: bool) -> RowChange:
        cells, totals = encode_exact(values), encode_exact(sums)
        if len(cells) + len(totals) > self._small:
            check_payload(self._tx.settings, "a projection's row", cells + totals)
        return RowChange(table, route, Raw(cells), Raw(totals), delete)

    @cached_property
    def _own_key(self) -> str:
        return next(key for key in map(str, count()) if self._tx.locate(key) == self._tx.partition)

    def key(self, message: RowChange) -> str:
        """A change that was made on this partition stays here, for the outbox."""
        return self._own_key if self._tx.source is None else message.route

    def handle(self, key: str, message: RowChange) -> None:
        if self._tx.source is None:
            self._outbox.send(message)
            return
        upserts: list[Upsert] = [(decode_exact(message.values), decode_exact(message.sums))]
        if not message.later:
            self._writer(message.table, key, upserts).apply(key, *upserts[0], message.delete, None)
            return
        upserts += _later(message)
        try:
            self._writer(message.table, key, upserts).apply_all(key, upserts)
        except Refusal:
            # Each goes on by itself, so that only those at fault are held or dead-lettered.
            self._tx.discard()
            for values, sums in upserts:
                alone = self._message(message.table, key, values, sums, False)
                self._tx.send(replace(self._tx.source, value=wire.encode(alone)))

    def _writer(self, table: str, route: str, upserts: Sequence[Upsert]) -> Writer:
        """The table's writer, if this release has the key and all the columns that another pod has used."""
        writer = self._writers.get(table) or self._open(table)
        named = {column for values, _ in upserts for column in values}
        named |= {each[0] for _, sums in upserts for each in sums}
        if unknown := named.difference(writer.table.columns):
            raise NotDeployed(f"table {table} has no column {min(unknown)!r:.100}")
        if writer.refusal:
            raise InvalidInput(writer.refusal)
        if writer.route(upserts[0][0]) != route:
            raise InvalidInput(f"a change to {table} was made for another primary key than {writer.table.key_text}")
        return writer

    def wake(self, record_key: str) -> None:
        """No row has a timer."""

    def recover(self, record_key: str) -> None:
        """No row is `live`."""

    def close(self) -> None:
        """Rows hold nothing open."""


def _later(message: RowChange) -> list[Upsert]:
    if message.delete:
        raise InvalidInput("not a valid RowChange: no changes may follow a delete")
    try:
        return _decode_later(message.later)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise InvalidInput(f"not a valid RowChange: {error!s:.500}") from None
