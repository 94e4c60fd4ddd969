"""What a decoded message must hold beyond its schema, so that a machine can trust it whoever wrote it."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any, Literal

from msgspec.json import Decoder

from sagastream.schemas.entity_messages import BindQuery, EntityEvent, RowChange
from sagastream.schemas.errors import Failure, decode_failure
from sagastream.schemas.messages import ChildReport, Intent, Message, Outcome, Resolve, RunEnded, Start

_SET_BY_PODS: dict[type[Message], tuple[str, ...]] = {
    Start: ("parent", "entity", "token"),
    Intent: ("asker",),
    Resolve: ("from_parent",),
}

_token = Decoder(tuple[str, str | None, str | None]).decode
_value = Decoder().decode
_object = Decoder(dict[str, Any]).decode
_exact_object = Decoder(dict[str, Any], float_hook=Decimal).decode
_sums = Decoder(list[tuple[str, Literal["add", "sub", "set", "start"], Any, Any]], float_hook=Decimal).decode
_failure_or_null = Decoder(Failure | None).decode

_CHECKS: dict[type[Message], Callable[[Any], object]] = {
    Start: lambda it: it.entity is None or _token(it.token or ""),
    Outcome: lambda it: it.status == "completed" or decode_failure(it.value),
    ChildReport: lambda it: it.status in ("", "completed") or decode_failure(it.value),
    RunEnded: lambda it: (_token(it.token), (_value if it.status == "completed" else _failure_or_null)(it.value)),
    BindQuery: lambda it: _object(it.params),
    EntityEvent: lambda it: _exact_object(it.payload),
    RowChange: lambda it: (_exact_object(it.values), _sums(it.sums)),
}


def check(message: Message) -> None:
    """Raises what the JSON decoder does."""
    if (checker := _CHECKS.get(type(message))) is not None:
        checker(message)


def check_public(message: Message) -> None:
    """For a message that came as plain JSON, which pods never send to each other."""
    for field in _SET_BY_PODS.get(type(message), ()):
        if getattr(message, field) not in (None, False):
            raise ValueError(f"`{field}` is set only by pods: leave it out")
    check(message)
