"""`serve` and `sink`."""

import contextlib
import faulthandler
import logging
import re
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
from sagastream.runtime.link import ChildStopped, Command, ParentLink
from sagastream.schemas.errors import SagastreamError, UsageError


def _names(context: click.Context, option: click.Parameter, values: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(name for value in values for name in value.replace(",", " ").split()))


def _count(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    if value is not None and not re.fullmatch(r"auto|0*[1-9][0-9]*", value):
        raise click.BadParameter(f"write a number from 1, or auto, not {value!r:.80}.")
    return value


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
@click.option(
    "--processes",
    metavar="N|auto",
    callback=_count,
    help="How many to run, on Kafka. auto fits the CPU and memory limits. Default: SAGASTREAM_PROCESSES, else 1.",
)
@placed
def serve(roles: list[str], queues: list[str], processes: str | None) -> None:
    """Run a pod until SIGTERM or Ctrl-C, which drain it.

    The sink role runs if SAGASTREAM_WAREHOUSE is set, and the agents role if the app has Faust agents.
    """
    _trace_crashes()
    if parent := ParentLink.find():
        _serve_child(parent, processes, roles, queues)
    else:
        command = Command()
        _serve(Scope(processes=processes), roles, queues, command)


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

    _trace_crashes()
    scope = Scope(warehouse=warehouse)
    if scope.settings.warehouse is None:
        raise UsageError("name a warehouse, as in `sagastream sink duckdb:///shop.duckdb`, or set SAGASTREAM_WAREHOUSE")
    if not once:
        _serve(scope, ["sink"], [], Command())
        return
    with scope.reader() as client, contextlib.closing(open_sink(client.session)) as opened:
        loaded = opened.catch_up()
    if as_json:
        output.print_json({"rows": loaded})
    else:
        output.say(f"Loaded {output.counted(loaded, 'row change')}.")


def _prepare(scope: Scope, asked: list[str], queues: list[str]) -> list[str]:
    """Gives the pod's roles."""
    roles = choose_roles(scope.app, scope.settings, asked, queues)
    if isinstance(scope.app, App):
        scope.app.check()
    if "sink" in roles:
        warehouse_at(scope.settings.warehouse or "").close()  # a mistyped URL is refused before anything starts
    logs.configure(scope.settings.log_level)
    return roles


def _serve(scope: Scope, asked: list[str], queues: list[str], command: Command) -> None:
    roles = _prepare(scope, asked, queues)
    try:
        pod.serve(scope.app, scope.settings, roles, queues, command)
    except ChildStopped as stopped:
        pod.logger.critical("%s", stopped)
        sys.exit(1)
    except Exception as error:
        # Through the log, so that whatever collects it sees the last and most important line.
        _log_failure(logging.CRITICAL, error)
        sys.exit(1)


def _serve_child(parent: ParentLink, processes: str | None, asked: list[str], queues: list[str]) -> None:
    """The parent decides whether a failure stops the pod."""
    logs.set_process(parent.number)
    try:
        scope = Scope(processes=processes)
        pod.serve_child(scope.app, scope.settings, _prepare(scope, asked, queues), queues, parent)
    except Exception as error:
        _log_failure(logging.ERROR, error)
        parent.finish(error)
        sys.exit(1)
    parent.finish(None)


def _log_failure(level: int, error: Exception) -> None:
    pod.logger.log(level, "%s: %s", type(error).__name__, error, exc_info=not isinstance(error, SagastreamError))


def _trace_crashes() -> None:
    """A crash in native code then prints each thread's stack. Before the app is loaded, which may be what crashes."""
    if not faulthandler.is_enabled() and sys.__stderr__ is not None:
        faulthandler.enable(sys.__stderr__)
