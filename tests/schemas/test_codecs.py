import json
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from sagastream.schemas import wire
from sagastream.schemas.durations import millis
from sagastream.schemas.errors import Failure, InvalidInput, LimitExceeded, NotDeployed, Refusal, UsageError
from sagastream.schemas.limits import check_payload
from sagastream.schemas.messages import Start
from sagastream.schemas.payloads import codec
from sagastream.schemas.settings import Settings
from sagastream.schemas.signatures import Signature
from scripts.write_schemas import outdated

quick = settings(derandomize=True, max_examples=100, deadline=None)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('[]{}"\\é a'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('[{"\\k'), inner, max_size=3),
)


def values_of(kind):
    """Any value of a message's field."""
    types = msgspec.inspect
    match kind:
        case types.StructType():
            return st.builds(kind.cls, **{field.name: values_of(field.type) for field in kind.fields})
        case types.UnionType():
            return st.one_of(*map(values_of, kind.types))
        case types.ListType():
            return st.lists(values_of(kind.item_type), max_size=3)
        case types.DictType():
            return st.dictionaries(st.text(), values_of(kind.value_type), max_size=3)
        case types.IntType(ge=int()):
            return st.integers(kind.ge, kind.le or 2**63 - 1)
        case types.StrType(pattern=str()):
            return st.sampled_from(["intents", "tasks.a-1"])
        case types.LiteralType():
            return st.sampled_from(kind.values)
    return {
        types.NoneType: st.none(),
        types.StrType: st.text(),
        types.BoolType: st.booleans(),
        types.IntType: st.integers(-(2**63), 2**63 - 1),
        types.FloatType: st.floats(allow_nan=False),
        types.BytesType: st.binary(),
        types.RawType: json_values.map(lambda value: msgspec.Raw(json.dumps(value).encode())),
    }[type(kind)]


def with_sound_contents(message):
    """Some fields hold JSON of a fixed form."""
    failure, empty = msgspec.Raw(b'{"type": "E", "message": ""}'), msgspec.Raw(b"{}")
    sound = {"value": failure, "token": '["s", null, "E"]', "params": empty, "values": empty, "payload": empty}
    sound["sums"] = msgspec.Raw(b"[]")
    if type(message).__name__ in ("Reply", "Replay", "Signal"):
        return message
    return msgspec.structs.replace(message, **{name: it for name, it in sound.items() if hasattr(message, name)})


kinds = map(msgspec.inspect.type_info, wire.message_types())
messages = st.one_of(map(values_of, kinds)).map(with_sound_contents)


def test_every_message_has_its_schema_file():
    assert not outdated(), "run scripts/write_schemas.py"


@quick
@given(messages)
def test_a_message_reads_back_as_it_was_written(message):
    data = wire.encode(message)
    assert data[:2] == b"\xc3\x01"
    assert msgspec.json.encode(wire.decode(data)) == msgspec.json.encode(message)


@quick
@given(messages, st.integers(0, 200), st.binary(max_size=12))
def test_a_damaged_message_decodes_or_is_refused(message, at, junk):
    data = wire.encode(message)
    try:
        assert isinstance(wire.decode(data[:at] + junk + data[at + len(junk) :]), tuple(wire.message_types()))
    except Refusal as refusal:
        assert str(refusal)


def test_a_schema_of_a_later_release_is_not_taken_for_bad_input():
    with pytest.raises(NotDeployed, match="fingerprint 0102030405060708"):
        wire.decode(b"\xc3\x01" + bytes(range(1, 12)))


def test_json_may_have_a_bom_and_white_space():
    assert wire.decode(b'\xef\xbb\xbf {"type": "start",\r\n "workflow": "caf\xc3\xa9"}\r\n') == Start("café")


@dataclass
class Inner:
    data: bytes
    ratio: float


class Everything(BaseModel):
    data: bytes
    big: int = Field(alias="Big")
    money: Decimal
    when: datetime
    id: uuid.UUID
    inner: list[Inner]
    hidden: str = Field(exclude=True)


@quick
@given(
    st.builds(
        Everything,
        Big=st.integers(-(10**60), 10**60),
        money=st.decimals(allow_nan=False, allow_infinity=False),
        when=st.datetimes(timezones=st.just(UTC)),
        inner=st.lists(st.builds(Inner, ratio=st.floats(allow_nan=False)), max_size=2),
    )
)
def test_a_users_value_reads_back_as_it_was_written(value):
    assert codec(Everything).decode(codec(Everything).encode(value)) == value


def test_a_decimal_sent_as_a_bare_number_keeps_every_digit():
    class Price(BaseModel):
        amounts: list[Decimal]
        ratio: float

    price = codec(Price).decode(b'{"amounts": [0.12345678901234567890123, 1.10, 7, "2.50", 1e2], "ratio": 1.10}')
    assert list(map(str, price.amounts)) == ["0.12345678901234567890123", "1.10", "7", "2.50", "1E+2"]
    assert price.ratio == 1.1
    with pytest.raises(InvalidInput, match="as a string"):
        codec(list[Decimal]).decode(b"[0.10000000000000000001, 0.10000000000000000002]")


def test_every_kind_of_parameter_is_passed_on():
    def function(a: int, /, b: Decimal = Decimal(5), *rest: uuid.UUID, c: bytes, **more: timedelta):
        return a, b, rest, c, more

    signature = Signature("function", function)
    args, kwargs = (1, Decimal("0.10"), uuid.uuid4()), {"c": b"\xff", "d": timedelta(days=1)}
    for given_args in (args, args[:1]):
        values = signature.decode(signature.encode(signature.bind(given_args, kwargs)))
        assert signature.call(function, values) == function(*given_args, **kwargs)


def test_a_generated_default_is_fixed_when_arguments_are_stored():
    class Order(BaseModel):
        id: uuid.UUID = Field(default_factory=uuid.uuid4)

    def function(order: Order): ...

    signature = Signature("function", function)
    stored = signature.normalize(b'{"order": {}}')
    assert signature.decode(stored) == signature.decode(stored)
    with pytest.raises(InvalidInput, match="ordre: Extra inputs are not permitted"):
        signature.normalize(b'{"ordre": {}}')


def depth(value):
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if members is None else 1 + max(map(depth, members), default=0)


@quick
@given(json_values, st.sampled_from([0, 5_000]))
def test_nesting_is_measured_outside_strings(value, padding):
    data, limits = json.dumps(["x" * padding, [value]]).encode(), Settings.model_construct
    assert check_payload(limits(max_nesting=depth(value) + 2), "it", data) == data
    with pytest.raises(LimitExceeded, match=f"{depth(value) + 2} is over the limit of {depth(value) + 1}"):
        check_payload(limits(max_nesting=depth(value) + 1), "it", data)


@pytest.mark.parametrize(
    ("duration", "expected"),
    [
        ("90s", 90_000),
        ("1h30m", 5_400_000),
        ("7d", 604_800_000),
        ("0.1s", 100),
        (1.1, 1_100),
        (timedelta(hours=2), 7_200_000),
    ],
)
def test_durations(duration, expected):
    assert millis(duration) == expected


@pytest.mark.parametrize("duration", ["", "90", "5 minutes", "1M", "-1s", -1, float("nan"), float("inf"), True, None])
def test_a_mistyped_duration_is_an_error(duration):
    with pytest.raises(InvalidInput, match="not a duration"):
        millis(duration)


def test_any_exception_can_be_stored():
    class Awkward(Exception):
        def __str__(self):
            raise RuntimeError

    for error in (Awkward(), ValueError("\ud800" + "x" * 10**6)):
        failure = Failure.of(error)
        assert failure.type == type(error).__name__
        assert len(msgspec.msgpack.encode(failure)) < 20_000


def test_a_transaction_timeout_that_kafkas_client_would_refuse_is_named():
    assert Settings.load(transaction_timeout="1s").transaction_timeout == 1_000
    with pytest.raises(UsageError, match=r"SAGASTREAM_TRANSACTION_TIMEOUT: .*no less than 1s"):
        Settings.load(transaction_timeout="999ms")
