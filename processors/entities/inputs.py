"""Checks the input of an intent or a query against what it declares."""

from decimal import Decimal
from typing import Any

import msgspec

from sagastream.processors.entities.types import Misfit, Type
from sagastream.processors.spelling import advice
from sagastream.schemas.errors import Rejected

_decode = msgspec.json.Decoder(dict[str, Any]).decode
_decode_digits = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal).decode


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
                # A float would round these, so they are read again from their digits.
                digits = _decode_digits(data)
                for name in self._decimals:
                    if name in digits:
                        given[name] = digits[name]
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
            self.fields[name].fit(msgspec.json.decode(value))
        except (KeyError, Misfit, msgspec.DecodeError):
            return False
        return True

    def read(self, data: bytes | msgspec.Raw) -> dict[str, Any]:
        given = self.decode(data)
        if problem := self.check(given):
            raise problem
        return given
