"""Compiles an expression's tree to a closure over a `Frame`."""

import operator
from collections.abc import Collection, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from sagastream.processors.entities import values
from sagastream.processors.entities.dates import BadPattern, read_pattern
from sagastream.processors.entities.functions import FUNCTIONS, items_of
from sagastream.processors.entities.language.fields import ITEM, Origin
from sagastream.processors.entities.language.nodes import Node
from sagastream.processors.entities.language.program import Scope
from sagastream.processors.entities.language.reading import FUNCTION_NAMES, instead_of, read_expression
from sagastream.processors.entities.language.roots import (
    compile_path,
    constant,
    known_type,
    note_read,
    origin_of,
    reads_scalar,
)
from sagastream.processors.entities.language.syntax import (
    Call,
    Expression,
    Literal,
    Object,
    Operation,
    Path,
    Placed,
    paths,
)
from sagastream.processors.entities.rules import Frame, Getter
from sagastream.processors.entities.values import CONTAINERS

_SCANNED_A_UNIT = 4  # a scan of a list is cheaper than a loop of rules over it
_OF_INTEGERS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt}
_OF_INTEGERS |= {">=": operator.ge, "-": operator.sub}
# For each type whose values are all of one kind: the literals that it can equal, and how to write one.
_EQUALS: dict[str, tuple[Collection[type], str]] = {
    "string": ({str}, "write text, in quotes"),
    "boolean": ({bool}, "write true or false, without quotes"),
    "array": ((), "use `in` to look for an item, or `size(...)` for the length"),
}
_EQUALS |= dict.fromkeys(("int", "integer", "number", "decimal"), (values.NUMBERS, "write a number, without quotes"))


def compile_expression(node: Node, scope: Scope) -> Getter:
    return compile_tree(read_expression(node), scope)


def compile_owned(tree: Expression, scope: Scope) -> Getter:
    """For a value that is kept: it shares no list or object with the entity, the input or the program."""
    get = compile_tree(tree, scope)
    if _shares_nothing(tree, scope):
        return get

    def owned(frame: Frame) -> Any:
        value = get(frame)
        return frame.own(value) if type(value) in CONTAINERS else value

    return owned


def _shares_nothing(tree: Expression, scope: Scope) -> bool:
    """Whether its value is sure to be a scalar, or an object of its own."""
    if isinstance(tree, Placed):
        return _shares_nothing(tree.inner, scope)
    if isinstance(tree, Literal):
        return type(tree.value) not in CONTAINERS
    if isinstance(tree, Operation):
        return tree.symbol not in (",", "[]")
    return isinstance(tree, Object) or (isinstance(tree, Path) and reads_scalar(tree, scope))


def over_items(scope: Scope, items: Origin | None) -> Scope:
    return replace(scope, roots=scope.roots | {"it"}, item=items and items.beneath(ITEM))


def compile_tree(tree: Expression, scope: Scope, node: Node | None = None) -> Getter:
    if isinstance(tree, Placed):
        return compile_tree(tree.inner, scope, tree.node)
    if isinstance(tree, Literal):
        return constant(tree.value)
    if isinstance(tree, Object):
        return compile_object(tree, scope)
    if isinstance(tree, Operation):
        if node is not None:
            _check_operation(tree, node, scope)
        return _operation(tree, [compile_tree(operand, scope, node) for operand in tree.operands])
    assert node is not None
    return compile_path(tree, node, scope) if isinstance(tree, Path) else _call(tree, node, scope)


def compile_object(tree: Object, scope: Scope, uncopied: Collection[str] = ()) -> Getter:
    """Its fields have their own copies of lists and objects, but for the `uncopied`."""
    if all(name in uncopied or _shares_nothing(inner, scope) for name, inner in tree.fields.items()):
        return _display([(name, compile_tree(inner, scope)) for name, inner in tree.fields.items()])
    template = dict.fromkeys(tree.fields)
    computed = []
    for name, inner in tree.fields.items():
        if isinstance(inner, Literal) and type(inner.value) not in CONTAINERS:
            template[name] = inner.value
        else:
            computed.append((name, compile_tree(inner, scope)))

    if len(computed) == 1:  # without the loop, for a saga step that keeps one value of its event
        [(only, read)] = computed
        return lambda frame: {**template, only: frame.own(it) if type(it := read(frame)) in CONTAINERS else it}

    def build(frame: Frame) -> dict[str, Any]:
        made = template.copy()
        for name, get in computed:
            value = get(frame)
            made[name] = frame.own(value) if type(value) in CONTAINERS else value
        return made

    return build


def _display(fields: list[tuple[str, Getter]]) -> Getter:
    """A loop would cost a small object more than its values do."""
    match fields:
        case [(a, first)]:
            return lambda frame: {a: first(frame)}
        case [(a, first), (b, second)]:
            return lambda frame: {a: first(frame), b: second(frame)}
        case [(a, first), (b, second), (c, third)]:
            return lambda frame: {a: first(frame), b: second(frame), c: third(frame)}
    return lambda frame: {name: get(frame) for name, get in fields}


def _check_operation(tree: Operation, node: Node, scope: Scope) -> None:
    match tree:
        case Operation("[]", (_, Operation("-", (Literal(0), Literal(int(back)))))) if back:
            node.error(f"`[-{back}]` is always null", f"for a list `x`, write `x[size(x) - {back}]`")
        case Operation("[]"):
            note_read(tree, node, scope)
        case Operation("==" | "!=", (left, right)):
            _check_equality(left, [right], node, scope)
            _check_equality(right, [left], node, scope)
        case Operation("in", (left, Operation(",", items))):
            _check_equality(left, items, node, scope)


def _check_equality(tree: Expression, others: Sequence[Expression], node: Node, scope: Scope) -> None:
    name, kind = known_type(tree, scope) or ("", "")
    if kind in _EQUALS:
        literals, suggestion = _EQUALS[kind]
        given = [other.value for other in others if isinstance(other, Literal) and other.value is not None]
        if given and not any(type(value) in literals for value in given):
            message = f"`{name}` is of type {kind}, so it never equals {values.show(given[0])}"
            node.error(message, suggestion, next((path.offset for path in paths(tree)), None))


def _index(of: Any, key: Any) -> Any:
    if (found := values.member(of, key)) is None:
        values.refuse_length(of, key)
    return found


def _operation(tree: Operation, operands: list[Getter]) -> Getter:
    symbol = tree.symbol
    if symbol == ",":
        return lambda frame: [item(frame) for item in operands]
    left, right = operands[0], operands[-1]
    last = tree.operands[-1]
    if symbol in ("==", "!=") and isinstance(last, Literal) and isinstance(last.value, str | bool | None):
        return _same_as(left, last.value, wanted=symbol == "==")
    match symbol:
        case "!":
            return lambda frame: not left(frame)
        case "&&":
            return lambda frame: bool(left(frame) and right(frame))
        case "||":
            return lambda frame: bool(left(frame) or right(frame))
        case "[]":
            return lambda frame: _index(left(frame), right(frame))
        case "in":
            return _applied(values.contains, [right, left])
        case "+":
            return lambda frame: _plus(frame, left(frame), right(frame))
    general = values.OPERATIONS[symbol]
    of_integers = _OF_INTEGERS.get(symbol, general)
    if symbol in _OF_INTEGERS and symbol != "-" and isinstance(last, Literal) and type(last.value) is int:
        return _compared_with(left, last.value, of_integers, general)

    def apply(frame: Frame) -> Any:
        first, second = left(frame), right(frame)
        return of_integers(first, second) if type(first) is int is type(second) else general(first, second)

    return apply


def _compared_with(get: Getter, bound: int, exact: values.Operation, general: values.Operation) -> Getter:
    def compare(frame: Frame) -> Any:
        value = get(frame)
        return exact(value, bound) if type(value) is int or type(value) is Decimal else general(value, bound)

    return compare


def _same_as(get: Getter, value: str | bool | None, *, wanted: bool) -> Getter:
    if isinstance(value, str):
        return lambda frame: (get(frame) == value) is wanted
    return lambda frame: (get(frame) is value) is wanted


def _plus(frame: Frame, left: Any, right: Any) -> Any:
    if type(left) is int is type(right):
        return left + right
    return frame.own(left + right) if type(left) is str is type(right) else values.add(left, right)


def _call(tree: Call, node: Node, scope: Scope) -> Getter:
    name, count = tree.name, len(tree.operands)
    if name not in FUNCTION_NAMES:
        node.error(f"unknown or unsupported function `{name}`", instead_of(name), tree.offset)
        return constant(None)
    if name in FUNCTIONS:
        _, fewest, most, usage = FUNCTIONS[name]
    else:
        fewest, most, usage = (2, 2, "map(list, it.field)") if name == "map" else (1, count, f"{name}(a, b, ...)")
    if not fewest <= count <= most:
        node.error(f"`{name}` can't take {count} argument{'s' * (count != 1)}", f"write {usage}", tree.offset)
        return constant(None)
    if name == "map":
        items, each = tree.operands
        if isinstance(each, Literal) and isinstance(each.value, str):  # the name of a field
            each = Path("it", tuple(each.value.removeprefix("it.").split(".")), tree.offset)
        return _map(
            compile_tree(items, scope, node), compile_tree(each, over_items(scope, origin_of(items, scope)), node)
        )
    if name == "format_date" and count == 2 and isinstance(pattern := tree.operands[1], Literal):
        try:
            read_pattern(values.as_text(pattern.value))
        except BadPattern as error:
            node.error(error.message, error.suggestion, tree.offset)
    arguments = [compile_tree(operand, scope, node) for operand in tree.operands]
    if name == "size":
        size, of = FUNCTIONS[name].apply, arguments[0]
        return lambda frame: size(of(frame))
    if name in FUNCTIONS:
        return _applied(FUNCTIONS[name].apply, arguments)
    return _first(arguments, (None,) if name == "isnull" else (None, ""))


def _applied(function: Any, arguments: list[Getter]) -> Getter:
    def call(frame: Frame) -> Any:
        given = [argument(frame) for argument in arguments]
        for value in given:
            if type(value) is list:
                frame.spend(len(value) // _SCANNED_A_UNIT)
            elif type(value) is str and len(value) > 1_000:
                frame.spend_bytes(len(value))
        result = function(*given)
        if type(result) is str and len(result) > 1_000:
            frame.spend_bytes(len(result))
        return result

    return call


def _first(arguments: list[Getter], passed_over: tuple[str | None, ...]) -> Getter:
    def first(frame: Frame) -> Any:
        for argument in arguments:
            value = argument(frame)
            if value not in passed_over:
                break
        return value

    return first


def _map(items: Getter, each: Getter) -> Getter:
    def mapped(frame: Frame) -> list[Any]:
        return [frame.own(each(frame)) for _ in frame.visit(items_of("map", items(frame)))]

    return mapped
