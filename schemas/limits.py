"""Checks of users' names, tags and payloads against the limits in `Settings`."""

import re
from collections.abc import Mapping
from itertools import accumulate

from sagastream.schemas.errors import InvalidInput
from sagastream.schemas.settings import Settings

TagValue = str | int | float | bool

REMARK_CHARACTERS = 4_000  # kept of a cancel's reason or a resolve's note

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_DEPTH_CHANGE = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


def check_payload(settings: Settings, what: str, payload: bytes) -> bytes:
    """Refuses JSON that is too large or too deep."""
    if len(payload) <= settings.max_nesting and len(payload) <= settings.max_payload_bytes:
        return payload
    if len(payload) > settings.max_payload_bytes:
        raise settings.exceeded("max_payload_bytes", f"bytes in {what}", len(payload))
    if _openings(payload, settings.max_nesting) > settings.max_nesting:
        levels = depth(payload)
        if levels > settings.max_nesting:
            raise settings.exceeded("max_nesting", f"levels of nesting in {what}", levels)
    return payload


def _openings(payload: bytes, most: int) -> int:
    """How many brackets open, until there are more than `most`. On long texts `find` is far faster than `count`."""
    if len(payload) < 4_096:
        return payload.count(b"[") + payload.count(b"{")
    count = 0
    for bracket in b"[{":
        at = 0
        while count <= most and (at := payload.find(bracket, at) + 1):
            count += 1
    return count


def depth(payload: bytes) -> int:
    outside_strings = b"".join(payload.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
    return max(accumulate(map(_DEPTH_CHANGE.__getitem__, outside_strings.translate(None, _NOT_BRACKETS))), default=0)


def check_name(settings: Settings, what: str, name: str) -> str:
    """Refuses an id or name that can't be a key in Kafka, the store or a warehouse."""
    if not isinstance(name, str) or not name or _NOT_TEXT.search(name):
        raise InvalidInput(f"{what} must be text that isn't empty, without NUL or lone surrogates: got {name!r:.80}")
    if len(name) * 4 > settings.max_name_bytes and len(name.encode()) > settings.max_name_bytes:
        raise settings.exceeded("max_name_bytes", f"bytes in {what}", len(name.encode()))
    return name


def tag_texts(tags: Mapping[str, TagValue] | None) -> dict[str, str]:
    """Tags as they are stored and searched: every value is text."""
    texts = {}
    for key, value in (tags or {}).items():
        if not isinstance(key, str) or not isinstance(value, TagValue):
            raise InvalidInput(f"tag {key!r:.80} must be text, a number or a boolean, not {type(value).__name__}")
        texts[key] = str(value).lower() if isinstance(value, bool) else str(value)
        if _NOT_TEXT.search(key + texts[key]):
            raise InvalidInput(f"tag {key!r:.80} holds NUL or a lone surrogate")
    return texts


def check_tags(settings: Settings, tags: dict[str, str]) -> dict[str, str]:
    size = sum(len(key.encode()) + len(value.encode()) for key, value in tags.items())
    if size > settings.max_tag_bytes:
        raise settings.exceeded("max_tag_bytes", "bytes in a run's tags", size)
    return tags


def unchecked_bytes(settings: Settings) -> int:
    """JSON of up to this size passes `check_payload`, since each level takes two brackets."""
    return min(2 * settings.max_nesting, settings.max_payload_bytes)
