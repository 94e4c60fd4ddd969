"""The state machine of a partition's entities."""

from collections.abc import Collection

import msgspec
from msgspec import Raw

from sagastream.processors.entities import descendants, outcomes
from sagastream.processors.entities.changes import Changes, next_deadline
from sagastream.processors.entities.intents import Intents
from sagastream.processors.entities.model import Model
from sagastream.processors.entities.records import ENTITY, FAMILY, Entity, Family
from sagastream.processors.entities.rules import Frame
from sagastream.processors.tx import Tx
from sagastream.schemas.entity_messages import (
    MAIN,
    BindQuery,
    EntityEvent,
    FollowUp,
    ReadEntity,
    decode_exact,
    encode_exact,
)
from sagastream.schemas.limits import check_name, check_payload
from sagastream.schemas.messages import NO_ARGUMENTS, Message, RunEnded

Handled = FollowUp | EntityEvent | RunEnded | ReadEntity | BindQuery


class Entities:
    messages: Collection[type[Message]] = (FollowUp, EntityEvent, RunEnded, ReadEntity, BindQuery)
    prefixes = ENTITY + FAMILY

    def __init__(self, model: Model, tx: Tx) -> None:
        self._model = model
        self._tx = tx
        self._changes = Changes(model, tx)
        self.intents = Intents(model, tx, self._changes)

    def key(self, message: Handled) -> str:
        if isinstance(message, FollowUp):
            return message.family if message.family and not message.counted else self.intents.key(message)
        if isinstance(message, BindQuery):
            return message.name[:100]
        entity_id = message.entity if isinstance(message, RunEnded) else message.entity_id
        return check_name(self._tx.settings, "an entity's id", entity_id)

    def handle(self, key: str, message: Handled) -> None:
        if isinstance(message, FollowUp):
            if message.counted:
                self.intents.handle(key, message)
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
            self._tx.reply(message, self._model.select(message.name, msgspec.json.decode(params, type=dict[str, Raw])))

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
            tx.get(record_key, Family)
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
        """Entities hold nothing open."""
