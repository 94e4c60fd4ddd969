"""`produce`: a file of messages, checked whole and then sent in bulk."""

import contextlib
import gc
import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from typing import BinaryIO

import click
import msgspec
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from sagastream.cli import output
from sagastream.cli.lines import BadLine, Line, read_lines
from sagastream.cli.options import json_flag, placed, timeout_option
from sagastream.cli.scope import Scope
from sagastream.client import Client
from sagastream.operations.effects import Deadline, ask_all
from sagastream.operations.entities import receipt_in
from sagastream.operations.runs import RunRef, ending
from sagastream.schemas.entity_messages import ID_CONFLICT
from sagastream.schemas.errors import InvalidInput, Refusal, Rejected, RejectedBefore, Unavailable
from sagastream.schemas.messages import Cancel, Intent, Request, Resolve, Resume, Start
from sagastream.topics import names
from sagastream.topics.calls import Answer
from sagastream.topics.log import BY_KEY, Output

_BATCH_LINES = 10_000
_BATCH_BYTES = 8 << 20


class Summary(msgspec.Struct):
    sent: dict[str, int]  # by type of message
    runs: Counter[str] = msgspec.field(default_factory=Counter)  # by final status, "unfinished" or "refused"
    intents: Counter[str] = msgspec.field(default_factory=Counter)  # accepted, repeated, rejected or refused
    rejections: Counter[str] = msgspec.field(default_factory=Counter)  # by code
    repeated_rejections: Counter[str] = msgspec.field(default_factory=Counter)  # by code; these count as "repeated"
    seconds: float = 0.0


@click.command
@click.argument("file", type=click.File("rb"))
@click.option("--wait", is_flag=True, help="Wait for runs to end and intents to be answered, and count the outcomes.")
@timeout_option
@json_flag
@placed
def produce(file: BinaryIO, wait: bool, timeout: float | str | None, as_json: bool) -> None:
    """Send FILE, or - for standard input: one JSON message a line. If any line is bad, nothing is sent.

    \b
    {"type": "start", "workflow": "checkout", "run_id": "order-42", "args": {"order": {"id": 42}}}
    {"type": "signal", "run_id": "order-42", "name": "approval", "payload": {"ok": true}}
    {"type": "intent", "action": "PICK_UP", "input": {"parcel_id": "p1"}}
    """
    scope, began = Scope(), time.monotonic()
    deadline = Deadline(timeout)
    lines = _read(file, scope)
    summary = Summary(Counter(str(line.message.__struct_config__.tag) for line in lines))
    with scope.client() as client:
        answered = _send(client, lines, wait=wait)
        refused = _tally(client, answered, deadline, summary)
    summary.seconds = round(time.monotonic() - began, 3)
    if as_json:
        output.print_json(summary)
    else:
        _print(summary, len(lines))
    if refused:
        _report(refused)
        raise Refusal(f"a pod refused {output.counted(len(refused), 'line')}, and took the others: mend and send those")
    if unfinished := summary.runs["unfinished"]:
        raise Unavailable(
            f"{output.counted(unfinished, 'run')} didn't end in time, and will go on: see `sagastream list`"
        )


def _read(file: BinaryIO, scope: Scope) -> list[Line]:
    gc.disable()  # it would walk the growing list again and again, for nothing
    try:
        lines, bad = read_lines(file.read(), scope.catalog, scope.settings)
    finally:
        gc.enable()
    if bad:
        _report(bad)
        raise InvalidInput(
            f"nothing was sent: mend the {output.counted(len(bad), 'bad line')} above, and send it again"
        )
    return lines


def _report(bad: Sequence[BadLine]) -> None:
    click.echo("\n".join(output.text(f"line {line.number}: {line.cause}").plain for line in bad), err=True)


@contextlib.contextmanager
def _progress(doing: str, total: int) -> Iterator[Callable[[int], None]]:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(doing, total=total)
        yield lambda done: bar.update(task, completed=done)


def _batches(lines: Sequence[Line]) -> Iterator[Sequence[Line]]:
    first = size = 0
    for index, line in enumerate(lines, 1):
        size += len(line.data)
        if size >= _BATCH_BYTES or index - first == _BATCH_LINES or index == len(lines):
            yield lines[first:index]
            first, size = index, 0


def _send(client: Client, lines: Sequence[Line], *, wait: bool) -> list[tuple[Line, str, Answer]]:
    """Gives the answers to starts and intents, if it is to `wait`.

    Topics have no order between them. That is harmless between a start and its signals, which are held until it
    comes, but a cancel could overtake a signal. So all the lines of such a run travel on `intents`.
    """
    steered = {line.key for line in lines if isinstance(line.message, Cancel | Resume | Resolve)}
    answered: list[tuple[Line, str, Answer]] = []
    done = 0
    with _progress("Sending", len(lines)) as advance:
        for batch in _batches(lines):
            asked = [line for line in batch if isinstance(line.message, Start | Intent)] if wait else []
            told = [line for line in batch if not isinstance(line.message, Start | Intent)] if wait else batch
            try:
                if requests := [_request(line) for line in asked]:
                    answers = client.perform(ask_all(client.session, requests))
                    answered += zip(asked, (key for key, _ in requests), answers, strict=True)
                client.session.log.append([_output(line, steered) for line in told])
            except Unavailable as error:
                raise Unavailable(
                    f"{str(error).rstrip('.')}. Lines {batch[0].number} to {batch[-1].number} may have been sent; "
                    "any before them were, and none after. Lines with an id are safe to send again"
                ) from None
            advance(done := done + len(batch))
    return answered


def _output(line: Line, steered: Container[str | None]) -> Output:
    topic = names.INTENTS if line.key in steered else line.message.topic
    return topic, BY_KEY, line.key.encode() if line.key else None, line.data, None


def _request(line: Line) -> tuple[str, Request]:
    message, key = line.message, line.key or uuid.uuid4().hex
    assert isinstance(message, Request)
    if isinstance(message, Start):
        message.run_id = key
    return key, message


def _tally(
    client: Client, answered: Sequence[tuple[Line, str, Answer]], deadline: Deadline, summary: Summary
) -> list[BadLine]:
    """Counts the outcomes, and gives the lines that were refused. Nothing else remembers those."""
    refused = []
    with _progress("Waiting", len(answered)) as advance:
        for done, (line, key, answer) in enumerate(answered):
            is_run = isinstance(line.message, Start)
            try:
                if is_run:
                    answer.value()
                else:
                    outcome = _intent_outcome(answer, summary)
            except Refusal as refusal:
                outcome = "refused"
                refused.append(BadLine(line.number, str(refusal)))
            else:
                if answer.ending is not None and answer.ending.reply is None:
                    advance(done)
                if is_run:
                    outcome = _final_status(client, RunRef(key, answer.ending), deadline)
            (summary.runs if is_run else summary.intents)[outcome] += 1
    return refused


def _intent_outcome(answer: Answer, summary: Summary) -> str:
    """Raises for a conflict, which is a mistake in the file and no outcome."""
    try:
        return "repeated" if receipt_in(answer).repeat else "accepted"
    except RejectedBefore as rejection:
        summary.repeated_rejections[rejection.code] += 1
        return "repeated"
    except Rejected as rejection:
        if rejection.code == ID_CONFLICT:
            raise
        summary.rejections[rejection.code] += 1
        return "rejected"


def _final_status(client: Client, run: RunRef, deadline: Deadline) -> str:
    ended = client.perform(ending(client.session, run, deadline))
    return "unfinished" if ended is None else ended.status


def _print(summary: Summary, total: int) -> None:
    kinds = ", ".join(output.counted(count, kind) for kind, count in summary.sent.items())
    output.say(f"Sent {kinds} in {summary.seconds:.1f} s." if total else "The file has no messages.")
    intents = [(word, count) for word, count in summary.intents.most_common() if word != "rejected"]
    intents += [(f"rejected as {code}", count) for code, count in summary.rejections.most_common()]
    intents += [(f"of the repeated, rejected before as {code}", n) for code, n in summary.repeated_rejections.items()]
    for noun, counts in (("runs", summary.runs.most_common()), ("intents", intents)):
        if counts:
            output.say("", output.table([noun, "count"], [(output.status(word), f"{n:,}") for word, n in counts]))
