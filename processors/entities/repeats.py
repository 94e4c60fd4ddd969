"""An intent whose id its entity has seen: a repeat, a conflict, or a dead letter that gets a second hearing.

A fingerprint has two halves, and a repeat matches either. The first is of the input's bytes, so no deploy can make a
conflict of a resend. The second is of the values that the action reads from them, however they were spelt.
"""

from decimal import Context, Decimal
from hashlib import blake2b
from typing import Any

import msgspec
from msgspec.structs import replace

from sagastream.processors.entities.model import Action
from sagastream.processors.entities.records import Answer
from sagastream.processors.entities.values import DIGITS, as_decimal, equal
from sagastream.schemas.entity_messages import ID_CONFLICT, decode_receipt, encode_exact
from sagastream.schemas.errors import Rejected, RejectedBefore
from sagastream.schemas.messages import Intent
from sagastream.topics.dead_letters import is_replay
from sagastream.topics.log import Record

_HALF = 8
_ONE_SPELLING = frozenset({str, int, bool, type(None)})
_shortest = Context(prec=DIGITS).normalize
_encode_sorted = msgspec.json.Encoder(order="sorted", decimal_format="number").encode


def fingerprint(intent: Intent, action: Action, given: dict[str, Any]) -> bytes:
    """`given` is the checked input. What equals its default is left out, since a deploy may add or change that."""
    fields, name = action.inputs.fields, action.name.encode() + b"\0"
    stated = {
        key: value if type(value) in _ONE_SPELLING else _canonical(value)
        for key, value in given.items()
        if value is not None and (key not in fields or not equal(value, fields[key].default))
    }
    sent = blake2b(name + intent.input, digest_size=_HALF)
    return sent.digest() + blake2b(name + _encode_sorted(stated), digest_size=_HALF).digest()


def _canonical(value: Any) -> Any:
    """1, 1.0 and 1.00 become the same."""
    kind = type(value)
    if kind is dict:
        return {key: _canonical(inner) for key, inner in value.items()}
    if kind is list:
        return [_canonical(item) for item in value]
    if kind is float or kind is Decimal:
        number = as_decimal(value)
        return int(number) if number == int(number) else _shortest(number)
    return value


def answer_again(first: Answer, intent: Intent, own: bytes, source: Record | None) -> Answer | None:
    """The first answer, marked as a repeat, or None if the intent is to be judged afresh. Raises for a conflict."""
    if first.fingerprint and first.fingerprint[:_HALF] != own[:_HALF] and first.fingerprint[_HALF:] != own[_HALF:]:
        raise _conflict(intent)
    if first.failure is not None:
        if source is not None and is_replay(source):
            return None
        return Answer(failure=replace(first.failure, type=RejectedBefore.__name__))
    receipt = decode_receipt(first.receipt)
    if receipt.action != intent.action:  # all that is known of an intent that has no fingerprint
        raise _conflict(intent)
    return Answer(receipt=encode_exact(replace(receipt, repeat=True)))


def _conflict(intent: Intent) -> Rejected:
    return Rejected(
        ID_CONFLICT,
        f"the id {intent.id!r:.200} conflicts with an earlier intent on this entity, which had another action or "
        "input. Nothing was changed: give this intent an id of its own",
    )
