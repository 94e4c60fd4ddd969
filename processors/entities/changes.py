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
from sagastream.schemas.entity_messages import MAIN, EntityEvent, FollowUp, decode_exact, encode_exact
from sagastream.schemas.events import Event
from sagastream.schemas.limits import check_name, check_payload, unchecked_bytes
from sagastream.schemas.messages import Intent, Start
from sagastream.schemas.tables import SAGAS

Cause = Intent | FollowUp | EntityEvent

_DECODED_BYTES = 128 << 10  # of JSON, for each partition; decoded, it takes about ten times that


class Changes:
    def __init__(self, model: Model, tx: Tx) -> None:
        self._model = model
        self._tx = tx
        self._rows = Rows(model.tables, tx)
        self._max_outputs = tx.settings.max_outputs
        self._small = unchecked_bytes(tx.settings)
        # Busy entities' large snapshots, as bytes and as values. A change takes the values out of here, and they count
        # only while their record has those very bytes, so a rejection has nothing to undo.
        self._decoded: dict[str, tuple[bytes, dict[str, Any]]] = {}
        self._decoded_bytes = 0

    def find(self, fork: str, stream: str, entity_id: str) -> Entity | None:
        """A fork sees `main`'s entity until it has changed its own copy."""
        record = self._tx.get(entity_key(fork, stream, entity_id), Entity)
        return self.find(MAIN, stream, entity_id) if record is None and fork != MAIN else record

    def open(self, frame: Frame, state: State, fork: str) -> None:
        tx = self._tx
        frame.record_key = key = entity_key(fork, state.name, frame.entity_id)
        frame.record = record = tx.get(key, Entity) or self._first_touch(fork, state.name, frame.entity_id)
        frame.seq = record.seq + 1
        frame.now = now = tx.now
        frame.ts = record.ts = now if now > record.ts else record.ts + 1
        if record.shape == state.shape:
            frame.state = self._take_decoded(key, record.snapshot) if self._decoded else decode_exact(record.snapshot)
            return
        frame.state = state.snapshot(record)
        for name, saga in state.sagas.items():
            if name not in record.sagas:
                saga.begin(frame)

    def _take_decoded(self, key: str, snapshot: bytes) -> Any:
        encoded, values = self._decoded.pop(key, (b"", None))
        self._decoded_bytes -= len(encoded)
        return values if encoded is snapshot else decode_exact(snapshot)

    def _keep_decoded(self, key: str, snapshot: bytes, values: dict[str, Any]) -> None:
        if len(snapshot) > _DECODED_BYTES:
            return
        if self._decoded_bytes + len(snapshot) > _DECODED_BYTES:
            self._decoded.clear()
            self._decoded_bytes = 0
        self._decoded[key] = snapshot, values
        self._decoded_bytes += len(snapshot)

    def _first_touch(self, fork: str, stream: str, entity_id: str) -> Entity:
        original = None if fork == MAIN else self.find(MAIN, stream, entity_id)
        if original is None:
            return Entity()
        marks = {name: replace(mark) for name, mark in original.sagas.items()}
        return replace(original, due=0, sagas=marks, rows={})

    def close(self, frame: Frame, state: State, cause: Cause, events: list[Event] | None) -> None:
        """Fires the emitted events, and writes everything. They are added to `events`, for a receipt."""
        record, main = frame.record, cause.fork == MAIN
        if frame.corrected:
            for name in frame.corrected:
                state.sagas[name].correct(frame)
        outputs = len(frame.emitted) + len(frame.sends)
        if outputs <= self._max_outputs:
            for event_type, payload in frame.emitted:
                self._fire(frame, state, cause, event_type, payload, events)
            outputs += len(frame.rows)
        if outputs > self._max_outputs:
            raise frame.settings.exceeded("max_outputs", "events, rows and messages from one intent", outputs)

        if cause.tenant:
            record.tenant = cause.tenant
        due = record.due
        if record.changed or frame.wrote:
            snapshot = encode_exact(frame.state)
            if len(snapshot) > self._small:
                check_payload(frame.settings, "the entity's snapshot", snapshot)
                if frame.ts > frame.now:  # it has changed before in this turn, so it is likely to again
                    self._keep_decoded(frame.record_key, snapshot, frame.state)
            record.snapshot, record.shape, record.changed = snapshot, state.shape, True
            if frame.moved or not main:
                due = next_deadline(record)
                if main:
                    self._write_sagas(frame, state)
        else:
            record.sagas = {}  # only its clock is kept, until something does change it
        self._tx.put(frame.record_key, record, due)
        if main:
            for edit in frame.rows:
                if sent := self._rows.change(edit, frame):
                    frame.spend_bytes(sent)
        if frame.sends:
            self._send(frame, cause)

    def _fire(
        self, frame: Frame, state: State, cause: Cause, name: str, payload: dict[str, Any], events: list[Event] | None
    ) -> None:
        tx, record, data = self._tx, frame.record, to_json(payload)
        if len(data) > self._small:
            frame.spend_bytes(len(check_payload(frame.settings, "an event's payload", data)))
        frame.type, frame.payload, frame.seq = name, payload, record.seq + 1
        frame.id = event_id = cause.id if type(cause) is EntityEvent else tx.new_id()
        event = Event(event_id, name, frame.entity_id, frame.seq, frame.ts, cause.tenant, Raw(data), state.name)
        if name in state.homes and (home := _other_home(frame, state, cause)):
            event.stream, event.key = home
            event.seq, exact = 0, Raw(encode_exact(payload))
            tx.send(EntityEvent(*home, cause.fork, event_id, name, exact, cause.tenant, cause.trace))
        else:
            record.seq, record.changed = frame.seq, True
            if name in state.reactions:
                run(state.reactions[name], frame)
            if cause.fork == MAIN:
                tx.emit(event, cause.trace)
        if events is not None:
            events.append(replace(event, payload=payload))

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


def _other_home(frame: Frame, state: State, cause: Cause) -> tuple[str, str] | None:
    """The state and id of the entity that the frame's event belongs to, unless that is the emitting one."""
    if isinstance(cause, EntityEvent) and cause.saga is None:
        return None  # it was sent to this entity
    stream, entity_expr = state.homes[frame.type]
    try:
        entity_id = as_id(entity_expr(frame))
    except FAULTS as error:
        raise rule_error(f"entity_expr of {frame.type}", error) from None
    if not entity_id or (entity_id == frame.entity_id and stream == state.name):
        return None
    return stream, check_name(frame.settings, "an entity's id", entity_id)
