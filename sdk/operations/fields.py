"""Callers' values as the fields of a request.

Whatever can't be encoded is refused here, since the async client sends many callers' requests as one batch.
"""

import sys
from collections.abc import Callable, Mapping
from typing import TypeVar

from msgspec import Raw

from sagastream.schemas.errors import InvalidInput, UsageError, storable
from sagastream.schemas.limits import REMARK_CHARACTERS, check_name, check_payload
from sagastream.schemas.payloads import ANY
from sagastream.schemas.settings import Settings
from sagastream.schemas.values.notes import NOTE, has_notes

T = TypeVar("T")


def payload(settings: Settings, what: str, value: object, encode: Callable[[object], bytes] = ANY.encode) -> Raw:
    try:
        data = from_outside(value) if isinstance(value, Raw) else encode(value)
    except InvalidInput as error:
        raise InvalidInput(f"{what} can't be written as JSON: {error}") from None
    return Raw(check_payload(settings, what, data))


def from_outside(given: Raw) -> bytes:
    """JSON goes on untouched, so that no number in it is rounded. A note in it could set what its model computes."""
    if has_notes(data := bytes(given)):
        raise InvalidInput(f'the key "{NOTE}" is reserved: rename it')
    return data


def optional_name(settings: Settings, what: str, name: str | None) -> str | None:
    return None if name is None else check_name(settings, what, name)


def mapping(option: str, given: Mapping[str, T] | None) -> Mapping[str, T]:
    if given is not None and not isinstance(given, Mapping):
        raise UsageError(f'{option} maps names to values, as in {option}={{"name": 1}}; got a {type(given).__name__}')
    return given or {}


def remark(text: object) -> str:
    return storable(str(text)[:REMARK_CHARACTERS])


def current_trace() -> str | None:
    """The caller's span, if the program uses OpenTelemetry."""
    get_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if get_span is None or not get_span().get_span_context().is_valid:
        return None
    from opentelemetry import propagate

    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    return carrier.get("traceparent")
