"""How an intent is answered: to its caller, to its workflow step, or in `events` and `dead-letters`."""

import logging
from bisect import bisect_right
from itertools import accumulate

from msgspec import Raw

from sagastream.processors.entities.records import Answer
from sagastream.processors.tx import Tx, to_json
from sagastream.schemas.entity_messages import MAIN, FollowUp, Receipt, encode_exact
from sagastream.schemas.errors import Failure, InvalidInput, LimitExceeded, Rejected
from sagastream.schemas.events import Event
from sagastream.schemas.messages import Asker, Intent, Outcome, Status

logger = logging.getLogger("sagastream.entities")

_CODES: dict[type[Exception], str] = {LimitExceeded: "LIMIT_EXCEEDED", InvalidInput: "INVALID_INPUT"}
_RECEIPT_HEAD = 8_192  # room for all of a receipt but its events


def _rejection(error: Exception) -> Failure:
    """Whatever stopped an intent, with a code."""
    if isinstance(error, Rejected):
        return error.error
    failure = Failure.of(error)
    if type(error) in _CODES:
        return Rejected(_CODES[type(error)], failure.message).error
    logger.error("an intent failed unexpectedly", exc_info=error)
    return Rejected("RULE_ERROR", str(failure)).error


def encode_receipt(receipt: Receipt, limit: int) -> bytes:
    data = encode_exact(receipt)
    if len(data) <= limit:
        return data
    sizes = list(accumulate(len(encode_exact(event)) + 1 for event in receipt.events))
    kept = bisect_right(sizes, limit - _RECEIPT_HEAD)
    receipt.events, receipt.omitted = receipt.events[:kept], len(sizes) - kept
    return encode_exact(receipt)


def tell(tx: Tx, intent: Intent, answer: Answer) -> None:
    """Answers whoever waits."""
    if intent.asker is not None:
        if answer.failure is None:
            report(tx, intent.asker, "completed", answer.receipt)
        else:
            report(tx, intent.asker, "failed", to_json(answer.failure))
    elif answer.failure is None:
        tx.reply(intent, Raw(answer.receipt))
    elif intent.caller is not None:
        tx.refuse(intent, answer.failure)


def report(tx: Tx, asker: Asker, status: Status, value: bytes) -> None:
    tx.send(Outcome(asker.run_id, asker.incarnation, asker.step, asker.delivery, status, Raw(value)))


def reject(tx: Tx, intent: Intent | FollowUp, stream: str, entity_id: str, error: Exception) -> Answer:
    """Discards the intent's changes, and publishes its rejection. That takes no `seq`: the entity didn't change."""
    tx.discard()
    failure = _rejection(error)
    longest = tx.settings.max_name_bytes  # an overlong name may be the very cause
    if intent.fork == MAIN:
        intent_id = intent.id[:longest] if isinstance(intent, Intent) and intent.id else None
        tenant, trace = (name and name[:longest] for name in (intent.tenant, intent.trace))
        payload = {"action": intent.action, "code": failure.code, "message": failure.message, "intent_id": intent_id}
        tx.emit(Event(tx.new_id(), "intent.rejected", entity_id, 0, tx.now, tenant, payload, stream), trace)
    if isinstance(intent, FollowUp):
        # As a plain intent, so that a replay starts with a budget of its own.
        plain = Intent(action=intent.action, input=intent.input, fork=intent.fork, tenant=intent.tenant)
        tx.source = None
        tx.refuse(plain, failure)
    elif intent.caller is None and intent.asker is None:
        tx.refuse(intent, failure)
    return Answer(failure=failure)
