import subprocess
import sys

import pytest
from support.entities import action, emits, thing

from sagastream.processors.entities.loader import CompileError, load

PARCEL = """\
state:
  parcel:
    entity_key: id
    fields:
      - { name: status, type: string, default: new }
      - { name: meta, type: object }
sagas:
  delivery:
    state: parcel
    state_path: _tmp/delivery
    steps:
      - { name: idle, set: { step: 0 } }
      - { name: moving, on: PICKED_UP, from: [idle], set: { step: 1 }, timeout: { after: 2h, emit: LOST } }
actions:
  PICK_UP:
    state: parcel
    input: { id: { type: string, required: true } }
    preflight:
      rules:
        - name: once
          when: { expr: "entity._tmp.delivery.step != 0" }
          then: [{ op: reject, code: AGAIN }]
    core:
      rules:
        - name: mark
          then:
            - { op: set, path: /status, value: moving }
            - { op: emit, event_type: PICKED_UP }
projections:
  progress:
    source_events: [PICKED_UP]
    target: { table: progress, primary_key: [id] }
    fields: { id: TEXT, status: TEXT }
    derive: { id: event.entity_id, status: entity.status }
queries:
  all:
    from: progress
    fields: [progress.id]
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def problems(folder, text):
    with pytest.raises(CompileError) as raised:
        load(write(folder, {"app.yaml": text}))
    return raised.value.problems


MISTAKES = [
    # What is replaced, by what, the word that the error points at, and a word of its suggestion.
    ("default: new", "defualt: new", "defualt", "default"),
    ("type: string, default", "type: strng, default", "strng", "string"),
    ("default: new", "default: 5", "5", "quotes"),
    ("name: meta", "name:  status", "status, type: object", "rename"),
    ("op: set", "op: lookup", "lookup", "merge"),
    ("state: parcel\n    input", "state: parcle\n    input", "parcle", "parcel"),
    ("value: moving", "value: entiy.status", "entiy", "entity"),
    ("value: moving", "value: Entity.status", "Entity", "entity"),
    ("value: moving", "value: 'conct(intent.id)'", "conct", "concat"),
    ("value: moving", "value: 'size(1, 2)'", "size", "size(list)"),
    ("value: moving", "value: entity.statsu", "entity.statsu", "status"),
    ("value: moving", "value: entity.status.x", "entity.status.x", "status"),
    ("value: moving", "value: entity._tmp.other", "entity._tmp.other", "_tmp"),
    ("value: moving", "value: it.x", "it.x", "entity"),
    ("path: /status", "path: entity.meta.x", "entity.meta.x", "/meta/x"),
    ("step != 0", "step = 0", "= 0", "=="),
    ("step != 0", "step != idle", 'idle"', "'idle'"),
    ('"entity._tmp.delivery.step != 0"', "!entity.status x", "!entity", "quotes"),
    ("name: mark", "name:  once", " once\n          then", "rename"),
    ("op: reject, code: AGAIN", "op: emit, event_type: X", "emit, event_type: X", "core"),
    ("on: PICKED_UP, from: [idle], ", "", "moving, set", "`on`"),
    ("from: [idle]", "from: [idel]", "idel", "idle"),
    ("after: 2h", "after: 2 hours", "2 hours", "2h"),
    ("set: { step: 0 }", "set: { step: event.ts }", "event.ts", "literal"),
    ("state_path: _tmp/delivery", "state_path: status", "status\n    steps", "object"),
    ("op: emit, event_type: PICKED_UP", "op: submit, intent_type: PICKUP", "PICKUP", "PICK_UP"),
    ("op: emit, event_type: PICKED_UP", "op: submit, intent_type: PICK_UP, target_stream: box", "box", "parcel_stream"),
    ("status: entity.status", "statsu: entity.status", "statsu", "status"),
    ("status: TEXT", "status: VARCHAR", "VARCHAR", "TEXT"),
    ("table: progress", "table: runs", "runs", "another"),
    ("primary_key: [id]", "primary_key: [idd]", "idd", "id"),
    ("[progress.id]", "[progress.nope]", "progress.nope", "status"),
    ("fields: [progress.id]", "where: { id: { eq: input.who } }", "input.who", "none"),
    ("fields: [progress.id]", "joins: {}", "joins", "where"),
    ("queries:", "commit_envelopes: {}\nqueries:", "commit_envelopes", "sagas"),
    ("code: AGAIN", "code: AGAIN, code: TWICE", "code: TWICE", "remove"),
]


@pytest.mark.parametrize(("old", "new", "culprit", "hint"), MISTAKES, ids=[each[1] for each in MISTAKES])
def test_a_mistake_is_reported_at_its_place_with_a_suggestion(tmp_path, old, new, culprit, hint):
    text = PARCEL.replace(old, new, 1)
    before = text[: text.index(culprit) + culprit.startswith(" ")].split("\n")

    place = (str(tmp_path / "app.yaml"), len(before), len(before[-1]) + 1)

    there = [each.suggestion for each in problems(tmp_path, text) if (each.file, each.line, each.column) == place]

    assert hint in " ".join(there)


def test_every_error_is_reported_at_once(tmp_path):
    text = PARCEL.replace("default:", "defualt:").replace("op: set", "op: sett").replace("entity.status", "entity.x")

    assert [each.line for each in problems(tmp_path, text)] == [5, 27, 34]


def test_sagas_whose_paths_overlap_are_refused(tmp_path):
    other = "sagas:\n  other: { state: parcel, state_path: _tmp/delivery/inner, steps: [] }\n"

    [problem] = problems(tmp_path, PARCEL.replace("sagas:\n", other))

    assert "overlap" in problem.message


def test_unemitted_events_and_unwritten_paths_are_warnings(tmp_path):
    assert not load(write(tmp_path, {"app.yaml": PARCEL})).warnings
    text = PARCEL.replace("[PICKED_UP]", "[PICKED]").replace("delivery.step", "delivery.stp")

    model = load(write(tmp_path, {"app.yaml": text.replace("value: moving", "value: entity.meta.x")}))

    assert [each.message.split("`")[1] for each in model.warnings] == [
        "entity._tmp.delivery.stp",
        "entity.meta.x",
        "PICKED",
    ]


def test_saga_steps_are_listed_as_core_rules(tmp_path):
    rules = {rule["name"]: rule for rule in load(write(tmp_path, {"app.yaml": PARCEL})).describe_rules()}

    assert rules.keys() == {"once", "mark", "saga_delivery_moving"}
    assert rules["saga_delivery_moving"] == {
        "name": "saga_delivery_moving",
        "stream": "parcel_stream",
        "phase": "core",
        "action": None,
        "when": {"event_type": "PICKED_UP"},
        "then": [{"op": "merge", "path": "/_tmp/delivery", "value": {"step": 1}}],
    }


def test_a_manifest_under_the_folder_lists_what_is_loaded(tmp_path):
    manifest = """
        dsl_version: 1
        app: "{{Café app}}"
        includes: { a: ["./**/*.state.causet"], b: [do/**/*.causet, do/a.causet] }
    """
    files = {"app.causet": manifest, "x.state.causet": thing(), "do/a.causet": action("A", ""), "stray.yaml": "nope: 1"}
    files["do/deep/b.causet"] = action("B", "")

    model = load(write(tmp_path, {f"causet/{name}": text for name, text in files.items()}))

    assert (model.app, list(model.actions)) == ("Cafe-app", ["A", "B"])


def test_a_folder_without_a_manifest_merges_every_file(tmp_path):
    files = {"s.yml": thing(), "a/a.causet": action("A", ""), "b.yaml": action("B", ""), "empty.yaml": "# soon\n"}
    write(tmp_path, files | {"notes.txt": "{", ".venv/x.yaml": "{"})
    assert set(load(tmp_path).actions) == {"A", "B"}

    with pytest.raises(CompileError, match=r"c.yaml:1:12: duplicate action `B`.*b.yaml:1"):
        load(write(tmp_path, {"c.yaml": action("B", "")}))


@pytest.mark.parametrize("name", ["missing.yaml", "."])
def test_a_path_with_nothing_to_load_is_an_error(tmp_path, name):
    with pytest.raises(CompileError, match=r"can't be read|declares nothing"):
        load(tmp_path / name)


def test_words_and_dates_stay_text(bench):
    values = "{ country: NO, on: off, day: 2024-01-31, time: 12:30, n: 1_000, hex: 0x1F, e: 1e3, t: True, s: !!str 5 }"
    box = bench.open(thing(), action("DO", f"{{ op: merge, path: /, value: {values} }}"))
    box.intent("DO")

    words = {"country": "NO", "on": "off", "day": "2024-01-31", "time": "12:30", "n": "1_000", "s": "5"}
    assert box.entity("thing", "k") == words | {"hex": 31, "e": 1000.0, "t": True}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    text = PARCEL.replace("moving }", "déplacé }")
    clean = load(write(tmp_path / "a", {"app.yaml": text}))

    saved = load(write(tmp_path / "b", {"app.yaml": f"\n{text}\n\n".replace("\n", "\r\n").encode(encoding)}))

    assert (saved.describe_rules(), saved.tables) == (clean.describe_rules(), clean.tables)


def test_anchors_and_merge_keys_share_declarations(bench):
    fields = "&count { name: a, type: int, default: 1 }, { <<: *count, name: b }"
    box = bench.open(thing(fields), *emits("E"))
    box.intent("E")

    assert box.entity("thing", "k") == {"a": 1, "b": 1}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
TOWER = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (BOMB, 6, "aliases expand"),
        (TOWER, 100, "nesting"),
        ("\nstate: &loop [*loop]", 2, "names no earlier value"),
        ("state: " + "[" * 500, 1, "nesting"),
        ("state:\n\tparcel: {}", 2, "not valid YAML"),
        (b"state: {}\n# caf\xe9\n", 2, "isn't readable text"),
        ("- a list", 1, "expected"),
        ("state:\n  a:\xa0b\n  c: d", 3, "no-break space"),
        ("# nothing yet", 1, "declares nothing"),
        (thing() + "\n" + action("DO", f"{{ op: if, expr: '{'!' * 5000}1' }}"), 2, "levels deep"),
    ],
    ids=range(10),
)
def test_a_hostile_or_broken_file_fails_with_its_line(tmp_path, text, line, cause):
    [problem] = problems(tmp_path, text)

    assert problem.line == line
    assert cause in str(problem)


def test_any_value_in_any_place_gives_a_model_or_a_compile_error(tmp_path):
    lines = PARCEL.splitlines()
    for number, line in enumerate(lines):
        for junk in ("", "[[1]]", "{ a: b }"):
            changed = [
                *lines[:number],
                f"{line.rpartition(':')[0]}: {junk}{'}' * line.endswith('}')}",
                *lines[number + 1 :],
            ]
            try:
                assert load(write(tmp_path, {"app.yaml": "\n".join(changed)})).states
            except CompileError as error:
                assert all(each.line and each.message and each.suggestion for each in error.problems)


def test_the_machines_load_no_parser():
    code = "import sys, sagastream.processors.entities.machine; assert not {'lark', 'ruamel'} & set(sys.modules)"

    subprocess.run([sys.executable, "-c", code], check=True)
