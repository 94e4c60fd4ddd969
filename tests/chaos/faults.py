"""The faults, in rounds of up to three at once, and how long work takes to resume after each round."""

import itertools
import time

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient
from support.commands import eventually
from support.pods import sharing

from sagastream.topics.partitioning import partition_of

PODS = 3
SINGLES = [("kill",), ("wipe",), ("pause",), ("timers",), ("add",), ("broker",)]
OVERLAPS = [
    *[("kill", "pause")] * 3,
    *[("kill", "wipe")] * 2,
    ("add", "kill", "pause"),
    ("add", "wipe", "pause"),
    ("broker", "kill", "pause"),
]
UNTIMED = [("add",), ("timers",)]  # these don't start or don't end where `strike` measures
_TIMER_SECONDS = 3


def rounds(chance, faults):
    """A run of six faults has one of each kind."""
    decks = (chance.sample(deck, len(deck)) for deck in itertools.cycle([SINGLES, OVERLAPS]))
    for kinds in itertools.chain.from_iterable(decks):
        if faults <= 0:
            return
        yield kinds[:faults]
        faults -= len(kinds)


class Faults:
    """Each fault is a generator: it strikes, yields while work resumes, and then puts right what is left."""

    def __init__(self, chance, cluster, fleet, partitions, sender, events, load):
        self._chance, self._cluster, self._fleet, self._partitions = chance, cluster, fleet, partitions
        self._sender, self._events, self._load = sender, events, load
        self.pods = list(fleet.pods[:PODS])
        self._victims = []
        self._ping_ids = (f"ping-{number}" for number in itertools.count())

    def strike(self, kinds):
        """The seconds from the strike until a run sent after it has been seen to end on every partition.

        Those runs queue behind each partition's backlog, and a committed read is what sees them. Every victim has
        partitions when it is struck, so this is never less than the time that its own partitions stood still.
        """
        self._victims = self._chance.sample(self.pods, PODS)
        faults = [getattr(self, f"_{kind}")() for kind in kinds]
        for fault in faults:
            next(fault)  # whatever must come first
        began = time.monotonic()
        for fault in faults:
            next(fault)
        self._events.ended(self._ping(sleep=0))
        seconds = time.monotonic() - began
        for fault in reversed(faults):
            next(fault, None)
        self._settle()
        return seconds

    def _settle(self):
        """The sum is too high for as long as a resumed pod believes that it still has its partitions."""
        sharing(*self.pods)
        eventually(lambda: sum(pod.metric("partitions") for pod in self.pods) == self._partitions)
        sharing(*self.pods)

    def _ping(self, sleep):
        run_ids = {}
        while len(run_ids) < self._partitions:
            run_id = next(self._ping_ids)
            run_ids[partition_of(run_id.encode(), self._partitions)] = run_id
        for run_id in run_ids.values():
            self._sender.start("ping", run_id, sleep=sleep)
        return list(run_ids.values())

    def _kill(self, *, wipe=False):
        yield
        pod = self._victims.pop()
        assert pod.process.poll() is None, f"{pod.name} had stopped by itself"
        pod.kill()
        if wipe:
            pod.wipe()
        self.pods[self.pods.index(pod)] = self._fleet.start(state=pod.state)
        yield

    def _wipe(self):
        return self._kill(wipe=True)

    def _pause(self):
        yield
        pod = self._victims.pop()
        pod.pause()
        yield  # work can't resume until its session has ended
        pod.resume()

    def _timers(self):
        """A pause with nothing to do but timers. When it resumes, they have been fired by others."""
        with self._load.held():
            self._events.ended(self._load.sent)
            alarms = self._ping(sleep=_TIMER_SECONDS)
            self._events.started(alarms)
            yield
            pod = self._victims.pop()
            pod.pause()
            self._events.ended(alarms)
            pod.resume()
            self._settle()
        yield

    def _add(self):
        """A fourth pod joins with no state. Afterwards an older one is drained."""
        added = self._fleet.start()
        added.wait_for("serving app")
        yield
        self.pods.append(added)
        yield
        leaving = self._victims.pop()
        sharing(added)
        assert leaving.stop() == 0, f"{leaving.name} failed to drain"
        leaving.wipe()
        self.pods.remove(leaving)

    def _broker(self):
        """It stays down until work has resumed without it, and catches up during the rounds that follow."""
        self.await_brokers()
        yield
        broker = self._chance.choice(self._cluster.brokers)
        broker.kill()
        yield
        broker.launch()

    def await_brokers(self):
        """Until every replica is in sync, since Kafka promises nothing with two brokers down."""

        def whole():
            try:
                topics = admin.list_topics(timeout=5).topics.values()
            except KafkaException:
                return False
            return all(len(it.isrs) == len(it.replicas) for topic in topics for it in topic.partitions.values())

        for broker in self._cluster.brokers:
            broker.wait_until_ready()
        admin = AdminClient({"bootstrap.servers": self._cluster.address, "log_level": 0})
        self._events.until(whole)
