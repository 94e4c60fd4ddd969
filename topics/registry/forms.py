"""Events and projection rows as Confluent-framed Avro, and back as JSON.

Each record names its form in a header. So our own readers never ask the registry: they work while it is down, in
processes that lack the setting, and after the setting is removed or pointed at another registry.
"""

import functools
import io
import re
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import fastavro
import msgspec
from msgspec import Raw

from sagastream.schemas.durations import epoch_millis, moment
from sagastream.schemas.tables import RUNS, SAGAS, Table
from sagastream.topics.log import Headers

MAGIC = b"\0"
FRAME_BYTES = 5  # the magic byte and a schema id
FORM = "sagastream-form"
CONTENT_TYPE = "content-type"

_EPOCH, _MICROSECOND = moment(0), timedelta(microseconds=1)
_NULL = Raw(b"null")
_NOT_IN_A_NAME = re.compile(r"^[0-9]|[^A-Za-z0-9_]|_(?=x[0-9A-F]{2})")
_members = msgspec.json.Decoder(dict[str, Raw]).decode
_instant = msgspec.json.Decoder(datetime).decode


class _Type(NamedTuple):
    avro: str
    write: Callable[[Raw], Any]  # from JSON that isn't null
    read: Callable[[Any], Any] | None = None  # to what msgspec writes as that JSON
    logical: str | None = None


def _same(avro: str, kind: type) -> _Type:
    return _Type(avro, msgspec.json.Decoder(kind).decode)


_TYPES: dict[str, _Type] = {
    "TEXT": _same("string", str),
    "INT": _same("int", int),
    "BIGINT": _same("long", int),
    "DOUBLE": _same("double", float),
    "DECIMAL": _same("string", str),  # Avro's decimal has one fixed scale, and would round
    "BOOLEAN": _same("boolean", bool),
    "TIMESTAMP": _Type("long", lambda text: epoch_millis(_instant(text)), moment, "timestamp-millis"),
    "MICROS": _Type(
        "long",
        lambda text: (_instant(text) - _EPOCH) // _MICROSECOND,
        lambda micros: _EPOCH + micros * _MICROSECOND,
        "timestamp-micros",
    ),
    "JSON": _Type("string", lambda text: str(text, "utf-8"), Raw),
    "MILLIS": _same("long", int)._replace(logical="timestamp-millis"),
}


def avro_name(name: str) -> str:
    """`unit price` as `unit_x20_price`. No two names meet, and none depends on the table's other columns."""
    return _NOT_IN_A_NAME.sub(lambda found: f"_x{ord(found[0]):02X}_", name)


class Form:
    """A flat record. A `sparse` field is left out of the JSON while it has its default."""

    def __init__(self, label: bytes, types: Mapping[str, str], required: set[str], sparse: Mapping[str, Any]) -> None:
        self.header = (FORM, label)
        self._fields = [(name, avro_name(name), _TYPES[kind]) for name, kind in types.items()]
        self._required = required
        self._sparse = sparse
        # Logical types change no bytes, and fastavro is faster without them.
        self._plain = fastavro.parse_schema(self.schema("Plain", logical=False))

    def schema(self, name: str, *, logical: bool = True) -> dict[str, Any]:
        fields = []
        for column, field, kind in self._fields:
            avro = {"type": kind.avro, "logicalType": kind.logical} if logical and kind.logical else kind.avro
            entry: dict[str, Any] = {"name": field, "type": avro}
            if column not in self._required:
                default = self._sparse.get(column)
                entry |= {"type": ["null", avro] if default is None else avro, "default": default}
            fields.append(entry if field == column else entry | {"doc": column})
        return {"type": "record", "name": name, "fields": fields}

    def to_avro(self, frame: bytes, text: bytes) -> bytes:
        members = _members(text)
        record = {
            field: kind.write(member)
            for column, field, kind in self._fields
            if (member := members.get(column, _NULL)) != _NULL
        }
        buffer = io.BytesIO()
        fastavro.schemaless_writer(buffer, self._plain, record)
        return frame + buffer.getvalue()

    def to_json(self, data: bytes) -> bytes:
        record: Any = fastavro.schemaless_reader(io.BytesIO(data[FRAME_BYTES:]), self._plain)
        members = {
            column: value if (value := record[field]) is None or kind.read is None else kind.read(value)
            for column, field, kind in self._fields
        }
        for column, default in self._sparse.items():
            if members[column] == default:
                del members[column]
        return msgspec.json.encode(members)


EVENT = Form(
    b"event.v1",
    {"id": "TEXT", "type": "TEXT", "key": "TEXT", "seq": "BIGINT", "ts": "MILLIS"}
    | {"tenant": "TEXT", "payload": "JSON", "stream": "TEXT"},
    {"id", "type", "key", "seq", "ts"},
    {"stream": None},
)


def row_form(table: Table) -> Form:
    """The built-in tables' times are whole milliseconds, which is what TIMESTAMP means in a label."""
    time = "TIMESTAMP" if table.name in (RUNS.name, SAGAS.name) else "MICROS"
    columns = {name: time if kind == "TIMESTAMP" else kind for name, kind in table.columns.items()}
    return _form(msgspec.json.encode((columns, table.primary_key)))


@functools.lru_cache(maxsize=1_024)
def _form(label: bytes) -> Form:
    if label == EVENT.header[1]:
        return EVENT
    columns, key = msgspec.json.decode(label, type=tuple[dict[str, str], list[str]])
    return Form(
        label, {**columns, "_version": "BIGINT", "_deleted": "BOOLEAN"}, {*key, "_version"}, {"_deleted": False}
    )


def retyped(headers: Headers | None, content_type: bytes) -> Headers:
    return [(name, content_type if name == CONTENT_TYPE else value) for name, value in headers or () if name != FORM]


def as_json(value: bytes | None, headers: Headers | None) -> tuple[bytes | None, Headers | None]:
    """An event or a row as it would be with no registry. What isn't ours stays as it is, for its reader to refuse."""
    if not value or value[0] or (label := dict(headers or ()).get(FORM)) is None:
        return value, headers
    try:
        return _form(label).to_json(value), retyped(headers, b"application/json") or None
    except Exception:  # fastavro raises whatever its reader trips over
        return value, headers
