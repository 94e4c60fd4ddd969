"""The state machine of a partition's entities."""

from collections.abc import Collection

import msgspec
from msgspec import Raw

from sagastream.processors.entities import answers, descendants, outcomes
from sagastream.processors.entities.changes import Changes, next_deadline
from sagastream.processors.entities.model import Action, Model
from sagastream.processors.entities.records import ANSWER, ENTITY, FAMILY, Answer, Entity, Family, answer_key
from sagastream.processors.entities.rules import Frame, run
from sagastream.processors.tx import Tx, to_json
from sagastream.schemas.entity_messages import (
    MAIN,
    BindQuery,
    EntityEvent,
    FollowUp,
    ReadEntity,
    Receipt,
    decode_exact,
    encode_exact,
)
from sagastream.schemas.errors import Failure, Halted, NotDeployed, Refusal
from sagastream.schemas.events import Event
from sagastream.schemas.limits import check_name, check_payload, unchecked_bytes
from sagastream.schemas.messages import NO_ARGUMENTS, Intent, Message, RunEnded

Handled = Intent | FollowUp | EntityEvent | RunEnded | ReadEntity | BindQuery
_NAMES = ("the fork", "the tenant", "the traceparent", "the intent's id")


class Entities:
    messages: Collection[type[Message]] = (Intent, FollowUp, EntityEvent, RunEnded, ReadEntity, BindQuery)
    prefixes = ENTITY + ANSWER + FAMILY

    def __init__(self, model: Model, tx: Tx) -> None:
        self._model = model
        self._tx = tx
        self._changes = Changes(model, tx)
        self._small = unchecked_bytes(tx.settings)
        self._short_id = tx.settings.max_name_bytes // 4
        # Finding an intent's key takes its input, so `key` leaves that here for `handle`.
        self._bound: tuple[Message, Action, Frame, Refusal | None] | None = None

    def key(self, message: Handled) -> str:
        if isinstance(message, Intent):
            return self._bind(message)
        if isinstance(message, FollowUp):
            return message.family if message.family and not message.counted else self._bind(message)
        if isinstance(message, BindQuery):
            return message.name[:100]
        entity_id = message.entity if isinstance(message, RunEnded) else message.entity_id
        return check_name(self._tx.settings, "an entity's id", entity_id)

    def _bind(self, intent: Intent | FollowUp) -> str:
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

    def handle(self, key: str, message: Handled) -> None:
        if isinstance(message, Intent):
            self._intent(key, message)
        elif isinstance(message, FollowUp):
            if message.counted:
                self._intent(key, message)
            else:
                descendants.count(self._tx, key, message)
        elif isinstance(message, EntityEvent):
            self._event(message)
        elif isinstance(message, RunEnded):
            self._run_ended(message)
        elif isinstance(message, ReadEntity):
            self._read(message)
        else:
            params = check_payload(self._tx.settings, "the input", bytes(message.params))
            self._tx.reply(message, self._model.select(message.name, msgspec.json.decode(params, type=dict)))

    def _intent(self, key: str, intent: Intent | FollowUp) -> None:
        bound, self._bound = self._bound, None
        if bound is None:
            self._unknown_action(intent)
            return
        bound_intent, action, frame, problem = bound
        assert bound_intent is intent
        tx, changes, state = self._tx, self._changes, action.state
        remember: str | None = None
        events: list[Event] | None = None
        try:
            if intent.tenant is not None or intent.trace or intent.fork != MAIN or frame.id is not None:
                self._check_names(intent, frame)
            if not isinstance(intent, Intent):
                descendants.admit(tx, intent)
            elif frame.id is not None:
                seen = answer_key(intent.fork, state.name, key, frame.id)
                if (first := tx.get(seen, Answer)) and first.due > tx.now:
                    answers.tell(tx, intent, first)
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

    def _event(self, event: EntityEvent) -> None:
        state = self._model.state(event.stream)
        if event.saga is not None:
            record = self._changes.find(event.fork, state.name, event.entity_id)
            if record is None or event.saga not in record.sagas or record.sagas[event.saga].step != event.step:
                return
        payload = decode_exact(event.payload)
        frame = Frame(self._tx.settings, {}, payload, entity_id=event.entity_id, emitted=[(event.event_type, payload)])
        self._changes.open(frame, state, event.fork)
        self._changes.close(frame, state, event, None)

    def _run_ended(self, ended: RunEnded) -> None:
        stream, event_type, payload, refusal = outcomes.read_outcome(ended)
        if event_type is not None:
            record = self._changes.find(MAIN, stream, ended.entity)
            tenant, data = record.tenant if record else None, Raw(encode_exact(payload))
            self._event(EntityEvent(stream, ended.entity, MAIN, self._tx.new_id(), event_type, data, tenant))
        elif refusal is not None:
            self._tx.refuse(ended, refusal)

    def _read(self, request: ReadEntity) -> None:
        state = self._model.state(request.stream)
        record = self._changes.find(
            check_name(self._tx.settings, "the fork", request.fork), state.name, request.entity_id
        )
        self._tx.reply(request, Raw(encode_exact(state.snapshot(record))) if record and record.changed else None)

    def wake(self, record_key: str) -> None:
        tx = self._tx
        if not record_key.startswith(ENTITY):
            tx.get(record_key, Answer if record_key.startswith(ANSWER) else Family)
            tx.delete(record_key)
            return
        record = tx.get(record_key, Entity)
        assert record is not None
        fork, stream, entity_id = record_key.removeprefix(ENTITY).split("\0")
        for name, mark in record.sagas.items():
            if 0 < mark.deadline <= record.due:
                mark.deadline = 0
                if event_type := self._timeout_event(stream, name, mark.step):
                    timeout = EntityEvent(stream, entity_id, fork, tx.new_id(), event_type, NO_ARGUMENTS, record.tenant)
                    timeout.saga, timeout.step = name, mark.step
                    tx.send(timeout)
        tx.put(record_key, record, next_deadline(record))

    def _timeout_event(self, stream: str, saga: str, step: str | None) -> str:
        """Empty if a deploy has taken the timeout away."""
        try:
            return self._model.states[stream].sagas[saga].steps[step].emit
        except KeyError:
            return ""

    def recover(self, record_key: str) -> None:
        """No record of an entity is `live`."""

    def close(self) -> None:
        self._bound = None
