"""The syntax tree of an expression, and its parser."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from sagastream.processors.entities.language.nodes import Node
from sagastream.processors.entities.values import RuleError, read_number

DEEPEST = 150

_WORDS = {"true": True, "false": False, "null": None}
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}
_INSTEAD = {"=": "==", "and": "&&", "or": "||", "&": "&&", "|": "||", "not": "!(...)"}


@dataclass(frozen=True)
class Literal:
    value: Any


@dataclass(frozen=True)
class Path:
    root: str
    keys: tuple[str, ...]
    offset: int


@dataclass(frozen=True)
class Call:
    name: str
    operands: tuple["Expression", ...]
    offset: int


@dataclass(frozen=True)
class Operation:
    symbol: str  # an operator, `[]` for indexing, or `,` for a list
    operands: tuple["Expression", ...]


@dataclass(frozen=True)
class Object:
    """A YAML mapping whose values may be expressions."""

    fields: dict[str, "Expression"]


@dataclass(frozen=True)
class Placed:
    """An expression, with the YAML scalar that its offsets count from."""

    node: Node
    inner: "Expression"


Expression = Literal | Path | Call | Operation | Object | Placed


class BadSyntax(Exception):
    def __init__(self, message: str, suggestion: str, offset: int = 0) -> None:
        self.message = message
        self.suggestion = suggestion
        self.offset = offset


@v_args(inline=True)
class _Tree(Transformer[Token, Expression]):
    def number(self, token: Token) -> Expression:
        return Literal(read_number(str(token)))

    def text(self, token: Token) -> Expression:
        return Literal(re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), token[1:-1]))

    def name(self, token: Token) -> Expression:
        return Literal(_WORDS[token]) if token in _WORDS else Path(str(token), (), token.start_pos or 0)

    def attribute(self, of: Expression, token: Token) -> Expression:
        return self.index(of, Literal(str(token)))

    def index(self, of: Expression, key: Expression) -> Expression:
        if isinstance(of, Path) and isinstance(key, Literal) and isinstance(key.value, str) and len(of.keys) < DEEPEST:
            return Path(of.root, (*of.keys, key.value), of.offset)
        return Operation("[]", (of, key))

    def call(self, token: Token, *arguments: Expression) -> Expression:
        return Call(str(token), arguments, token.start_pos or 0)

    def list(self, *items: Expression) -> Expression:
        return Operation(",", items)

    def unary(self, symbol: Token, operand: Expression) -> Expression:
        return Operation("!", (operand,)) if symbol == "!" else Operation("-", (Literal(0), operand))

    def binary(self, left: Expression, symbol: Token, right: Expression) -> Expression:
        return Operation(str(symbol), (left, right))


@functools.cache
def _parser() -> Lark:
    grammar = (resources.files(__package__) / "expression.lark").read_text()
    return Lark(grammar, parser="lalr", transformer=_Tree())


def parse(text: str) -> Expression:
    try:
        tree: Any = _parser().parse(text)
    except RuleError as error:
        raise BadSyntax(str(error), "write a smaller number") from None
    except UnexpectedInput as error:
        if isinstance(error, UnexpectedToken) and error.token.type == "$END":
            raise BadSyntax("the expression ends too soon", "complete it, or close its brackets", len(text)) from None
        offset = error.pos_in_stream or 0
        word = re.findall(r"\w+|.", text[offset : offset + 40], re.DOTALL)[0]
        suggestion = f"write `{_INSTEAD[word]}`" if word in _INSTEAD else "check its operators, brackets and quotes"
        raise BadSyntax(f"unexpected `{word}` in the expression", suggestion, offset) from None
    level: list[Expression] = [tree]
    for _ in range(DEEPEST):
        if not (level := [child for each in level for child in children(each)]):
            return tree  # type: ignore[no-any-return]
    raise BadSyntax(f"the expression is over {DEEPEST} levels deep", "split it over several rules")


def children(tree: Expression) -> tuple[Expression, ...]:
    if isinstance(tree, Call | Operation):
        return tree.operands
    if isinstance(tree, Object):
        return tuple(tree.fields.values())
    return (tree.inner,) if isinstance(tree, Placed) else ()


def paths(tree: Expression) -> Iterator[Path]:
    if isinstance(tree, Path):
        yield tree
    for child in children(tree):
        yield from paths(child)


def needed_paths(tree: Expression) -> Iterator[Path]:
    """The paths that it reads without saying what to do if they are null."""
    if isinstance(tree, Path):
        yield tree
    elif isinstance(tree, Call) and tree.name in ("isnull", "coalesce"):
        if tree.operands and not isinstance(tree.operands[-1], Literal):
            yield from needed_paths(tree.operands[-1])
    elif not (isinstance(tree, Operation) and tree.symbol in ("==", "!=") and Literal(None) in tree.operands):
        for child in children(tree):
            yield from needed_paths(child)
