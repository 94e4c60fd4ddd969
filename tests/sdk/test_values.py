"""Values reach a workflow as they were sent, or are refused. They are never changed on the way."""

import decimal
import functools
import subprocess
import sys
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr, field_validator

import sagastream
from sagastream import RESULT, App, InvalidInput, RunFailed
from sagastream.schemas.payloads import ANY, codec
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
        ANY.encode({"password": SecretStr("s3")})


@pytest.mark.parametrize(
    ("annotation", "value", "complaint"),
    [
        (Scaled, Scaled(cents=1), "cents reads back as another value"),
        (list[Approved | Declined], [Declined("1")], "0 is a Declined but reads back as a Approved"),
        (bytes | str, "abcd", "reads back as another value"),
        (str | bytes, b"hi", "reads back as another value"),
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
