"""The deployment files: what can be checked without Docker or a cluster, and their pods as plain processes."""

import contextlib
import json
import re
from pathlib import Path

import kubernetes_validate
import psycopg
import pytest
from ruamel.yaml import YAML
from support.commands import FREE_PORTS, eventually, get, pod, run

from sagastream.schemas.settings import PREFIX, Settings

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()
SERVICES = YAML(typ="safe").load(ROOT / "docker-compose.yml")["services"]
OBJECTS = [each for file in sorted(ROOT.glob("deploy/kubernetes/*")) for each in YAML(typ="safe").load_all(file)]
POD_SPECS = [each["spec"]["template"]["spec"] for each in OBJECTS if "template" in each.get("spec", {})]
IMAGE_SETTINGS = dict(re.findall(rf"({PREFIX}\w+)=(\S+)", DOCKERFILE))
DRAIN_SECONDS = Settings().drain_timeout / 1000


def compose_pods():
    for service in SERVICES.values():
        if "build" in service:
            entrypoint = [word.replace("$$", "$") for word in service.get("entrypoint", ["sagastream"])]
            # As compose fills them in when the shell has none of the variables.
            settings = {name: re.sub(r"\$\{\w+:-(.*?)}", r"\1", it) for name, it in service["environment"].items()}
            yield [*entrypoint, *service["command"]], settings


def kubernetes_pods():
    (shared,) = [each["data"] for each in OBJECTS if each["kind"] == "ConfigMap"]
    secret = {"SAGASTREAM_TOKEN": "from-the-secret", "SAGASTREAM_WAREHOUSE": "from-the-secret"}
    for (container,) in (spec["containers"] for spec in POD_SPECS):
        own = {each["name"]: each["value"] for each in container.get("env", ())}
        yield ["sagastream", *container["args"]], shared | secret | own


def test_the_manifests_fit_the_kubernetes_schemas():
    assert {"StatefulSet", "Deployment"} <= {each["kind"] for each in OBJECTS}
    for each in OBJECTS:
        kubernetes_validate.validate(each, "1.33", strict=True)


def test_nothing_runs_as_root_and_a_drain_has_time_to_finish():
    assert re.search(r"^USER [1-9]\d*:", DOCKERFILE, re.MULTILINE)
    assert all(spec["securityContext"]["runAsNonRoot"] for spec in POD_SPECS)
    assert all(spec["terminationGracePeriodSeconds"] > DRAIN_SECONDS for spec in POD_SPECS)
    assert all(int(it["stop_grace_period"][:-1]) > DRAIN_SECONDS for it in SERVICES.values() if "build" in it)


def test_kubernetes_pods_size_themselves_by_limits_of_their_own():
    for (container,) in (spec["containers"] for spec in POD_SPECS):
        assert "--processes auto" in " ".join(container["args"])
        assert container["resources"]["limits"].keys() == {"cpu", "memory"}


def test_compose_publishes_on_loopback_only_and_has_no_default_token():
    ports = [port for service in SERVICES.values() for port in service.get("ports", ())]
    assert ports and all(port.startswith("127.0.0.1:") for port in ports)
    assert not any(settings.get("SAGASTREAM_TOKEN") for _, settings in compose_pods())


def test_every_variable_is_a_setting():
    known = {PREFIX + name.upper() for name in (*Settings.model_fields, "app")}
    for _, settings in (*compose_pods(), *kubernetes_pods()):
        assert {*settings, *IMAGE_SETTINGS} <= known


@pytest.mark.parametrize("pods", [compose_pods, kubernetes_pods])
def test_the_same_commands_run_the_example(pods, tmp_path, kafka, postgres, app_name):
    example, warehouse = ROOT / "examples/checkout", postgres.database()
    (tmp_path / "app.py").write_text((example / "app.py").read_text().replace('App("shop"', f'App("{app_name}"'))
    places = {"SAGASTREAM_APP": str(tmp_path), "SAGASTREAM_URL": f"kafka://{kafka}", "SAGASTREAM_WAREHOUSE": warehouse}
    with contextlib.ExitStack() as stack:
        started = []
        for number, (program, given) in enumerate(pods()):
            (home := tmp_path / str(number)).mkdir()
            here = {**places, **FREE_PORTS, "SAGASTREAM_STATE": str(home)}
            # Only addresses and paths change, and only where the files set them.
            settings = {name: here.get(name, value) for name, value in (IMAGE_SETTINGS | given).items()}
            started.append(stack.enter_context(pod(home, program=program, **settings, SAGASTREAM_PARTITIONS="2")))
            if "gateway" in program[-1]:
                console, token, token_file = started[-1], settings["SAGASTREAM_TOKEN"], home / "token"
        for each in started:
            each.ready()

        produced = run(tmp_path, "produce", str(example / "orders.jsonl"), "--wait", "--json", **places)
        outcomes = json.loads(produced.stdout)["runs"]
        assert outcomes.keys() == {"completed", "failed"}
        with psycopg.connect(warehouse, autocommit=True) as database:
            eventually(lambda: database.execute("SELECT to_regclass('runs')").fetchone()[0])
            eventually(lambda: dict(database.execute("SELECT status, count(*) FROM runs GROUP BY 1")) == outcomes)

        token, url = token or token_file.read_text().strip(), console.url("gateway") + "/api/runs/order-1"
        assert get(url)[0] == 401
        assert json.loads(get(url, Authorization=f"Bearer {token}")[1])["workflow"] == "checkout"
        assert token not in str(console.log())
        assert [each.stop() for each in started] == [0] * len(started)
