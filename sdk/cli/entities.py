"""`intent`, `inspect`, `query` and `rows`."""

from collections.abc import Sequence
from typing import Any

import click
from msgspec import Raw

from sagastream.cli import options, output
from sagastream.cli.lines import ANY_ENTITY, checked_key
from sagastream.cli.options import json_flag, placed
from sagastream.cli.scope import Scope
from sagastream.operations.entities import send
from sagastream.schemas.durations import moment
from sagastream.schemas.entity_messages import MAIN
from sagastream.schemas.errors import InvalidInput, Refusal, Rejected, RejectedBefore
from sagastream.schemas.events import Event
from sagastream.schemas.messages import Intent

_ROWS = 100

_stream = click.option("--stream", required=True, metavar="TYPE", help="The entity's type, as under `state:`.")


@click.command
@click.argument("action")
@options.json_argument("input", "{}")
@click.option("--id", help="Makes it safe to send again: a repeat gets the first answer, and changes nothing.")
@click.option("--fork", default=MAIN, help="Try it on a copy of the entity, under this name.")
@click.option("--tenant")
@json_flag
@placed
def intent(action: str, input: Raw, id: str | None, fork: str, tenant: str | None, as_json: bool) -> None:
    """Apply ACTION with JSON as its input, and print the events. A rejection exits 1."""
    scope, request = Scope(), Intent(action, input, id, fork, tenant)
    try:
        key = checked_key(request, scope.catalog, scope.settings)
    except Rejected:  # a pod rejects it, so that the rejection is published too
        key = None
    with scope.client() as client:
        try:
            receipt = client.perform(send(client.session, key or ANY_ENTITY, request))
        except Rejected as rejection:
            repeat = isinstance(rejection, RejectedBefore)
            if as_json:
                output.print_json({"code": rejection.code, "message": rejection.message, "repeat": repeat})
            if repeat:
                raise Refusal(
                    f"{action} is a repeat of intent {id}, which was rejected as {rejection}. "
                    "To have it judged afresh, give it a new --id"
                ) from None
            raise Refusal(f"{action} was rejected as {rejection}") from None
    if as_json:
        return output.print_json(receipt)
    target = f"{receipt.stream} {receipt.entity_id}{_on_fork(fork)}"
    if receipt.repeat:
        output.say(f"{action} is a repeat of intent {id}, which {target} already has. Nothing changed this time.", "")
    else:
        output.say(f"{action} was applied to {target}.", "")
    _print_events(receipt.events)
    if receipt.omitted:
        output.say(f"And {output.counted(receipt.omitted, 'more event')}: see `sagastream inspect timeline`.")


@click.group
def inspect() -> None:
    """Print an entity's snapshot or its events."""


@inspect.command
@click.argument("id")
@_stream
@click.option("--fork", default=MAIN, show_default=True)
@json_flag
@placed
def entity(id: str, stream: str, fork: str, as_json: bool) -> None:
    """Print the snapshot of the entity ID."""
    with Scope().reader() as client:
        snapshot = client.entity(stream, id, fork)
    if snapshot is None:
        raise InvalidInput(f"no intent has changed {stream} {id!r}{_on_fork(fork)}: check the id and --stream")
    if as_json:
        output.print_json(snapshot)
    else:
        output.say(output.text(f"{stream} {id}{_on_fork(fork)}", "bold"), output.facts(_flat(snapshot)))


def _flat(values: dict[str, Any], prefix: str = "") -> dict[str, object]:
    flat: dict[str, object] = {}
    for name, value in values.items():
        if isinstance(value, dict) and value:
            flat |= _flat(value, f"{prefix}{name}/")
        else:
            flat[prefix + name] = "null" if value is None else '""' if value == "" else value
    return flat


@inspect.command
@click.argument("id")
@_stream
@json_flag
@placed
def timeline(id: str, stream: str, as_json: bool) -> None:
    """Print the events of the entity ID, oldest first."""
    with Scope().reader() as client:
        events = client.timeline(stream, id)
    if as_json:
        output.print_json(events)
    else:
        _print_events(events)


@click.command
@click.argument("name")
@options.pairs("--param", "params", "An input of the query, converted to its declared type.")
@json_flag
@placed
def query(name: str, params: dict[str, str], as_json: bool) -> None:
    """Run the declared query NAME."""
    with Scope().reader() as client:
        _print_rows(client.query(name, **params), None, as_json)


@click.command
@click.argument("table")
@options.limit_option(_ROWS)
@json_flag
@placed
def rows(table: str, limit: int | None, as_json: bool) -> None:
    """Print the rows of a projection's TABLE, in the order of their key. `runs` and `sagas` are built in."""
    limit = output.fetch_limit(limit, _ROWS, as_json)
    with Scope().reader() as client:
        _print_rows(client.rows(table, limit=limit), limit, as_json)


def _print_rows(found: Sequence[dict[str, Any]], fetched: int | None, as_json: bool) -> None:
    if as_json:
        output.print_json(found)
    else:
        cells = [list(map(output.cell, row.values())) for row in found]
        output.listing(list(found[0]) if found else [], cells, fetched, "rows")


def _print_events(events: Sequence[Event]) -> None:
    found = [(it.seq or None, output.text(it.type, "bold"), it.key, moment(it.ts), it.payload) for it in events]
    output.listing(["seq", "event", "entity", "time", "payload"], found, None, "events")


def _on_fork(fork: str) -> str:
    return "" if fork == MAIN else f" on the fork {fork}"
