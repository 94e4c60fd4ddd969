"""Reads a YAML value as an expression, and tells expressions from plain text where it may be either."""

import re
from collections.abc import Iterable

from sagastream.processors.entities.functions import FUNCTIONS
from sagastream.processors.entities.language.nodes import Node
from sagastream.processors.entities.language.program import ROOTS, Scope
from sagastream.processors.entities.language.slips import misspelt, one_slip
from sagastream.processors.entities.language.syntax import (
    BadSyntax,
    Expression,
    Literal,
    Object,
    Operation,
    Path,
    Placed,
    parse,
    paths,
)
from sagastream.processors.entities.values import NUMBERS
from sagastream.processors.spelling import advice

FUNCTION_NAMES = (*FUNCTIONS, "map", "isnull", "coalesce")
AS_TEXT = "if it is meant as text, write `{ literal: ... }`"

_ROOTED = re.compile(r"(?<![\w.@])(\w+)(?:\.[^\W\d]|\[)")
_CALLED = re.compile(r"(?<![\w.])(\w+)\(")
_URL = re.compile(r"\w+://")  # no expression starts so, though one may end in `/state.html`
# As `Date.now()` and `${now()}`, which don't parse. Words around it make it a sentence.
_BARE_CALL = re.compile(r"(?:^\W*|\$\{\s*|\{\{\s*)(?:new )?(?:[^\W\d]\w*\.)*([^\W\d]\w*)\(\)(?! [^\W\d])")
# What other languages call their functions. With arguments, any other name is text, as in `rgb(0, 0, 0)`.
_FOREIGN = re.compile(
    r"[a-z]+(_[a-z]|[A-Z])\w*|(?i:abs|ceil|ceiling|round|trunc|pow|sqrt|avg|rand|random|randint|uuid\d?|md5|sha\d+"
    r"|upper|lower|trim|substr|substring|replace|split|format|len|length|str|string|int|float|number|env|lookup"
    r"|now|today|date|time|datetime|timestamp|duration|interval|days|hours|minutes|seconds)"
)
_CLOCKS = re.compile("now|today|date|time|millis", re.IGNORECASE)


def read_expression(node: Node) -> Expression:
    """For a key whose value is always an expression."""
    text = node.text("an expression")
    return _parsed(node, text, "") if text else Literal(None)


def read_value(node: Node, scope: Scope) -> Expression:
    """For a key whose value may be text, an expression, or a list or mapping of those."""
    if isinstance(node.value, dict):
        if list(node.value) == ["literal"]:
            return Literal(node.value["literal"].plain())
        return read_object(node, scope, "a value")
    if isinstance(node.value, list):
        items = tuple(read_value(item, scope) for item in node.value)
        constants = [item.value for item in items if isinstance(item, Literal)]
        return Literal(constants) if len(constants) == len(items) else Operation(",", items)
    if not isinstance(node.value, str):
        return Literal(node.value)
    if is_expression(node.value, scope):
        return _parsed(node, node.value, f" ({AS_TEXT})")
    usable = [name for name, root in ROOTS.items() if root in scope.roots]
    _refuse_near_misses(node, node.value, [*usable, *scope.found])
    if (name := unknown_call(node.value)) is not None:
        node.error(f"unknown or unsupported function `{name}`", f"{instead_of(name)} ({AS_TEXT})")
    return Literal(node.value)


def unknown_call(text: str) -> str | None:
    """The function, if the text could be nothing but a call of one. `now()` is, and `item(s)` isn't."""
    if bare := _BARE_CALL.search(text):
        return bare[1]
    called = _CALLED.search(text)
    if not called or not (_FOREIGN.fullmatch(called[1]) or misspelt(called[1], FUNCTION_NAMES)):
        return None
    try:
        tree = parse(text)
    except BadSyntax:
        return None
    return None if any(paths(tree)) else called[1]


def instead_of(function: str) -> str:
    if _CLOCKS.search(function) and not function.lower().startswith("format"):
        return "write `event.ts` for the time, or `format_date(event.ts)` for the date"
    return "write `event.id` for a unique id" if "uid" in function.lower() else advice(function, FUNCTION_NAMES)


def read_amount(node: Node, scope: Scope) -> Expression:
    amount = read_value(node, scope)
    if isinstance(amount, Literal) and amount.value is not None and type(amount.value) not in NUMBERS:
        node.error("expected a number or an expression", "write one such as `1` or `event.amount`")
    return amount


def read_object(node: Node, scope: Scope, what: str) -> Object:
    return Object({name: read_value(value, scope) for name, _, value in node.entries(what)})


def is_expression(text: str, scope: Scope) -> bool:
    return not _URL.match(text) and (
        any(root in ROOTS or root in scope.found for root in _ROOTED.findall(text))
        or any(name in FUNCTION_NAMES for name in _CALLED.findall(text))
        # The items of a list of scalars have no path to follow the root.
        or (ROOTS.get(text) == "it" and "it" in scope.roots)
    )


def _parsed(node: Node, text: str, or_else: str) -> Expression:
    try:
        return Placed(node, parse(text))
    except BadSyntax as error:
        node.error(error.message, error.suggestion + or_else, error.offset)
        return Literal(None)


def _refuse_near_misses(node: Node, text: str, roots: Iterable[str]) -> None:
    """`entiy.status` would otherwise be stored as text."""
    meant = {word: root for word in _ROOTED.findall(text) for root in roots if len(root) > 3 and one_slip(word, root)}
    if not meant:
        return
    try:
        misses: list[Path] = [path for path in paths(parse(text)) if path.root in meant]
    except BadSyntax:
        return
    for path in misses:
        node.error(f"unknown root `{path.root}`", f"did you mean `{meant[path.root]}`? ({AS_TEXT})", path.offset)
