"""Finds reads of payload fields that an event doesn't have, or that its envelope hides."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from sagastream.processors.entities.language.fields import Keys, Origin, misread
from sagastream.processors.entities.language.nodes import Node
from sagastream.processors.entities.language.slips import misspelt
from sagastream.processors.entities.types import Type
from sagastream.processors.spelling import advice


class _Read(NamedTuple):
    node: Node
    offset: int | None
    keys: Keys
    envelope: bool  # it reads the envelope, where the payload may have been meant


@dataclass
class _Payload:
    declared: dict[str, Type] = field(default_factory=dict)
    emitted: set[str] = field(default_factory=set)  # the fields that emitters spell out
    echoed: set[str] = field(default_factory=set)  # those that only repeat the envelope, as `ts: event.ts` does
    spelt_out: list[bool] = field(default_factory=list)  # for each emitter, whether it spells them all out

    @property
    def names(self) -> set[str]:
        return self.emitted | self.declared.keys()


@dataclass
class Payloads:
    _events: dict[str, _Payload] = field(default_factory=lambda: defaultdict(_Payload))
    _written: list[tuple[str, Node]] = field(default_factory=list)
    _pending: list[_Read] = field(default_factory=list)
    # A step or projection may have several events, and one of them must have the field.
    _reads: dict[_Read, set[str]] = field(default_factory=lambda: defaultdict(set))

    def declare(self, event: str, fields: dict[str, Type]) -> None:
        self._events[event].declared = fields

    def emit(self, event: str, fields: Iterable[str] | None, node: Node | None = None) -> None:
        """`fields` is None if an expression gives the whole payload."""
        self._events[event].emitted.update(fields or ())
        self._events[event].spelt_out.append(fields is not None)
        if node is not None:
            self._written.append((event, node))
            echoed = (name for name in ("entity_id", "ts") if name in node.keys)
            self._events[event].echoed.update(name for name in echoed if node.value[name].value == f"event.{name}")

    def read(self, keys: Keys, node: Node, offset: int | None, *, envelope: bool = False) -> None:
        self._pending.append(_Read(node, offset, keys, envelope))

    def assign(self, events: Iterable[str]) -> None:
        """Says which events the reads since the last call are of."""
        for read in self._pending:
            self._reads[read].update(events)
        self._pending.clear()

    def check(self) -> None:
        named = {(event, read.keys[0]) for read, events in self._reads.items() if not read.envelope for event in events}
        for read, events in self._reads.items():
            payloads = {event: self._events[event] for event in sorted(events)}
            if read.envelope:
                _check_hidden(read, payloads, named)
            elif payloads:
                _check_field(read, payloads)
        for event, node in self._written:
            declared = self._events[event].declared
            for name in node.keys.keys() - declared.keys():
                if meant := misspelt(name, declared.keys() - node.keys.keys()):
                    message = f"the payload of `{event}` declares no `{name}`"
                    node.keys[name].error(message, f"did you mean `{meant}`? If not, declare `{name}` too")


def _check_hidden(read: _Read, payloads: dict[str, _Payload], named: set[tuple[str, str]]) -> None:
    """Files that read an event's field by its full name too, as `named` says, may know the difference."""
    name = read.keys[0]
    if event := next((event for event, payload in payloads.items() if name in payload.names - payload.echoed), None):
        own = "rename the field" if name == "envelope" else f"`event.envelope.{name}` for the event's own"
        message = f"`event.{name}` hides the field `{name}` in the payload of `{event}`"
        complain = read.node.warn if (event, name) in named else read.node.error
        complain(message, f"write `event.payload.{name}` for the field, or {own}", read.offset)


def _check_field(read: _Read, payloads: dict[str, _Payload]) -> None:
    name, origin = read.keys[0], Origin("event", read.keys)
    if having := [payload for payload in payloads.values() if name in payload.names]:
        mistakes = [misread(Type("object", payload.declared), origin) for payload in having]
        if all(mistakes) and mistakes[0]:
            read.node.error(*mistakes[0], read.offset)
        return
    names = sorted({each for payload in payloads.values() for each in payload.names})
    declared = [bool(payload.declared) for payload in payloads.values()]
    always_null = all(payload.spelt_out and all(payload.spelt_out) for payload in payloads.values())
    meant = misspelt(name, names)
    message = f"the payload of {' or '.join(f'`{event}`' for event in payloads)} has no field `{name}`"
    suggestion = f"did you mean `{meant}`?" if meant else advice(name, names)
    if (meant and (always_null or any(declared))) or (always_null and all(declared)):
        read.node.error(message, suggestion, read.offset)
    elif always_null or all(declared):
        read.node.warn(message, suggestion, read.offset)
