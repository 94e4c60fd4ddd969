"""Small entity apps for tests, written in place."""

import json
import textwrap

import pytest
from support.hosts import SandboxHost

from sagastream import App, Rejected
from sagastream.topics import names


class Bench(SandboxHost):
    def __init__(self, folder):
        super().__init__()
        self._file = folder / "app.yaml"

    def app(self, *texts):
        """Each text is a YAML document."""
        self._file.write_text("\n---\n".join(map(textwrap.dedent, texts)), encoding="utf-8")
        return App("test", entities=self._file)

    def open(self, *texts):
        return self.connect(self.app(*texts))

    def causes(self):
        return [dict(letter.headers)["cause"].decode() for letter in self.records(names.DEAD_LETTERS)]

    def published(self, table):
        """The key and value of each record of a table's topic."""
        records = self.records(names.projection(table))
        return [(json.loads(record.key), record.value and json.loads(record.value)) for record in records]


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    yield bench
    bench.close()


def thing(fields=""):
    return f"state: {{ thing: {{ entity_key: key, fields: [{fields}] }} }}"


def action(name, ops, input="", state="thing"):
    """An action with one rule, `work`, on the entity that its input `key` names. That is `k` by default."""
    return (
        f"actions: {{ {name}: {{ state: {state}, input: {{ key: {{ type: string, default: k }}, {input} }},"
        f" core: {{ rules: [{{ name: work, then: [{ops}] }}] }} }} }}"
    )


def emits(*events):
    """For each event, an action of the same name that emits it with its input `p` as the payload."""
    op = "{{ op: emit, event_type: {}, payload: intent.p }}"
    return [action(event, op.format(event), "p: object") for event in events]


def rejection(client, *args, **kwargs):
    with pytest.raises(Rejected) as raised:
        client.intent(*args, **kwargs)
    return raised.value
