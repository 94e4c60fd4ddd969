"""The manual's tables against the code."""

import re
from pathlib import Path

import click

from sagastream import metrics
from sagastream.cli import main
from sagastream.schemas.settings import PREFIX, Settings

DOCS = Path(__file__).parents[3] / "docs"


def rows(page, start):
    return [line for line in (DOCS / page).read_text().splitlines() if line.startswith(f"| `{start}")]


def test_the_settings_table_has_every_setting_as_it_is():
    others = tuple(f"| `{PREFIX}{name}`" for name in ("APP", "ROLE", "QUEUE", "KAFKA_*"))
    expected = []
    for name, field in Settings.model_fields.items():
        default = "none" if field.default is None else f"`{field.default}`"
        expected.append(f"| `{PREFIX}{name.upper()}` | {default} | {field.description} |")
    assert [row for row in rows("settings.md", PREFIX) if not row.startswith(others)] == expected


def test_the_metrics_table_has_every_metric_as_it_is():
    assert rows("operating.md", metrics.PREFIX) == [
        f"| `{metrics.PREFIX}{it.name}{f'{{{it.label}}}' if it.label else ''}` | {it.kind} | {it.help} |"
        for it in metrics.METRICS
    ]


def commands(group, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


def test_the_commands_table_has_every_command_with_its_options():
    for name, command in commands(main):
        (row,) = rows("cli.md", f"{name} ")
        flags = {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")}
        assert set(re.findall(r"--[a-z]+", row.split("`")[1])) == flags - {"--app", "--url", "--json"}, name
        assert "--json" in flags or name == "serve"
