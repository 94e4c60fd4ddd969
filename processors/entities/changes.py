"""One change to one entity: opening it, running its rules and their events, and writing all that follows."""

from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from sagastream.processors.entities import descendants, sagas
from sagastream.processors.entities.model import Model, State, as_id
from sagastream.processors.entities.records import Entity, entity_key
from sagastream.processors.entities.rules import FAULTS, Frame, rule_error, run
from sagastream.processors.projections.machine import Rows
from sagastream.processors.tx import Tx, to_json
from sagastream.schemas.entity_messages import MAIN, EntityEvent, FollowUp, encode_exact
from sagastream.schemas.events import Event
from sagastream.schemas.limits import check_name, check_payload
from sagastream.schemas.messages import Intent, Start
from sagastream.schemas.tables import SAGAS

Cause = Intent | FollowUp | EntityEvent


class Changes:
    def __init__(self, model: Model, tx: Tx) -> None:
        self._model = model
        self._tx = tx
        self._rows = Rows(model.tables, tx)

    def find(self, fork: str, stream: str, entity_id: str) -> Entity | None:
        """A fork sees `main`'s entity until it has changed its own copy."""
        record = self._tx.get(entity_key(fork, stream, entity_id), Entity)
        if record is None and fork != MAIN and (original := self.find(MAIN, stream, entity_id)):
            return replace(original, due=0, sagas={name: replace(mark) for name, mark in original.sagas.items()})
        return record

    def open(self, frame: Frame, state: State, fork: str) -> None:
        record = self.find(fork, state.name, frame.entity_id)
        if record is None:
            check_name(frame.settings, "an entity's id", frame.entity_id)
            record = Entity()
        frame.record = record
        frame.state = state.snapshot(record)
        frame.seq = record.seq + 1
        frame.now = now = self._tx.now
        frame.ts = record.ts = now if now > record.ts else record.ts + 1
        if record.shape != state.shape:
            for name, saga in state.sagas.items():
                if name not in record.sagas:
                    saga.begin(frame)

    def close(self, frame: Frame, state: State, cause: Cause, events: list[Event] | None) -> None:
        """Fires the emitted events, and writes everything. They are added to `events`, for a receipt."""
        tx, record, settings = self._tx, frame.record, frame.settings
        main = cause.fork == MAIN
        for name in frame.corrected:
            state.sagas[name].correct(frame)
        outputs = len(frame.emitted) + len(frame.sends)
        if outputs <= settings.max_outputs:
            for event_type, payload in frame.emitted:
                self._fire(frame, state, cause, event_type, payload, events)
            outputs += len(frame.rows)
        if outputs > settings.max_outputs:
            raise settings.exceeded("max_outputs", "events, rows and messages from one intent", outputs)

        record.snapshot = check_payload(settings, "the entity's snapshot", encode_exact(frame.state))
        record.tenant = cause.tenant or record.tenant
        record.changed |= frame.wrote
        due = record.due
        if not record.changed:
            record.snapshot, record.sagas = b"{}", {}  # only its clock is kept, until something does change it
        else:
            record.shape = state.shape
            if frame.moved or not main:
                due = next_deadline(record)
            if frame.moved and main:
                self._write_sagas(frame, state)
        tx.put(entity_key(cause.fork, state.name, frame.entity_id), record, due)
        if main:
            for table, values, sums, delete in frame.rows:
                self._rows.change(table, values, sums, delete, frame.entity_id)
        if frame.sends:
            self._send(frame, cause)

    def _fire(
        self, frame: Frame, state: State, cause: Cause, name: str, payload: dict[str, Any], events: list[Event] | None
    ) -> None:
        tx, record = self._tx, frame.record
        arrived = isinstance(cause, EntityEvent)
        frame.id = event_id = cause.id if isinstance(cause, EntityEvent) else tx.new_id()
        frame.type, frame.payload, frame.seq = name, payload, record.seq + 1
        data = check_payload(frame.settings, "an event's payload", to_json(payload))
        if len(data) > 1_000:
            frame.spend_bytes(len(data))
        stream, key, seq = state.name, frame.entity_id, frame.seq
        if name in state.homes and not arrived:
            stream, key = _home(frame, state)
        if key != frame.entity_id or stream != state.name:
            check_name(frame.settings, "an entity's id", key)
            seq, exact = 0, Raw(encode_exact(payload))
            tx.send(EntityEvent(stream, key, cause.fork, event_id, name, exact, cause.tenant, cause.trace))
        else:
            record.seq, record.changed = seq, True
            run(state.reactions.get(name, ()), frame)
            if cause.fork == MAIN:
                tx.emit(Event(event_id, name, key, seq, frame.ts, cause.tenant, Raw(data), stream), cause.trace)
        if events is not None:
            events.append(Event(event_id, name, key, seq, frame.ts, cause.tenant, payload, stream))

    def _write_sagas(self, frame: Frame, state: State) -> None:
        for name in sorted(frame.moved):
            row = sagas.next_row(state.name, frame.entity_id, name, frame.record.sagas[name])
            self._tx.write_row(SAGAS, (state.name, frame.entity_id, name), row)

    def _send(self, frame: Frame, cause: Cause) -> None:
        follow_ups = [message for message in frame.sends if isinstance(message, FollowUp)]
        parent = cause if isinstance(cause, FollowUp) else None
        descendants.bequeath(self._tx, self._model.actions, parent, follow_ups)
        for message in frame.sends:
            if isinstance(message, FollowUp):
                message.fork, message.tenant, message.trace = cause.fork, cause.tenant, cause.trace
            elif cause.fork != MAIN:
                continue
            elif isinstance(message, Start):
                message.run_id = message.run_id or self._tx.new_id()
                message.tenant, message.trace = cause.tenant, cause.trace
            self._tx.send(message)


def next_deadline(record: Entity) -> int:
    return min((mark.deadline for mark in record.sagas.values() if mark.deadline), default=0)


def _home(frame: Frame, state: State) -> tuple[str, str]:
    """The state and id of the entity that the frame's event belongs to."""
    stream, entity_expr = state.homes[frame.type]
    try:
        entity_id = as_id(entity_expr(frame))
    except FAULTS as error:
        raise rule_error(f"entity_expr of {frame.type}", error) from None
    return (stream, entity_id) if entity_id else (state.name, frame.entity_id)
