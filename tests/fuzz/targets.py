"""What is fuzzed. Each target takes any bytes, and raises only if it has found a fault."""

import contextlib
import functools
import json
import tempfile
from pathlib import Path

import msgspec
from golden import scene
from golden.depot import Depot
from support.rig import Rig, no_errors_logged

from sagastream.processors.entities.language.expressions import compile_tree
from sagastream.processors.entities.language.nodes import Node, Report
from sagastream.processors.entities.language.program import ROOTS, Program, Scope
from sagastream.processors.entities.language.syntax import BadSyntax, parse
from sagastream.processors.entities.loader import CompileError, load
from sagastream.processors.entities.rules import Frame, run
from sagastream.schemas import wire
from sagastream.schemas.entity_messages import decode_exact, encode_exact
from sagastream.schemas.errors import Refusal
from sagastream.schemas.messages import Start
from sagastream.schemas.settings import Settings
from sagastream.topics import names
from sagastream.topics.memory import MemoryLog

SETTINGS = Settings.load(max_rule_work=20_000)  # the default takes seconds to use up
VALUES = b"""{"n": 7, "big": 1%b, "f": 1e308, "tiny": 5e-324, "d": 10.50E0, "vast": 9E399, "s": "text", "none": null,
  "at": "9999-12-31T23:59:59-23:00", "l": [1, 2.5, "x", null, [1], {"a": 1}], "o": {"a": {"b": [true]}}}""" % (
    b"0" * 399
)


@functools.cache
def _depot():
    return Depot(mended=False)


def expression(data):
    try:
        tree = parse(data.decode(errors="replace"))
    except BadSyntax:
        return
    report = Report()
    scope = Scope(Program(report), _depot().app.catalog.entities.states["parcel"], frozenset(ROOTS.values()) - {"it"})
    evaluate = compile_tree(tree, scope, Node(report, "fuzz.yaml", 1, 1))
    if not report.errors:
        values = decode_exact(VALUES)
        with contextlib.suppress(Refusal):
            rule = ("rule", None, lambda frame: decode_exact(encode_exact(evaluate(frame))))
            run([rule], Frame(SETTINGS, values, values, state=values))


def expression_seeds():
    texts = [
        "entity.n + intent.d * -2 / 3 % 4 >= 1e3 && !(event.s in ['a', \"b\\n\"]) || null == true",
        "min(intent.l[0], max([1, 2]), floor(intent.vast), size(intent.o)) - sum(map([intent.o], it.a.b[0]))",
        "concat(join(intent.l, ','), hash(intent.o), shard(intent.s, 3), isnull(intent.none, coalesce('', 1)))",
        "format_date(intent.at, 'yyyy-MM-dd %c SSS')",
        "format_date(intent.big) + contains(intent.l, event.payload.f) + event.ts",
        "intent.big * intent.big + intent.vast / intent.tiny % intent.f",
        "1e999999999999999999999 + 1e-999999999",
        "(" * 2_000 + "1" + ")" * 2_000,
        "-" * 2_000 + "1",
        "map(intent.l, " * 20 + "it" + ")" * 20,
    ]
    return [text.encode() for text in texts]


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory(prefix="sagastream-fuzz-")


def entities(data):
    file = Path(_folder().name, "app.yaml")
    file.write_bytes(data)
    try:
        model = load(file)
    except CompileError as error:
        assert error.problems and str(error).encode(errors="backslashreplace")
    else:
        msgspec.json.encode([model.tables, model.describe_rules()])


def entities_seeds():
    """Small ones, since reading YAML takes most of the time."""
    state = b"state: {t: {entity_key: k, fields: [{name: n, type: decimal, default: 0}, {name: l/m, type: array}]}}\n"
    action = state + b"actions: {A: {state: t, input: {k: string}, core: {rules: [{name: r, then: [%b]}]}}}\n"
    ops = [
        b"{op: add, path: /n, value: 1e400, cap: {min: 0, max: 9}}",
        b"{op: if, expr: entity.n > 1, then: [{op: reject, code: NO}], else: [{op: remove, path: /l/m, where: it}]}",
        b"{op: find, path: /l/m, where: it, as: x}, {op: set, path: /y, value: {literal: x.y}}",
        b"{op: submit, intent_type: A, payload: {k: intent.k}}, {op: start, workflow: w, on_failed: E}",
        b"{op: emit_each, path: /l/m, event_type: E, payload: {a: it}}, {op: signal, run_id: r, name: s}",
    ]
    table = b"projections: {p: {source_events: [E], target: {table: p, primary_key: [k]}, fields: {k: TEXT, n: INT}, "
    return [
        *(action % op for op in ops),
        state + b"sagas: {s: {state: t, state_path: _tmp/s, steps: [{name: a, on: E, timeout: {after: 2h, emit: F}}]}}",
        state + table + b"derive: {k: event.entity_id}, aggregates: {E: {n: {op: add, by: 1, floor: 0}}}}}\n"
        b"queries: {q: {from: p, where: {n: {in: [1]}}, order_by: {n: desc}, limit: 1}}",
        state
        + b"events: {E: {state: t, payload: {a: int}}}\nlisteners: [{on: E, mutate: [{op: increment, field: n}]}]",
        b"\xef\xbb\xbf%YAML 1.2\r\n---\r\napp: !!str x\r\ndescription: |\r\n  x\r\n<<: &a {b: 0x1F}\r\n? [*a]\r\n",
        b"a0: &a0 [1, 1]\n" + b"".join(b"a%d: &a%d [*a%d, *a%d]\n" % (n + 1, n + 1, n, n) for n in range(30)),
        b"state: " + b"[" * 300,
    ]


@functools.cache
def _staged():
    """Each partition's state, with runs and entities in every state, and the tasks that are in flight."""
    rig = Rig(_depot().app, MemoryLog(2), SETTINGS)
    scene.stage(rig)
    return [dict(store.rows) for store in rig.log.state], rig.actions.taken


def message(data):
    """A message that decodes goes through a pod, which must then do what is due and still start a run."""
    try:
        decoded = wire.decode(data)
    except Refusal:
        return
    states, in_flight = _staged()
    log = MemoryLog(2)
    for store, rows in zip(log.state, states, strict=True):
        store.rows.update(rows)
    with no_errors_logged(), contextlib.closing(Rig(_depot().app, log, SETTINGS)) as rig:
        rig.actions.taken = list(in_flight)
        rig.produce(data, decoded.topic if decoded.topic in names.INPUTS else names.INTENTS)
        if getattr(decoded, "run_id", None):
            rig.produce({"type": "cancel", "run_id": decoded.run_id, "compensate": True})
        assert rig.ask(Start("sleeps", "\x7f probe")) == "\x7f probe"
    _depot().effects.clear()
    for (topic, _), records in log.records.items():
        if topic == names.EVENTS or topic.startswith(names.PROJECTION):
            assert all(json.loads(record.value or b"1") for record in records)


def message_seeds():
    _, in_flight = _staged()
    task = next(task for task in in_flight if task.run_id == "acting")
    addressed = [
        msgspec.structs.replace(it, incarnation=task.incarnation) if hasattr(it, "incarnation") else it
        for it in scene.MESSAGES
    ]
    plain = [msgspec.json.encode(it) for it in (*scene.INPUT, *(it for it in addressed if it.public))]
    cancel = wire.encode(scene.MESSAGES[6])[:10]
    gigabytes = b"\xfe\xff\xff\xff\x7f"
    return [
        *map(wire.encode, addressed),
        *plain,
        cancel + gigabytes,
        cancel + b"\xff" * 100,
        b'{"args":' + b"[" * 5_000,
    ]


TARGETS = {
    "expression": (expression, expression_seeds),
    "entities": (entities, entities_seeds),
    "message": (message, message_seeds),
}
