import contextlib

import pytest
from support.hosts import EmbeddedHost, KafkaHost
from support.registry import Registry


@pytest.fixture
def registry(monkeypatch):
    with contextlib.closing(Registry()) as registry:
        monkeypatch.setenv("SAGASTREAM_SCHEMA_REGISTRY", registry.url)
        yield registry


@pytest.fixture
def host(request, registry, tmp_path, monkeypatch):
    """Embedded, unless a test asks for Kafka."""
    monkeypatch.setenv("SAGASTREAM_STATE", str(tmp_path))
    if getattr(request, "param", None) == "kafka":
        monkeypatch.setenv("SAGASTREAM_PARTITIONS", "2")
        host = KafkaHost(f"kafka://{request.getfixturevalue('kafka')}")
    else:
        host = EmbeddedHost(str(tmp_path / "folder"))
    with contextlib.closing(host):
        yield host
