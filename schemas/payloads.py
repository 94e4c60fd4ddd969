"""Users' values as JSON, converted by pydantic from their annotations."""

import dataclasses
import functools
import re
from collections.abc import Hashable
from typing import Any

import msgspec
import pydantic
from pydantic_core import PydanticSerializationError, SchemaSerializer, SchemaValidator, core_schema

from sagastream.schemas import fidelity
from sagastream.schemas.errors import InvalidInput, UsageError

SCALARS = (int, str, bool, type(None))  # JSON holds these as they are, so they need no conversion and no check
write_scalars = msgspec.json.Encoder().encode

_FRACTION = re.compile(rb"[:,\[]\s*-?\d+[.eE]")  # to allow for the text's start as well would make it far slower
_AS_THEY_ARE = frozenset({*SCALARS, float})


def _undeclared(value: Any) -> Any:
    """A model that stands under no annotation is written as if it did, since its reader may have one."""
    if isinstance(value, dict):
        return {key: each if type(each) in _AS_THEY_ARE else _undeclared(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [each if type(each) in _AS_THEY_ARE else _undeclared(each) for each in value]
    if isinstance(value, pydantic.BaseModel | pydantic.SecretStr | pydantic.SecretBytes) or (
        dataclasses.is_dataclass(value) and not isinstance(value, type)
    ):
        return msgspec.json.decode(codec(type(value)).encode(value))
    return value


def _explain(error: Exception) -> InvalidInput:
    """Users' own validators and serializers can raise anything."""
    if not isinstance(error, pydantic.ValidationError):
        return InvalidInput(f"{error!s:.1000}" or repr(error))
    problems = [f"{'.'.join(map(str, each['loc'])) or 'value'}: {each['msg']}" for each in error.errors()[:5]]
    return InvalidInput(f"{'; '.join(problems):.1000}")


class Codec:
    """One annotation's values as JSON and back. Both ways raise `InvalidInput`."""

    def __init__(self, annotation: Any) -> None:
        self._scalar = annotation if annotation in SCALARS else None
        self._doubtful = False
        schema = fidelity.rewritten(pydantic.TypeAdapter(annotation).core_schema, self._adapt)
        self._to_json = SchemaSerializer(schema, fidelity.CONFIG, _use_prebuilt=False).to_json
        schema = fidelity.rewritten(schema, fidelity.stable)
        exact = fidelity.rewritten(schema, fidelity.exact)
        self._validator = SchemaValidator(schema, fidelity.CONFIG, _use_prebuilt=False)
        self._exact = None if exact == schema else SchemaValidator(exact, fidelity.CONFIG, _use_prebuilt=False)

    def _adapt(self, schema: dict[str, Any]) -> Any:
        self._doubtful = self._doubtful or fidelity.may_change_values(schema)
        if schema["type"] == "any" and "serialization" not in schema:
            schema["serialization"] = core_schema.plain_serializer_function_ser_schema(_undeclared)
        return fidelity.lossless(schema)

    def encode(self, value: object) -> bytes:
        try:
            if type(value) is self._scalar:
                return write_scalars(value)
            if not self._doubtful:
                try:
                    return self._to_json(value, by_alias=False, round_trip=True, warnings="error")
                except PydanticSerializationError:
                    pass  # perhaps something that converts, such as a dict for a model
            value = self._validator.validate_python(value, by_alias=True, by_name=True)
        except Exception as error:
            raise _explain(error) from None
        return self.encode_valid(value)

    def encode_valid(self, value: object) -> bytes:
        """For a value that has been through the validators."""
        try:
            data = self._to_json(value, by_alias=False, round_trip=True, warnings=False)
        except Exception as error:
            raise _explain(error) from None
        if self._doubtful and (read := self.decode(data)) != value and (changed := fidelity.difference(value, read)):
            raise InvalidInput(
                f"{changed} once stored. Give each member of a union a Literal field that tells it apart, and make "
                "validators leave their own output unchanged, since they run at every read"
            )
        return data

    def normalize(self, data: bytes) -> bytes:
        """JSON from outside as it is stored, with generated defaults fixed so that every read gives the same."""
        return self.encode_valid(self.decode(data))

    def decode(self, data: bytes) -> Any:
        try:
            if self._exact is not None and _FRACTION.search(b"[" + data):
                return self._exact.validate_json(data, by_alias=True, by_name=True, context=fidelity.fractions(data))
            return self._validator.validate_json(data, by_alias=True, by_name=True)
        except Exception as error:
            raise _explain(error) from None


ANY = Codec(Any)


@functools.lru_cache(maxsize=1_024)
def _cached(annotation: Any, spelling: str) -> Codec:
    """`str | bytes` equals `bytes | str`, but they don't read alike."""
    return Codec(annotation)


def codec(annotation: Any) -> Codec:
    try:
        return _cached(annotation, repr(annotation)) if isinstance(annotation, Hashable) else Codec(annotation)
    except pydantic.PydanticUserError as error:
        raise UsageError(f"{annotation!r} can't be stored: use a type that pydantic can write as JSON") from error
