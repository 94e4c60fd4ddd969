import os
import shutil
import uuid

import pytest
from support.postgres import postgres  # noqa: F401

from scripts.kafka import Cluster


@pytest.fixture(scope="session", autouse=True)
def _no_stray_settings():
    """A developer's own SAGASTREAM_URL must never send a test to their cluster."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("SAGASTREAM_") and not name.startswith("SAGASTREAM_TEST_"):
                patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def java():
    """For tests that start brokers of their own, or run Kafka's console tools."""
    if not shutil.which("java"):
        pytest.skip("needs Java 17 to run Kafka")


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """The `host:port` of a broker that the whole session shares."""
    if address := os.environ.get("SAGASTREAM_TEST_KAFKA"):
        yield address
        return
    if not shutil.which("java"):
        pytest.skip("needs Java 17 to run Kafka, or a broker's host:port in SAGASTREAM_TEST_KAFKA")
    with Cluster(tmp_path_factory.mktemp("kafka")) as cluster:
        yield cluster.address


@pytest.fixture
def app_name():
    return f"test-{uuid.uuid4().hex[:12]}"


def _fail_if_skipped(report):
    """CI has everything installed, so a skip there is a test that has silently stopped running."""
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"nothing may be skipped when CI=true. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))
