"""Messages as bytes: Avro single-object encoding out, and that or plain JSON in."""

import functools
import io
import json
import operator
from collections.abc import Iterator
from importlib import resources
from typing import Any

import fastavro
import msgspec
from fastavro.schema import fingerprint, to_parsing_canonical_form

from sagastream.schemas import avro_writer, contents
from sagastream.schemas.errors import InvalidInput, NotDeployed
from sagastream.schemas.limits import depth
from sagastream.schemas.messages import Message, Sweep
from sagastream.schemas.settings import PREFIX

_MAGIC = b"\xc3\x01"
_HEADER_BYTES = 10
_BOM = b"\xef\xbb\xbf"

_as_raw = msgspec.json.Decoder(msgspec.Raw).decode


def _text(data: bytes) -> bytes:
    """msgspec checks the syntax of what it leaves raw, but not that it is UTF-8."""
    if not data.isascii():
        data.decode()
    return data


def message_types(base: type[Message] = Message) -> Iterator[type[Message]]:
    for kind in base.__subclasses__():
        if kind.__subclasses__():
            yield from message_types(kind)
        else:
            yield kind


def released_schemas(name: str) -> list[Any]:
    """Every released Avro schema of a record, oldest first. The last is the one that is written."""
    files = [file for file in (resources.files(__package__) / "avro").iterdir() if file.name.startswith(f"{name}.v")]
    return [json.loads(file.read_bytes()) for file in sorted(files, key=lambda file: (len(file.name), file.name))]


def single_object_header(schema: Any) -> bytes:
    return _MAGIC + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


class _Form:
    """One released schema of one message. Fields that an old schema lacks take their defaults."""

    def __init__(self, kind: type[Message], schema: Any) -> None:
        self.kind = kind
        self.header = single_object_header(schema)
        self.schema = fastavro.parse_schema(schema)
        raw = {field.name for field in msgspec.structs.fields(kind) if field.type is msgspec.Raw}
        self.raw = [field["name"] for field in schema["fields"] if field["name"] in raw]

    def read(self, data: bytes) -> Message:
        record: Any = fastavro.schemaless_reader(io.BytesIO(data[_HEADER_BYTES:]), self.schema)
        for name in self.raw:
            record[name] = _as_raw(_text(record[name]))
        return msgspec.convert(record, self.kind)


@functools.cache
def _writer(kind: type[Message]) -> tuple[bytes, avro_writer.Encoder]:
    schema = released_schemas(kind.__name__)[-1]
    return single_object_header(schema), avro_writer.record(schema)


@functools.cache
def _readers() -> dict[bytes, _Form]:
    forms = (_Form(kind, schema) for kind in message_types() for schema in released_schemas(kind.__name__))
    return {form.header: form for form in forms}


_from_json = msgspec.json.Decoder(functools.reduce(operator.or_, (k for k in message_types() if k.public))).decode


def encode(message: Message) -> bytes:
    header, write = _writer(type(message))
    return header + write(message)


def decode(data: bytes | None) -> Message:
    """Raises `InvalidInput`, or `NotDeployed` for a schema that a later release may know."""
    if not data:
        raise InvalidInput("the record has no value")
    if data[0] == _MAGIC[0]:
        return _from_avro(data)
    if data[0] == 0:
        raise InvalidInput("the record looks like Confluent-framed Avro: set SAGASTREAM_SCHEMA_REGISTRY to read it")
    try:
        message: Message = _from_json(_text(data.removeprefix(_BOM)))
        contents.check_public(message)
    except RecursionError:
        raise _too_deep(data) from None
    except (ValueError, msgspec.DecodeError) as error:
        raise InvalidInput(f"not a valid JSON message: {error!s:.500}") from None
    return message


def _from_avro(data: bytes) -> Message:
    form = _readers().get(data[:_HEADER_BYTES])
    if form is None:
        if len(data) < _HEADER_BYTES or not data.startswith(_MAGIC):
            raise InvalidInput("the record is neither JSON nor Avro in single-object encoding")
        raise NotDeployed(f"this release has no Avro schema with the fingerprint {data[2:_HEADER_BYTES].hex()}")
    try:
        message = form.read(data)
        contents.check(message)
    except Exception as error:  # fastavro raises whatever its reader trips over
        raise InvalidInput(f"not a valid Avro {form.kind.__name__}: {type(error).__name__}: {error!s:.500}") from None
    if type(message) is Sweep and message.request[:_HEADER_BYTES] == form.header:
        raise InvalidInput("a sweep carries a request, never another sweep")
    return message


def _too_deep(data: bytes) -> InvalidInput:
    return InvalidInput(f"levels of nesting in the message: {depth(data)} is far over the limit ({PREFIX}MAX_NESTING)")
