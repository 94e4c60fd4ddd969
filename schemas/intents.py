"""An intent's input and receipt, between Python's values and JSON."""

import re
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from typing import Any

import msgspec
from pydantic import RootModel

from sagastream.schemas.entity_messages import decode_receipt, write_decimal
from sagastream.schemas.errors import InvalidInput
from sagastream.schemas.payloads import Codec, codec
from sagastream.schemas.signatures import Signature
from sagastream.schemas.values.notes import ordinary, read_verbatim

_NUMBER_AS_TEXT = re.compile(rb'"-?\d[\d.E+-]*"')
_FLOAT_EXPONENT = 300
_plain_json = codec(Any).encode


def encode_input(given: object) -> bytes:
    """An intent's input as JSON. A `Decimal` is a number with all its digits, which every numeric type takes."""
    return _as_input(_plain_json(given), lambda: given)


def stored_as_input(data: bytes, source: Codec) -> bytes:
    """A stored value, as `encode_input` would write it. One that no longer fits its type is left as it is."""
    try:
        return _as_input(ordinary(data), lambda: source.decode(data))
    except InvalidInput:
        return ordinary(data)


def _as_input(data: bytes, value: Callable[[], object]) -> bytes:
    return msgspec.json.encode(_with_numbers(value(), read_verbatim(data))) if _NUMBER_AS_TEXT.search(data) else data


def _with_numbers(given: Any, written: Any) -> Any:
    """pydantic writes a decimal as text, and only the value that it came from tells that from other text."""
    if isinstance(given, RootModel):
        given = given.root
    if isinstance(given, Decimal) and written == str(given):
        # The others can't be read as JSON numbers, and a `decimal` input takes text too.
        return write_decimal(given) if given.is_finite() and abs(given.adjusted()) < _FLOAT_EXPONENT else written
    if isinstance(written, dict):
        members = given.values() if isinstance(given, Mapping) else [getattr(given, name, None) for name in written]
        if len(members) == len(written):
            return dict(zip(written, map(_with_numbers, members, written.values()), strict=True))
    if isinstance(written, list) and isinstance(given, Collection) and len(given) == len(written):
        return list(map(_with_numbers, given, written))
    return written


class _ReceiptCodec(Codec):
    def decode(self, data: bytes) -> Any:
        return decode_receipt(data)


class IntentSignature(Signature):
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        super().__init__(name, function)
        self.result = _ReceiptCodec(Any)

    def encode(self, values: dict[str, Any], later: Collection[str] = ()) -> bytes:
        try:
            return encode_input(values)
        except InvalidInput as error:
            raise self._wrong(error) from None
