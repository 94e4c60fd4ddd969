"""Today's code reads what earlier releases sent, and still sends what their consumers read."""

import json

import msgspec
import pytest
from golden import scene
from golden.depot import Depot
from golden.samples import read_records
from support.rig import Rig

from sagastream.schemas import wire
from sagastream.schemas.events import decode_event


def lines(path):
    return path.read_bytes().splitlines()


def assert_covers(new, old):
    """Fields may be added, but none may go or change."""
    if isinstance(old, dict):
        assert old.keys() <= new.keys()
        for name, value in old.items():
            assert_covers(new[name], value)
    else:
        assert new == old


def shape(value):
    return {name: shape(it) for name, it in value.items()} if isinstance(value, dict) else type(value)


def test_every_kind_of_message_has_a_sample():
    assert {type(message) for message in scene.MESSAGES} == set(wire.message_types())


def test_the_set_stays_small(golden):
    assert sum(file.stat().st_size for file in golden.rglob("*") if file.is_file()) < 300_000


def test_avro_messages_decode_to_what_was_written(golden):
    decoded = [wire.decode(file.read_bytes()) for file in (golden / "messages").iterdir()]
    by_type = {it["type"]: it for it in json.loads(msgspec.json.encode(decoded))}

    assert_covers(by_type, {it["type"]: it for it in map(json.loads, lines(golden / "messages.jsonl"))})


def test_json_input_decodes_to_what_was_written(golden):
    for line in lines(golden / "input.jsonl"):
        assert_covers(json.loads(msgspec.json.encode(wire.decode(line))), json.loads(line))


def test_events_decode(golden):
    for record in read_records(golden / "events.jsonl"):
        assert_covers(msgspec.to_builtins(decode_event(record.value)), json.loads(record.value))


@pytest.mark.parametrize("file", ["events.jsonl", "rows.jsonl", "dead-letters.jsonl"])
def test_the_same_input_gives_output_with_the_same_keys_fields_and_headers(golden, file):
    def described(records):
        found = {}
        for record in records:
            value = json.loads(record.value) if record.value.startswith(b"{") else {}
            headers = {name: None for name, _ in record.headers or ()}
            name = (record.topic, record.key, value.get("type"), value.get("seq"))
            found[name] = {"status": value.get("status"), "fields": shape(value), "headers": headers}
        return found

    rig, old = Rig(Depot(mended=False).app), read_records(golden / file)
    scene.stage(rig, map(json.loads, lines(golden / "input.jsonl")))

    new = [record for topic in {it.topic for it in old} for record in rig.records(topic)]
    assert old
    assert_covers(described(new), described(old))
