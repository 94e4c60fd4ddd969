import json
import math
from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.entities import Bench, action, rejection, thing

from sagastream import Rejected
from sagastream.processors.entities.loader import CompileError

INPUT = {"a": 7, "d": "0.10", "list": [3, 1, 2], "lines": [{"qty": 2}, {"qty": 5}], "map": {"k": {"n": 1}}, "empty": ""}
seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def evaluator(bench, value):
    op = f"{{ op: set, path: /out, value: {json.dumps(value)} }}"
    inputs = "a: any, b: any, d: decimal, e: decimal, list: array, lines: array, map: object, empty: string"
    return bench.open(thing(), action("DO", op, inputs))


def evaluate(bench, value, given=INPUT):
    box = evaluator(bench, value)
    box.intent("DO", given)
    return box.entity("thing", "k")["out"]


def in_own_app(folders, expression, given=INPUT):
    bench = Bench(folders.mktemp("app"))
    try:
        return evaluate(bench, f"isnull({expression})", given)
    finally:
        bench.close()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("1 + 2 * 3 - -1", 8),
        ("(1 + 2) * 3 % 5", 4),
        ("10 - 3 - 2", 5),
        ("7 / 2", 3.5),
        ("6 / 2", 3),
        ("-7 % 3", 2),
        ("3 * 0.1", 0.3),
        ("intent.d * 3 + 0.1", Decimal("0.40")),
        ("intent.d == 0.1 && 1 == 1.0 && [1, 0.5] == [1.0, 0.5]", True),
        ("true == 1 || '1' == 1 || null == false || 1 in [true]", False),
        ("true || 1 / 0 > 1", True),
        ("!intent.b && !intent.empty && !!intent.a", True),
        ("'a' < \"b\" && 'it\\'s' == \"it's\"", True),
        ("'a' + 'b'", "ab"),
        ("2 in intent.list && 'k' in intent.map && 'ell' in 'hello' && !(1 in intent.b)", True),
        ("intent.lines[1].qty + input.map['k'].n + event.a + event.payload.a", 20),
        ("[intent.list[9], intent.map.x.y, intent.a.b, intent.list[0].x, intent.b[0]]", [None] * 5),
        (
            "[min(3, 1.5), max(intent.list), floor(-2.5), size(intent.list), size(null), size('añil')]",
            [1.5, 3, -3, 3, 0, 4],
        ),
        ("sum(map(intent.lines, it.qty * 2)) + sum(map(intent.lines, 'qty'))", 21),
        ("map(intent.lines, sum(map(intent.list, it)) + item.qty)", [8, 11]),
        ("contains(intent.list, 3) && contains('hello', 'ell')", True),
        ("concat('a', null, 1, true, intent.d)", "a1true0.10"),
        ("join(intent.list, '-')", "3-1-2"),
        ("[isnull(null, '', 'x'), coalesce(null, '', 0), coalesce(null, ''), isnull(1, 1 / 0)]", ["", 0, "", 1]),
        ("hash('abc')", "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"),
        ("shard('abc', 32)", 0xEA % 32),
        ("format_date(86400000)", "1970-01-02"),
        ("format_date('2024-01-31T23:30:00.250-02:00', 'dd/MM/yyyy HH:mm:ss.SSS %j')", "01/02/2024 01:30:00.250 032"),
        ("'2024-01-01T10:00:00+02:00' < '2024-01-01T09:00:00Z' && '1970-01-02' - 1 == 86399999", True),
        ("[event.type, event.entity_id, event.seq, entity.key, state.key]", ["DO", "k", 1, "k", "k"]),
    ],
)
def test_an_expression_gives(bench, expression, expected):
    result = evaluate(bench, f"isnull({expression})")

    assert (result, type(result)) == (expected, type(expected))


@pytest.mark.parametrize(
    "text",
    ["moving", "example.com", "1 + 2", "me@state.gov", "Invalid state.", "item", "item(s)", "size (large)", "NO"],
)
def test_text_without_a_root_or_a_known_function_stays_text(bench, text):
    assert evaluate(bench, text) == text


def test_literal_forces_text_at_any_depth(bench):
    assert evaluate(bench, {"x": [{"literal": "intent.a"}, "intent.a"]}) == {"x": ["intent.a", 7]}


def test_text_that_arrives_in_an_intent_is_never_evaluated(bench):
    sent = ["entity.key", {"literal": "concat(1)"}]

    assert evaluate(bench, "intent.a", {"a": sent}) == sent


@pytest.mark.parametrize(
    "expression",
    ["intent.a / 0", "intent.d % 0", "intent.b < 1", "intent.a + 'x'", "intent.a + true", "floor(null)", "1e308 * 10"],
)
def test_an_error_rejects_the_intent_and_names_the_rule(bench, expression):
    box = evaluator(bench, f"isnull({expression})")

    error = rejection(box, "DO", INPUT)

    assert (error.code, error.message.split(":")[0]) == ("RULE_ERROR", "rule work of DO")
    assert box.entity("thing", "k") is None


def _combined(left, symbol, right):
    """Text with only the brackets that precedence needs, its precedence, and its value."""
    rank = 2 if symbol == "*" else 1
    first = left[0] if left[1] >= rank else f"({left[0]})"
    second = right[0] if right[1] > rank else f"({right[0]})"
    value = {"+": left[2] + right[2], "-": left[2] - right[2], "*": left[2] * right[2]}[symbol]
    return f"{first} {symbol} {second}", rank, value


_leaves = st.integers(-999, 999).map(lambda n: (str(n), 3, Fraction(n))) | st.just(("intent.d", 3, Fraction(1, 10)))
_sums = st.recursive(_leaves, lambda inner: st.builds(_combined, inner, st.sampled_from("+-*"), inner), max_leaves=12)


@settings(seeded, max_examples=15)
@given(st.lists(_sums, min_size=10, max_size=10))
def test_arithmetic_agrees_with_fractions(tmp_path_factory, cases):
    results = in_own_app(tmp_path_factory, f"[{', '.join(text for text, _, _ in cases)}]")

    assert list(map(Fraction, results)) == [value for _, _, value in cases]


def test_decimals_are_exact_and_ordered(bench):
    box = evaluator(bench, ["intent.d + intent.e", "intent.d * intent.e", "intent.d < intent.e", "floor(intent.d)"])
    decimals = st.decimals(-(10**25), 10**25, places=12)

    @settings(seeded, max_examples=60)
    @given(decimals, decimals)
    def check(d, e):
        box.intent("DO", {"d": d, "e": e})
        first, second = Fraction(d), Fraction(e)
        expected = [first + second, first * second, first < second, math.floor(first)]
        assert list(map(Fraction, box.entity("thing", "k")["out"])) == expected

    check()


_json = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**80), 2**80)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


def test_any_json_value_is_stored_as_it_came_and_equals_itself(bench):
    box = evaluator(bench, ["intent.a", "intent.a == intent.b", "intent.a in [intent.b]"])

    @settings(seeded, max_examples=60)
    @given(_json)
    def check(value):
        box.intent("DO", {"a": value, "b": value})
        assert json.dumps(box.entity("thing", "k")["out"]) == json.dumps([value, True, True])

    check()


def test_every_operator_and_function_gives_a_value_or_a_rule_error(bench, caplog):
    forms = [
        f"intent.a {symbol} intent.b"
        for symbol in ["==", "!=", "<", "<=", ">", ">=", "+", "-", "*", "/", "%", "&&", "||", "in"]
    ]
    forms += [
        f"{name}(intent.a, intent.b)"
        for name in ["min", "max", "contains", "concat", "join", "hash", "shard", "format_date"]
    ]
    forms += [f"{name}(intent.a)" for name in ("min", "floor", "size", "sum")] + ["intent.a[intent.b]"]
    ops = [f"{{ op: set, path: /out, value: '{form}' }}" for form in forms]
    box = bench.open(thing(), *(action(f"A{n}", op, "a: any, b: any") for n, op in enumerate(ops)))

    @settings(seeded, max_examples=40)
    @given(_json, _json)
    def check(a, b):
        for n in range(len(forms)):
            try:
                box.intent(f"A{n}", {"a": a, "b": b})
            except Rejected as error:
                assert error.message.startswith(f"rule work of A{n}: ")

    check()
    assert not [record for record in caplog.records if record.name == "sagastream.pod"]


_tokens = [
    "intent",
    ".",
    "a",
    "list",
    "[",
    "]",
    "(",
    ")",
    ",",
    "+",
    "-",
    "*",
    "/",
    "%",
    "!",
    "==",
    "<",
    "&&",
    "||",
    "in",
    "1",
    "0.5",
    "1e999",
    "'x'",
    '"',
    "null",
    "map",
    "min",
    "it",
    "\\",
    "é",
]


@settings(seeded, max_examples=100)
@given(st.lists(st.sampled_from(_tokens), max_size=8))
def test_any_text_gives_a_value_or_one_of_our_errors(tmp_path_factory, tokens):
    try:
        in_own_app(tmp_path_factory, "".join(tokens))
    except CompileError as error:
        assert all(problem.line == 3 and problem.suggestion for problem in error.problems)
    except Rejected as error:
        assert error.message.startswith("rule work of DO: ")
