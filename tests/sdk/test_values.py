"""Values reach a workflow as they were sent, or are refused. They are never changed on the way."""

import decimal
import enum
import functools
import json
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    Secret,
    SecretBytes,
    SecretStr,
    SerializeAsAny,
    create_model,
    field_validator,
)
from typing_extensions import TypedDict

import sagastream
from sagastream import RESULT, App, InvalidInput, RunFailed
from sagastream.schemas.intents import encode_input, stored_as_input
from sagastream.schemas.payloads import ANY, codec
from sagastream.schemas.values.notes import ordinary
from sagastream.testing import Sandbox


class Document(BaseModel):
    data: bytes
    ratio: float = 0
    hidden: str = Field("", exclude=True)


class Scaled(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def scale(cls, value):
        return value * 100


@dataclass
class Approved:
    id: str


@dataclass
class Declined:
    id: str


class Card(BaseModel):
    kind: Literal["card"] = "card"


class Cash(BaseModel):
    kind: Literal["cash"] = "cash"


class Gold(Card):
    limit: int = 0


class Colour(enum.StrEnum):
    RED = "red"


class Point(TypedDict):
    x: int


class Swapped(BaseModel):
    a: int = Field(alias="b")
    b: int = Field(alias="a")


class Session(BaseModel):
    _calls: int = 0


def used_session():
    session = Session()
    session._calls += 1
    return session


class Seasons(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=1 + (3 < moment.month < 11))


class Patch(BaseModel):
    phone: str | None = None
    city: str | None = None
    id: UUID = Field(default_factory=uuid4)


OSLO = ZoneInfo("Europe/Oslo")


@pytest.fixture
def app():
    return App("shop")


@pytest.mark.parametrize("data", [b"abcd", b"hello", b"\xff"])
def test_a_model_sent_as_a_signal_arrives_whole(app, data):
    @app.workflow
    async def flow(ctx) -> dict[str, list[Document]]:
        return await ctx.signal("s", dict[str, list[Document]])

    sent = {"k": [Document(data=data, ratio=float("inf"), hidden="kept")]}
    with Sandbox(app) as box:
        run = box.start(flow)
        run.signal("s", sent)
        assert run.result() == sent


def test_a_secret_is_refused_without_an_annotation_too():
    with pytest.raises(InvalidInput, match="look the secret up"):
        ANY.encode({"password": SecretStr("s3s3")})


@pytest.mark.parametrize(
    ("annotation", "value", "complaint"),
    [
        (Scaled, Scaled(cents=1), "cents reads back as another value"),
        (list[Card], [Card(), Gold()], "^1 is a Gold but reads back as a Card"),
        (dict[str, list[int]], {"a": {1}}, "^a is a set but reads back as a list"),
        (list[float], [1, True], "^1 is a bool but reads back as a float"),
        (list[str], [type("Markup", (str,), {})("a")], "^0 is a Markup but reads back as a str"),
        (list[float], [2**53 + 1], "^0 is an int that a float can't hold"),
        (list[Document], [Document.model_construct(data="abcd")], "^0.data is a str but reads back as a bytes"),
        (list[Session], [used_session()], "^0._calls reads back as another value"),
        (Point, {"x": 1, "z": 2}, "loses 'z'"),
        (dict[int | str, int], {1: 1, "1": 2}, "key|loses|written"),
        (dict[str, Any], {"a": {1: 1, "1": 2}}, "^a can't be written: .*two of its keys"),
        (dict[str, Any], {"a": [object()]}, "^a.0 can't be written"),
        (dict[str, str], {"a": "\ud800"}, "^a can't be written"),
        (dict[str, int], {"$sagastream": 1}, "loses '.sagastream'"),
        (list[int], [10**5000], "out of range|too|exceed"),
        (list[Annotated[str, PlainSerializer(str.upper)]], ["a"], "^0 reads back as another value"),
        (list[datetime], [datetime(2027, 1, 1, tzinfo=Seasons())], "^0 loses its time zone"),
        (list[dict[datetime, int]], [{datetime(2027, 1, 1, tzinfo=OSLO): 1}], r"^0.\(a key\) loses its time zone"),
        (Swapped, Swapped(a=1, b=2), "^a reads back as another value"),
    ],
)
def test_a_value_that_would_read_back_as_another_is_refused(annotation, value, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        codec(annotation).encode(value)


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (Card | Cash, Cash(), Cash()),
        (Card | Cash, {"kind": "cash"}, Cash()),
        (Annotated[str, AfterValidator(str.lower)], "ABC", "abc"),
        (dict[str, int | str | dict], {"a": 1, "b": "1", "c": {"d": (1,)}}, {"a": 1, "b": "1", "c": {"d": [1]}}),
        (list[Approved | Declined], [Declined("1")], [Declined("1")]),
        (bytes | str, "abcd", "abcd"),
        (str | bytes, b"hi", b"hi"),
        (SerializeAsAny[Card], Card(), Card()),
        (Sequence[int], (1, 2), (1, 2)),
        (Iterable[int], [1, 2], [1, 2]),
        (list[Decimal], ["1.5"], [Decimal("1.5")]),
        (frozenset[str] | int, frozenset("ab"), frozenset("ab")),
    ],
)
def test_unions_and_validators_that_are_faithful_pass(annotation, value, expected):
    assert codec(annotation).decode(codec(annotation).encode(value)) == expected


def test_a_set_iterates_alike_in_every_process():
    program = 'from sagastream.schemas.payloads import codec; print(*codec(set[str]).decode(b\'["d","a","c","b"]\'))'
    for seed in "12":
        assert subprocess.check_output([sys.executable, "-c", program], env={"PYTHONHASHSEED": seed}) == b"a b c d\n"


def test_a_runs_context_variables_stay_its_own(app, tmp_path):
    @app.workflow
    async def rough(ctx) -> None:
        with decimal.localcontext(prec=2):
            await ctx.signal("never")

    @app.workflow
    async def exact(ctx) -> Decimal:
        return Decimal("1234.56") * 1

    with sagastream.connect(app, tmp_path) as client:
        client.start(rough)
        assert client.start(exact).result(60) == Decimal("1234.56")


def test_partials_callable_objects_and_local_classes_can_be_actions(app):
    class Local(BaseModel):
        count: int

    def add(first: int, second: "Document") -> "int":
        return first + len(second.data)

    class Doubler:
        async def __call__(self, count: "int") -> "Local":
            return Local(count=count * 2)

    plus = app.action(name="plus")(functools.partial(add, 1))
    double = app.action(name="double")(Doubler())

    @app.workflow
    async def flow(ctx: "OnlyForMypy") -> "Local":  # noqa: F821
        return await ctx.action(double, await ctx.action(plus, Document(data=b"ab")))

    with Sandbox(app) as box:
        assert box.start(flow).result() == Local(count=6)


def test_an_undo_that_cannot_take_its_result_can_be_resolved(app):
    @app.action
    async def count() -> int:
        return 7

    @app.action
    async def undo(text: str) -> None: ...

    @app.workflow
    async def flow(ctx) -> None:
        await ctx.action(undo, "first").compensate_with(undo, "undo first")
        await ctx.action(count).compensate_with(undo, RESULT)
        raise ValueError("late")

    with Sandbox(app) as box:
        run = box.start(flow)
        assert "text: Input should be a valid string" in run.info().error.message
        run.resolve("count", "by hand")
        with pytest.raises(RunFailed, match="late"):
            run.result()
        assert (run.info().unresolved, box.calls(undo)[-1].args) == ([], {"text": "undo first"})


def through(annotation, value):
    return codec(annotation).decode(codec(annotation).encode(value))


def test_unset_fields_stay_unset_on_every_way_that_a_value_takes(app):
    seen = []

    @app.action
    def echo(patch: Patch) -> Patch:
        return patch

    @app.action
    def undo(result: Patch, given: Patch) -> None:
        seen.extend([result, given])

    @app.workflow
    async def flow(ctx, patch: Patch) -> None:
        signalled = await ctx.signal("s", Patch)
        result = await ctx.action(echo, patch).compensate_with(undo, RESULT, patch)
        seen.extend([patch, signalled, result, ctx.side_effect("copy", lambda: patch)])
        raise ValueError

    sent = Patch(phone=None)
    with Sandbox(app) as box:
        run = box.start(flow, sent)
        run.signal("s", sent)
        assert run.info().error.type == "ValueError", run.info().error
    assert len(seen) >= 6
    assert all(each == sent and each.model_dump(exclude_unset=True) == {"phone": None} for each in seen)


def test_an_unset_default_that_its_own_field_would_refuse_or_change_arrives():
    class Loose(BaseModel):
        count: int = None
        code: Annotated[str, AfterValidator(str.upper)] = "none"
        total: Decimal = 0

    read = through(Loose, Loose())
    assert (read.count, read.code, type(read.total), read.model_fields_set) == (None, "none", int, set())


def test_a_models_validator_sees_which_fields_were_set():
    class Either(BaseModel):
        a: int = 0
        b: int = 0

        def model_post_init(self, context):
            assert len(self.model_fields_set) == 1

    assert through(Either, Either(b=2)).model_fields_set == {"b"}


def test_an_undo_gets_a_field_that_is_outside_init(app):
    @dataclass
    class Booking:
        room: int
        reference: UUID = field(init=False)
        lock: Any = field(init=False, compare=False, default=None)

        def __post_init__(self):
            self.reference = uuid4()

    made, cancelled = Booking(4), []

    @app.action
    def book() -> Booking:
        return made

    @app.action
    def cancel(booking: Booking) -> None:
        cancelled.append(booking)

    @app.workflow
    async def stay(ctx) -> None:
        await ctx.action(book).compensate_with(cancel, RESULT)
        raise ValueError

    with Sandbox(app) as box:
        box.start(stay)
    assert cancelled == [made]


def test_what_a_dataclass_makes_for_itself_is_made_anew():
    @dataclass
    class Counter:
        lock: threading.Event = field(init=False, compare=False)

        def __post_init__(self):
            self.lock = threading.Event()

    assert isinstance(through(Counter, Counter()).lock, threading.Event)


@pytest.mark.parametrize("value", [Decimal("1.5"), "1.5", UUID(int=1), str(UUID(int=1)), datetime(2027, 1, 1), "2027"])
def test_a_unions_value_keeps_its_type(app, value):
    @app.workflow
    async def flow(ctx, given: Decimal | UUID | datetime | str) -> Decimal | UUID | datetime | str:
        return given

    with Sandbox(app) as box:
        result = box.start(flow, value).result()
    assert (result, type(result)) == (value, type(value))


def test_a_bool_that_stands_for_an_int_stays_a_bool():
    assert repr(through(list[int | None], [1, True, False])) == "[1, True, False]"
    assert ordinary(codec(int).encode(True)) == b"1"


def test_the_same_time_tomorrow_allows_for_a_clock_change(app):
    @app.workflow
    async def remind(ctx, first: datetime) -> datetime:
        second = await ctx.signal("next", datetime)
        await ctx.sleep(first + timedelta(days=1))
        await ctx.sleep(second + timedelta(days=2))
        return ctx.now()

    first = datetime(2027, 3, 27, 9, tzinfo=OSLO)
    with Sandbox(app, now=first.astimezone(UTC)) as box:
        run = box.start(remind, first)
        run.signal("next", first)
        box.advance("3d")
        assert run.result() == datetime(2027, 3, 29, 7, tzinfo=UTC)


@pytest.mark.parametrize("fold", [0, 1])
@pytest.mark.parametrize("annotation", [datetime, Annotated[datetime | None, BeforeValidator(str)]])
def test_both_moments_of_the_repeated_hour_arrive(annotation, fold):
    model = create_model("Order", placed=annotation)
    placed = datetime(2026, 10, 25, 2, 30, tzinfo=OSLO, fold=fold)
    read = through(model, model.model_construct(placed=placed)).placed
    assert (read.tzinfo, read.timestamp()) == (OSLO, placed.timestamp())


def test_a_result_that_breaks_its_constraint_fails_its_step(app):
    class Stock(BaseModel):
        left: int = Field(ge=0)

    @app.action
    def take() -> Stock:
        return Stock(left=0).model_copy(update={"left": -1})

    @app.workflow
    async def flow(ctx) -> None:
        await ctx.action(take)

    with Sandbox(app) as box:
        info = box.start(flow).info()
    assert info.status == "failed"
    assert "left: Input should be greater than or equal to 0" in str(info.error)


@pytest.mark.parametrize("kind", [SecretStr, SecretBytes, Secret[str]])
def test_a_secret_is_refused_wherever_it_stands(kind):
    model = create_model("Login", password=kind)
    login = model(password="s3s3")
    for annotation, value in [(list[model], [login]), (list[Any], [login]), (list[model], [{"password": "s3s3"}])]:
        with pytest.raises(InvalidInput, match=r"password.*look the secret up") as refusal:
            codec(annotation).encode(value)
        assert "s3s3" not in str(refusal.value)
    with pytest.raises(InvalidInput, match="look the secret up"):
        codec(model).normalize(b'{"password": "s3s3"}')


def test_our_changes_to_a_schema_reach_into_finished_models():
    """This fails if pydantic stops heeding `_use_prebuilt`, for the serializer or for the validator."""
    model = create_model("Tagged", tags=set[str], hidden=(bytes, Field(exclude=True)))
    data = codec(list[model]).encode([model(tags={"b", "a"}, hidden=b"\xff")])
    assert data == b'[{"tags":["a","b"],"hidden":"_w=="}]'
    assert codec(list[model]).decode(data)[0].hidden == b"\xff"


def test_equal_values_are_the_same_json_in_every_process():
    program = """if True:
        from sagastream.schemas.payloads import ANY, codec
        sets = {frozenset("abc"), frozenset("de"), frozenset("fgh")}
        typed = codec(set[frozenset[str]])
        print(ANY.encode(sets), typed.encode(sets), typed.decode(typed.encode(sets)))
    """
    outputs = {subprocess.check_output([sys.executable, "-c", program], env={"PYTHONHASHSEED": seed}) for seed in "12"}
    assert len(outputs) == 1
    assert outputs.pop().count(b'[["a","b","c"],["d","e"],["f","g","h"]]') == 2


@pytest.mark.parametrize("by_name", [True, False])
def test_a_pod_with_older_code_keeps_a_models_new_field(by_name):
    def build(**more):
        app = App("shop")
        order = create_model("Order", lines=list[create_model("Line", total=int, note=(str, ""), **more)])

        @app.workflow
        async def flow(ctx, order: order) -> int:
            await ctx.sleep("1h")
            return sum(line.total - getattr(line, "discount", 0) for line in order.lines)

        return app

    order = {"lines": [{"total": 100, "discount": 30}]}
    with Sandbox(build()) as box:
        run = box.start("flow", args={"order": order}) if by_name else box.start("flow", order)
        box.restart(build(discount=(int, 0)))
        box.advance("2h")
        assert run.result() == 70


def test_json_from_outside_keeps_what_was_sent_and_gains_its_defaults():
    class Line(BaseModel):
        id: UUID = Field(default_factory=uuid4)
        price: Decimal = Field(alias="Price")
        stamp: Annotated[int, BeforeValidator(lambda sent: uuid4().int if sent is None else sent)]

    lines = codec(list[Line])
    stored = lines.normalize(b'[{"Price": 0.12345678901234567890123, "stamp": null, "new": 1.10}]')
    assert stored.startswith(b'[{"Price":0.12345678901234567890123,') and b'"new":1.10' in stored
    assert lines.decode(stored) == lines.decode(stored) == lines.decode(lines.normalize(stored))
    assert lines.decode(stored)[0].model_fields_set == {"price", "stamp"}
    with pytest.raises(InvalidInput, match=r"0\.Price: Field required"):
        lines.normalize(b'[{"stamp": 1}]')


def test_a_signals_generated_default_survives_a_restart(app):
    seen = []

    @app.workflow
    async def flow(ctx) -> None:
        seen.append((await ctx.signal("s", Patch)).id)
        await ctx.sleep("1h")

    with Sandbox(app) as box:
        box.start(flow).signal("s", {"city": "Oslo"})
        box.restart(app)
        box.advance("2h")
    assert len(seen) > 1 and len(set(seen)) == 1


def test_a_value_that_a_validator_generates_is_fixed_too():
    model = create_model("Ticket", day=Annotated[str, AfterValidator(lambda day: day or "today's date")])
    assert json.loads(codec(model).normalize(b'{"day": "", "new": 1}')) == {"day": "today's date", "new": 1}


def test_an_ignored_key_stays_with_its_object_in_a_list_that_is_reordered():
    lines = Annotated[list[create_model("Line", n=int)], AfterValidator(lambda it: sorted(it, key=lambda x: x.n))]
    assert json.loads(codec(lines).normalize(b'[{"n": 2, "off": 30}, {"n": 1}]')) == [{"n": 2, "off": 30}, {"n": 1}]


def test_readers_without_the_annotation_get_ordinary_json():
    class Visit(BaseModel):
        at: datetime
        fee: Decimal | str
        note: str = ""

    visit = Visit(at=datetime(2027, 1, 1, tzinfo=OSLO), fee=Decimal("1.50"))
    plain = {"at": "2027-01-01T00:00:00+01:00", "fee": "1.50", "note": ""}
    stored = codec(Visit).encode(visit)
    assert json.loads(ordinary(stored)) == ANY.decode(stored) == json.loads(codec(Any).encode(visit)) == plain
    assert codec(dict[str, str]).decode(stored) == codec(dict).decode(stored) == plain
    assert json.loads(encode_input(visit)) == json.loads(stored_as_input(stored, codec(Visit))) == plain | {"fee": 1.5}


def test_a_note_that_has_no_use_costs_no_other_value_its_own():
    class Closed(TypedDict):
        __pydantic_config__ = ConfigDict(extra="forbid")
        kind: str

    moment = datetime(2027, 1, 1, tzinfo=OSLO)
    stored = codec(tuple[Decimal | str, datetime, Card, datetime]).encode((Decimal(1), moment, Card(), moment))
    fee, text, card, read = codec(tuple[Decimal, str, Closed, datetime]).decode(stored)
    assert (fee, text, card, read.tzinfo) == (1, "2027-01-01T00:00:00+01:00", {"kind": "card"}, OSLO)


def test_a_zone_that_the_reader_lacks_is_an_error():
    stored = codec(datetime).encode(datetime(2027, 1, 1, tzinfo=OSLO))
    with pytest.raises(InvalidInput, match="Europe/Nowhere"):
        codec(datetime).decode(stored.replace(b"Oslo", b"Nowhere"))


def test_unions_that_hold_themselves_take_no_more_time_than_their_size():
    class Node(BaseModel):
        next: "Node | Decimal | str"

    node = Decimal(1)
    for _ in range(40):
        node = Node(next=node)
    assert through(Node, node) == node
