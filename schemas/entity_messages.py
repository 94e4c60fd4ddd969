"""The messages of entities and projection rows. See `messages.py` for the conventions.

Their `Raw` fields, snapshots and receipts are *exact JSON*: ordinary JSON in which a decimal is a number with a
capital `E`, such as `10.50E0`. Any reader takes it for a number, and ours gives back the same `Decimal`.

Other programs write floats with a capital `E` too, but never with `E0`. So every decimal is written with that, which
tells it from a float even in an intent's input.
"""

from decimal import Decimal
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct
from msgspec.structs import astuple, replace

from sagastream.schemas.events import Event
from sagastream.schemas.messages import NO_ARGUMENTS, Label, Message, Request

MAIN = "main"
ID_CONFLICT = "ID_CONFLICT"  # the code for an intent whose id belongs to one with another action or input
DECIMAL_MARK = "E0"

_MOST_ZEROS = 400  # after the point; the language has no smaller decimal


def write_decimal(number: Decimal) -> Raw:
    text = str(number)
    if "E" not in text:
        return Raw(text + DECIMAL_MARK)
    if -_MOST_ZEROS <= number.adjusted() < 0:
        return Raw(f"{number:f}{DECIMAL_MARK}")
    return Raw(text.replace("E+", DECIMAL_MARK))


def _read_fraction(text: str) -> Decimal | float:
    return Decimal(text) if "E" in text else float(text)


def exact_decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, float_hook=_read_fraction)


encode_exact = msgspec.json.Encoder(decimal_format=write_decimal).encode
decode_exact = exact_decoder(Any).decode


class ReadEntity(Request, tag="read_entity"):
    """Answered with the snapshot, or null."""

    stream: str
    entity_id: str
    fork: str = MAIN


class BindQuery(Request, tag="bind_query"):
    """Answered with the `Select` that a declared query becomes, for clients that lack the app's files."""

    name: str
    params: Raw = NO_ARGUMENTS


class FollowUp(Message, tag="follow_up"):
    """An intent that a rule submitted. `processors/entities/descendants.py` explains its last three fields."""

    action: str
    input: Raw
    fork: str
    tenant: str | None
    trace: Label | None
    budget: Annotated[int, Meta(ge=-1)]
    family: str | None = None
    counted: bool = True


class EntityEvent(Message, tag="entity_event"):
    """An event on its way to the entity that it belongs to."""

    stream: str
    entity_id: str
    fork: str
    id: str
    event_type: str
    payload: Raw
    tenant: str | None
    trace: Label | None = None
    saga: str | None = None  # of a timeout, which lapses if the saga has left `step`
    step: str | None = None


class RowChange(Message, tag="row_change"):
    """A change on its way to the partition of its row."""

    table: str
    route: str
    values: Raw  # by column, the key's included
    sums: Raw  # a list of [column, op, by, floor]
    delete: bool
    later: str = ""  # further upserts of the row, a line of exact JSON each: [values, sums]. It must stay last.


class Receipt(Struct, eq=False):
    """The answer to an accepted intent. An event for another entity has no `seq` yet, and shows 0."""

    action: str
    stream: str
    entity_id: str
    fork: str
    events: list[Event]
    omitted: int = 0  # later events, left out to keep the receipt within the payload limit
    repeat: bool = False  # its id had been seen, so this is the first answer again, and nothing changed

    def __eq__(self, other: object) -> bool:
        """A repeat equals the first answer."""
        return isinstance(other, Receipt) and astuple(self) == astuple(replace(other, repeat=self.repeat))


decode_receipt = msgspec.json.Decoder(Receipt, float_hook=_read_fraction).decode


def decode_snapshot(data: bytes | Raw) -> dict[str, Any] | None:
    snapshot: dict[str, Any] | None = decode_exact(data)
    return snapshot
