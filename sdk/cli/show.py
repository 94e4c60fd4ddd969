"""`show`: one run's steps, undos and children."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import click
from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from sagastream.cli import output
from sagastream.cli.advice import advice
from sagastream.cli.options import json_flag, placed
from sagastream.cli.output import say, status, text
from sagastream.cli.scope import Scope
from sagastream.client import Client
from sagastream.schemas.errors import RunNotFound
from sagastream.schemas.runs import HistoryEntry, RunInfo

_STEPS = 60
_SIBLINGS = 20
_RELATIVES = 200  # each is a request to a pod
_DETAIL_CHARACTERS = 100


@click.command
@click.argument("run")
@click.option("--all", "everything", is_flag=True, help="Every step of a long history, with results and tracebacks.")
@json_flag
@placed
def show(run: str, everything: bool, as_json: bool) -> None:
    """Draw RUN: its steps and their undos, its child tree, why it is stuck if it is, and what to do next."""
    session = Scope().onlooker()
    with Client(session) as client:
        info = client.run(run).info()
        if as_json:
            return output.print_json(info)
        say(_title(info), _facts(info), "")
        _print_steps(info.history, everything)
        family = _Family(client)
        if info.children:
            say("", family.tree(info, Tree(_title(info), guide_style="dim")))
        lines = list(advice(info, family.blocked, unattended=session.unattended))
    if everything:
        errors = [*(entry.error for entry in info.history), info.error]
        for traceback in dict.fromkeys(error.traceback for error in errors if error and error.traceback):
            say("", *(text(line, "dim") for line in traceback.splitlines()))
    if lines:
        say("", text("What next", "bold"), *lines)


def _title(info: RunInfo) -> Text:
    version = "" if info.version is None else f" (version {info.version})"
    parts = [text(info.id, "bold"), text(info.workflow + version), status(info.status)]
    if info.awaiting:
        parts.append(text(f"for {', '.join(info.awaiting)}", "cyan"))
    if info.unresolved:
        parts.append(text(f"{len(info.unresolved):,} unresolved", "bold red"))
    return Text("  ").join(parts)


def _facts(info: RunInfo) -> Table:
    return output.facts(
        {
            "started": info.started_at,
            "ended": info.ended_at and text(info.ended_at) + f", after {output.span(info.ended_at - info.started_at)}",
            "parent": info.parent,
            "tenant": info.tenant,
            "tags": output.pairs(info.tags),
            "result": text(info.result, most=1_000),
            "blocked by" if info.status == "blocked" else "error": info.error and text(str(info.error), "red"),
            "unresolved": text(", ".join(dict.fromkeys(info.unresolved)), "bold red"),
        }
    )


def _urgency(entry: HistoryEntry) -> int:
    """What must be seen when there is no room for everything comes first."""
    if entry.unresolved:
        return 0
    if entry.ended_at is None and entry.status != "unread":
        return 1
    return 2 if entry.status != "completed" else 3


def _print_steps(history: Sequence[HistoryEntry], everything: bool) -> None:
    places = range(len(history))
    # Among equals, those nearest to either end tell the most.
    ranked = sorted(places, key=lambda at: (at > 0, _urgency(history[at]), min(at, len(history) - at)))
    shown = places if everything else sorted(ranked[:_STEPS])
    by_number = {entry.number: entry for entry in history}
    rows = [_step_row(history[at], by_number.get(history[at].of or -1), everything) for at in shown]
    say(output.table(["#", "step", "status", "tries", "took", "effect", "detail"], rows, whole=3))
    if len(shown) < len(history):
        say(text(f"{output.counted(len(history) - len(shown), 'more step')}: see them with --all.", "dim"))


def _step_row(entry: HistoryEntry, origin: HistoryEntry | None, everything: bool) -> tuple[object, ...]:
    if entry.kind == "compensation":
        name = text(f"↩ {entry.name}", "magenta")
    else:
        name = text(entry.name) if entry.kind == "action" else text(f"{entry.kind} ", "dim") + text(entry.name)
    took = output.span((entry.ended_at or datetime.now(UTC)) - entry.started_at)
    effect = Text(", ").join(
        status(word)
        for word in (entry.effect, entry.unresolved and ("settling" if entry.settling else "unresolved"))
        if word
    )
    detail = Text("; ").join(_details(entry, origin, None if everything else _DETAIL_CHARACTERS))
    tries = entry.attempts if entry.attempts > 1 else None
    return text(entry.number, "dim"), name, status(entry.status), tries, text(took, "dim"), effect, detail


def _details(entry: HistoryEntry, origin: HistoryEntry | None, most: int | None) -> Iterator[Text]:
    if entry.of is not None:
        verb = {"compensation": "undoes", "signal": "would retry"}.get(entry.kind, "retries")
        yield text(f"{verb} #{entry.of} {origin.name if origin else ''}".rstrip())
    if entry.child is not None:
        yield text(f"run {entry.child}")
    if entry.undo is not None and entry.effect in ("applied", "unknown"):
        yield text(f"undo: {entry.undo}")
    if entry.resolved_as == "applied":
        yield text("stays applied")
    if entry.note:
        yield text(f"note: {entry.note}", most=most)
    if entry.error is not None:
        yield text(str(entry.error), "red", most)
    elif entry.result is not None and (most is None or entry.effect is None):
        yield text(entry.result, "dim", most and most // 2)


class _Family:
    """Draws a run's descendants, the troubled ones first if there are too many for all."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._budget = _RELATIVES
        self.blocked: list[str] = []

    def tree(self, parent: RunInfo, node: Tree) -> Tree:
        links = [entry for entry in parent.history if entry.child is not None]
        chosen = sorted(links, key=_urgency)[: min(_SIBLINGS, self._budget)]
        self._budget -= len(chosen)
        for link in sorted(chosen, key=lambda entry: entry.number or 0):
            try:
                child = self._client.run(link.child or "").info()
            except RunNotFound:
                node.add(text(link.child, "bold") + text(f"  {link.name}  pruned, or not yet started", "dim"))
                continue
            if child.status == "blocked":
                self.blocked.append(child.id)
            why = text(f"  {child.error}" if child.error else "", "red", _DETAIL_CHARACTERS)
            self.tree(child, node.add(_title(child) + why))
        if len(chosen) < len(links):
            node.add(text(f"and {len(links) - len(chosen):,} more: --json lists every child", "dim"))
        return node
