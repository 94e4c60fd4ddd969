"""The state machine of a partition's intents: finding each one's entity, applying it once, and answering it."""

from collections.abc import Collection

from sagastream.processors.entities import answers, descendants, repeats
from sagastream.processors.entities.changes import Changes
from sagastream.processors.entities.model import Action, Model
from sagastream.processors.entities.records import ANSWER, Answer, answer_key
from sagastream.processors.entities.rules import Frame, run
from sagastream.processors.tx import Tx, to_json
from sagastream.schemas.entity_messages import MAIN, FollowUp, Receipt
from sagastream.schemas.errors import Failure, Halted, NotDeployed, Refusal
from sagastream.schemas.events import Event
from sagastream.schemas.limits import check_name, check_payload, unchecked_bytes
from sagastream.schemas.messages import Intent, Message

_NAMES = ("the fork", "the tenant", "the traceparent", "the intent's id")


class Intents:
    messages: Collection[type[Message]] = (Intent,)  # and the follow-ups that `Entities` has counted
    prefixes = ANSWER

    def __init__(self, model: Model, tx: Tx, changes: Changes) -> None:
        self._model = model
        self._tx = tx
        self._changes = changes
        self._small = unchecked_bytes(tx.settings)
        self._short_id = tx.settings.max_name_bytes // 4
        # Finding an intent's key takes its input, so `key` leaves that here for `handle`.
        self._bound: tuple[Message, Action, Frame, Refusal | None] | None = None

    def key(self, intent: Intent | FollowUp) -> str:
        """An intent that names no entity is keyed by its action, and rejected there."""
        action, settings = self._model.actions.get(intent.action), self._tx.settings
        if action is None:
            self._bound = None
            return intent.action[:100]
        problem = None
        try:
            if len(intent.input) > self._small:
                check_payload(settings, "the input", bytes(intent.input))
            given = action.inputs.decode(intent.input)
            problem = action.inputs.check(given)
            frame = Frame(settings, given, given, action.name, intent.id if type(intent) is Intent else None)
            frame.entity_id = key = action.entity_id(frame)
            if len(key) > self._short_id or "\0" in key:
                check_name(settings, f"the entity's id ({action.id_expression})", key)
        except Refusal as refusal:
            self._bound = (intent, action, Frame(settings, {}, {}), problem or refusal)
            return action.name
        self._bound = (intent, action, frame, problem)
        return key

    def handle(self, key: str, intent: Intent | FollowUp) -> None:
        bound, self._bound = self._bound, None
        if bound is None:
            self._unknown_action(intent)
            return
        bound_intent, action, frame, problem = bound
        assert bound_intent is intent
        tx, changes, state = self._tx, self._changes, action.state
        remember: str | None = None
        fingerprint = b""
        events: list[Event] | None = None
        try:
            if intent.tenant is not None or intent.trace or intent.fork != MAIN or frame.id is not None:
                self._check_names(intent, frame)
            if not isinstance(intent, Intent):
                descendants.admit(tx, intent)
            elif frame.id is not None:
                seen = answer_key(intent.fork, state.name, key, frame.id)
                fingerprint = repeats.fingerprint(intent, action, frame.input)
                first = tx.get(seen, Answer)
                if (
                    first
                    and first.due > tx.now
                    and (again := repeats.answer_again(first, intent, fingerprint, tx.source))
                ):
                    answers.tell(tx, intent, again)
                    return
                # Bad input never reached the entity, so the sender may mend it and use the id again.
                remember, events = seen if problem is None else None, []
            elif intent.caller is not None or intent.asker is not None:
                events = []
            if problem is not None:
                raise problem
            if action.reads_id and frame.id is None:
                frame.id = tx.new_id()
            changes.open(frame, state, intent.fork)
            run(action.rules, frame)
            changes.close(frame, state, intent, events)
            if events is None:
                return  # nobody waits for a receipt, or can ask for it again
            receipt = Receipt(action.name, state.name, key, intent.fork, events)
            answer = Answer(receipt=answers.encode_receipt(receipt, frame.settings.max_payload_bytes))
        except (Halted, MemoryError):
            raise
        except Exception as error:
            answer = answers.reject(tx, intent, state.name, key, error)
        if isinstance(intent, Intent):
            if remember is not None:
                answer.fingerprint = fingerprint
                tx.put(remember, answer, tx.now + max(tx.settings.intent_id_retention, 1))
            answers.tell(tx, intent, answer)

    def _check_names(self, intent: Intent | FollowUp, frame: Frame) -> None:
        for what, name in zip(_NAMES, (intent.fork, intent.tenant, intent.trace, frame.id), strict=True):
            if name is not None:
                check_name(frame.settings, what, name)

    def _unknown_action(self, intent: Intent | FollowUp) -> None:
        try:
            self._model.action(intent.action)
        except NotDeployed as error:
            if not isinstance(intent, Intent) or intent.asker is None:
                raise
            answers.report(self._tx, intent.asker, "unfit", to_json(Failure.of(error)))

    def wake(self, record_key: str) -> None:
        self._tx.get(record_key, Answer)
        self._tx.delete(record_key)

    def recover(self, record_key: str) -> None:
        """No answer is `live`."""

    def close(self) -> None:
        self._bound = None
