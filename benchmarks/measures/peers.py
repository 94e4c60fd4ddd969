"""The peers. Like our pods, each starts afresh and empty for every repeat."""

import contextlib

from benchmarks import servers, sizes
from benchmarks.deposits import DEPOSITED, Deposits
from benchmarks.lab import Lab
from benchmarks.measures import Figures
from benchmarks.peers import install
from benchmarks.processes import HOST, Server, figures_of
from benchmarks.traffic import Traffic
from scripts.kafka import free_ports


def restate(lab: Lab) -> Figures:
    python, server = install.python("restate"), install.restate_server()
    ingress, admin, service, node = free_ports(4)
    env = {
        "DO_NOT_TRACK": "true",
        "RESTATE_DISABLE_TELEMETRY": "true",
        "RESTATE_LOG_FILTER": "error",
        "RESTATE_INGRESS__BIND_ADDRESS": f"{HOST}:{ingress}",
        "RESTATE_ADMIN__BIND_ADDRESS": f"{HOST}:{admin}",
    }
    listening = ["--listen-mode", "tcp", "--bind-ip", HOST, "--advertised-host", HOST, "--bind-port", node]
    granian = [python.with_name("granian"), "--interface", "asginl", "--http", 2, "--host", HOST, "--port", service]
    module = "benchmarks.peers.restate_checkout"
    with lab.scratch() as folder:
        command = [server, "--base-dir", folder / "data", *listening, "--default-num-partitions", 4]
        with (
            Server(command, folder / "restate.log", env) as engine,
            Server([*granian, f"{module}:app"], folder / "service.log") as handlers,
        ):
            engine.wait_for_port(admin)
            engine.wait_for_port(ingress)
            handlers.wait_for_port(service)
            urls = [f"http://{HOST}:{port}" for port in (ingress, admin, service)]
            counts = map(lab.size, (sizes.RUNS, sizes.LATENCY_SAMPLES, sizes.LARGE_RUNS))
            yield from figures_of([python, "-m", module, *urls, *counts]).items()


def dbos(lab: Lab) -> Figures:
    command = [install.python("dbos"), "-m", "benchmarks.peers.dbos_checkout", lab.shared(servers.postgres).database()]
    yield from figures_of([*command, lab.size(sizes.DBOS_RUNS), lab.size(sizes.LATENCY_SAMPLES)]).items()


def temporal(lab: Lab) -> Figures:
    python, cli = install.python("temporal"), install.temporal_server()
    [port] = free_ports(1)
    command = [cli, "server", "start-dev", "--headless", "--ip", HOST, "--port", port, "--log-level", "error"]
    env = {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    with lab.scratch() as folder, Server(command, folder / "temporal.log", env) as server:
        server.wait_until("Temporal", lambda: "Server:" in server.output())
        load = [python, "-m", "benchmarks.peers.temporal_checkout", f"{HOST}:{port}", lab.size(sizes.TEMPORAL_RUNS)]
        yield from figures_of(load).items()


def quix(lab: Lab) -> Figures:
    python, broker = install.python("quix"), lab.shared(servers.kafka)
    deposits, count = Deposits(lab.size(sizes.ACCOUNTS)), lab.size(sizes.INTENTS)
    with lab.scratch() as folder, contextlib.ExitStack() as stack:
        app = folder.name
        stack.enter_context(broker.clearing(app))
        broker.create(app, ["intents", "events", "projection.balances"])
        command = [python, "-m", "benchmarks.peers.quix_ledger", broker.address, app, folder / "state"]
        server = stack.enter_context(Server(command, folder / "quix.log"))
        traffic = stack.enter_context(Traffic(broker, app, server.check))
        seconds = traffic.seconds(deposits.warm(traffic, count), DEPOSITED, count)
        deposits.check(broker, app)
    yield "rate", count / seconds
