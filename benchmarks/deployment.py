"""One of our apps, served with default settings by real `sagastream serve` processes."""

import contextlib
import http.client
import shlex
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import servers
from benchmarks.broker import Broker
from benchmarks.lab import Lab
from benchmarks.processes import HOST, ROOT, Server, cpu_seconds
from benchmarks.traffic import Traffic
from scripts.kafka import free_ports


def _is_ready(probes: int) -> bool:
    with contextlib.suppress(OSError), contextlib.closing(http.client.HTTPConnection(HOST, probes, 5)) as connection:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    return False


class Deployment:
    """`app` names a file in apps/. It is served on `url`, under the name of its scratch folder."""

    def __init__(self, lab: Lab, app: str, folder: Path, url: str) -> None:
        self.name = folder.name
        self.folder = folder
        self.url = url
        self.env = {"BENCH_APP": self.name, "SAGASTREAM_STATE": str(folder / "client")}
        self.cli = [sys.executable, "-m", "sagastream", "--app", ROOT / "benchmarks/apps" / f"{app}.py", "--url", url]
        self.pods: list[Server] = []
        self._lab = lab
        self._launched = 0

    @contextlib.contextmanager
    def pod(self, gateway: int = 0) -> Iterator[Server]:
        """A pod that is ready in every role, so that none of its start falls in the timed part."""
        [probes] = free_ports(1)
        with self.launched(gateway=gateway, probes=probes) as pod:
            pod.wait_until("the pod to be ready", lambda: _is_ready(probes) and self.is_balanced())
            with self.profiling(pod):
                yield pod

    @contextlib.contextmanager
    def launched(self, *options: str, gateway: int = 0, probes: int = 0) -> Iterator[Server]:
        """A pod with an empty state folder."""
        self._launched += 1
        home = self.folder / f"pod-{self._launched}"
        ports = {"SAGASTREAM_GATEWAY": f"{HOST}:{gateway}", "SAGASTREAM_PROBES": f"{HOST}:{probes}"}
        env = {**self.env, **ports, "SAGASTREAM_STATE": str(home)}
        with Server([*self.cli, "serve", *options], home.with_suffix(".log"), env) as pod:
            self.pods.append(pod)
            try:
                yield pod
            finally:
                self.pods.remove(pod)

    @contextlib.contextmanager
    def profiling(self, pod: Server) -> Iterator[None]:
        if self._lab.profiler is None:
            yield
            return
        command = shlex.split(self._lab.profiler.replace("{pid}", str(pod.pid)))
        with Server(command, self.folder / "profiler.log", stop=signal.SIGINT) as profiler:
            yield
            profiler.check()

    def is_balanced(self) -> bool:
        """Whether every pod has its partitions."""
        return True

    def check(self) -> None:
        for pod in self.pods:
            pod.check()

    def events(self) -> Iterator[bytes]:
        from sagastream.hosts import open_log
        from sagastream.schemas.settings import Settings

        with (
            contextlib.closing(open_log(self.name, Settings.load(url=self.url), processes=False)) as log,
            contextlib.closing(log.read(["events"])) as reader,
        ):
            ends = log.ends(["events"])
            while any(reader.positions().get(place, 0) < end for place, end in ends.items()):
                yield from (record.value or b"" for record in reader.read(1.0, 10_000))


class KafkaDeployment(Deployment):
    def __init__(self, lab: Lab, app: str, folder: Path, broker: Broker, processes: int = 1) -> None:
        super().__init__(lab, app, folder, f"kafka://{broker.address}")
        self.broker = broker
        self.env["SAGASTREAM_PROCESSES"] = str(processes)
        self._processes = processes

    def is_balanced(self) -> bool:
        return self.broker.members(f"{self.name}.processors") == len(self.pods) * self._processes

    def events(self) -> Iterator[bytes]:
        return self.broker.values(f"{self.name}.events")

    def traffic(self, follows: str = "events") -> Traffic:
        return Traffic(self.broker, self.name, self.check, follows)

    @contextlib.contextmanager
    def costs(self, count: int) -> Iterator[dict[str, float]]:
        """Afterwards, the dict holds what the block used for each of its `count` runs or intents."""
        costs: dict[str, float] = {}
        before = self._usage()
        yield costs
        costs.update((name, (value - before[name]) / count) for name, value in self._usage().items())

    def _usage(self) -> dict[str, float]:
        pods = sum(cpu_seconds(pod.pid) for pod in self.pods)
        return {"pod_cpu_us": pods * 1e6, "load_cpu_us": time.process_time() * 1e6, **self.broker.usage(self.name)}


@contextlib.contextmanager
def on_kafka(
    lab: Lab, app: str, pods: int = 1, broker: Broker | None = None, processes: int = 1
) -> Iterator[KafkaDeployment]:
    broker = broker or lab.shared(servers.kafka)
    with lab.scratch() as folder, broker.clearing(folder.name), contextlib.ExitStack() as running:
        deployment = KafkaDeployment(lab, app, folder, broker, processes)
        for _ in range(pods):
            running.enter_context(deployment.pod())
        yield deployment


@contextlib.contextmanager
def in_folder(lab: Lab, app: str) -> Iterator[Deployment]:
    """On the embedded host, with no pod yet."""
    with lab.scratch() as folder:
        yield Deployment(lab, app, folder, str(folder / "data"))
