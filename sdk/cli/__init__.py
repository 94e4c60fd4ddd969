"""The command line. A command's module is imported only when it is run, so that `--help` is quick."""

import difflib
import importlib
import sys
from typing import Any, NoReturn

import click

from sagastream.cli.options import placed

# By heading: each command's name, where it is defined, and its line in `--help`.
_SECTIONS = {
    "Apps": {
        "init": ("init:init", "Write a working app with a test."),
        "check": ("check:check", "Compile the app; with --replay, check live runs against it."),
        "serve": ("pods:serve", "Run a pod."),
        "produce": ("produce:produce", "Send a file of JSON Lines."),
    },
    "Runs": {
        "start": ("runs:start", "Start a run."),
        "list": ("runs:list_runs", "Find runs."),
        "show": ("show:show", "Draw a run's steps and children, and say what to do next."),
        "signal": ("runs:signal", "Send a run a signal."),
        "cancel": ("runs:cancel", "Stop a run, or roll it back."),
        "resume": ("runs:resume", "Retry a run's unresolved undos, or a blocked run."),
        "resolve": ("runs:resolve", "Clear an unresolved step that a person has dealt with."),
    },
    "Entities": {
        "intent": ("entities:intent", "Apply an entity's action."),
        "inspect": ("entities:inspect", "Print an entity's snapshot or its events."),
        "query": ("entities:query", "Run a declared query."),
        "rows": ("entities:rows", "Print a projection's rows."),
    },
    "Topics": {
        "sink": ("pods:sink", "Load the projections into a warehouse."),
        "topics": ("topics:topics", "Print the Kafka topics, their settings and their lag."),
        "dead-letters": ("topics:dead_letters", "Print what was refused and why, or replay it."),
    },
}
_COMMANDS = {name: where for section in _SECTIONS.values() for name, (where, _) in section.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _COMMANDS:
            close = difflib.get_close_matches(cmd_name, _COMMANDS, n=1)
            ctx.fail(f"there is no command {cmd_name!r:.80}" + (f": did you mean {close[0]!r}?" if close else "."))
        module, _, name = _COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{module}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, section in _SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl([(f"{name:12}", summary) for name, (_, summary) in section.items()])

    def main(self, *args: Any, **options: Any) -> NoReturn:
        """Turns each mistake into one line and an exit code: 2 for the command's own form, else 1."""
        from sagastream.schemas.errors import SagastreamError

        options["standalone_mode"] = False
        try:
            sys.exit(super().main(*args, **options) or 0)
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            sys.exit(error.exit_code)
        except click.UsageError as error:
            where = error.ctx.command_path if error.ctx else "sagastream"
            cause = error.format_message()
            _fail(f"{cause}{'' if cause.endswith(('.', '?', '?)')) else '.'} See `{where} --help`.", error.exit_code)
        except click.Abort:
            _fail("interrupted", 130)
        except SagastreamError as error:
            _fail(getattr(error, "problems", error), 1)  # entity files can have many mistakes


def _fail(problems: object, code: int) -> NoReturn:
    from sagastream.logs import printable, redact

    for problem in problems if isinstance(problems, list | tuple) else [problems]:
        click.echo(f"error: {printable(redact(str(problem)))}", err=True)
    sys.exit(code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@placed
@click.version_option(package_name="sagastream")
def main() -> None:
    """Sagas on Kafka: durable workflows with compensations, and entities with projections."""
