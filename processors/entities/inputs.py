"""Checks the input of an intent or a query against what it declares."""

from decimal import Decimal
from typing import Any

import msgspec

from sagastream.processors.entities.types import Misfit, Type, fit_decimal
from sagastream.processors.entities.values import as_decimal
from sagastream.processors.spelling import advice
from sagastream.schemas.entity_messages import DECIMAL_MARK
from sagastream.schemas.errors import Rejected


def _read_fraction(text: str) -> float | Decimal:
    """A float, unless it was sent as a decimal or a float would round it."""
    if DECIMAL_MARK not in text and (repr(rough := float(text)) == text or as_decimal(rough) == Decimal(text)):
        return rough
    return fit_decimal(Decimal(text))


decode_numbers = msgspec.json.Decoder(float_hook=_read_fraction).decode
_decode = msgspec.json.Decoder(dict[str, Any], float_hook=_read_fraction).decode
_decode_digits = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal).decode


def _with_digits(kind: Type, value: Any, digits: Any) -> Any:
    """The value, with each declared decimal taken from `digits`, which is the same JSON read without floats."""
    if kind.name == "decimal":
        return digits
    if type(value) is list and kind.item is not None:
        return [_with_digits(kind.item, *pair) for pair in zip(value, digits, strict=True)]
    if type(value) is dict:
        for name in kind.fields.keys() & value.keys():
            value[name] = _with_digits(kind.fields[name], value[name], digits[name])
    return value


def invalid(message: str) -> Rejected:
    return Rejected("INVALID_INPUT", message)


class Inputs:
    def __init__(self, fields: dict[str, Type]) -> None:
        self.fields = fields
        self._names = frozenset(fields)
        self._checks = [(name, kind.plain, kind) for name, kind in fields.items()]
        self._decimals = [name for name, kind in fields.items() if kind.has_decimals]

    def decode(self, data: bytes | msgspec.Raw) -> dict[str, Any]:
        try:
            given = _decode(data)
            if self._decimals:
                # A float would drop the last zero of 10.50, so these are read again from their digits.
                digits = _decode_digits(data)
                for name in self._decimals:
                    if name in digits:
                        given[name] = _with_digits(self.fields[name], given[name], digits[name])
        except Misfit as misfit:
            raise invalid(f"a number in the input {misfit}") from None
        except (ValueError, ArithmeticError, RecursionError, msgspec.DecodeError) as error:
            raise invalid(f"the input must be a JSON object: {error!s:.200}") from None
        return given

    def check(self, given: dict[str, Any]) -> Rejected | None:
        """Fits each field in place, and adds defaults. Null counts as left out. Returns what is wrong, if anything."""
        problems = []
        for name, plain, kind in self._checks:
            if type(value := given.get(name)) is not plain:
                try:
                    if (fitted := kind.fit_field(name, value)) is not None:
                        given[name] = fitted
                except Misfit as misfit:
                    problems.append(str(misfit))
        if not self._names.issuperset(given):
            unknown = [name for name in given if name not in self.fields]
            problems += [f"{name:.100} is not an input ({advice(name, self.fields)})" for name in unknown[:5]]
        return invalid("; ".join(problems)) if problems else None

    def takes(self, name: str, value: bytes) -> bool:
        try:
            self.fields[name].fit(decode_numbers(value))
        except (KeyError, Misfit, ArithmeticError, msgspec.DecodeError):
            return False
        return True

    def read(self, data: bytes | msgspec.Raw) -> dict[str, Any]:
        given = self.decode(data)
        if problem := self.check(given):
            raise problem
        return given
