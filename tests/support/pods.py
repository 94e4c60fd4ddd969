"""Real `serve` processes of one app on Kafka, to start, kill, pause and wipe."""

import contextlib
import itertools
import re
import shutil
import signal
import subprocess
import time

from confluent_kafka import ConsumerGroupState, KafkaException
from confluent_kafka.admin import AdminClient
from support import commands


class Pod(commands.Pod):
    def __init__(self, name, process, log, state):
        super().__init__(process, log)
        self.name, self.state = name, state

    def kill(self):
        self.process.kill()
        self.process.wait()

    def drain(self):
        """Returns once it has begun to."""
        self.process.terminate()
        self.wait_for("draining after SIGTERM")

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def wipe(self):
        shutil.rmtree(self.state)

    def metric(self, name):
        return float(re.search(rf"^sagastream_{name} (\S+)$", self.probe("/metrics")[1], re.MULTILINE)[1])

    def errors(self):
        return [entry for entry in self.log() if entry["level"] in ("error", "critical")]


class Fleet(contextlib.ExitStack):
    """Pods run in `folder`, where each leaves a log. Settings are named as in `Settings`, and the rest are defaults."""

    def __init__(self, folder, app, address, **settings):
        super().__init__()
        self.folder = folder
        self.pods = []  # the dead too
        self.env = {}  # for the app's own code, in every later pod and command
        self._target = ("--app", str(app), "--url", f"kafka://{address}")
        self._settings = settings
        self._numbers = itertools.count(1)

    def start(self, *arguments, state=None, launcher=(), env=None, **settings):
        """`state` is the state folder of an earlier pod. `launcher` is a command that runs its arguments."""
        name = f"pod-{next(self._numbers)}"
        state = state or self.folder / f"{name}-state"
        variables = commands.FREE_PORTS | self._variables(state=state, **settings) | (env or {})
        command = [*launcher, *commands.SAGASTREAM, *self._target, "serve", *arguments]
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(command, cwd=self.folder, env=commands.environment(**variables), stderr=log)
        pod = Pod(name, process, log, state)
        self.callback(pod.kill)
        self.pods.append(pod)
        return pod

    def command(self, *arguments):
        return commands.run(self.folder, *self._target, *arguments, **self._variables()).stdout

    def _variables(self, **settings):
        settings = self._settings | settings
        return self.env | {f"SAGASTREAM_{name.upper()}": str(value) for name, value in settings.items()}


def sharing(*pods):
    """Waits until each is ready and has partitions."""
    for pod in pods:
        pod.ready()
    commands.eventually(lambda: all(pod.metric("ready") and pod.metric("partitions") for pod in pods))
    return pods


def settled_group(address, group, condition):
    """A consumer group's description, as soon as it isn't rebalancing and the set of its members' ids is as wanted."""

    def watch():
        # Only for a while, since a client goes on asking a former coordinator.
        admin, until = AdminClient({"bootstrap.servers": address, "log_level": 0}), time.monotonic() + 2
        while time.monotonic() < until:
            [answer] = admin.describe_consumer_groups([group], request_timeout=5).values()
            with contextlib.suppress(KafkaException):
                found = answer.result()
                if found.state == ConsumerGroupState.STABLE and condition({it.member_id for it in found.members}):
                    return found
            time.sleep(0.02)
        return None

    return commands.eventually(watch)


def await_members(address, group, count):
    settled_group(address, group, lambda members: len(members) == count)
