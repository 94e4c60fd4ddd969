"""What was refused and why, and sending it again."""

import contextlib
import heapq
from collections.abc import Iterable, Iterator
from datetime import datetime

import msgspec

from sagastream.client import Client
from sagastream.operations.effects import Operation, ask_all
from sagastream.schemas import wire
from sagastream.schemas.durations import moment
from sagastream.schemas.entity_messages import RowChange
from sagastream.schemas.errors import InvalidInput, Refusal
from sagastream.schemas.messages import Message, Replay
from sagastream.session import Session
from sagastream.topics import dead_letters, names
from sagastream.topics.kafka.plan import input_bytes
from sagastream.topics.log import Log, Record, read_until

_SHOWN_CHARACTERS = 2_000
_ENVELOPE_BYTES = 64 << 10  # for a replayed letter's key and headers


class DeadLetter(msgspec.Struct):
    id: str  # its partition and offset in `dead-letters`
    source: str  # the topic that it came from
    offset: int  # there; -1 for a message that never left its partition
    error: str
    cause: str
    time: datetime
    key: str | None
    value: str | None  # as text, with Avro shown as JSON, and cut if it is long
    replayed: bool = False
    not_replayable: str | None = None  # why `replay` would refuse it, and what to do instead


class Replayed(msgspec.Struct):
    id: str
    sent: bool  # False if it had been replayed before


def list_dead_letters(session: Session, limit: int | None = None) -> list[DeadLetter]:
    """Newest first. It needs no pod."""
    records: Iterable[Record] = _records(session.log, names.DEAD_LETTERS)
    if limit is not None:
        records = heapq.nlargest(limit, records, key=_age)
    found = {_mark(record): (_age(record), _letter(session, record)) for record in records}
    for record in _records(session.log, names.REPLAYS) if found else ():
        if (mark := _text(record.key)) in found:
            found[mark][1].replayed = True
    return [letter for _, letter in sorted(found.values(), key=lambda each: each[0], reverse=True)]


def replay(session: Session, ids: Iterable[str]) -> list[Replayed]:
    """Sends each letter to its topic again, unless that was done before. If any id can't be, none is sent."""
    return Client(session).perform(replaying(session, ids))


def replaying(session: Session, ids: Iterable[str]) -> Operation[list[Replayed]]:
    wanted = dict.fromkeys(ids)
    found = {_id(record): record for record in _records(session.log, names.DEAD_LETTERS) if _id(record) in wanted}
    for each in wanted:
        if each not in found:
            raise InvalidInput(f"there is no dead letter {each!r:.80}: `sagastream dead-letters` lists their ids")
        if obstacle := _obstacle(session, found[each]):
            raise InvalidInput(f"dead letter {each} can't be replayed, so none was: {obstacle}")
    requests = [_request(session, found[each]) for each in wanted]
    answers = yield from ask_all(session, [(request.letter, request) for request in requests])
    return [Replayed(each, answer.value() == b"true") for each, answer in zip(wanted, answers, strict=True)]


def _records(log: Log, topic: str) -> Iterator[Record]:
    ends = log.ends([topic])
    with contextlib.closing(log.read([topic])) as reader:
        for batch in read_until(reader, ends, 1_000):
            yield from batch


def _text(data: bytes | None) -> str:
    return (data or b"")[: 4 * _SHOWN_CHARACTERS].decode(errors="backslashreplace")


def _fact(record: Record, name: str) -> str:
    return _text(dict(record.headers or ()).get(name))


def _number(record: Record, name: str) -> int:
    """Anyone may write to the topic, and a stray record mustn't hide the letters."""
    text = _fact(record, name)
    return int(text) if text.isdecimal() and len(text) < 15 else -1


def _id(record: Record) -> str:
    return f"{record.partition}-{record.offset}"


def _age(record: Record) -> tuple[int, int, int]:
    return _number(record, dead_letters.TIME), record.partition, record.offset


def _mark(record: Record) -> str:
    """With the time, since ids start over if the topic is deleted to clear it."""
    return f"{_id(record)}@{_number(record, dead_letters.TIME)}"


def _source(session: Session, record: Record) -> str:
    return _fact(record, dead_letters.SOURCE).removeprefix(f"{session.name}.")


def _message(record: Record) -> Message | None:
    try:
        return wire.decode(record.value)
    except Refusal:
        return None


def _letter(session: Session, record: Record) -> DeadLetter:
    avro = None if (record.value or b"").lstrip().startswith(b"{") else _message(record)
    value = _text(record.value if avro is None else msgspec.json.encode(avro))
    if len(value) > _SHOWN_CHARACTERS:
        value = value[:_SHOWN_CHARACTERS] + "…"
    return DeadLetter(
        _id(record),
        _fact(record, dead_letters.SOURCE),
        _number(record, dead_letters.OFFSET),
        _fact(record, dead_letters.ERROR),
        _fact(record, dead_letters.CAUSE),
        moment(max(0, _number(record, dead_letters.TIME))),
        None if record.key is None else _text(record.key),
        None if record.value is None else value,
        not_replayable=_obstacle(session, record),
    )


def _obstacle(session: Session, record: Record) -> str | None:
    source = _source(session, record)
    if source == names.EVENTS:
        return "every reader of `events` would see the event twice. Call the listener yourself with its value"
    if source.startswith(names.PROJECTION) or isinstance(_message(record), RowChange):
        return "it could overwrite a newer row. Send an intent that sets the row to a value that fits"
    if source not in names.INPUTS and not source.startswith(names.TASKS):
        return "it didn't come from one of this app's input or task topics"
    if not record.value:
        return "it has no value. Send the message that was meant"
    if record.value.startswith(b"excerpt: ") or len(record.value) > input_bytes(session.settings) - _ENVELOPE_BYTES:
        return "it is too large. Send a smaller message"
    return None


def _request(session: Session, record: Record) -> Replay:
    headers = {name: value or b"" for name, value in record.headers or () if name not in dead_letters.HEADERS}
    return Replay(_mark(record), _source(session, record), record.key, record.value or b"", headers)
