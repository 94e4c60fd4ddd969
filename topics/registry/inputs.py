"""Reads Confluent-framed input as JSON, and gives its original bytes back to whatever leaves the pod again.

The original travels in a header, since a message may be held in state for an hour before it is dead-lettered.
"""

import io
import json
from collections.abc import Sequence
from typing import Any

import fastavro
import msgspec

from sagastream.schemas.errors import Failure, InvalidInput, Refusal
from sagastream.schemas.settings import Settings
from sagastream.topics import dead_letters
from sagastream.topics.kafka.outputs import over_limit, size_of
from sagastream.topics.kafka.plan import input_bytes
from sagastream.topics.log import Output, Record
from sagastream.topics.registry.client import Registry
from sagastream.topics.registry.forms import FRAME_BYTES, MAGIC

_ORIGINAL = "sagastream-original"
_REFUSAL = "sagastream-refusal"
_OURS = (_ORIGINAL, _REFUSAL)
_OBJECTS = ("args", "input")  # text in one of these can only be JSON


class Inputs:
    def __init__(self, registry: Registry, settings: Settings) -> None:
        self._registry = registry
        self._largest = input_bytes(settings)
        self._schemas: dict[int, Any] = {}

    def as_json(self, records: Sequence[Record]) -> list[Record]:
        """One that can't be read stays framed, so the pod dead-letters it. Raises `Unavailable`."""
        refused: dict[int, str] = {}  # for this batch only, since the id may yet be registered
        return [self._translate(record, refused) for record in records]

    def _translate(self, record: Record, refused: dict[int, str]) -> Record:
        value, headers = record.value, record.headers and [it for it in record.headers if it[0] not in _OURS]
        if not value or not value.startswith(MAGIC):
            return msgspec.structs.replace(record, headers=headers) if record.headers else record
        try:
            text = _message(value, self._schema(value, refused))
            read = msgspec.structs.replace(record, value=text, headers=[*(headers or ()), (_ORIGINAL, value)])
            if size_of(read) > self._largest:
                raise over_limit(read, self._largest)
            return read
        except Refusal as refusal:
            note = (_REFUSAL, msgspec.json.encode(Failure.of(refusal)))
            return msgspec.structs.replace(record, headers=[*(headers or ()), note])

    def _schema(self, value: bytes, refused: dict[int, str]) -> Any:
        if len(value) < FRAME_BYTES:
            raise InvalidInput("the record starts as Confluent-framed Avro, but ends before its schema id")
        schema_id = _schema_id(value)
        if schema_id in refused:
            raise InvalidInput(refused[schema_id])
        if schema_id not in self._schemas:
            try:
                self._schemas[schema_id] = _parse(self._registry.schemas(schema_id))
            except InvalidInput as error:
                refused[schema_id] = str(error)
                raise
        return self._schemas[schema_id]


def as_received(output: Output) -> Output:
    """A dead letter or a forwarded message with its original bytes, and with the cause if it couldn't be read."""
    topic, partition, key, value, headers = output
    if not headers or not (notes := {name: note for name, note in headers if name in _OURS}):
        return output
    facts = {}
    if _REFUSAL in notes:
        failure = msgspec.json.decode(notes[_REFUSAL], type=Failure)
        facts = {dead_letters.ERROR: failure.type.encode(), dead_letters.CAUSE: failure.message.encode()}
    headers = [(name, facts.get(name, fact)) for name, fact in headers if name not in _OURS]
    return topic, partition, key, notes.get(_ORIGINAL, value), headers


def _schema_id(value: bytes) -> int:
    return int.from_bytes(value[len(MAGIC) : FRAME_BYTES], signed=True)  # a Java int


def _parse(texts: Sequence[str]) -> Any:
    named: dict[str, Any] = {}
    try:
        schema = [fastavro.parse_schema(json.loads(text), named) for text in texts][-1]
        _takes_bytes(schema, named, {})
    except Exception as error:  # fastavro raises whatever its parser trips over
        raise InvalidInput(f"the record's Avro schema can't be used: {error!s:.500}") from None
    return schema


def _takes_bytes(schema: Any, named: dict[str, Any], records: dict[str, bool | None]) -> bool:
    """Refuses the schemas under which a few corrupt bytes could exhaust the reader's stack or memory."""
    if isinstance(schema, str):
        return _takes_bytes(named[schema], named, records) if schema in named else schema != "null"
    if isinstance(schema, list):
        for branch in schema:
            _takes_bytes(branch, named, records)
    elif schema["type"] == "map":
        _takes_bytes(schema["values"], named, records)
    elif schema["type"] == "array":
        if not _takes_bytes(schema["items"], named, records):
            raise ValueError("it has an array whose items hold nothing")
    elif "fields" in schema:
        name = schema["name"]
        if name not in records:
            records[name] = None
            records[name] = sum(_takes_bytes(field["type"], named, records) for field in schema["fields"]) > 0
        if records[name] is None:
            raise ValueError(f"{name} contains itself. Send such arguments as JSON text")
        return bool(records[name])
    else:
        return bool(schema["type"] != "null" and schema.get("size") != 0)
    return True


def _message(value: bytes, schema: Any) -> bytes:
    body = io.BytesIO(value[FRAME_BYTES:])
    try:
        record = fastavro.schemaless_reader(body, schema)
        if body.read(1):
            raise ValueError("bytes are left over")
        if not isinstance(record, dict):
            raise ValueError("it isn't a record")
        # One schema may serve every type of message, with null in the fields that this one lacks.
        message: dict[str, Any] = {name: field for name, field in record.items() if field is not None}
        for name in _OBJECTS:
            if isinstance(message.get(name), str):
                message[name] = msgspec.json.decode(message[name], type=msgspec.Raw)
        return msgspec.json.encode(message)
    except Exception as error:  # fastavro raises whatever its reader trips over
        raise InvalidInput(f"not a valid Avro message of schema {_schema_id(value)}: {error!r:.500}") from None
