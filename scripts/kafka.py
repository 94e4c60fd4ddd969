"""Apache Kafka on 127.0.0.1, for development, tests and benchmarks. Needs Java 17 and, the first time, Maven.

    python scripts/kafka.py [setting=value ...]    one broker on KAFKA_PORT (9092), with its data in .sagastream/kafka

As a module, `with Cluster(folder) as cluster:` runs one or more brokers on free ports, and `tool` runs Kafka's own
console tools. KAFKA_VERSION, or a cluster's `version`, picks another release that has KRaft. The jars are kept under
the user's cache folder, and those of KAFKA_VERSION in KAFKA_JARS if that is set.
"""

import base64
import contextlib
import hashlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

POM = Path(__file__).with_name("kafka-pom.xml")
NEWEST, OLDEST = "4.4.0", "3.6.1"  # the releases that the tests run on
VERSION = os.environ.get("KAFKA_VERSION") or NEWEST
HOST = "127.0.0.1"
START_SECONDS = 180
STOP_SECONDS = 30
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class LaunchError(Exception):
    pass


def jars(version: str = VERSION) -> Path:
    if version == VERSION and (given := os.environ.get("KAFKA_JARS")):
        folder = Path(given)
    else:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = cache / "sagastream" / f"kafka-{version}-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    if not any(folder.glob("*.jar")):
        _download(version, folder)
    return folder


def _download(version: str, folder: Path) -> None:
    if not shutil.which("mvn"):
        raise LaunchError("Maven (mvn) is needed to download Kafka. Install it, or run `docker compose up kafka`.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    # The rename makes sure that an interrupted download is never taken for a whole one.
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={scratch}/jars"]
        _check(["mvn", "--quiet", "--batch-mode", "--file", str(POM), f"-Dkafka={version}", *goal])
        if not any(folder.glob("*.jar")):
            Path(scratch, "jars").rename(folder)


def _check(command: Sequence[str], stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=600)
    if done.returncode:
        raise LaunchError(f"{command[0]} exited with {done.returncode}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return done.stdout


def _java(version: str, *options: str) -> list[str]:
    if not shutil.which("java"):
        raise LaunchError("Java 17 or later is needed to run Kafka. Install it, or run `docker compose up kafka`.")
    return ["java", "-cp", str(jars(version) / "*"), *options]


def _brief_java(version: str, main: str) -> list[str]:
    return _java(version, "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", main)  # starts faster


def tool(name: str, *arguments: str, stdin: str = "") -> str:
    """What a class in `org.apache.kafka.tools` prints: `ConsoleProducer`, `consumer.ConsoleConsumer` and so on."""
    return _check([*_brief_java(NEWEST, f"org.apache.kafka.tools.{name}"), *arguments], stdin)


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class Broker:
    """One node, both broker and controller. Its data outlives `kill` and `start`."""

    def __init__(self, folder: Path, port: int, cluster_id: str, settings: Mapping[str, object], version: str) -> None:
        self.folder = folder
        self.version = version
        self.port = port
        self.address = f"{HOST}:{port}"
        self.process: subprocess.Popen[bytes] | None = None
        self._cluster_id = cluster_id
        self._settings = {"log.dirs": folder.resolve() / "data", **settings}

    def launch(self) -> None:
        if _listening(self.port):
            raise LaunchError(f"something is already listening on {self.address}. Stop it, or set KAFKA_PORT.")
        self.folder.mkdir(parents=True, exist_ok=True)
        config = self.folder / "server.properties"
        config.write_text("".join(f"{name}={value}\n" for name, value in self._settings.items()))
        if not (self.folder / "data" / "meta.properties").exists():
            storage = _brief_java(self.version, "kafka.tools.StorageTool")
            _check([*storage, "format", f"--config={config}", f"--cluster-id={self._cluster_id}"])
        with (self.folder / "server.log").open("wb") as output:
            command = _java(self.version, "-Xmx1g", "-XX:+UseParallelGC", "kafka.Kafka", str(config))
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def wait_until_ready(self) -> None:
        assert self.process is not None
        deadline = time.monotonic() + START_SECONDS
        while not self._answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                output = (self.folder / "server.log").read_text(errors="replace")
                raise LaunchError(f"the broker on {self.address} didn't start:\n{output[-3000:]}")
            time.sleep(0.1)

    def _answers(self) -> bool:
        if not _listening(self.port):
            return False
        try:
            brokers = AdminClient({"bootstrap.servers": self.address, "log_level": 0}).list_topics(timeout=2).brokers
        except KafkaException:
            return False
        return self._settings["node.id"] in brokers

    def start(self) -> None:
        self.launch()
        self.wait_until_ready()

    def kill(self, how: signal.Signals = signal.SIGKILL) -> None:
        if self.process is not None:
            self.process.send_signal(how)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(STOP_SECONDS)
            self.process.kill()  # if it is still there: an orderly stop can wait for ever for a controller
            self.process.wait(STOP_SECONDS)
            self.process = None


class Cluster:
    """`size` brokers that run for the length of a `with` block.

    `settings` go into each one's server.properties. `listeners` adds to a single broker's plain one:
    `["SASL_SSL://127.0.0.1:9094"]`. With three or more, the cluster goes on while any one is down.
    """

    def __init__(
        self,
        folder: Path,
        size: int = 1,
        settings: Mapping[str, object] | None = None,
        *,
        port: int | None = None,
        listeners: Sequence[str] = (),
        version: str = VERSION,
    ) -> None:
        ports = free_ports(2 * size)
        ports[0] = port or ports[0]
        replicas = min(size, 3)
        in_sync = max(replicas - 1, 1)
        shared = {
            "process.roles": "broker,controller",
            "controller.listener.names": "CONTROLLER",
            "listener.security.protocol.map": ",".join(["CONTROLLER:PLAINTEXT", *(f"{it}:{it}" for it in _PROTOCOLS)]),
            "controller.quorum.voters": ",".join(f"{node + 1}@{HOST}:{ports[size + node]}" for node in range(size)),
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.num.partitions": 4,
            "offsets.topic.replication.factor": replicas,
            "transaction.state.log.num.partitions": 4,
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": in_sync,
            "share.coordinator.state.topic.replication.factor": replicas,
            "share.coordinator.state.topic.min.isr": in_sync,
        }
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self.brokers = []
        for node in range(size):
            own = [f"PLAINTEXT://{HOST}:{ports[node]}", f"CONTROLLER://{HOST}:{ports[size + node]}", *listeners]
            config = {**shared, "node.id": node + 1, "listeners": ",".join(own), **(settings or {})}
            self.brokers.append(Broker(folder / f"broker-{node + 1}", ports[node], cluster_id, config, version))
        self.address = ",".join(broker.address for broker in self.brokers)

    def __enter__(self) -> Self:
        try:
            jars(self.brokers[0].version)  # once, before the brokers ask for them side by side
            with ThreadPoolExecutor() as pool:
                list(pool.map(Broker.launch, self.brokers))
            for broker in self.brokers:
                broker.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for broker in self.brokers:
            broker.kill()


def _interrupt_once(*_: object) -> None:
    """A signal to the process group comes twice, since `make` passes its own on.

    A second exception could strike while `Popen` holds the lock that it takes to wait for the broker.
    """
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def main(arguments: Sequence[str]) -> None:
    port = os.environ.get("KAFKA_PORT") or "9092"
    if not port.isdecimal() or not all("=" in argument for argument in arguments):
        raise LaunchError(__doc__)
    settings = dict(argument.split("=", 1) for argument in arguments)
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _interrupt_once)
    # A release can't read a later one's data.
    folder = Path(".sagastream", "kafka", port if VERSION == NEWEST else f"{port}-{VERSION}")
    with Cluster(folder, settings=settings, port=int(port)) as cluster:
        [broker] = cluster.brokers
        assert broker.process is not None
        try:
            print(f"Kafka is ready. Ctrl-C stops it.\n  export SAGASTREAM_URL=kafka://{cluster.address}", flush=True)
            broker.process.wait()
        except KeyboardInterrupt:
            broker.kill(signal.SIGTERM)
        else:
            raise LaunchError(f"the broker stopped; see {broker.folder / 'server.log'}")


if __name__ == "__main__":
    try:
        with contextlib.suppress(KeyboardInterrupt):  # before the broker was ready
            main(sys.argv[1:])
    except LaunchError as error:
        sys.exit(str(error))
