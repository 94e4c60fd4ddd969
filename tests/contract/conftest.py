"""The contract: tests that every host must pass. Each defines its workflows on `app`, and then uses `host`."""

import pytest
from support.hosts import EmbeddedHost, KafkaHost, SandboxHost
from support.world import World

from sagastream import App


@pytest.fixture
def app(app_name):
    return App(app_name)


@pytest.fixture(params=["sandbox", "embedded", "kafka"])
def host(request, tmp_path, monkeypatch):
    """`host.connect(app)` gives a client, with an engine behind it."""
    if request.param == "kafka":
        monkeypatch.setenv("SAGASTREAM_PARTITIONS", "3")
        monkeypatch.setenv("SAGASTREAM_STATE", str(tmp_path))
        host = KafkaHost(f"kafka://{request.getfixturevalue('kafka')}")
    else:
        host = SandboxHost() if request.param == "sandbox" else EmbeddedHost(str(tmp_path / "folder"))
    yield host
    host.close()


@pytest.fixture
def world(app, host):
    return World(app, host)
