"""What programs commonly pass in place of the annotated type arrives, and what outsiders send can't pose as a note."""

import enum
import json
import sys
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple
from uuid import UUID, uuid4

import pytest
from msgspec import Raw
from pydantic import BaseModel, Field, model_validator

from sagastream import RESULT, App, InvalidInput, RunConflict
from sagastream.schemas.payloads import ANY, codec
from sagastream.schemas.values.notes import ordinary
from sagastream.testing import Sandbox


class Status(enum.StrEnum):
    PAID = "paid"


class Level(enum.IntEnum):
    LOW = 1


class Point(NamedTuple):
    x: int
    y: int


class User(BaseModel, from_attributes=True):
    name: str


class StoredUser(BaseModel):
    name: str
    password: str


class Team(BaseModel):
    names: list[str]


class Order(BaseModel):
    item: str
    id: UUID = Field(default_factory=uuid4)


class Approved(BaseModel):
    by: str


class Declined(BaseModel):
    by: str


@dataclass
class Box:
    content: Any


@dataclass
class Cart:
    items: int
    total: int = field(init=False)

    def __post_init__(self):
        self.total = self.items * 100


@pytest.mark.parametrize(
    ("annotation", "value", "plain"),
    [
        (str, Status.PAID, "paid"),
        (list[int], [Level.LOW, True, 2], [1, 1, 2]),
        (float | None, Level.LOW, 1),
        (dict[str, int], {Status.PAID: 1}, {"paid": 1}),
        (dict[int, str], {1: Status.PAID}, {"1": "paid"}),
        (dict[str, list[int]], defaultdict(list, a=[1]), {"a": [1]}),
        (dict, Counter("aab"), {"a": 2, "b": 1}),
        (Mapping[str, Decimal], OrderedDict(b=Decimal("1.50")), {"b": "1.50"}),
        (list[str], (Status.PAID, "b"), ["paid", "b"]),
        (list[tuple[int, int]], [Point(1, 2), (3, 4)], [[1, 2], [3, 4]]),
    ],
)
def test_an_everyday_subclass_arrives_as_itself(annotation, value, plain):
    app, seen = App("t"), []

    @app.action
    def make() -> annotation:
        return value

    @app.action
    def undo(made: annotation) -> None:
        seen.append(made)

    @app.workflow
    async def flow(ctx, given: annotation, beside: User):
        await ctx.action(undo, given)
        await ctx.action(make).compensate_with(undo, RESULT)
        raise RuntimeError

    with Sandbox(app) as box:
        box.start(flow, value, {"name": "a"})
    assert repr(seen) == repr([value, value])
    assert json.loads(ordinary(codec(annotation).encode(value))) == plain


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (list[User], ({"name": "a"},), (User(name="a"),)),
        (Team, {"names": ("a",)}, Team(names=["a"])),
        (Path, "a/b", Path("a/b")),
        (Path | str, "a/b", "a/b"),
        (list[int] | tuple[int, ...], (1,), (1,)),
        (User, {"name": Status.PAID}, User(name="paid")),
        (list[User], [SimpleNamespace(name="a", password="hidden")], [User(name="a")]),
        (list[User], [StoredUser(name="a", password="hidden"), {"name": "b"}], [User(name="a"), User(name="b")]),
    ],
)
def test_what_stands_for_the_annotated_type_is_converted(annotation, value, expected):
    data = codec(annotation).encode(value, whole=True)
    assert repr(codec(annotation).decode(data)) == repr(expected)
    assert b"hidden" not in data


@pytest.mark.parametrize("name", ["this:Status", "pathlib:Path", "builtins:print", f"{__name__}:Level", "", "a:b:c"])
def test_a_note_that_names_no_fitting_class_leaves_the_value_plain(name, capsys):
    read = codec(str).decode(json.dumps({"$value": "paid", "$sagastream": {"subclass": {"name": name}}}).encode())
    assert (type(read), read, capsys.readouterr().out) == (str, "paid", "")
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("annotation", "make", "expected"),
    [
        (Iterable[int], lambda: iter([1, 2]), [1, 2]),
        (list[int] | None, lambda: iter([1, 2]), [1, 2]),
        (tuple[Any, set[int]], lambda: (iter([1, 2]), {3}), ([1, 2], {3})),
        (tuple[Any, User], lambda: (map(str, [1]), {"name": "a"}), (["1"], User(name="a"))),
    ],
)
def test_an_iterator_arrives_as_a_list_of_all_its_items(annotation, make, expected):
    assert codec(annotation).decode(codec(annotation).encode(make(), whole=True)) == expected


@pytest.mark.parametrize(
    ("annotation", "make"),
    [
        (Any, lambda: iter([1, object(), 2])),
        (tuple[Box, set[int]], lambda: (Box(iter([1, 2])), {3})),
        (tuple[Box, User], lambda: (Box(iter([1, 2])), {"name": "a"})),
    ],
)
def test_an_iterator_that_a_check_would_use_up_is_refused(annotation, make):
    with pytest.raises(InvalidInput, match="is an iterator"):
        codec(annotation).encode(make(), whole=True)


def test_a_text_that_is_too_long_does_not_become_another_member_of_an_inner_union():
    class Price(NamedTuple):
        amount: Decimal | Annotated[str, Field(max_length=3)]

    with pytest.raises(InvalidInput, match="amount is a str but reads back as a Decimal"):
        codec(Price | int).encode(Price("0007"))


def test_a_signalled_model_keeps_its_class_in_a_union():
    app = App("t")

    @app.workflow
    async def review(ctx, first: Approved | Declined) -> list[str]:
        return [type(each).__name__ for each in (first, await ctx.signal("verdict", Approved | Declined))]

    with Sandbox(app) as box:
        run = box.start(review, Declined(by="a"))
        run.signal("verdict", Declined(by="a"))
        assert run.result() == ["Declined", "Declined"]


@pytest.mark.parametrize("mode", ["before", "wrap"])
def test_a_validator_that_comes_before_its_model_is_given_no_note(mode):
    class Form(BaseModel):
        name: str
        city: str = ""

        @model_validator(mode=mode)
        @classmethod
        def trim(cls, fields, then):
            trimmed = {key: each.strip() for key, each in fields.items()} if type(fields) is dict else fields
            return then(trimmed) if mode == "wrap" else trimmed

    assert codec(Form).decode(ANY.encode(Form(name="a"))).model_dump(exclude_unset=True) == {"name": "a"}


def test_a_start_with_the_same_dict_is_a_repeat_though_its_model_generates_a_default():
    app = App("t")

    @app.workflow
    async def place(ctx, order: Order, coupon: Decimal | str = "") -> tuple[UUID, str]:
        return order.id, type(coupon).__name__

    with Sandbox(app) as box:
        first = box.start(place, {"item": "mug"}, id="1").result()
        assert box.start(place, {"item": "mug"}, id="1").result() == first
        with pytest.raises(RunConflict):
            box.start(place, {"item": "cup"}, id="1")
        assert box.start(place, {"item": "mug"}, "007").result()[1] == "str"


@pytest.mark.parametrize("key", [b"$sagastream", rb"\u0024sagastream", rb"$sagastrea\u006d"])
def test_json_from_outside_cannot_set_what_a_dataclass_computes(key):
    app = App("t")

    @app.workflow
    async def buy(ctx, cart: Cart, remark: str = "") -> list[int]:
        return [cart.total, (await ctx.signal("more", Cart)).total]

    forged = b'{"items": 5, "total": 1, "%b": {"assigned": ["total"]}}' % key
    with Sandbox(app) as box:
        with pytest.raises(InvalidInput, match="reserved"):
            box.start_many(buy, [Raw(b'{"cart": %b}' % forged)])
        [run] = box.start_many(buy, [Raw(b'{"cart": {"items": 5, "total": 1}, "remark": "$sagastream"}')])
        with pytest.raises(InvalidInput, match="reserved"):
            run.signal("more", Raw(forged))
        run.signal("more", {"items": 2})
        assert run.result() == [500, 200]
