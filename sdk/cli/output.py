"""How commands print. Users' text only ever enters as `text(...)`, which rich takes for neither markup nor escapes."""

import re
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import click
import msgspec
from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from sagastream.logs import printable
from sagastream.schemas.payloads import codec

_COLOURS = {
    "green": ("completed", "accepted", "applied", "resolved"),
    "red": ("failed", "expired", "rejected", "refused"),
    "bold red": ("blocked", "unresolved", "unknown"),
    "yellow": ("compensating", "cancelled", "abandoned", "undone", "unfinished"),
    "cyan": ("running", "waiting", "pending", "unread"),
}
_STYLES = {word: style for style, words in _COLOURS.items() for word in words}
_PIPE_WIDTH = 10_000  # so that grep finds whole ids and messages
_LEFT_RAW_BY_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")

_encode = msgspec.json.Encoder(enc_hook=lambda value: msgspec.Raw(codec(object).encode(value))).encode


def say(*parts: RenderableType, error: bool = False) -> None:
    """Prints each part on a line of its own. Plain strings are taken for users' text."""
    stream = sys.stderr if error else sys.stdout
    console = Console(file=stream, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    with console.capture() as captured:
        for part in parts:
            line = text(part) if isinstance(part, str) else part
            console.print(line, soft_wrap=isinstance(line, Text))
    stream.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))
    stream.flush()


def print_json(value: object) -> None:
    formatted = msgspec.json.format(_encode(value), indent=2).decode()
    click.echo(_LEFT_RAW_BY_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", formatted))


def text(value: object, style: str = "", most: int | None = None) -> Text:
    if isinstance(value, datetime):
        shown = f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S}Z"
    elif isinstance(value, Decimal):
        shown = str(value)
    else:
        shown = value if isinstance(value, str) else "" if value is None else _encode(value).decode()
    return Text(printable(shown if most is None or len(shown) <= most else f"{shown[:most]}…"), style)


def cell(value: object) -> Text:
    """A row's value, which must not look like another's: a time has its fraction, and empty text isn't null."""
    if isinstance(value, datetime):
        return text(value.astimezone(UTC).isoformat(" ").replace("+00:00", "Z"))
    if isinstance(value, str) and (not value or value != value.strip()):
        return text(_encode(value).decode())
    return text(f"{value:f}" if isinstance(value, Decimal) else value)


def status(word: str) -> Text:
    return text(word, _STYLES.get(word.partition(" ")[0], ""))


def command(*words: str) -> str:
    """One that can be pasted into a shell, whatever the ids in it hold."""
    return shlex.join(["sagastream", *words])


def span(length: timedelta) -> str:
    seconds = length.total_seconds()
    for unit, size in (("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1)):
        if seconds >= size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds * 1000:.0f} ms"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], *, whole: int = 1) -> Table:
    """Leaves out columns that are empty. The first `whole` columns hold ids to copy, and are never wrapped."""
    cells = [[each if isinstance(each, Text) else text(each) for each in row] for row in rows]
    used = [index for index in range(len(columns)) if any(row[index] for row in cells)]
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, border_style="dim")
    for index in used:
        width = max(row[index].cell_len for row in cells)
        drawn.add_column(text(columns[index]), overflow="fold", min_width=min(width, 48 if index < whole else 12))
    for row in cells:
        drawn.add_row(*(row[index] for index in used))
    return drawn


def facts(named: Mapping[str, object]) -> Table:
    """Names beside their values, but for the empty ones."""
    drawn = Table.grid(padding=(0, 2))
    drawn.add_column(style="dim", no_wrap=True)
    drawn.add_column(overflow="fold")
    for name, value in named.items():
        if shown := value if isinstance(value, Text) else text(value):
            drawn.add_row(text(name), shown)
    return drawn


def pairs(values: Mapping[str, object]) -> str:
    return " ".join(f"{key}={value}" for key, value in values.items())


def fetch_limit(limit: int | None, default: int, as_json: bool) -> int | None:
    """For people, one more than is shown, to tell whether there are more."""
    return limit if as_json else (limit or default) + 1


def listing(columns: Sequence[str], rows: Sequence[Sequence[object]], fetched: int | None, noun: str) -> None:
    if not rows:
        say(f"No {noun}.")
    elif len(rows) == fetched:
        say(table(columns, rows[:-1]), text(f"There are more {noun}: raise --limit, or use --json.", "dim"))
    else:
        say(table(columns, rows))
