"""Driving the log interface from tests."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from sagastream.schemas.errors import Unavailable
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


@contextlib.contextmanager
def running(role):
    """Runs a worker or listeners in a thread, and stops it on the way out. Its error is raised here."""
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(role.run, stop)
        try:
            yield stop
        finally:
            stop.set()
            future.result(PATIENCE)


class Flaky:
    """A log whose appends fail while `down` is set, and whose members can be made to lose and regain their places."""

    def __init__(self, log):
        self._log = log
        self.down = False
        self.refused = 0
        self.rebalance = False

    def __getattr__(self, name):
        return getattr(self._log, name)

    def append(self, outputs):
        if self.down:
            self.refused += 1
            raise Unavailable("the broker is down")
        self._log.append(outputs)

    def join(self, group, topics):
        return _Rebalanced(self, lambda: self._log.join(group, topics), self._log.ends(topics))


class _Rebalanced:
    def __init__(self, log, join, places):
        self._log, self._join, self._places, self._member = log, join, list(places), join()

    def __getattr__(self, name):
        return getattr(self._member, name)

    def poll(self, timeout, limit, *, alert=False):
        if not self._log.rebalance:
            return self._member.poll(timeout, limit, alert=alert)
        self._member.close({}, clean=False)
        self._member = self._join()
        taken = self._member.poll(timeout, limit)
        self._log.rebalance = False
        return taken._replace(lost=self._places)
