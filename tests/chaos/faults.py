"""The faults, in rounds of up to three at once, and how long work takes to resume after each round."""

import itertools
import time

from chaos.outside import PATIENCE, Sender
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient
from support.commands import eventually
from support.pods import await_members, settled_group, sharing

from sagastream.topics.partitioning import partition_of

PODS = 3
SINGLES = [(it,) for it in ("kill", "wipe", "pause", "timers", "add", "drain", "deploy", "broker", "takeover")]
OVERLAPS = [
    ("kill", "pause"),
    ("kill", "wipe"),
    ("add", "drain"),
    ("add", "kill", "pause"),
    ("add", "wipe", "pause"),
    ("drain", "kill"),
    ("takeover",),
    ("broker", "kill", "pause"),
]
GENTLE = {"add", "drain", "deploy"}  # no process dies, so nothing may fail or run twice
WITH_BROKER = {"broker", "takeover"}
UNTIMED = [("add",), ("timers",), ("deploy",)]  # these don't start or don't end where `strike` measures
_TIMER_SECONDS = 3


def rounds(chance, faults):
    """The first nine faults are one of each kind."""
    decks = (chance.sample(deck, len(deck)) for deck in itertools.cycle([SINGLES, OVERLAPS]))
    for kinds in itertools.chain.from_iterable(decks):
        if faults <= 0:
            return
        yield kinds[:faults]
        faults -= len(kinds)


class Faults:
    """Each fault is a generator: it strikes, yields while work resumes, and then puts right what is left."""

    def __init__(self, chance, cluster, fleet, app, partitions, events, load, bookings):
        self._chance, self._cluster, self._fleet, self._partitions = chance, cluster, fleet, partitions
        self._app, self._events, self._load, self._bookings = app, events, load, bookings
        self._sender = Sender(cluster.address, app, partitioner="murmur2_random")
        self._admin = AdminClient({"bootstrap.servers": cluster.address, "log_level": 0})
        self.pods = list(fleet.pods[:PODS])
        self.rough = []  # when each round that wasn't gentle began and ended
        self.takeovers = []  # for each, whether it was still under way when the broker had died
        self._victims = []
        self._ping_ids = (f"ping-{number}" for number in itertools.count())
        self._releases = map(str, itertools.count(2))
        self._settle()

    def strike(self, kinds):
        """The seconds from the strike until a run sent after it has been seen to end on every partition.

        Those runs queue behind each partition's backlog, and a committed read is what sees them. Every victim has
        partitions when it is struck, so this is never less than the time that its own partitions stood still.
        """
        self._victims = self._chance.sample(self.pods, PODS)
        faults = [getattr(self, f"_{kind}")() for kind in kinds]
        for fault in faults:
            next(fault)  # whatever must come first
        burst = self._bookings.burst() if "timers" not in kinds else []
        self._events.started(burst)
        began = time.time()
        for fault in faults:
            next(fault)
        self._events.ended(self._ping(sleep=0))
        seconds = time.time() - began
        for fault in reversed(faults):
            next(fault, None)
        self._settle()
        if {*kinds} <= GENTLE:
            self._events.ended(burst)  # before the next round can give them an excuse
        else:
            self.rough.append((began, time.time()))
        return seconds

    def _settle(self):
        """The sum is too high for as long as a resumed pod believes that it still has its partitions."""
        sharing(*self.pods)
        eventually(lambda: self._served() == self._partitions)
        await_members(self._cluster.address, f"{self._app}.workers", len(self.pods))
        sharing(*self.pods)

    def _served(self):
        return sum(pod.metric("partitions") for pod in self.pods)

    def _ping(self, sleep):
        run_ids = {}
        while len(run_ids) < self._partitions:
            run_id = next(self._ping_ids)
            run_ids[partition_of(run_id.encode(), self._partitions)] = run_id
        for run_id in run_ids.values():
            self._sender.start("ping", run_id, sleep=sleep)
        return list(run_ids.values())

    def _kill(self):
        """It stays away until work has resumed, so the others carry on for a while beside partitions with no owner."""
        yield
        pod = self._strike_down(wipe=False)
        yield
        self._replace(pod)

    def _wipe(self):
        """It is restarted at once, and joins while its former self is still in the group."""
        yield
        self._replace(self._strike_down(wipe=True))
        yield

    def _strike_down(self, *, wipe):
        pod = self._victims.pop()
        assert pod.process.poll() is None, f"{pod.name} had stopped by itself"
        pod.kill()
        if wipe:
            pod.wipe()
        return pod

    def _replace(self, pod):
        self.pods[self.pods.index(pod)] = self._fleet.start(state=pod.state)

    def _standby(self, **env):
        """A new pod, held just short of joining, so that its slow start doesn't outlast the long actions."""
        pod = self._fleet.start(env=env)
        pod.url("probes")
        pod.pause()
        self.pods.append(pod)
        return pod

    def _pause(self):
        yield
        pod = self._victims.pop()
        pod.pause()
        yield  # work can't resume until its session has ended
        pod.resume()

    def _timers(self):
        """A pause with nothing to do but timers. When it resumes, they have been fired by others."""
        with self._load.held(), self._bookings.held():
            self._events.ended([*self._load.sent, *self._bookings.sagas])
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
        added = self._standby()
        yield
        added.resume()
        added.wait_for("serving app")
        yield
        sharing(added)
        self._retire(self._victims.pop())

    def _drain(self):
        """A pod is restarted in order, in the middle of long actions."""
        yield
        pod = self._victims.pop()
        pod.drain()
        yield
        assert pod.process.wait(PATIENCE) == 0, f"{pod.name} failed to drain"
        self._replace(pod)

    def _deploy(self):
        """A canary has two calls of one action the wrong way round. The next release replaces it, and an older pod."""
        halfway = self._bookings.round_trips()
        self._events.started(halfway)
        canary = self._standby(RELEASE="reordered")
        yield
        canary.resume()
        sharing(canary)
        self._bookings.bring_back(halfway)
        self._events.until(lambda: all(it in self._events.endings or it in self._events.blocked for it in halfway))
        self._fleet.env["RELEASE"] = next(self._releases)
        self.pods.append(self._fleet.start())
        self._retire(canary, self._victims.pop())
        yield
        self._events.ended(halfway)

    def _retire(self, *pods):
        for pod in pods:
            pod.drain()
        for pod in pods:
            assert pod.process.wait(PATIENCE) == 0, f"{pod.name} failed to drain"
            pod.wipe()
            self.pods.remove(pod)

    def _takeover(self):
        """A pod is killed, and then a broker at the instant when the pod's partitions have new owners.

        Any sooner, and the group can't settle until Kafka has dropped the broker. For the same reason the group's
        coordinator is spared. This way the new owners start on their restores with a dead leader.
        """
        self._await_brokers()
        processors = self._cluster.address, f"{self._app}.processors"
        group = settled_group(*processors, bool)
        former = {member.member_id for member in group.members}
        broker = self._chance.choice([it for it in self._cluster.brokers if it.port != group.coordinator.port])
        yield
        self._replace(self._strike_down(wipe=not self.takeovers or self._chance.random() < 0.5))
        settled_group(*processors, lambda members: not former <= members)
        broker.kill()
        self.takeovers.append(self._served() < self._partitions)
        yield
        broker.launch()

    def _broker(self):
        """It stays down until work has resumed without it, and catches up during the rounds that follow."""
        self._await_brokers()
        yield
        broker = self._chance.choice(self._cluster.brokers)
        broker.kill()
        yield
        broker.launch()

    def _await_brokers(self):
        """Until every replica is in sync, since Kafka promises nothing with two brokers down."""

        def whole():
            try:
                topics = self._admin.list_topics(timeout=5).topics.values()
            except KafkaException:
                return False
            return all(len(it.isrs) == len(it.replicas) for topic in topics for it in topic.partitions.values())

        for broker in self._cluster.brokers:
            broker.wait_until_ready()
        self._events.until(whole)
