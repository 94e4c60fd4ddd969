"""`start`, `signal`, `cancel`, `resume`, `resolve` and `list`."""

import uuid
from typing import Any

import click
from msgspec import Raw

from sagastream.cli import options, output
from sagastream.cli.lines import checked_key
from sagastream.cli.options import json_flag, placed, timeout_option
from sagastream.cli.scope import Scope
from sagastream.operations.effects import Deadline, ask, ask_all
from sagastream.operations.runs import RunRef, ending
from sagastream.schemas.errors import SagastreamError
from sagastream.schemas.messages import Signal, Start
from sagastream.schemas.runs import FINAL_STATUSES, STATUSES, HistoryEntry, RunSummary

_LISTED = 50


@click.command
@click.argument("workflow")
@options.json_argument("args", "{}")
@click.option("--id", "run_id", help="The run's id. Repeating a start with the same id and arguments is harmless.")
@options.pairs("--tag", "tags", "A searchable tag.")
@click.option("--tenant")
@click.option("--version", help="Default: the one registered last.")
@options.duration("--delay", "Start after this long, such as 15m.")
@click.option("--wait", is_flag=True, help="Wait for the end and print the result. Exit 1 unless it completes.")
@timeout_option
@json_flag
@placed
def start(run_id: str | None, wait: bool, timeout: float | str | None, as_json: bool, **fields: Any) -> None:
    """Start a run of WORKFLOW and print its id. JSON maps parameter names to values."""
    scope, deadline = Scope(), Deadline(timeout)
    run_id = uuid.uuid4().hex if run_id is None else run_id
    request = Start(run_id=run_id, **fields)
    checked_key(request, scope.catalog, scope.settings)
    with scope.client() as client:
        (answer,) = client.perform(ask_all(client.session, [(run_id, request)]))
        answer.value()
        if not wait:
            return _tell(as_json, {"run_id": run_id}, run_id)
        client.perform(ending(client.session, RunRef(run_id, answer.ending), deadline))
        info = client.run(run_id).info()
    if as_json:
        output.print_json(info)
    elif info.status == "completed":
        output.say(output.facts({"run": run_id, "status": output.status(info.status), "result": info.result}))
    if info.status != "completed":
        how = f"{info.status}: {info.error}" if info.status in FINAL_STATUSES else f"is still {info.status}"
        raise SagastreamError(f"run {run_id} {how}. See `{output.command('show', run_id)}`")


@click.command
@click.argument("run")
@click.argument("name")
@options.json_argument("payload", "null")
@click.option("--id", help="Signals with the same id are delivered once.")
@json_flag
@placed
def signal(run: str, name: str, payload: Raw, id: str | None, as_json: bool) -> None:
    """Send RUN the signal NAME, with JSON as its payload."""
    scope, request = Scope(), Signal(run, name, payload, id)
    checked_key(request, scope.catalog, scope.settings)
    with scope.client() as client:
        client.perform(ask(client.session, run, request))
    _tell(as_json, {"run_id": run, "name": name}, f"Run {run} has the signal {name}.")


@click.command
@click.argument("run")
@click.option("--compensate", is_flag=True, help="Undo its steps first.")
@click.option("--reason", help="Kept as the run's error.")
@json_flag
@placed
def cancel(run: str, compensate: bool, reason: str | None, as_json: bool) -> None:
    """Stop RUN. Without --compensate nothing is undone, and the steps that stay applied are listed."""
    with Scope().client() as client:
        handle = client.run(run)
        took_effect = handle.compensate(reason) if compensate else handle.cancel(reason)
        info = handle.info()
    plain = took_effect and not compensate
    applied = [entry for entry in info.history if plain and entry.effect in ("applied", "unknown")]
    if as_json:
        output.print_json({"run_id": run, "cancelled": took_effect, "status": info.status, "applied": applied})
    elif not took_effect:
        why = f"had already ended as {info.status}" if info.status in FINAL_STATUSES else "is already rolling back"
        output.say(f"The cancel took no effect: run {run} {why}.")
    elif compensate:
        output.say(f"Run {run} is rolling back, and will end as cancelled. See `{output.command('show', run)}`.")
    elif applied:
        steps = output.table(["#", "step", "effect", "its undo, not run"], map(_left_applied, applied))
        output.say(f"Cancelled run {run}. Nothing was undone, so these steps stay applied:", "", steps)
    else:
        output.say(f"Cancelled run {run}. It leaves no step applied.")


def _left_applied(entry: HistoryEntry) -> tuple[object, ...]:
    effect = "applied" if entry.effect == "applied" else "unknown (it was in flight)"
    return entry.number, entry.name, output.status(effect), entry.undo


@click.command
@click.argument("run")
@json_flag
@placed
def resume(run: str, as_json: bool) -> None:
    """Retry the unresolved undos of RUN and its children, or a blocked RUN."""
    with Scope().client() as client:
        resumed = client.run(run).resume()
    retrying = f"Retrying run {run}. See `{output.command('show', run)}`."
    idle = f"There was nothing to retry: run {run} isn't blocked and has no unresolved step."
    _tell(as_json, {"run_id": run, "resumed": resumed}, retrying if resumed else idle)


@click.command
@click.argument("run")
@click.argument("step")
@click.option("--note", default="", help="What was done, kept in the run's history.")
@click.option("--applied", is_flag=True, help="The step stays applied. Otherwise it is recorded as undone.")
@json_flag
@placed
def resolve(run: str, step: str, note: str, applied: bool, as_json: bool) -> None:
    """Clear an unresolved STEP of RUN, by name or number, once a person has dealt with it. Its undo isn't run."""
    with Scope().client() as client:
        client.run(run).resolve(step, note, applied=applied)
        left = client.run(run).info().unresolved
    rest = f"Still unresolved: {', '.join(dict.fromkeys(left))}." if left else "Nothing is unresolved now."
    _tell(
        as_json,
        {"run_id": run, "unresolved": left},
        f"Resolved step {step} of run {run} as {'still applied' if applied else 'undone'}. {rest}",
    )


@click.command("list")
@click.option("--status", type=click.Choice(STATUSES), metavar="STATUS", help=f"One of {', '.join(STATUSES)}.")
@click.option("--workflow", metavar="NAME")
@options.pairs("--tag", "tags", "Only runs with this tag.")
@click.option("--tenant")
@click.option("--awaiting", is_flag=False, flag_value="", metavar="[SIGNAL]", help="Only runs that await it, or any.")
@click.option("--unresolved", is_flag=True, default=None, help="Only runs with steps that are still to be undone.")
@options.limit_option(_LISTED)
@json_flag
@placed
def list_runs(awaiting: str | None, limit: int | None, as_json: bool, **filters: Any) -> None:
    """List the runs that match every filter, newest first."""
    limit = output.fetch_limit(limit, _LISTED, as_json)
    with Scope().reader() as client:
        runs = client.runs(awaiting=True if awaiting == "" else awaiting, limit=limit, **filters)
    if as_json:
        output.print_json(runs)
    else:
        columns = ["run", "workflow", "status", "started", "awaiting", "unresolved", "error"]
        output.listing(columns, [_row(run) for run in runs], limit, "runs")


def _row(run: RunSummary) -> tuple[object, ...]:
    unresolved, error = output.text(", ".join(run.unresolved), "bold red"), output.text(run.error, most=80)
    started = output.text(run.started_at, "dim")
    return run.id, run.workflow, output.status(run.status), started, ", ".join(run.awaiting), unresolved, error


def _tell(as_json: bool, data: object, sentence: str) -> None:
    if as_json:
        output.print_json(data)
    else:
        output.say(sentence)
