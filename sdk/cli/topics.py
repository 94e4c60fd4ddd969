"""`topics` and `dead-letters`."""

import contextlib

import click

from sagastream import hosts
from sagastream.cli import options, output
from sagastream.cli.options import json_flag, placed
from sagastream.cli.output import say, text
from sagastream.cli.scope import Scope
from sagastream.dead_letters import DeadLetter, list_dead_letters, replay
from sagastream.topics.kafka.log import KafkaLog
from sagastream.topics.kafka.report import Report, TopicReport, planned

_LETTERS = 20


@click.command
@click.option("--planned", "offline", is_flag=True, help="Only what the app needs, without asking a broker.")
@json_flag
@placed
def topics(offline: bool, as_json: bool) -> None:
    """Print the app's Kafka topics with their settings and lag, and the prefixes for ACLs. It creates nothing."""
    scope = Scope()
    layout = hosts.layout_of(scope.catalog or str(scope.app), scope.settings)
    if offline := offline or not hosts.is_kafka(scope.settings):
        report = planned(layout)
    else:
        with contextlib.closing(KafkaLog(layout)) as log:
            report = log.report()
    if as_json:
        output.print_json(report)
    else:
        _print_topics(report, offline)


def _print_topics(report: Report, offline: bool) -> None:
    # Topics share a few sets of settings, so each set is printed once, under a letter.
    sets = list(dict.fromkeys(output.pairs(topic.settings) for topic in report.topics))
    letters = {settings: chr(ord("A") + index) for index, settings in enumerate(sets)}
    rows = [
        (it.name, it.partitions, it.replicas, letters[output.pairs(it.settings)], _lag(it), _trouble(it, offline))
        for it in report.topics
    ]
    if offline:
        say("No broker was asked. On Kafka, the app needs:", "")
    say(output.table(["topic", "partitions", "replicas", "settings", "lag", "note"], rows), "")
    prefixes = {"group prefix": report.group_prefix, "transactional id prefix": report.transactional_id_prefix}
    say(output.facts({f"settings {letter}": settings for settings, letter in letters.items()} | prefixes))


def _lag(topic: TopicReport) -> str:
    return ", ".join(f"{lag:,} ({group})" for group, lag in topic.lag.items())


def _trouble(topic: TopicReport, offline: bool) -> object:
    if not topic.exists:
        return None if offline else text("not created yet", "yellow")
    notes = [f"should have {topic.replicas_wanted} replicas"] if topic.replicas_wanted else []
    notes += [f"{it}={is_} should be {topic.settings[it]}" for it, is_ in topic.differences.items()]
    return text("; ".join(notes), "red")


@click.command("dead-letters")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--replay", "replaying", is_flag=True, help="Send the letters with these IDs again, each at most once.")
@options.limit_option(_LETTERS)
@json_flag
@placed
def dead_letters(ids: tuple[str, ...], replaying: bool, limit: int | None, as_json: bool) -> None:
    """Print the messages that were refused and why, newest first."""
    if replaying != bool(ids):
        raise click.UsageError("write `dead-letters --replay ID...`, with ids from `dead-letters`.")
    if replaying:
        return _replay(ids, as_json)
    limit = output.fetch_limit(limit, _LETTERS, as_json)
    with Scope().reader() as client:
        letters = list_dead_letters(client.session, limit)
    if as_json:
        return output.print_json(letters)
    more = len(letters) == limit
    for letter in letters[:-1] if more else letters:
        _print_letter(letter)
    if more:
        say(text("There are older letters: raise --limit, or use --json.", "dim"))
    if any(not letter.replayed and not letter.not_replayable for letter in letters):
        say("Once the cause is mended: sagastream dead-letters --replay ID...")
    elif not letters:
        say("No dead letters.")


def _print_letter(letter: DeadLetter) -> None:
    source = letter.source if letter.offset < 0 else f"{letter.source}, offset {letter.offset}"
    state = text("  replayed" if letter.replayed else "", "green")
    say(
        text(letter.id, "bold") + "  " + text(letter.error, "red") + "  " + text(letter.time, "dim") + state,
        output.facts(
            {
                "cause": letter.cause,
                "source": source,
                "key": letter.key,
                "value": text(letter.value, most=500),
                "no replay": letter.not_replayable,
            }
        ),
        "",
    )


def _replay(ids: tuple[str, ...], as_json: bool) -> None:
    with Scope().client() as client:
        results = replay(client.session, ids)
    if as_json:
        output.print_json(results)
    else:
        say(*(f"Replayed {it.id}." if it.sent else f"{it.id} was replayed before, and not again." for it in results))
        if any(it.sent for it in results):
            say(text("What is refused again becomes a new letter: see `sagastream dead-letters`.", "dim"))
