"""`check`."""

import io
from typing import Any

import click
import msgspec
from ruamel.yaml import YAML

from sagastream.app import App
from sagastream.cli import output
from sagastream.cli.options import json_flag, placed
from sagastream.cli.output import counted, say, text
from sagastream.cli.scope import Scope
from sagastream.processors.entities.problems import CompileError
from sagastream.replay_check import Findings, check_replay
from sagastream.schemas.errors import SagastreamError

_MOST_WARNINGS = 20
_SINGULAR = {"workflows": "workflow", "actions": "action", "states": "state", "tables": "table", "queries": "query"}


@click.command
@click.option("--rules", is_flag=True, help="Print the entities' rules, with those that sagas and listeners become.")
@click.option("--replay", is_flag=True, help="Check every live run and its stored undos against this code.")
@json_flag
@placed
def check(rules: bool, replay: bool, as_json: bool) -> None:
    """Compile the app, and report every error. It changes nothing and runs no action."""
    try:
        scope = Scope()
    except CompileError as error:
        if as_json:
            output.print_json({"errors": error.problems})
        raise
    app, findings = scope.code(), None
    model = app.catalog.entities
    warnings = model.warnings_with(app.catalog.workflows)
    if replay:
        with scope.reader() as client:
            findings = check_replay(app.catalog, scope.settings, client.session.log)
    if as_json:
        report = {"app": app.name, **_contents(app), "errors": [], "warnings": warnings}
        output.print_json(report | {"rules": model.describe_rules() if rules else None, "replay": findings})
    else:
        say(*(text(f"warning: {warning}", "yellow") for warning in warnings), error=True)
        if rules:
            _print_rules(model.describe_rules())
        parts = [
            f"{len(names):,} {_SINGULAR[kind] if len(names) == 1 else kind}"
            for kind, names in _contents(app).items()
            if names
        ]
        say(text("ok", "green") + text(f"  app {app.name}: {', '.join(parts)}"))
        if findings is not None:
            _print_findings(findings, scope.settings.url)
    if findings is not None and findings.mismatches:
        runs = len({each.run_id for each in findings.mismatches})
        raise SagastreamError(
            f"this code doesn't fit {runs:,} of {counted(findings.checked, 'live run')}: keep the old workflow and "
            "its actions registered, and give the changed one a new version="
        )


def _contents(app: App) -> dict[str, list[str]]:
    catalog, model = app.catalog, app.catalog.entities
    return {
        "workflows": list(catalog.workflows),
        "actions": list(catalog.actions),
        "states": list(model.states),
        "tables": [table.name for table in model.tables],
        "queries": list(model.queries),
    }


def _print_rules(rules: list[dict[str, Any]]) -> None:
    writer, written = YAML(typ="safe", pure=True), io.StringIO()
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.width = 120
    writer.dump(msgspec.to_builtins(rules), written)
    say(*(written.getvalue().splitlines() if rules else ["The app has no entity rules."]), "")


def _print_findings(findings: Findings, url: str) -> None:
    for it in findings.warnings[:_MOST_WARNINGS]:
        say(text(f"warning: run {it.run_id} ({it.workflow}, {it.step}): {it.reason}", "yellow"), error=True)
    if findings.warnings:
        note = f"{counted(len(findings.warnings), 'run')} will keep the outcomes that were recorded"
        say(
            text(f"warning: {note}. If the calls have changed places, give the workflow a new version=", "yellow"),
            error=True,
        )
    if findings.mismatches:
        rows = [(it.run_id, it.workflow, it.step, text(it.reason, "red")) for it in findings.mismatches]
        say("", output.table(["run", "workflow", "step", "reason"], rows))
    else:
        say(text("ok", "green") + text(f"  it fits the {counted(findings.checked, 'live run')} on {url}"))
