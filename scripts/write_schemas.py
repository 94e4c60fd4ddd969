"""Writes a new `.avsc` version for each message whose fields have changed. Released files are never edited."""

import json
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from sagastream.schemas.wire import message_types, released_schemas

FOLDER = Path(__file__).parent.parent / "schemas" / "avro"
PRIMITIVES = {
    inspect.NoneType: "null",
    inspect.StrType: "string",
    inspect.LiteralType: "string",
    inspect.BoolType: "boolean",
    inspect.IntType: "long",
    inspect.FloatType: "double",
    inspect.BytesType: "bytes",
    inspect.RawType: "bytes",
}


def avro_type(kind: inspect.Type) -> Any:
    match kind:
        case inspect.StructType():
            fields = [{"name": field.name, "type": avro_type(field.type)} for field in kind.fields]
            return {"type": "record", "name": f"sagastream.{kind.cls.__name__}", "fields": fields}
        case inspect.UnionType():
            # The writer tries branches in order, and most optional fields are null.
            return sorted((avro_type(option) for option in kind.types), key=lambda option: option != "null")
        case inspect.ListType():
            return {"type": "array", "items": avro_type(kind.item_type)}
        case inspect.DictType():
            return {"type": "map", "values": avro_type(kind.value_type)}
    return PRIMITIVES[type(kind)]


def outdated() -> dict[Path, Any]:
    """The files that are missing, with their schemas."""
    missing = {}
    for kind in message_types():
        schema, released = avro_type(msgspec.inspect.type_info(kind)), released_schemas(kind.__name__)
        if released[-1:] != [schema]:
            missing[FOLDER / f"{kind.__name__}.v{len(released) + 1}.avsc"] = schema
    return missing


if __name__ == "__main__":
    for path, schema in outdated().items():
        fields = ",\n".join(f"  {json.dumps(field)}" for field in schema["fields"])
        path.write_text(f'{{"type": "record", "name": "{schema["name"]}", "fields": [\n{fields}\n]}}\n')
        print(f"wrote {path.name}")
