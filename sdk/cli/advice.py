"""What an operator can do about a run, as sentences and commands to paste."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from sagastream.cli.output import command, text
from sagastream.schemas.runs import FINAL_STATUSES, HistoryEntry, RunInfo

_MOST = 5


def advice(info: RunInfo, blocked_descendants: Sequence[str], *, unattended: bool) -> Iterator[Text]:
    if info.error is not None and info.error.type == "SignalMisfit":
        yield _point("A signal that it had accepted doesn't fit the deployed code. It is kept, and nothing times out.")
        yield text("  Send one that fits, or deploy code that it fits. To go on without it:")
        yield _command("resume", info.id)
    elif info.status == "blocked":
        yield _point("The deployed code can't carry this run on. Nothing is undone or lost: it goes on by itself once")
        yield text("  matching code is deployed. Check that code first, or retry at once:")
        yield _command("check", "--replay")
        yield _command("resume", info.id)
    for child in blocked_descendants[:_MOST]:
        yield _point("A run below this one is blocked:")
        yield _command("show", child)
    if info.held is not None:
        yield _point(f"It is held up: {info.held}.")
    yield from _unresolved(info)
    for name in info.awaiting[:_MOST]:
        yield _point(f"It waits for the signal {name}. Send it, with its payload as JSON if it takes one:")
        yield _command("signal", info.id, name)
    for entry in [entry for entry in info.history if entry.status == "waiting" and entry.error is not None][:_MOST]:
        yield _point(f"Step #{entry.number} {entry.name} failed, and try {entry.attempts} will follow by itself.")
    if unread := list(dict.fromkeys(entry.name for entry in info.history if entry.status == "unread")):
        fate = "were never read" if info.status in FINAL_STATUSES else "haven't been read yet: check their names"
        yield _point(f"Signals named {', '.join(unread[:_MOST])} {fate}.")
    if unattended and (info.status not in FINAL_STATUSES or any(it.status == "waiting" for it in info.history)):
        yield _point("No process is serving this folder, so no timer fires and nothing is retried:")
        yield _command("serve")


def _unresolved(info: RunInfo) -> Iterator[Text]:
    # Latest first, as a rollback goes, so that the undo that halted it leads.
    for step in [entry for entry in reversed(info.history) if entry.why][:_MOST]:
        see = f": see `{command('show', step.child)}`" if step.child else ""
        yield _point(f"Step #{step.number} {step.name} {step.why}{see}.")
    steps = [entry for entry in info.history if entry.unresolved and not entry.settling]
    if not steps:
        return
    undone = {entry.of for entry in info.history if entry.kind == "compensation"}
    if any(_can_resume(step, step.number in undone) for step in steps):
        yield _point("Once the cause is mended, retry the undos:")
        yield _command("resume", info.id)
    yield _point("If you deal with a step by hand, clear it. Add --applied if it is to stay applied:")
    yield _command("resolve", info.id, str(steps[-1].number), "--note", "what was done")


def _can_resume(step: HistoryEntry, undo_has_run: bool) -> bool:
    if step.child is not None:  # one that was left running has no undo to retry, unless it has failed since
        return undo_has_run or step.status != "abandoned" or step.effect is None
    return step.effect != "undone" and (undo_has_run or (step.undo is not None and step.effect == "applied"))


def _point(sentence: str) -> Text:
    return text(f"• {sentence}")


def _command(*words: str) -> Text:
    return text(f"    {command(*words)}", "bold cyan")
