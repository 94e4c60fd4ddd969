"""Random annotations, each with a way to make its values. Everything follows from a seed."""

import collections
import dataclasses
import enum
import ipaddress
import itertools
import pathlib
import types
import typing
import uuid
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypeVar
from zoneinfo import ZoneInfo

import pydantic
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainSerializer, PrivateAttr, RootModel
from typing_extensions import TypedDict

T = TypeVar("T")
_serial = itertools.count()


class Kind(NamedTuple):
    annotation: Any
    make: Callable[[], Any]
    text: str
    arrives: bool = True  # no value of it may be refused
    hashable: bool = False


class Colour(enum.StrEnum):
    RED = "red"
    ONE = "1"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Mixed(enum.Enum):
    TEXT = "1"
    NUMBER = 1
    PAIR = (1, 2)
    NOTHING = None


class Rights(enum.Flag):
    READ = 1
    WRITE = 2


class Box(BaseModel, Generic[T]):
    item: T


class Text(str): ...


OSLO = ZoneInfo("Europe/Oslo")
TEXTS = ["", "a", "007", "1.5", "true", "NaN", "abcd", "red", "é\0\n😀", "2027-01-01", "PT1S", str(uuid.UUID(int=1))]
MOMENTS = [
    datetime(2027, 1, 1),
    datetime(2026, 10, 25, 2, 30, fold=1),
    datetime(1, 1, 1, 0, 0, 0, 1),
    datetime(2027, 1, 1, 1, 2, 3, 456789, UTC),
    datetime(2027, 1, 1, tzinfo=timezone(timedelta(hours=-3, minutes=-30))),
    datetime(2027, 3, 27, 9, tzinfo=OSLO),
    datetime(2027, 3, 28, 2, 30, tzinfo=OSLO),  # skipped
    datetime(2026, 10, 25, 2, 30, tzinfo=OSLO),  # repeated
    datetime(2026, 10, 25, 2, 30, tzinfo=OSLO, fold=1),
    datetime(1880, 1, 1, tzinfo=ZoneInfo("America/New_York")),  # its offset has seconds
]
SPANS = [
    timedelta(),
    timedelta(microseconds=-1),
    timedelta(days=400, microseconds=1),
    timedelta(days=10**8, microseconds=7),
]
NUMBERS = [0.0, -0.0, 1.0, 0.1, 1e300, 5e-324]
LEAVES = [
    (int, [0, 1, -7, 2**53 + 1, -(10**40)], True),
    (bool, [True, False], True),
    (type(None), [None], True),
    (str, TEXTS, True),
    (float, NUMBERS, True),
    (float, [*NUMBERS, float("inf"), float("-inf"), float("nan")], True),
    (float, [3, 2**53 + 1], False),
    (bytes, [b"", b"hi", b"abcd", b"\xff\xfe"], True),
    (Decimal, list(map(Decimal, ["0", "1.5", "1.50", "-0", "1E+30", "0.1234567890123456789012345"])), True),
    (Decimal, [Decimal("NaN"), Decimal("Infinity")], False),
    (Fraction, [Fraction(1, 3), Fraction(2)], True),
    (complex, [1 + 2j, 0j, complex(0.1, -1e30)], True),
    (uuid.UUID, [uuid.UUID(int=1), uuid.UUID(int=2**127)], True),
    (date, [date.min, date(2027, 1, 1)], True),
    (datetime, MOMENTS, True),
    (datetime, [datetime(2027, 1, 1, tzinfo=timezone(timedelta(seconds=30)))], False),
    (time, [time(), time(23, 59, 59, 999999), time(1, tzinfo=UTC)], True),
    (time, [time(1, tzinfo=OSLO)], False),
    (timedelta, SPANS, True),
    (timedelta, [timedelta.max, timedelta.min], False),
    (pathlib.Path, [pathlib.Path("a/b"), pathlib.Path("007")], True),
    (ipaddress.IPv4Address, [ipaddress.IPv4Address("192.0.2.1")], True),
    (ZoneInfo, [OSLO], True),
    (Colour, list(Colour), True),
    (Level, list(Level), True),
    (Mixed, list(Mixed), False),
    (Rights, [Rights.READ, Rights.READ | Rights.WRITE, Rights(0)], False),
    (Literal["a", "1.5"], ["a", "1.5"], True),
    (Literal[1, "1", True, b"a", Colour.RED], [1, "1", True, b"a", Colour.RED], False),
    (Annotated[int, Field(ge=0)], [0, 5, -1], False),
    (Annotated[str, Field(max_length=3)], TEXTS, False),
    (Annotated[Decimal, Field(strict=True)], [Decimal("1.5")], True),
    (Annotated[datetime, Field(strict=True)], MOMENTS, True),
    (Annotated[Decimal, PlainSerializer(float)], [Decimal("1.5"), Decimal("0.1234567890123456789012345")], False),
    (Annotated[str, PlainSerializer(str.upper)], TEXTS, False),
    (pydantic.SecretStr, [pydantic.SecretStr("hidden")], False),
    # Subclasses, which a type checker lets through.
    (int, [True, Level.LOW], False),
    (float, [Level.LOW], False),
    (str, [Colour.RED, Text("a")], False),
    (date, [datetime(2027, 1, 1)], False),
]


class Annotations:
    def __init__(self, random):
        self.random = random

    def any(self, depth=3):
        if depth == 0 or self.random.random() < 0.15:
            return self.leaf()
        makers = [self.collection, self.fixed_tuple, self.mapping, self.union, self.union, self.model, self.model]
        makers += [self.dataclass, self.typed_dict, self.named_tuple, self.generic, self.untyped]
        return self.random.choice(makers)(depth - 1)

    def chance(self, share):
        return self.random.random() < share

    def few(self, make, least=0):
        return [make() for _ in range(self.random.randint(least, 3))]

    def leaf(self):
        annotation, values, arrives = self.random.choice(LEAVES)
        if not arrives and self.chance(0.5):
            return self.leaf()
        hashable = not any(each != each for each in values)
        return Kind(annotation, lambda: self.random.choice(values), str(annotation), arrives, hashable)

    def key(self, depth):
        while not (kind := self.any(min(depth, 1))).hashable:
            pass
        return kind

    def untyped(self, depth):
        values = [None, 1, "1.5", 0.5, [1, {"a": None}], {"$unset": {"$value": 1}}]
        return Kind(Any, lambda: self.random.choice(values), "Any")

    def collection(self, depth):
        origin, builds, arrives = self.random.choice(
            [
                (list, [list], True),
                (set, [set], True),
                (frozenset, [frozenset], True),
                (tuple, [tuple], True),
                (collections.deque, [collections.deque], True),
                (Sequence, [list, tuple], True),
                (list, [tuple], False),
                (collections.deque, [lambda items: collections.deque(items, 5)], False),
            ]
        )
        item = self.key(depth) if origin in (set, frozenset) else self.any(depth)
        return Kind(
            tuple[item.annotation, ...] if origin is tuple else origin[item.annotation],
            lambda: self.random.choice(builds)(self.few(item.make)),
            f"{origin.__name__}[{item.text}]",
            arrives and item.arrives,
            origin in (frozenset, tuple) and item.hashable,
        )

    def fixed_tuple(self, depth):
        items = self.few(lambda: self.any(depth), 1)
        return Kind(
            tuple[tuple(each.annotation for each in items)],
            lambda: tuple(each.make() for each in items),
            f"tuple[{', '.join(each.text for each in items)}]",
            all(each.arrives for each in items),
            all(each.hashable for each in items),
        )

    def mapping(self, depth):
        key = self.key(depth) if self.chance(0.6) else Kind(str, lambda: self.random.choice(TEXTS), "str")
        value = self.any(depth)
        ordered = collections.OrderedDict
        origin, build = self.random.choice([(dict, dict)] * 4 + [(Mapping, dict), (ordered, ordered), (dict, ordered)])
        usual = key.annotation in (str, int, uuid.UUID, date, Decimal, Colour, Level) and key.arrives
        return Kind(
            origin[key.annotation, value.annotation],
            lambda: build(self.few(lambda: (key.make(), value.make()))),
            f"{origin.__name__}[{key.text}, {value.text}]",
            usual and value.arrives and (origin, build) != (dict, ordered),
        )

    def union(self, depth):
        members = [self.any(depth), *self.few(lambda: self.any(self.random.randint(0, depth)), 1)]
        if not all(each.arrives for each in members) and any("Any" in each.text for each in members):
            return self.union(depth)  # what its own member refuses may pass for `Any`, and arrive as plain JSON
        annotation = typing.Union[tuple(each.annotation for each in members)]  # noqa: UP007
        if len(typing.get_args(annotation)) > 2 and typing.get_origin(annotation) is typing.Union and self.chance(0.1):
            annotation = Annotated[annotation, Field(union_mode="left_to_right")]
        return Kind(
            annotation,
            lambda: self.random.choice(members).make(),
            f"({' | '.join(each.text for each in members)})",
            all(each.arrives for each in members),
            all(each.hashable for each in members),
        )

    def fields(self, depth):
        return {name: self.any(depth) for name in self.random.sample("abcd", self.random.randint(1, 3))}

    def described(self, title, fields, habits=()):
        inside = [f"{name}: {kind.text}" for name, kind in fields.items()] + list(habits)
        return f"{title}({', '.join(inside)})"

    def model(self, depth):
        fields, habits, body = self.fields(depth), [], {}
        arrives, optional, sent_as = all(each.arrives for each in fields.values()), set(), {}
        for name, kind in fields.items():
            habit = self.random.choice(
                ["", "", "default", "factory", "alias", "exclude", "exclude_if", "unfit default"]
            )
            options = {
                "default": {"default_factory": lambda fixed=kind.make(): fixed},  # noqa: B008
                "factory": {"default_factory": kind.make},
                "alias": {"alias": name.upper()},
                "exclude": {"exclude": True},
                "exclude_if": {"exclude_if": lambda value: True},
                "unfit default": {"default": None},
            }.get(habit, {})
            body[name], sent_as[name] = Field(**options), options.get("alias", name)
            optional |= {name} if "default" in options or "default_factory" in options else set()
            habits += [f"{name} {habit}"] * bool(habit)
        habit = self.random.choice(
            ["", "", "", "forbid", "extra", "computed", "private", "subclass", "init", "strict", "changed", "copied"]
        )
        inside = " ".join(each.text for each in fields.values())
        if (habit == "extra" and "assigned" in inside) or (habit == "changed" and "Any" in inside):
            habit = ""  # pydantic forbids the first, and `Any` would take the second for plain JSON
        extra = {"forbid": "forbid", "extra": "allow"}.get(habit, "ignore")
        body["model_config"] = ConfigDict(extra=extra, strict=habit == "strict")
        if habit == "computed":
            body["size"] = pydantic.computed_field(property(lambda self: 1), return_type=int)
        if habit == "private":
            body["_seen"] = PrivateAttr(0)
        if habit == "init":
            body["__init__"] = lambda self, **given: BaseModel.__init__(self, **given)
        body["__annotations__"] = {name: kind.annotation for name, kind in fields.items()}
        cls = types.new_class(f"Model{next(_serial)}", (BaseModel,), exec_body=lambda it: it.update(body))
        made = type("Child", (cls,), {}) if habit == "subclass" else cls

        def make():
            given = {name: kind.make() for name, kind in fields.items() if name not in optional or self.chance(0.5)}
            model = made.model_construct(**{sent_as[name]: value for name, value in given.items()})
            if habit == "extra":
                model.more = [1, "two"]
            if habit == "private":
                model._seen = self.random.randint(0, 1)
            if habit == "changed":
                setattr(model, next(iter(fields)), self.leaf().make())
            return model.model_copy(update={"unknown": 1}) if habit == "copied" else model

        arrives &= habit not in ("private", "subclass", "init", "changed", "copied")
        arrives &= not (habit == "strict" and "float" in inside)  # which doesn't read "NaN"
        arrives &= not any(f"{name} unfit default" in habits and "Literal" in it.text for name, it in fields.items())
        return Kind(cls, make, self.described("Model", fields, [*habits, habit]), arrives)

    def dataclass(self, depth):
        fields = self.fields(depth)
        habit = self.random.choice(["", "", "frozen", "slots", "assigned", "assigned late", "subclass"])
        late = list(fields)[-1] if habit.startswith("assigned") else None
        outside = dataclasses.field(init=False, **({"default": None} if habit == "assigned" else {}))
        specs = [(name, kind.annotation, *[outside] * (name == late)) for name, kind in fields.items()]
        body = {"__post_init__": lambda it: setattr(it, late, object())} if habit == "assigned late" else {}
        options = {"frozen": habit == "frozen", "slots": habit == "slots", "namespace": body}
        cls = dataclasses.make_dataclass(f"Data{next(_serial)}", specs, **options)
        made = type("Child", (cls,), {}) if habit == "subclass" else cls

        def make():
            value = made(**{name: kind.make() for name, kind in fields.items() if name != late})
            if late:
                setattr(value, late, fields[late].make())
            return value

        arrives = habit != "subclass" and all(each.arrives for each in fields.values())
        hashable = habit == "frozen" and all(each.hashable for each in fields.values())
        return Kind(cls, make, self.described("Data", fields, [habit]), arrives, hashable)

    def typed_dict(self, depth):
        fields = self.fields(depth)
        optional = {name for name in fields if self.chance(0.3)}
        stray = {"stray": 1} if self.chance(0.05) else {}
        hints = {name: NotRequired[it.annotation] if name in optional else it.annotation for name, it in fields.items()}
        return Kind(
            TypedDict(f"Dict{next(_serial)}", hints),
            lambda: (
                {name: it.make() for name, it in fields.items() if name not in optional or self.chance(0.5)} | stray
            ),
            self.described("TypedDict", fields, [*sorted(optional), *stray]),
            not stray and all(each.arrives for each in fields.values()),
        )

    def named_tuple(self, depth):
        fields = self.fields(depth)
        cls = NamedTuple(f"Row{next(_serial)}", [(name, kind.annotation) for name, kind in fields.items()])
        return Kind(
            cls,
            lambda: cls(*(kind.make() for kind in fields.values())),
            self.described("NamedTuple", fields),
            all(each.arrives for each in fields.values()),
            all(each.hashable for each in fields.values()),
        )

    def generic(self, depth):
        item = self.any(depth)
        match self.random.randrange(3):
            case 0:
                cls = Box[item.annotation]
                return Kind(cls, lambda: cls.model_construct(item=item.make()), f"Box[{item.text}]", item.arrives)
            case 1:
                cls = RootModel[item.annotation]
                return Kind(cls, lambda: cls.model_construct(item.make()), f"Root[{item.text}]", item.arrives)
        checked = Annotated[item.annotation, AfterValidator(lambda value: value)]
        return item._replace(annotation=checked, text=f"Checked[{item.text}]")
