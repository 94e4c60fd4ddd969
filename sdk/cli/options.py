"""Options and arguments that several commands share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON, with the client's field names.")


def _remember(context: click.Context, option: click.Parameter, value: str | None) -> None:
    if value:  # as with the variables, an empty one counts as unset
        context.meta[f"sagastream.{option.name}"] = value


def placed(command: F) -> F:
    """Adds `--app` and `--url`, which may stand before a command's name or after it."""
    app = "A Python file, module:name, a folder, or an app's bare name. Default: SAGASTREAM_APP, else this folder."
    url = "kafka://host:9092 or a folder. Default: SAGASTREAM_URL, else .sagastream."
    command = click.option("--url", metavar="URL", expose_value=False, callback=_remember, help=url)(command)
    return click.option("--app", metavar="TARGET", expose_value=False, callback=_remember, help=app)(command)


def given(name: str) -> str | None:
    """The value of `--app` or `--url`."""
    return click.get_current_context().meta.get(f"sagastream.{name}")


def _pairs(context: click.Context, option: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    for value in values:
        if "=" not in value[1:]:
            raise click.BadParameter(f"write KEY=VALUE, not {value!r:.80}.")
    return dict(value.split("=", 1) for value in values)


def pairs(flag: str, name: str, help: str) -> Callable[[F], F]:
    return click.option(flag, name, multiple=True, metavar="KEY=VALUE", callback=_pairs, help=f"{help} Repeatable.")


def limit_option(default: int) -> Callable[[F], F]:
    help = f"The most to print. Default: {default}, or all with --json."
    return click.option("--limit", type=click.IntRange(min=1), metavar="N", help=help)


def _seconds_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def duration(flag: str, help: str) -> Callable[[F], F]:
    return click.option(flag, type=_seconds_or_text, metavar="DURATION", help=help)


def timeout_option(command: F) -> F:
    return duration("--timeout", "With --wait, stop waiting after this long, such as 30s. Runs go on.")(command)


def _checked_json(context: click.Context, argument: click.Parameter, text: str) -> object:
    import msgspec

    try:
        return msgspec.json.decode(text.encode(), type=msgspec.Raw)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise click.BadParameter(f"""{error}. Write it in single quotes, as in '{{"id": 42}}'.""") from None


def json_argument(name: str, default: str) -> Callable[[F], F]:
    """Passed on as it was typed, so that no digit of a decimal is lost."""
    return click.argument(name, metavar="[JSON]", default=default, callback=_checked_json)
