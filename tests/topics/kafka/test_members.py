"""Which records a worker is told may be redeliveries: all that may be, and few others."""

import signal

import pytest
from support.kafka import to
from support.logs import past, share, until, values

from sagastream.schemas.errors import Halted

TASKS = "tasks.default"


def suspects(gained, records):
    return [record.value for record in records if record.offset < gained[record.topic, record.partition]]


def test_all_that_a_killed_member_may_have_seen_is_suspect_and_nothing_later(site):
    log = site.log()
    log.append([to(TASKS, b"first"), to(TASKS, b"second")])
    dying = site.process(
        """
        from support.logs import share
        share(log.join("workers", ["tasks.default"]), 1, limit=1)
        os.kill(os.getpid(), signal.SIGKILL)
        """
    )
    assert dying.wait() == -signal.SIGKILL
    heir = log.join("workers", [TASKS])
    gained, records = share(heir, 2)
    log.append([to(TASKS, b"later")])
    records += share(heir, 1)[1]
    heir.close({}, clean=True)
    assert suspects(gained, records) == [b"first", b"second"]


def test_after_a_rebalance_only_what_was_handed_out_is_suspect(site):
    log = site.log(partitions=1)
    log.append([to(TASKS, b"done"), to(TASKS, b"running"), to(TASKS, b"queued")])
    first = log.join("workers", [TASKS])
    _, [done] = share(first, 1, limit=1)
    share(first, 1, limit=1)
    first.commit(past(done))
    second = log.join("workers", [TASKS])
    gained, lost, records = {}, [], []

    def rebalanced():
        for member in (first, second):
            taken = member.poll(0.02, 10 if lost else 0)
            lost.extend(taken.lost)
            gained.update(taken.gained)
            records.extend(taken.records)
        return len(records) == 2

    until(rebalanced)
    first.close({}, clean=True)
    second.close({}, clean=True)
    assert lost == [(TASKS, 0)]
    assert values(records) == [b"running", b"queued"]
    assert suspects(gained, records) == [b"running"]


@pytest.mark.parametrize(
    ("failed", "dealt_with", "orderly_from"), [(False, True, 0), (False, False, 1), (True, True, 1)]
)
def test_a_member_has_left_in_order_only_if_it_dealt_with_its_work(site, failed, dealt_with, orderly_from):
    log = site.log(partitions=1)
    log.append([to(TASKS, b"running")])
    first = log.join("workers", [TASKS])
    share(first, 1)
    first.before_loss = lambda: dealt_with
    first.close({}, clean=False, failed=failed)
    heir, shares = log.join("workers", [TASKS]), []
    until(lambda: shares.append(heir.poll(0.02, 0)) or shares[-1].gained)
    heir.close({}, clean=True)
    assert shares[-1].gained == {(TASKS, 0): 1}
    assert shares[-1].orderly == {(TASKS, 0): orderly_from}
    assert set(shares[-1].members) == {heir.name}


def test_the_offset_moves_past_a_marker_only_once_the_records_before_it_are_done(site):
    log = site.log()
    member = log.join("workers", [TASKS])
    site.open_transaction(TASKS, b"k", b"unfinished", 0).commit_transaction()
    site.open_transaction(TASKS, b"k", b"finished", 1).commit_transaction()
    _, records = share(member, 2)
    member.commit(past(next(record for record in records if record.partition == 1)))
    until(lambda: member.poll(0.05, 10) and site.committed(TASKS, "workers", 1).offset == 2)
    assert site.committed(TASKS, "workers", 0).offset == 0
    member.close({}, clean=True)


def test_tasks_deleted_before_they_were_read_stop_the_member(site):
    log = site.log()
    log.append([to(TASKS, b"x")] * 3)
    member = log.join("workers", [TASKS])
    member.close(past(share(member, 1)[1][0]), clean=True)
    site.delete_records(TASKS, 2)
    member = log.join("workers", [TASKS])
    with pytest.raises(Halted, match="no longer has offset 1"):
        share(member, 1)
    member.close({}, clean=True)
