"""JSON as it was sent, with what its reader added, so that a pod with older code loses no field of a newer model."""

from collections.abc import Mapping, Sequence
from typing import Any

from sagastream.schemas.values.notes import NOTE, VALUE


def completed(sent: Any, written: Any, aliases: Mapping[str, Sequence[str]]) -> Any:
    """What was sent, with the defaults and notes that it lacks."""
    if type(sent) is list and type(written) is list and len(sent) == len(written):
        return [completed(*pair, aliases) for pair in zip(sent, written, strict=True)]
    if _is_wrapper(written):
        inner = sent[VALUE] if _is_wrapper(sent) else sent
        return written | {VALUE: completed(inner, written[VALUE], aliases)}
    if type(sent) is not dict or type(written) is not dict or _is_wrapper(sent):
        return written if sent is None else sent  # a validator may have made a value for a null
    whole = dict(sent)
    for name, each in written.items():
        key = _sent_as(name, sent, written, aliases)
        whole[key] = completed(sent[key], each, aliases) if key in sent and key != NOTE else each
    if NOTE in sent and NOTE in written:  # the sender's note may name fields that this code lacks
        whole[NOTE] = _both(sent[NOTE], written[NOTE])
    return whole


def extended(sent: Any, written: Any, aliases: Mapping[str, Sequence[str]]) -> Any:
    """What was written, with the keys that its reader ignored. This fixes what validators generate, too."""
    if type(sent) is list and type(written) is list and len(sent) == len(written):
        # A validator may have reordered it, and then an ignored key must stay with the values that it was sent with.
        pairs = zip(sent, written, strict=True)
        ignores = any(extended(was, now, aliases) != now for was, now in pairs)
        return completed(sent, written, aliases) if ignores else written
    if type(sent) is not dict or type(written) is not dict or _is_wrapper(sent) or _is_wrapper(written):
        return written
    keys = {name: _sent_as(name, sent, written, aliases) for name in written}
    known = set(keys.values())
    ignored = {key: each for key, each in sent.items() if key not in known}
    return ignored | {name: extended(sent.get(keys[name]), each, aliases) for name, each in written.items()}


def _is_wrapper(written: Any) -> bool:
    return type(written) is dict and NOTE in written and VALUE in written


def _sent_as(name: str, sent: dict[str, Any], written: dict[str, Any], aliases: Mapping[str, Sequence[str]]) -> str:
    return next((alias for alias in aliases.get(name, ()) if alias in sent and alias not in written), name)


def _both(sent: Any, written: dict[str, Any]) -> dict[str, Any]:
    if type(sent) is not dict:
        return written
    note = sent | written
    for key in ("unset", "assigned"):
        if type(sent.get(key)) is list and key in written:
            note[key] = written[key] + [name for name in sent[key] if name not in written[key]]
    return note
