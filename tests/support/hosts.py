"""The three hosts behind one interface, so that one test can run on each."""

import asyncio
import contextlib
import functools
import json
import threading
import time

import sagastream
from sagastream.engine import Engine
from sagastream.schemas.durations import millis
from sagastream.schemas.events import decode_event
from sagastream.testing import Sandbox
from sagastream.topics import names
from sagastream.topics.log import BY_KEY, read_until

PATIENCE = 90


def eventually(check, seconds=PATIENCE):
    """Gives the first true result of `check`, and fails if none comes in time."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.02)
    return result


class Host:
    client = None

    def status(self, run, status):
        """Waits for the run to have this status, and gives its info."""
        return self.until(lambda: (info := run.info()).status == status and info)

    def needing_a_person(self):
        """The gauge of runs with unresolved steps."""
        return sum(unresolved for _, unresolved in self.pod.stats.attention.copy().values())

    def records(self, topic):
        log = self.client.session.log
        with contextlib.closing(log.read([topic])) as reader:
            return [record for batch in read_until(reader, log.ends([topic])) for record in batch]

    def events(self, key=None):
        events = [decode_event(record.value) for record in self.records(names.EVENTS)]
        return [event for event in events if key in (None, event.key)]

    def dead_letters(self, count):
        """Waits for this many, and gives the original bytes and the cause of each."""
        letters = self.until(lambda: len(found := self.records(names.DEAD_LETTERS)) >= count and found)
        return [(letter.value, dict(letter.headers)["cause"].decode()) for letter in letters]

    def produce(self, topic, message, key=None, partition=BY_KEY, headers=None):
        """As a plain producer would. A dict is sent as JSON."""
        value = json.dumps(message).encode() if isinstance(message, dict) else message
        self.client.session.log.append([(topic, partition, key and key.encode(), value, headers)])


class SandboxHost(Host):
    def __init__(self):
        self._held = set()

    def connect(self, app):
        self.client = Sandbox(app)
        for name in self._held:
            self.client.hold(name)
        return self.client

    @property
    def pod(self):
        return self.client._pod

    def holdable(self, function):
        return function

    def hold(self, action):
        self._held.add(action.__name__)
        if self.client:
            self.client.hold(action)

    def release(self, action):
        self.client.release(action)

    def advance(self, duration):
        self.client.advance(duration)

    def produce(self, *args, **kwargs):
        super().produce(*args, **kwargs)
        self.client.advance(0)

    def until(self, check):
        for _ in range(100):
            if result := check():
                return result
            self.client.advance("100ms")
        raise AssertionError("still not true after 10 virtual seconds")

    def restart(self, app=None):
        self.client.restart(app)
        return self.client

    def close(self):
        if self.client:
            self.client.close()


class RealHost(Host):
    """Restarting it gives a new client, so get handles again with `client.run(id)`."""

    until = staticmethod(eventually)

    def __init__(self, url):
        self.url = url
        self._held = {}

    @property
    def pod(self):
        return self.client.session.engine.pod

    def holdable(self, function):
        """Lets `hold` keep an async action's outcome in flight. It outlasts its own timeout, as a thread would."""

        @functools.wraps(function)
        async def held(*args, **kwargs):
            try:
                return await function(*args, **kwargs)
            finally:
                while self._held.get(function.__name__, threading.Event()).is_set():
                    with contextlib.suppress(asyncio.CancelledError):
                        await asyncio.sleep(0.01)

        return held

    def hold(self, action):
        self._held.setdefault(action.__name__, threading.Event()).set()

    def release(self, action):
        self._held.pop(action.__name__)

    def advance(self, duration):
        time.sleep(millis(duration) / 1000)

    def restart(self, app=None):
        self.client.close()
        return self.connect(app or self.app)

    def close(self):
        self._held.clear()
        if self.client:
            self.client.close()


class EmbeddedHost(RealHost):
    def connect(self, app):
        self.app, self.client = app, sagastream.connect(app, self.url)
        return self.client


class KafkaHost(RealHost):
    def connect(self, app):
        self.app, self.client = app, sagastream.connect(app, self.url)
        session = self.client.session
        session.engine = Engine(app, session.log, session.settings)
        session.resources.callback(session.engine.close)
        return self.client
