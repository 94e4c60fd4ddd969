"""Which errors an agent is given further tries for, and what becomes of records that are hard to read."""

import collections
import random

import faust
from support.agents import collect, committed, event, letters, name_of, serving, transact
from support.hosts import eventually
from support.logs import PATIENCE

from sagastream.schemas import errors


def test_an_error_that_cannot_pass_is_dead_lettered_at_its_first_try(site, faust_app):
    final = {
        "closed": errors.RunClosed("ended"),
        "conflict": errors.RunConflict("taken"),
        "invalid": errors.InvalidInput("no such field"),
        "limit": errors.LimitExceeded("too large"),
        "rejected": errors.Rejected("NO_FUNDS"),
        "failed": errors.RunFailed("run", errors.Failure("ValueError", "no")),
        "permanent": errors.PermanentError("never"),
        "grouped": ExceptionGroup("tasks", [ExceptionGroup("inner", [errors.RunClosed("ended")])]),
    }
    may_pass = {
        "not-found": errors.RunNotFound("not started yet"),
        "not-deployed": errors.NotDeployed("not yet"),
        "mixed": ExceptionGroup("tasks", [errors.RunClosed("ended"), OSError("flaky")]),
    }

    def fails(name):
        if name == "outage" and seen.count(name) < 7:
            raise ExceptionGroup("tasks", [errors.Unavailable("down")])
        if error := (final | may_pass).get(name):
            raise error

    seen = collect(faust_app, fails)
    transact(site, " ".join([*final, *may_pass, "outage"]))
    with serving(site, faust_app):
        eventually(lambda: committed(site) == len(final) + len(may_pass) + 1)
    assert collections.Counter(seen) == dict.fromkeys(final, 1) | dict.fromkeys(may_pass, 5) | {"outage": 7}
    found = {name_of(value): headers["error"] for value, headers in letters(site)}
    assert (found.keys(), found["closed"]) == ((final | may_pass).keys(), b"RunClosed")


def test_events_are_read_in_every_codec_from_the_producer_or_the_broker(site, faust_app, monkeypatch):
    seen, sent = collect(faust_app), []

    def send(label):
        names = [f"{label}-{number}-{'x' * 500}" for number in range(300)]  # several of any codec's blocks
        site.log().append([("events", 0, b"k", event(name), None) for name in names])
        sent.extend(names)

    codecs = ("gzip", "snappy", "lz4", "zstd")
    for codec in codecs:
        site.configure("events", {"compression.type": codec})
        send(f"broker-{codec}")
    site.configure("events", {"compression.type": "producer"})
    for codec in codecs:
        monkeypatch.setenv("SAGASTREAM_KAFKA_COMPRESSION_TYPE", codec)
        send(codec)
    with serving(site, faust_app):
        eventually(lambda: committed(site) == len(sent))
    assert seen == sent


class Order(faust.Record):
    number: int


class Strict(faust.Schema):
    def loads_value(self, app, message, **options):
        return {b"1": "one"}[message.value]


def reading(faust_app, topic):
    seen = []

    @faust_app.agent(topic, name=f"reader{len(faust_app.agents)}")
    async def agent(values):
        async for value in values:
            seen.append(value)

    return seen


def test_what_a_users_topic_cannot_decode_is_dead_lettered_and_its_other_readers_still_get_it(site, faust_app):
    huge = random.Random(1).randbytes(3_500_000)
    good = b'{"number": 1}'
    orders = [
        (b"1", good),
        (b"2", b"{"),
        (b"3", b'{"other": 1}'),
        (b"x", good),
        (b"5", None),
        (b"6", huge),
        (b"7", good),
    ]
    producer = site.producer(**{"message.max.bytes": 4_000_000})
    for topic, records in {"orders": orders, "words": [(b"k", b"2"), (b"k", b"1")]}.items():
        site.create(topic, 2, {"max.message.bytes": "4000000"})
        for key, value in records:
            producer.produce(site.name(topic), value, key, 0, headers=[("empty", None)])
    assert producer.flush(PATIENCE) == 0

    typed = reading(faust_app, faust_app.topic(site.name("orders"), key_type=int, value_type=Order))
    raw = reading(faust_app, faust_app.topic(site.name("orders"), value_serializer="raw"))
    words = reading(faust_app, faust_app.topic(site.name("words"), schema=Strict()))
    reading(faust_app, faust_app.topic(site.name("dead-letters"), schema=Strict()))  # which must not feed itself
    with serving(site, faust_app):
        eventually(lambda: [site.committed(it, "agents").offset for it in ("orders", "words")] == [7, 2])
        eventually(lambda: sum(max(0, site.committed("dead-letters", "agents", it).offset) for it in (0, 1)) == 6)

    assert (typed, words) == ([Order(1)] * 2, ["one"])
    assert raw == [value for _, value in orders]
    found = [(headers["source"].decode(), int(headers["offset"]), value) for value, headers in letters(site)]
    kept = [b"{", b'{"other": 1}', good, None, b"excerpt: " + huge[:4096]]
    assert sorted(found) == [
        *((site.name("orders"), offset, value) for offset, value in enumerate(kept, 1)),
        (site.name("words"), 0, b"2"),
    ]
