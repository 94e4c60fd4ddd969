"""A real `Pod` with its default caches, on a virtual clock and one thread, that counts its work."""

import contextlib
import json
import logging
import time
from collections import deque
from random import Random

import msgspec

from sagastream.processors.pod import Pod
from sagastream.processors.workers.attempt import Attempt, running
from sagastream.schemas import wire
from sagastream.schemas.durations import millis
from sagastream.schemas.errors import Failure, refusal
from sagastream.schemas.events import decode_event
from sagastream.schemas.messages import Outcome, ReadRun, Start
from sagastream.schemas.runs import RunPage
from sagastream.schemas.settings import Settings
from sagastream.topics import names
from sagastream.topics.kafka.plan import record_bytes
from sagastream.topics.log import BY_KEY, read_until
from sagastream.topics.memory import MemoryLog

START = 1_800_000_000_000
PATIENCE = 120


def _key(message):
    return getattr(message, "run_id", "").encode()


def raw(value):
    return msgspec.Raw(msgspec.json.encode(value))


class _Alarm(logging.Handler):
    def emit(self, record):
        raise AssertionError(f"logged as an unexpected failure: {record.getMessage()}") from (
            record.exc_info and record.exc_info[1]
        )


@contextlib.contextmanager
def no_errors_logged():
    logger, alarm = logging.getLogger("sagastream"), _Alarm(logging.ERROR)
    logger.addHandler(alarm)
    try:
        yield
    finally:
        logger.removeHandler(alarm)


class Actions:
    """A `Runner` of plain actions. Those named in `stuck` are taken and never run."""

    def __init__(self, catalog, settings):
        self.stuck = set()
        self.at_once = 1 << 30  # outcomes a turn
        self.taken = []
        self.largest_turn = 0  # bytes of arguments
        self._catalog, self._settings = catalog, settings
        self._outcomes = deque()
        self._given = 0

    def room(self, action=None):
        return 1 << 30

    def submit(self, tasks):
        self.largest_turn = max(self.largest_turn, sum(len(task.args) for task in tasks))
        for task in tasks:
            if task.action in self.stuck:
                self.taken.append(task)
            else:
                self._outcomes.append(self.perform(task))

    def perform(self, task):
        attempt = Attempt(task, action := self._catalog.actions[task.action])
        try:
            if isinstance(arguments := attempt.arguments(), Outcome):
                return arguments
            return attempt.returned(action.signature.call(action.function, arguments), self._settings)
        except Exception as error:
            return attempt.raised(error)
        finally:
            running.set(None)

    def collect(self):
        return [self._outcomes.popleft() for _ in range(min(self.at_once, len(self._outcomes)))]

    def in_hand(self):
        return self.taken

    unfinished = in_hand

    def busy(self):
        return bool(self._outcomes)


class _Meter:
    """A lease that adds up what is committed, and fails on a record that Kafka wouldn't take."""

    def __init__(self, lease, largest):
        self.written = self.largest_turn = 0
        self._lease, self._largest = lease, largest

    def __getattr__(self, name):
        return getattr(self._lease, name)

    def commit(self, outputs, changes):
        sizes = [(len(key) + len(value or b""), key) for it in changes.values() for key, value in it.records.items()]
        for topic, _, key, value, headers in outputs:
            sizes.append(
                (len(key or b"") + len(value or b"") + sum(len(it) for _, it in headers or ()), topic.encode())
            )
        size, what = max(sizes, default=(0, b""))
        assert size <= self._largest, f"a record of {what[:80]} has {size} bytes"
        self.written += (total := sum(size for size, _ in sizes))
        self.largest_turn = max(self.largest_turn, total)
        self._lease.commit(outputs, changes)


class Rig:
    def __init__(self, app, log=None, settings=None, now=START, **changed):
        self.settings = settings or Settings.load(**changed)
        self.log = log or MemoryLog()
        self.now = now
        self.actions = Actions(app.catalog, self.settings)
        self.lease = _Meter(self.log.lease(), record_bytes(self.settings))
        self.catalog = catalog = app.catalog
        partitions = self.log.partitions
        clock, random = lambda: self.now, Random(now)
        self.pod = Pod(catalog, self.settings, self.lease, partitions, self.actions, catalog.queues, clock, random)
        self._replies = self.log.follow(names.REPLIES, b"rig")
        self._calls = 0

    def send(self, *messages):
        self.log.append([(it.topic, BY_KEY, _key(it), wire.encode(it), None) for it in messages])
        self.settle()

    def produce(self, value, topic=names.INTENTS, key=None):
        """As a plain producer would. A dict is sent as JSON."""
        self.log.append([(topic, BY_KEY, key, json.dumps(value).encode() if isinstance(value, dict) else value, None)])
        self.settle()

    def settle(self, turns=1_000_000):
        for _ in range(turns):
            if not self.pod.turn(0) and not self.actions.busy():
                return
        raise AssertionError(f"still at work after {turns} turns")

    def advance(self, duration):
        self.now += millis(duration)
        self.settle()

    def until(self, check):
        deadline = time.monotonic() + PATIENCE
        while not (result := check()):
            assert time.monotonic() < deadline, f"still not true after {PATIENCE} s"
            self.pod.turn(0.01)
        return result

    def ask(self, request, kind=object):
        """The answer, or the refusal raised."""
        self._calls += 2
        request.caller, request.call = "rig", self._calls
        self.send(request)

        def answers():
            replies = (wire.decode(record.value) for record in self._replies.read(0, 1_000))
            return [reply for reply in replies if reply.call == request.call]

        [reply] = self.until(answers)
        if reply.refused:
            raise refusal(msgspec.json.decode(reply.value, type=Failure))
        return msgspec.json.decode(reply.value, type=kind)

    def start(self, workflow, run_id="run", /, **args):
        self.ask(Start(workflow.__name__, run_id, raw(args)))

    def info(self, run_id="run"):
        """With the first page of its history."""
        page = self.ask(ReadRun(run_id), RunPage)
        page.info.result = msgspec.json.decode(page.result)
        page.info.unresolved = [entry.name for entry in page.info.history if entry.unresolved]
        return page.info

    def records(self, topic):
        reader = self.log.read([topic])
        records = [record for batch in read_until(reader, self.log.ends([topic])) for record in batch]
        reader.close()
        return records

    def events(self, kind):
        return [event for record in self.records(names.EVENTS) if (event := decode_event(record.value)).type == kind]

    def causes(self):
        return [dict(letter.headers)["cause"].decode() for letter in self.records(names.DEAD_LETTERS)]

    def close(self):
        for part in (self.pod, self._replies, self.lease):
            part.close()
