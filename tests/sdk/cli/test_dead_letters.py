from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

import sagastream
from sagastream.cli.target import find_app
from sagastream.dead_letters import list_dead_letters, replay
from sagastream.schemas import wire
from sagastream.schemas.entity_messages import RowChange
from sagastream.schemas.errors import Failure
from sagastream.schemas.messages import NO_ARGUMENTS
from sagastream.topics.dead_letters import dead_letter
from sagastream.topics.log import Record

SIGNAL = b'{"type": "signal", "run_id": "r1", "name": "other"}'


def bury(*records):
    with sagastream.connect("shop") as client:
        letters = [dead_letter("shop", record, Failure("Oops", "why"), time) for time, record in enumerate(records, 1)]
        client.session.log.append(letters)


def test_a_refused_signal_is_listed_and_replayed_once_the_code_takes_it(cli, shop):
    cli("start", "approved", '{"amount": 3}', "--id", "r1")
    cli("signal", "r1", "approval", '"sûrement"')
    (letter,) = cli.json("dead-letters")
    assert (letter["source"], letter["error"], letter["replayed"]) == ("shop.signals", "InvalidInput", False)
    assert "sûrement" in letter["value"]
    assert "doesn't fit the type" in cli("dead-letters").stdout

    shop.edit('return await ctx.signal("approval", bool)', 'return bool(await ctx.signal("approval"))')
    assert cli.json("dead-letters", "--replay", letter["id"]) == [{"id": letter["id"], "sent": True}]
    assert cli.json("show", "r1")["result"] is True
    assert "replayed before" in cli("dead-letters", "--replay", letter["id"]).stdout
    assert [each["replayed"] for each in cli.json("dead-letters")] == [True]


def test_concurrent_replays_send_a_letter_once(cli, shop):
    cli("start", "approved", '{"amount": 3}', "--id", "r1")
    bury(Record("signals", 0, 7, b"r1", SIGNAL))
    with sagastream.connect(find_app(".")) as client, ThreadPoolExecutor(8) as threads:
        (letter,) = list_dead_letters(client.session)
        results = list(threads.map(lambda _: replay(client.session, [letter.id, letter.id]), range(8)))
    assert sorted(each.sent for result in results for each in result) == [False] * 7 + [True]
    assert [entry["status"] for entry in cli.json("show", "r1")["history"]].count("unread") == 1


@pytest.mark.parametrize(
    ("record", "why"),
    [
        (Record("events", 0, 1, b"r1", b"{}"), "see the event twice"),
        (Record("projection.runs", 0, 1, b"r1", b"{}"), "overwrite a newer row"),
        (
            Record("intents", 0, -1, b"k", wire.encode(RowChange("t", "k", NO_ARGUMENTS, msgspec.Raw(b"[]"), False))),
            "newer row",
        ),
        (Record("changelog", 0, 1, b"r1", b"x"), "input or task topics"),
        (Record("intents", 0, 1, b"r1", None), "no value"),
        (Record("intents", 0, 1, b"r1", b"excerpt: {"), "too large"),
    ],
)
def test_a_letter_that_would_do_harm_is_refused_and_none_is_sent(cli, shop, record, why):
    bury(Record("signals", 0, 7, b"r1", SIGNAL), record)
    harmful, harmless = cli.json("dead-letters")
    assert why in harmful["not_replayable"]
    assert why in cli.mistake("dead-letters", "--replay", harmless["id"], harmful["id"])
    assert not any(letter["replayed"] for letter in cli.json("dead-letters"))


def test_the_newest_come_first_and_any_bytes_can_be_shown(cli, shop):
    bury(*(Record("intents", 0, offset, b"\xff", b"\x1b\xfe" * 5_000) for offset in range(30)))
    assert [letter["offset"] for letter in cli.json("dead-letters", "--limit", "3")] == [29, 28, 27]
    shown = cli("dead-letters").stdout
    assert "\\x1b\\xfe" in shown and "There are older letters" in shown
    assert "no dead letter '9-9'" in cli.mistake("dead-letters", "--replay", "9-9")
