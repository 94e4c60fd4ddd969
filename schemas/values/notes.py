"""Notes: what Python needs to know about a value and its JSON doesn't say.

An object takes its note as one more key: `{"city": null, "$sagastream": {"unset": ["city"]}}`. Anything else is wrapped
first: `{"$value": "2027-03-27T09:00:00+01:00", "$sagastream": {"zone": "Europe/Oslo"}}`. No annotation is needed to
take them out again.
"""

import contextlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

NOTE = "$sagastream"
VALUE = "$value"
SIGN = NOTE.encode()

read_verbatim = msgspec.json.Decoder(float_hook=msgspec.Raw).decode  # so that no number is rounded


def wrapped(written: Any, **note: Any) -> dict[str, Any]:
    return {VALUE: written, NOTE: note}


def noted(written: dict[str, Any], **note: Any) -> dict[str, Any]:
    written[NOTE] = written.get(NOTE, {}) | note
    return written


def note_on(written: Any) -> dict[str, Any]:
    return note if type(written) is dict and type(note := written.get(NOTE)) is dict else {}


def without_notes(written: Any) -> Any:
    if type(written) is list:
        return list(map(without_notes, written))
    if type(written) is not dict:
        return written
    if NOTE in written and VALUE in written:
        return without_notes(written[VALUE])
    return {key: without_notes(each) for key, each in written.items() if key != NOTE}


def without_notes_at(data: bytes, places: Iterable[Sequence[Any]]) -> bytes | None:
    """Takes out the note that each of a validation's errors points at. Gives nothing if there is none."""
    try:
        root, changed = [read_verbatim(data)], False
    except ValueError:
        return None
    for place in places:
        owner: Any = root
        key: Any = 0
        for step in place:  # not every step is a key: some name a union's member
            part = owner[key]
            if step != NOTE and step in (
                part if type(part) is dict else range(len(part)) if type(part) is list else ()
            ):
                owner, key = part, step
        if type(part := owner[key]) is dict and NOTE in part:
            del part[NOTE]
            owner[key], changed = part.get(VALUE, part), True
    return msgspec.json.encode(root[0]) if changed else None


def ordinary(data: bytes) -> bytes:
    """A stored value as readers outside Python get it."""
    if SIGN not in data:
        return data
    try:
        return msgspec.json.encode(without_notes(read_verbatim(data)))
    except (ValueError, RecursionError):  # not written by a codec, and its reader will say what is wrong
        return data


def has_notes(data: bytes) -> bool:
    """Whether any object in this JSON has the key, however it is spelt."""
    if SIGN not in data and b"\\u00" not in data:
        return False
    keys: set[str] = set()
    with contextlib.suppress(ValueError, RecursionError):  # its reader will say what is wrong
        json.loads(data, object_hook=keys.update, parse_int=str)
    return NOTE in keys
