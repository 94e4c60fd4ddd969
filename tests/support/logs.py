"""Driving the log interface from tests."""

import time

from sagastream.schemas.settings import Settings
from sagastream.topics.local.log import open_local
from sagastream.topics.log import BY_KEY, Layout, read_until

PATIENCE = 60


def local(folder, *, processes=False, app="shop", **settings):
    return open_local(Layout(app, Settings(url=str(folder), **settings)), processes=processes)


def output(topic, value, key=b"k", headers=None):
    return topic, BY_KEY, key, value, headers


def until(condition):
    """The first true result of `condition`."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return result


def everything(log, topic, **options):
    ends = log.ends([topic])
    reader = log.read([topic], **options)
    try:
        return [record for batch in read_until(reader, ends) for record in batch]
    finally:
        reader.close()


def values(records):
    return [record.value for record in records]


def gather(take, count):
    """Calls `take` until it has given `count` records."""
    records = []
    until(lambda: records.extend(take()) or len(records) >= count)
    return records


def own(lease, partitions=1, count=0):
    """Polls until the lease has every partition and `count` records. Gives the stores and the records."""
    stores, records = {}, []

    def polled():
        poll = lease.poll(0.05, 1_000, alert=False)
        stores.update(poll.gained)
        records.extend(poll.records)
        return len(stores) == partitions and len(records) >= count

    until(polled)
    return stores, records


def share(member, count, limit=1_000):
    """Polls until the member has `count` records. Gives what it gained, and the records."""
    gained = {}

    def polled():
        taken = member.poll(0.05, limit)
        gained.update(taken.gained)
        return taken.records

    return gained, gather(polled, count)


def past(record):
    return {(record.topic, record.partition): record.offset + 1}
