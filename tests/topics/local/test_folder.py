"""One process and its folder."""

import contextlib
import random
import stat
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.logs import PATIENCE, everything, local, output, own, past, share, values

from sagastream.schemas.errors import Halted, Unavailable, UsageError
from sagastream.state.rocks import Database
from sagastream.state.store import Changes
from sagastream.topics import names
from sagastream.topics.local import compaction, storage, topic
from sagastream.topics.local.log import apps_in

ROWS = names.projection("rows")
TASKS = names.tasks("default")


def test_records_state_offsets_and_identity_outlast_the_process(tmp_path):
    with closing(local(tmp_path, processes=True)) as log, closing(log.lease()) as lease:
        identity = log.identity
        log.append([output(names.INTENTS, b"applied")])
        own(lease, count=1)
        lease.commit([output(names.EVENTS, b"event")], {0: Changes({b"row": b"1"}, {})})
        log.append([output(names.INTENTS, b"waiting")])
    with closing(local(tmp_path, processes=True)) as log, closing(log.lease()) as lease:
        stores, records = own(lease)
        assert (log.identity, values(records), stores[0].get(b"row")) == (identity, [b"waiting"], b"1")
        assert values(everything(log, names.EVENTS)) == [b"event"]


def test_the_pod_may_work_on_input_that_is_being_synced_but_its_append_and_a_close_wait(tmp_path, monkeypatch):
    disk, sync = threading.Event(), Database.sync
    monkeypatch.setattr(Database, "sync", lambda database: disk.wait(PATIENCE) and sync(database))
    with ThreadPoolExecutor(2) as threads, closing(local(tmp_path, processes=True)) as log:
        with closing(log.lease()) as lease:
            appending = threads.submit(log.append, [output(names.INTENTS, b"early")])
            assert values(own(lease, count=1)[1]) == [b"early"]
            lease.commit([output(names.EVENTS, b"event")], {})
        waiting = [appending, threads.submit(log.close)]
        ended_early = wait(waiting, timeout=0.1).done
        disk.set()
        assert not ended_early
        assert [each.result() for each in waiting] == [None, None]
    with closing(local(tmp_path)) as log:
        assert values(everything(log, names.EVENTS)) == [b"event"]


def test_input_that_cannot_be_synced_is_not_acknowledged_and_halts_the_log(tmp_path, monkeypatch):
    def fail(database):
        raise Halted("the disk is failing")

    monkeypatch.setattr(Database, "sync", fail)
    with closing(local(tmp_path)) as log:
        for name in (names.INTENTS, names.EVENTS):
            with pytest.raises(Halted, match="the disk is failing"):
                log.append([output(name, b"doomed")])


def test_apps_in_one_folder_are_separate_and_private(tmp_path):
    (tmp_path / "kafka-state").mkdir()
    with closing(local(tmp_path, app="shop")) as shop, closing(local(tmp_path, app="bank.eu")) as bank:
        shop.append([output(names.EVENTS, b"sold")])
        assert everything(bank, names.EVENTS) == []
        assert shop.identity != bank.identity
    assert apps_in(tmp_path) == ["bank.eu", "shop"]
    assert apps_in(tmp_path / "nowhere") == []
    assert stat.S_IMODE((tmp_path / "embedded-shop").stat().st_mode) == 0o700


@pytest.mark.parametrize("url", ["kafak://x", "kafka:/host:9092", "postgresql://me:secret@db/x"])
def test_an_unknown_scheme_is_refused_and_makes_no_folder(tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="unknown URL scheme") as refusal:
        local(url)
    assert "secret" not in str(refusal.value)
    assert list(tmp_path.iterdir()) == []


def test_an_app_name_cannot_leave_the_folder(tmp_path):
    with pytest.raises(UsageError, match="name"):
        local(tmp_path, app="x/../../y")


def test_a_file_in_the_place_of_the_folder_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Unavailable, match="file/embedded-shop"):
        local(tmp_path / "file")


def test_a_newer_format_is_refused(tmp_path):
    local(tmp_path).close()
    (tmp_path / "embedded-shop" / "format").write_text("3\n")
    with pytest.raises(Halted, match="format 3 and this release reads 2"):
        local(tmp_path)
    assert (tmp_path / "embedded-shop" / "format").read_text() == "3\n"


def test_an_earlier_format_is_opened_and_marked_so_that_its_release_stays_out(tmp_path):
    with contextlib.closing(local(tmp_path)) as log:
        log.append([output(names.EVENTS, b"kept")])
    marker = tmp_path / "embedded-shop" / "format"
    marker.write_text("1\n")
    with contextlib.closing(local(tmp_path)) as log:
        assert marker.read_text() == "2\n"
        assert values(everything(log, names.EVENTS)) == [b"kept"]


def test_a_closed_log_says_so(tmp_path):
    log = local(tmp_path)
    log.close()
    log.close()
    with pytest.raises(Unavailable, match="closed"):
        log.append([output(names.EVENTS, b"late")])


def test_only_what_is_consumed_or_expired_is_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "REPLY_MILLIS", -1_000)
    topics = [names.INTENTS, TASKS, names.REPLIES, names.EVENTS, names.DEAD_LETTERS]
    with closing(local(tmp_path, processes=True)) as log, closing(log.lease()) as lease:
        member = log.join("workers", [TASKS])
        for _ in range(20):
            log.append([output(name, bytes(50_000)) for name in topics])
            own_input = lease.poll(0, 10, alert=False)
            assert len(own_input.records) == 1
            lease.commit([], {0: Changes({}, {})})
            member.commit(past(share(member, 1)[1][0]))
        assert all(len(everything(log, name)) <= 2 for name in topics[:3])
        log.append([output(name, b"unread") for name in topics[:2]])
    with closing(local(tmp_path)) as log:
        assert [len(everything(log, name)) for name in topics] == [1, 1, 0, 20, 20]
        with pytest.raises(Halted, match="oldest record kept is 20"):
            everything(log, TASKS, start={(TASKS, 0): 3})


def fold(records):
    return {record.key: record.value for record in records}


@pytest.mark.parametrize("max_keys", [7, 1_000])
def test_a_projection_is_compacted_to_the_last_record_of_each_key(tmp_path, monkeypatch, max_keys):
    monkeypatch.setattr(compaction, "MIN_BYTES", 100_000)
    monkeypatch.setattr(compaction, "LAG_MILLIS", 0)
    monkeypatch.setattr(compaction, "_MAX_KEYS", max_keys)
    chance, table = random.Random(1), {}
    for _ in range(5):
        with closing(local(tmp_path)) as log:
            for _ in range(100):
                rows = [(b"%d" % chance.randrange(50), chance.choice([None, chance.randbytes(999)])) for _ in range(20)]
                log.append([output(ROWS, value, key) for key, value in rows])
                table.update(rows)
    with closing(local(tmp_path)) as log:
        records = everything(log, ROWS)
        assert fold(records) == table
        assert records[-1].offset == 9_999
        assert len(records) < 1_000
        assert fold(everything(log, ROWS, start={(ROWS, 0): 5})) == table


def test_a_young_record_does_not_yet_replace_the_one_that_a_reader_is_heading_for(tmp_path, monkeypatch):
    monkeypatch.setattr(compaction, "MIN_BYTES", 1)
    with closing(local(tmp_path)) as log:
        for _ in range(10):
            log.append([output(ROWS, bytes(200_000))])
        assert len(everything(log, ROWS)) == 10


def test_a_backlog_on_one_input_does_not_starve_the_others(tmp_path):
    with closing(local(tmp_path, processes=True)) as log, closing(log.lease()) as lease:
        log.append([output(names.INTENTS, b"")] * 100 + [output(names.OUTCOMES, b"")])
        assert names.OUTCOMES in {record.topic for record in lease.poll(0, 10, alert=False).records}
        assert lease.lag().input > 90


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    batches=st.lists(
        st.lists(st.tuples(st.sampled_from([b"a", b"b"]), st.binary(max_size=60)), max_size=30), max_size=9
    ),
    limit=st.integers(1, 12),
    key=st.sampled_from([None, b"a"]),
    start=st.integers(0, 20),
)
def test_reads_are_the_same_however_records_fall_into_chunks(tmp_path_factory, batches, limit, key, start):
    with pytest.MonkeyPatch.context() as patch, closing(local(tmp_path_factory.mktemp("log"))) as log:
        for name, size in {"_CHUNK_BYTES": 150, "_TAIL_BYTES": 400, "_READ_BYTES": 300}.items():
            patch.setattr(topic, name, size)
        for batch in batches:
            log.append([output(names.EVENTS, value, owner) for owner, value in batch])
        written = list(enumerate(row for batch in batches for row in batch))
        reader, read = log.read([names.EVENTS], {(names.EVENTS, 0): start}, key=key), []
        while reader.positions()[names.EVENTS, 0] < len(written):
            records = reader.read(0, limit)
            assert len(records) <= limit
            read += [(record.offset, (record.key, record.value)) for record in records]
        assert read == [(at, row) for at, row in written[start:] if key in (None, row[0])]
