"""Several logs on one folder. The locks and the socket are the same between threads as between processes."""

import contextlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.logs import PATIENCE, everything, gather, local, output, own, past, share, until, values

from sagastream.schemas.errors import Unavailable
from sagastream.state.store import Changes
from sagastream.topics import names
from sagastream.topics.local import server
from sagastream.topics.log import Poll, Share

TASKS = names.tasks("default")


@pytest.fixture
def opening(tmp_path):
    with contextlib.ExitStack() as opened:
        yield lambda folder=tmp_path, **options: opened.enter_context(contextlib.closing(local(folder, **options)))


@pytest.mark.parametrize("has_proc", [True, False])
def test_a_folder_with_a_long_path_is_shared(opening, tmp_path, monkeypatch, has_proc):
    if not has_proc:
        isdir = os.path.isdir
        monkeypatch.setattr(os.path, "isdir", lambda path: path != "/proc/self/fd" and isdir(path))
    folder = tmp_path / ("é" * 100) / ("x" * 200)
    holder, guest = opening(folder), opening(folder)
    guest.append([output(names.EVENTS, b"far")])
    assert values(everything(holder, names.EVENTS)) == [b"far"]


def test_a_second_pod_stands_by_until_the_first_leaves(opening):
    first, second = opening(processes=True), opening(processes=True)
    leading, standing = first.lease(), second.lease()
    second.append([output(names.INTENTS, b"one")])
    own(leading, count=1)
    leading.commit([], {0: Changes({b"row": b"1"}, {})})
    second.append([output(names.INTENTS, b"two")])
    assert standing.poll(0.1, 10, alert=False) == Poll((), {}, ())
    leading.close()
    stores, records = own(standing)
    assert (stores[0].get(b"row"), values(records)) == (b"1", [b"two"])
    first.append([output(names.INTENTS, b"three")])
    assert values(standing.poll(PATIENCE, 10, alert=False).records) == [b"three"]


def test_a_client_without_the_code_gives_the_folder_to_a_pod_and_reads_on(opening):
    client = opening()
    client.append([output(names.INTENTS, b"start")])
    replies = client.follow(names.REPLIES, b"me")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(replies.read, PATIENCE, 10)
        lease = opening(processes=True).lease()
        assert values(own(lease)[1]) == [b"start"]
        lease.commit([output(names.REPLIES, b"started", b"me")], {})
        assert values(waiting.result()) == [b"started"]


def test_a_request_is_refused_at_once_when_nobody_has_the_code(opening):
    client = opening()
    with pytest.raises(Unavailable, match="sagastream serve"):
        client.require_pod()
    pod = opening(processes=True)
    client.require_pod()
    pod.close()
    with pytest.raises(Unavailable):
        client.require_pod()


def test_a_reply_that_was_committed_just_before_a_hand_over_arrives(opening):
    holder, client = opening(processes=True), opening()
    replies, lease = client.follow(names.REPLIES, b"me"), holder.lease()
    own(lease)
    lease.commit([output(names.REPLIES, b"last words", b"me")], {})
    lease.close()
    holder.close()
    assert values(replies.read(PATIENCE, 10)) == [b"last words"]


def test_an_append_whose_answer_is_lost_is_not_doubled(opening, monkeypatch):
    holder, guest = opening(), opening()
    send, lost = server.send, []

    def lose_one(connection, value):
        if isinstance(value, server.Answer) and not lost:
            lost.append(value)
            holder.close()
        send(connection, value)

    monkeypatch.setattr(server, "send", lose_one)
    guest.append([output(names.EVENTS, b"once")])
    assert lost
    assert values(everything(guest, names.EVENTS)) == [b"once"]


def test_appends_and_reads_carry_on_while_pods_come_and_go(opening):
    writers, done = [opening(), opening()], threading.Event()
    reader = opening().read([names.EVENTS])

    def write(log, key):
        count = 0
        while not done.is_set() and count < 5_000:
            log.append([output(names.EVENTS, b"%d" % count, key)])
            count += 1
        return count

    with ThreadPoolExecutor(2) as pool:
        writing = {key: pool.submit(write, log, key) for log, key in zip(writers, (b"a", b"b"), strict=True)}
        records = []
        try:
            for _ in range(5):
                with contextlib.closing(opening(processes=True)) as log, contextlib.closing(log.lease()) as lease:
                    own(lease)
                    records += reader.read(0.1, 1_000)
        finally:
            done.set()
    counts = {key: future.result() for key, future in writing.items()}
    records += gather(lambda: reader.read(0.05, 1_000), sum(counts.values()) - len(records))
    for key, count in counts.items():
        assert [record.value for record in records if record.key == key] == [b"%d" % n for n in range(count)]


def test_a_member_keeps_its_place_through_a_hand_over(opening):
    holder, guest = opening(), opening()
    member = guest.join("workers", [TASKS])
    holder.append([output(TASKS, b"before")])
    share(member, 1)
    holder.close()
    guest.append([output(TASKS, b"after")])
    taken = member.poll(PATIENCE, 10)
    assert (taken.lost, taken.gained, values(taken.records)) == ([], {}, [b"after"])


def test_a_member_stands_by_until_the_one_before_it_vanishes(opening):
    holder, guest = opening(), opening()
    first, second = guest.join("workers", [TASKS]), opening().join("workers", [TASKS])
    holder.append([output(TASKS, b"finished"), output(TASKS, b"begun")])
    first.commit(past(share(first, 2)[1][0]))
    holder.append([output(TASKS, b"untouched")])
    assert second.poll(0.05, 10) == Share([], {}, [])
    threading.Timer(0.05, guest.close).start()
    taken = second.poll(PATIENCE, 10)
    assert (taken.gained, values(taken.records)) == ({(TASKS, 0): 2}, [b"begun", b"untouched"])


def test_a_member_that_is_overtaken_in_a_hand_over_loses_its_place_and_its_commits(opening):
    holder, slow, quick = opening(), opening(), opening()
    first, second = slow.join("workers", [TASKS]), quick.join("workers", [TASKS])
    holder.append([output(TASKS, b"task")])
    _, [record] = share(first, 1)
    holder.close()
    assert share(second, 1)[0] == {(TASKS, 0): 1}
    first.commit(past(record))
    assert until(lambda: first.poll(0, 10).lost) == [(TASKS, 0)]
    second.close({}, clean=True)
    assert values(share(first, 1)[1]) == [b"task"]
