"""Sending intents, and reading an entity."""

from typing import Any

from sagastream.operations.effects import Operation, ask, ask_all
from sagastream.operations.fields import current_trace, optional_name, payload
from sagastream.schemas.entity_messages import ReadEntity, Receipt, decode_receipt, decode_snapshot
from sagastream.schemas.errors import Refusal, Rejected, RejectedBefore, decode_failure
from sagastream.schemas.events import Event
from sagastream.schemas.intents import encode_input
from sagastream.schemas.limits import check_name
from sagastream.schemas.messages import Intent
from sagastream.session import Session
from sagastream.topics.calls import Answer


def intent(
    session: Session, action: str, input: object, id: str | None, fork: str, tenant: str | None
) -> Operation[Receipt]:
    settings = session.settings
    request = Intent(
        check_name(settings, "an action's name", action),
        payload(settings, "the input", {} if input is None else input, encode_input),
        optional_name(settings, "an id", id),
        check_name(settings, "a fork", fork),
        optional_name(settings, "a tenant", tenant),
        current_trace(),
    )
    return (yield from send(session, _key(session, request), request))


def send(session: Session, key: str, request: Intent) -> Operation[Receipt]:
    (answer,) = yield from ask_all(session, [(key, request)])
    return receipt_in(answer)


def receipt_in(answer: Answer) -> Receipt:
    """Raises the intent's refusal."""
    try:
        return decode_receipt(answer.value())
    except Rejected as rejection:
        if answer.reply is not None and decode_failure(answer.reply.value).type == RejectedBefore.__name__:
            raise RejectedBefore(rejection.code, rejection.message) from None
        raise


def _key(session: Session, request: Intent) -> str:
    """A pod forwards an intent that is keyed by its action. If it is wrong the pod rejects it, and publishes that."""
    if session.catalog is None:
        return request.action
    try:
        entity_id = session.catalog.entities.entity_id(request.action, request.input)
        return check_name(session.settings, "the entity's id", entity_id)
    except Refusal:
        return request.action


def entity(session: Session, stream: str, entity_id: str | int, fork: str) -> Operation[dict[str, Any] | None]:
    settings = session.settings
    key = check_name(settings, "an entity's id", str(entity_id))
    request = ReadEntity(check_name(settings, "a stream", stream), key, check_name(settings, "a fork", fork))
    return decode_snapshot((yield from ask(session, key, request)))


def timeline(session: Session, stream: str, entity_id: str | int) -> Operation[list[Event]]:
    from sagastream.processors.entities.timeline import timeline

    if session.catalog is not None:
        session.catalog.entities.state(stream)  # so that a mistyped type isn't taken for an entity without events
    key = check_name(session.settings, "an entity's id", str(entity_id))
    events: list[Event] = yield lambda: timeline(session.log, stream, key)
    return events
