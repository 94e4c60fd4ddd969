"""This release goes on from all that format 1 wrote, and writes nothing that a reader of format 1 would accept."""

import contextlib

import msgspec
import pytest
from support.balance import ACCOUNT, balance_in, stored, visit
from support.kafka import to
from support.logs import everything

from sagastream.schemas.avro_writer import long
from sagastream.schemas.errors import Halted
from sagastream.state.rocks import Database
from sagastream.topics.kafka.bookmarks import Bookmark, Note, read_bookmark, read_note, write_bookmark
from sagastream.topics.kafka.changelog import BOOKMARK
from sagastream.topics.names import CHANGELOG, INPUTS, INTENTS

HEADER_1 = bytes.fromhex("c30112bc27c19304966e")
CHECKPOINT = b"\x01checkpoint"
pack = msgspec.msgpack.encode


class Format1:
    """Writes as the first release did: deposits of 60 and 40, each with the state and bookmark after it."""

    def __init__(self, site):
        self.site, self.log = site, site.log(partitions=1)
        self.log.append([to(INTENTS, b"60"), to(INTENTS, b"40")])
        self.pod = site.name("processors.home.random")

    def id_of(self, topic):
        return self.log._catalog.topic(topic).id

    def rows(self, balance, applied):
        return {ACCOUNT: stored(balance), BOOKMARK: pack({self.id_of(it): applied * (it == INTENTS) for it in INPUTS})}

    def write(self, rows):
        self.log.append([(CHANGELOG, 0, key, HEADER_1 + long(len(it)) + it, None) for key, it in rows.items()])

    def commit(self, offset, note=None):
        for topic in INPUTS:
            self.site.move_offset(topic, offset * (topic == INTENTS), note=note or self.pod)


@pytest.fixture
def old(site):
    return Format1(site)


@contextlib.contextmanager
def disk(site):
    (site.folder / "disk" / site.app).mkdir(parents=True, exist_ok=True)
    with contextlib.closing(Database(site.folder / "disk" / site.app / "0", sync=True)) as database:
        yield database


@pytest.mark.parametrize("offsets", ["signed", "left", "expired"])
def test_format_1_is_taken_over(site, old, offsets):
    old.write(old.rows(100, 2))
    if offsets != "expired":
        old.commit(2, "left" if offsets == "left" else None)
    assert [visit(site, "disk", 1), visit(site, "other", 2)] == [101, 103]


@pytest.mark.parametrize("note", [None, "left"])
@pytest.mark.parametrize("kept", [0, 1])
def test_format_1_that_is_behind_its_offsets_is_not_served(site, old, kept, note):
    if kept:
        old.write(old.rows(60, 1))
    old.commit(2, note)
    with pytest.raises(Halted, match=f"intents was applied up to offset 2, and the state is of offset {kept}"):
        visit(site, "disk", 1)


def test_an_offset_that_format_1_signed_after_lost_input_is_accepted(site, old):
    old.write(old.rows(60, 1))
    site.delete_records(INTENTS, 2)
    old.commit(2)
    assert visit(site, "disk", 1) == 61


def test_a_bookmark_from_a_broker_without_topic_ids_moves_no_offset(site, old):
    old.write({ACCOUNT: stored(60), BOOKMARK: pack({"A" * 22: 2})})
    old.commit(1)
    assert visit(site, "disk", 1) == 101


def test_a_copy_of_format_1_is_kept_and_then_neither_it_nor_the_changelog_passes_for_format_1(site, old):
    rows = old.rows(100, 2)
    old.write(rows)
    old.commit(2)
    with disk(site) as database:
        local = {CHECKPOINT: pack([old.id_of(CHANGELOG), 2, 0]), b"\x00only on this disk": b""}
        database.write([(bytes(3), rows | local)])
    with contextlib.closing(site.pod(partitions=1).ready()) as pod:
        assert (balance_in(pod.stores[0]), pod.stores[0].get(b"\x00only on this disk")) == (100, b"")
    assert not everything(old.log, CHANGELOG)[-1].value.startswith(HEADER_1)
    with disk(site) as database:
        topic_id, position, current_at, *_ = msgspec.msgpack.decode(database.store(bytes(3)).get(CHECKPOINT))
    # Format 1 can decode it, and rebuilds a copy that isn't of its changelog.
    assert (type(topic_id), type(position), type(current_at)) == (str, int, int)
    assert topic_id != old.id_of(CHANGELOG)


def test_a_copy_of_a_later_format_is_not_used(site, old):
    visit(site, "disk", 1)
    with disk(site) as database:
        later = pack([f"3:{old.id_of(CHANGELOG)}", site.watermarks(CHANGELOG)[1], *[0] * 9])
        database.write([(bytes(3), {CHECKPOINT: later, ACCOUNT: b"unreadable"})])
    assert visit(site, "disk", 2) == 103


def test_a_bookmark_keeps_each_topics_offset_whatever_the_ids():
    ids = dict.fromkeys(INPUTS, "same")
    bookmark = read_bookmark(write_bookmark(Bookmark({it: ("same", n) for n, it in enumerate(INPUTS)})), ids)
    assert [bookmark.offset(topic, "same") for topic in INPUTS] == [0, 1, 2]
    assert bookmark.offset(INTENTS, "re-created") is None


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("shop.a", Note("shop.a", None)),
        ("shop.a 7", Note("shop.a", 7)),
        ("shop.a 7 and more", Note("shop.a", 7)),
        ("", None),
        ("moved by hand 7", None),
    ],
)
def test_notes_of_every_format_are_read(text, note):
    assert read_note(text, "shop.") == note
