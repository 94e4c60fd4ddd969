"""Driving `apps/field.py`, whose chores go on until a file named `go` exists, and whose actions leave marks."""

from pathlib import Path

FIELD = Path(__file__).with_name("apps") / "field.py"
PARTITIONS = 4


def start(field, workflow, count, prefix="run", **args):
    run_ids = [f"{prefix}-{number}" for number in range(count)]
    for run_id in run_ids:
        field.sender.start(workflow, run_id, **args)
    field.sender.flush()
    return run_ids


def approve(sender, run_ids):
    for run_id in run_ids:
        sender.signal(run_id, "decision", "approved")
    sender.flush()


def marks(field):
    """The run, step and process of each time that an action began."""
    path = field.folder / "marks"
    return [tuple(line.split()) for line in path.read_text().splitlines()] if path.exists() else []
