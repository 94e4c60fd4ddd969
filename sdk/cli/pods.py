"""`serve` and `sink`."""

import contextlib
import sys
from collections.abc import Sequence

import click

from sagastream import logs
from sagastream import serve as pod
from sagastream.app import App
from sagastream.cli.options import json_flag, placed
from sagastream.cli.scope import Scope
from sagastream.processors.downstream.warehouses.urls import warehouse_at
from sagastream.roles import ROLES, choose_roles, open_sink
from sagastream.schemas.errors import SagastreamError, UsageError


def _names(context: click.Context, option: click.Parameter, values: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(name for value in values for name in value.replace(",", " ").split()))


@click.command
@click.option(
    "--role",
    "roles",
    multiple=True,
    metavar="ROLE,...",
    envvar="SAGASTREAM_ROLE",
    callback=_names,
    help=f"Any of {', '.join(ROLES)}. Default: SAGASTREAM_ROLE, else all.",
)
@click.option(
    "--queue",
    "queues",
    multiple=True,
    metavar="NAME",
    envvar="SAGASTREAM_QUEUE",
    callback=_names,
    help="A queue for the worker role. Repeatable. Default: SAGASTREAM_QUEUE, else all.",
)
@placed
def serve(roles: list[str], queues: list[str]) -> None:
    """Run a pod until SIGTERM or Ctrl-C, which drain it.

    The sink role runs if SAGASTREAM_WAREHOUSE is set, and the agents role if the app has Faust agents.
    """
    _serve(Scope(), roles, queues)


@click.command
@click.argument("warehouse", required=False)
@click.option("--once", is_flag=True, help="Load what has been committed so far, and exit.")
@json_flag
@placed
def sink(warehouse: str | None, once: bool, as_json: bool) -> None:
    """Load the projection topics into duckdb:///file or postgresql://...

    WAREHOUSE defaults to SAGASTREAM_WAREHOUSE, which keeps a password out of the process list.
    """
    from sagastream.cli import output  # a pod has no use for rich

    scope = Scope(warehouse=warehouse)
    if scope.settings.warehouse is None:
        raise UsageError("name a warehouse, as in `sagastream sink duckdb:///shop.duckdb`, or set SAGASTREAM_WAREHOUSE")
    if not once:
        _serve(scope, ["sink"], [])
        return
    with scope.reader() as client, contextlib.closing(open_sink(client.session)) as opened:
        loaded = opened.catch_up()
    if as_json:
        output.print_json({"rows": loaded})
    else:
        output.say(f"Loaded {output.counted(loaded, 'row change')}.")


def _serve(scope: Scope, asked: list[str], queues: list[str]) -> None:
    roles = choose_roles(scope.app, scope.settings, asked, queues)
    if isinstance(scope.app, App):
        scope.app.check()
    if "sink" in roles:
        warehouse_at(scope.settings.warehouse or "").close()  # a mistyped URL is refused before anything starts
    logs.configure(scope.settings.log_level)
    try:
        pod.serve(scope.app, scope.settings, roles, queues)
    except Exception as error:
        # Through the log, so that whatever collects it sees the last and most important line.
        pod.logger.critical("%s: %s", type(error).__name__, error, exc_info=not isinstance(error, SagastreamError))
        sys.exit(1)
