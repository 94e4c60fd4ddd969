"""A function's arguments as one JSON object, by parameter name."""

import contextlib
import functools
import inspect
import types
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Any

import msgspec
import pydantic
from typing_extensions import TypedDict

from sagastream.schemas.errors import InvalidInput, UsageError
from sagastream.schemas.payloads import SCALARS, Codec, write_scalars

POSITIONAL = "*"  # where a caller without the signature puts positional arguments

_Kind = inspect.Parameter
_read_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_read_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


def _hints(function: Any, signature: inspect.Signature, scope: Mapping[str, Any]) -> dict[str, Any]:
    """Of just these parameters and the result, since others may name types that only a type checker imports."""
    annotations = {name: each.annotation for name, each in signature.parameters.items()}
    annotations["return"] = signature.return_annotation
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    if not inspect.isroutine(function):
        function = type(function).__call__
    given = types.SimpleNamespace(__annotations__={k: v for k, v in annotations.items() if v is not signature.empty})
    return typing.get_type_hints(given, getattr(function, "__globals__", {}), dict(scope), include_extras=True)


class Signature:
    def __init__(
        self, name: str, function: Callable[..., Any], *, skip: int = 0, scope: Mapping[str, Any] | None = None
    ) -> None:
        """`scope` has the local names that annotations written as text may use."""
        self._name = name
        whole = inspect.signature(function)
        parameters = list(whole.parameters.values())[skip:]
        self._signature = whole.replace(parameters=parameters)
        self._names = [each.name for each in parameters if each.kind <= _Kind.POSITIONAL_OR_KEYWORD]
        self._rest = next((each.name for each in parameters if each.kind == _Kind.VAR_POSITIONAL), None)
        self._by_position = self._rest is not None or any(each.kind == _Kind.POSITIONAL_ONLY for each in parameters)
        named = [each for each in parameters if each.kind not in (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD)]
        self._required = frozenset(each.name for each in named if each.default is each.empty)
        try:
            hints = _hints(function, self._signature, scope or {})
            fields = {each.name: hints.get(each.name, Any) for each in named}
            self._scalars = {name: kind for name, kind in fields.items() if kind in SCALARS}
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
        values = dict(zip(self._names, args))  # noqa: B905 (the keyword doubles its cost)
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
        for name, value in values.items():
            if type(value) is not self._scalars.get(name):
                break
        else:
            if values.keys() >= (self._required.difference(later) if later else self._required):
                try:
                    return write_scalars(values)
                except ValueError as error:
                    raise self._wrong(error) from None
        try:
            data = self._arguments.encode(values, whole=True)
        except InvalidInput as error:
            raise self._wrong(error) from None
        if not values.keys() >= self._required and (missing := self._required.difference(values, later)):
            raise self._wrong(f"missing {', '.join(sorted(missing))}")
        return data

    def encode_start(self, values: dict[str, Any]) -> bytes:
        """For a pod to `normalize`. Equal arguments give the same JSON, which is how it knows a repeated start."""
        data = self.encode(values)
        return self._arguments.as_given(values) or data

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
        """Arguments from outside as they are stored: what was sent, and its defaults, so a replay sees the same."""
        if b"*" in data and b'"*"' in data:  # one byte is found far faster than three
            with contextlib.suppress(msgspec.DecodeError):  # `decode` explains what is wrong
                given = _read_members(data)
                if POSITIONAL in given:
                    data = write_scalars(self.bind(_read_items(given.pop(POSITIONAL)), given))
        values = self.decode(data)
        try:
            return self._arguments.complete(data, values)
        except InvalidInput as error:
            raise self._wrong(error) from None

    def call(self, function: Callable[..., Any], values: dict[str, Any], *first: Any) -> Any:
        if not self._by_position:
            return function(*first, **values)
        named = dict(values)
        args = [named.pop(name, self._signature.parameters[name].default) for name in self._names]
        return function(*first, *args, *named.pop(self._rest or "", ()), **named)

    def _wrong(self, why: object) -> InvalidInput:
        return InvalidInput(f"wrong arguments for {self._name}: {why}")
