"""Users' arguments and results as JSON, converted by pydantic from their annotations."""

import contextlib
import functools
import inspect
import re
import typing
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from typing import Any

import msgspec
import pydantic
from pydantic_core import PydanticSerializationError, SchemaSerializer, SchemaValidator, core_schema
from typing_extensions import TypedDict

from sagastream.schemas.errors import InvalidInput, UsageError

POSITIONAL = "*"  # where a caller without the signature puts positional arguments

# By default pydantic refuses bytes that aren't UTF-8, and writes NaN as null.
_LOSSLESS: core_schema.CoreConfig = {
    "ser_json_bytes": "base64",
    "val_json_bytes": "base64",
    "ser_json_inf_nan": "strings",
}
_FRACTION = re.compile(rb"(?:^|[:,\[])\s*-?\d+[.eE]")
_Kind = inspect.Parameter


def _refuse_secret(value: object) -> typing.NoReturn:
    raise ValueError(f"a {type(value).__name__} would be readable in topics; let the action look the secret up")


def _rewritten(node: Any, change: Callable[[dict[str, Any]], Any]) -> Any:
    """A copy of a core schema with `change` applied to each schema in it, inside users' models too."""
    if type(node) in (list, tuple):
        return type(node)(_rewritten(part, change) for part in node)
    if type(node) is not dict:
        return node
    if not isinstance(node.get("type"), str):
        return {name: _rewritten(part, change) for name, part in node.items()}
    opaque = ("default", "metadata")
    return change({name: part if name in opaque else _rewritten(part, change) for name, part in node.items()})


def _lossless(schema: dict[str, Any]) -> Any:
    """So that every value reads back as it was written."""
    if getattr(schema.get("function"), "__name__", "").startswith("_serialize_secret"):
        return core_schema.plain_serializer_function_ser_schema(_refuse_secret, when_used="unless-none")
    schema.pop("serialization_exclude", None)
    if schema["type"] in ("model", "dataclass", "typed-dict"):
        schema["config"] = {**schema.get("config", {}), **_LOSSLESS}
    return schema


def _exact(schema: dict[str, Any]) -> Any:
    """pydantic reads a bare JSON fraction as a float, even for a `Decimal`. This gives it the digits back."""
    if schema["type"] != "decimal":
        return schema
    return core_schema.with_info_before_validator_function(_as_written, schema, ref=schema.pop("ref", None))


def _as_written(value: Any, info: core_schema.ValidationInfo) -> Any:
    if type(value) is not float:
        return value
    written = {Decimal(text) for text in (info.context or {}).get(value, ())}
    if len(written) > 1:
        raise ValueError("write this decimal as a string, since it differs from another only past the 15th digit")
    return written.pop() if written else value


def _fractions(data: bytes) -> dict[float, set[str]]:
    """The ways in which each float is written in a document."""
    written: dict[float, set[str]] = {}
    with contextlib.suppress(ValueError, RecursionError):  # the validator explains what is wrong
        msgspec.json.Decoder(float_hook=lambda text: written.setdefault(float(text), set()).add(text)).decode(data)
    return written


def _explain(error: pydantic.ValidationError) -> str:
    problems = [f"{'.'.join(map(str, each['loc'])) or 'value'}: {each['msg']}" for each in error.errors()[:5]]
    return f"{'; '.join(problems):.1000}"


class Codec:
    """One annotation's values as JSON and back. Both ways raise `InvalidInput`."""

    def __init__(self, annotation: Any) -> None:
        schema = _rewritten(pydantic.TypeAdapter(annotation).core_schema, _lossless)
        exact = _rewritten(schema, _exact)
        self._exact = None if exact == schema else SchemaValidator(exact, _LOSSLESS, _use_prebuilt=False)
        self._validator = SchemaValidator(schema, _LOSSLESS, _use_prebuilt=False)
        self._to_json = SchemaSerializer(schema, _LOSSLESS, _use_prebuilt=False).to_json

    def encode(self, value: object) -> bytes:
        try:
            try:
                return self._to_json(value, by_alias=False, round_trip=True, warnings="error")
            except PydanticSerializationError:  # perhaps something that converts, such as a dict for a model
                value = self._validator.validate_python(value, by_alias=True, by_name=True)
                return self._to_json(value, by_alias=False, round_trip=True, warnings=False)
        except pydantic.ValidationError as error:
            raise InvalidInput(_explain(error)) from None
        except Exception as error:  # users' own validators and serializers can raise anything
            raise InvalidInput(f"{error!s:.1000}") from None

    def decode(self, data: bytes) -> Any:
        try:
            if self._exact is not None and _FRACTION.search(data):
                return self._exact.validate_json(data, by_alias=True, by_name=True, context=_fractions(data))
            return self._validator.validate_json(data, by_alias=True, by_name=True)
        except pydantic.ValidationError as error:
            raise InvalidInput(_explain(error)) from None
        except Exception as error:
            raise InvalidInput(f"{error!r:.1000}") from None


ANY = Codec(Any)


@functools.lru_cache(maxsize=1_024)
def _cached(annotation: Any) -> Codec:
    return Codec(annotation)


def codec(annotation: Any) -> Codec:
    try:
        return _cached(annotation) if isinstance(annotation, typing.Hashable) else Codec(annotation)
    except pydantic.PydanticUserError as error:
        raise UsageError(f"{annotation!r} can't be stored: use a type that pydantic can write as JSON") from error


class Signature:
    """A function's arguments as one JSON object, by parameter name, and its result."""

    def __init__(self, name: str, function: Callable[..., Any], *, skip: int = 0) -> None:
        self._name = name
        parameters = list(inspect.signature(function).parameters.values())[skip:]
        self._signature = inspect.Signature(parameters)
        self._names = [each.name for each in parameters if each.kind <= _Kind.POSITIONAL_OR_KEYWORD]
        self._rest = next((each.name for each in parameters if each.kind == _Kind.VAR_POSITIONAL), None)
        self._by_position = self._rest is not None or any(each.kind == _Kind.POSITIONAL_ONLY for each in parameters)
        named = [each for each in parameters if each.kind not in (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD)]
        self._required = frozenset(each.name for each in named if each.default is each.empty)
        try:
            hints = typing.get_type_hints(function, include_extras=True)
            fields = {each.name: hints.get(each.name, Any) for each in named}
            if self._rest is not None:
                fields[self._rest] = list[hints.get(self._rest, Any)]  # type: ignore[misc]
            others = [hints.get(each.name, Any) for each in parameters if each.kind == _Kind.VAR_KEYWORD]
            options = {"extra_items": others[0]} if others else {"closed": True}
            self._arguments = Codec(typing.cast(Any, TypedDict)(name, fields, total=False, **options))
            self.result = Codec(hints.get("return", Any))
        except (NameError, pydantic.PydanticUserError) as error:
            raise UsageError(
                f"the annotations of {name} must be types that its module can name at run time and that pydantic "
                f"can write as JSON: {str(error).splitlines()[0]}"
            ) from None

    def bind(self, args: typing.Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        values = dict(zip(self._names, args, strict=False))
        if len(args) > len(values):
            if self._rest is None:
                raise InvalidInput(f"{self._name} takes {len(values)} positional arguments, not {len(args)}")
            values[self._rest] = list(args[len(values) :])
        if kwargs:
            if twice := values.keys() & kwargs.keys():
                raise InvalidInput(f"{self._name} got {', '.join(sorted(twice))} twice")
            values.update(kwargs)
        return values

    def encode(self, values: dict[str, Any], later: Collection[str] = ()) -> bytes:
        """Refuses arguments that wouldn't decode, but for the parameters that get their value `later`."""
        try:
            data = self._arguments.encode(values)
        except InvalidInput as error:
            raise self._wrong(error) from None
        self.decode(data, later)
        return data

    def decode(self, data: bytes, blank: Collection[str] = ()) -> dict[str, Any]:
        """The parameters in `blank` get None, whatever their annotation."""
        try:
            values: dict[str, Any] = self._arguments.decode(data)
        except InvalidInput as error:
            raise self._wrong(error) from None
        if blank:
            values.update(dict.fromkeys(blank))
        if not values.keys() >= self._required:
            raise self._wrong(f"missing {', '.join(sorted(self._required - values.keys()))}")
        return values

    def normalize(self, data: bytes) -> bytes:
        """Arguments from outside as they are stored, with generated defaults fixed so that a replay sees the same."""
        if b'"*"' in data:
            given = ANY.decode(data)
            if isinstance(given, dict) and isinstance(given.get(POSITIONAL), list):
                data = ANY.encode(self.bind(given.pop(POSITIONAL), given))
        return self._arguments.encode(self.decode(data))

    def call(self, function: Callable[..., Any], values: dict[str, Any], *first: Any) -> Any:
        if not self._by_position:
            return function(*first, **values)
        named = dict(values)
        args = [named.pop(name, self._signature.parameters[name].default) for name in self._names]
        return function(*first, *args, *named.pop(self._rest or "", ()), **named)

    def _wrong(self, why: object) -> InvalidInput:
        return InvalidInput(f"wrong arguments for {self._name}: {why}")
