"""`init`."""

import shlex
from importlib import resources
from pathlib import Path

import click

from sagastream.cli import output
from sagastream.cli.options import json_flag
from sagastream.cli.target import name_after
from sagastream.schemas.errors import UsageError

_FILES = ("app.py", "test_app.py", "orders.jsonl")
_FIRST_STEPS = {
    "pytest": "its tests, on a virtual clock (pip install pytest)",
    "sagastream produce orders.jsonl --wait": "run the orders; no broker is needed",
    "sagastream show order-2": "a run that was rolled back",
    "sagastream serve": "a pod, with the console",
}


@click.command
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(file_okay=False, path_type=Path))
@json_flag
def init(folder: Path, as_json: bool) -> None:
    """Write a working app with a test into DIR, and name the app after it. No file is overwritten."""
    name = name_after(folder)
    if taken := [file for file in _FILES if (folder / file).exists()]:
        raise UsageError(f"{folder / taken[0]} exists, and nothing was written: give `init` a new folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file in _FILES:
            template = (resources.files(__package__) / "templates" / f"{file}.template").read_text("utf-8")
            (folder / file).write_text(template.replace("APP_NAME", name), "utf-8")
        if not (ignored := folder / ".gitignore").exists():
            ignored.write_text(".sagastream/\n__pycache__/\n")
    except OSError as error:
        raise UsageError(f"can't write to {folder}: {error.strerror}. Give `init` another folder") from None
    if as_json:
        return output.print_json({"app": name, "files": [str(folder / file) for file in _FILES]})
    output.say(f"Wrote app {name}: {', '.join(_FILES)}. Next:", "")
    if folder != Path():
        output.say(output.text(f"  cd {shlex.quote(str(folder))}", "bold cyan"))
    for command, what in _FIRST_STEPS.items():
        output.say(output.text(f"  {command:40}", "bold cyan") + output.text(f"# {what}", "dim"))
