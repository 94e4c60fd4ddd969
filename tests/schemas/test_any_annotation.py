"""Under any annotation, a value arrives as it was or is refused. `ANNOTATIONS=10000 pytest ...` tries more of them."""

import collections
import dataclasses
import enum
import json
import os
import random
from collections.abc import Mapping
from datetime import datetime, time

import pytest
from pydantic import BaseModel, RootModel
from support.annotations import Annotations

from sagastream.schemas.errors import InvalidInput
from sagastream.schemas.payloads import Codec
from sagastream.schemas.values.notes import ordinary

COUNT = int(os.environ.get("ANNOTATIONS", "300"))
AT_ONCE = 100


def portrait(value):
    """All that a program can tell about a value. It shares no code with the codec's own comparison."""
    kind = type(value)
    if isinstance(value, enum.Enum):
        return kind, value.value
    if isinstance(value, RootModel):
        return RootModel, portrait(value.root)
    if isinstance(value, BaseModel):
        kind = value.__pydantic_generic_metadata__["origin"] or kind
        return (
            kind,
            value.model_fields_set,
            *map(portrait, (vars(value), value.model_extra, value.__pydantic_private__)),
        )
    if dataclasses.is_dataclass(value):
        return kind, [portrait(getattr(value, each.name)) for each in dataclasses.fields(value)]
    if isinstance(value, Mapping):
        items = list(map(portrait, value.items()))
        return kind, items if isinstance(value, collections.OrderedDict) else sorted(items, key=repr)
    if isinstance(value, set | frozenset):
        return isinstance(value, set), sorted(map(portrait, value), key=repr)
    if isinstance(value, list | tuple | collections.deque):
        return kind, getattr(value, "maxlen", None), list(map(portrait, value))
    if isinstance(value, datetime | time):
        return kind, value.isoformat(), value.fold, getattr(value.tzinfo, "key", None)
    return Number(value) if kind in (int, float) else (kind, value)


class Number:
    """An int may arrive as an equal float, but not the other way round."""

    def __init__(self, value):
        self.value = value

    def __eq__(self, arrived):
        if not isinstance(arrived, Number) or (type(self.value), type(arrived.value)) == (float, int):
            return False
        return self.value == arrived.value or repr(self) == repr(arrived) == "nan"

    def __repr__(self):
        return repr(float(self.value) + 0.0)


def check(seed):
    """How many of an annotation's values arrived, and how many were refused."""
    kind = Annotations(random.Random(seed)).any()
    writer, reader, arrived = Codec(kind.annotation), Codec(kind.annotation), 0
    for value in [kind.make() for _ in range(4)]:
        case = f"seed {seed}: {kind.text} = {value!r}"
        try:
            data = writer.encode(value)
        except InvalidInput as refusal:
            assert not kind.arrives, f"{case} was refused: {refusal}"
            assert "hidden" not in str(refusal), case
            continue
        assert portrait(value) == portrait(reader.decode(data)), f"{case} as {data}"
        assert portrait(value) == portrait(reader.decode(reader.normalize(data))), f"{case} once normalized"
        assert b"hidden" not in data and b"$sagastream" not in ordinary(data), case
        json.loads(data, parse_constant=pytest.fail)
        arrived += 1
    return arrived, 4 - arrived


@pytest.mark.parametrize("first", range(0, COUNT, AT_ONCE))
def test_a_value_arrives_as_it_was_or_is_refused(first):
    arrived, refused = map(sum, zip(*map(check, range(first, first + AT_ONCE)), strict=True))
    print(f"{arrived} arrived, {refused} were refused")
    assert min(arrived, refused) > AT_ONCE / 2, "the generator no longer tries both outcomes"
