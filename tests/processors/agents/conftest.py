import pytest
from support.kafka import Site

from sagastream import App
from sagastream.processors.downstream.agents import retries


@pytest.fixture
def site(kafka, app_name, tmp_path):
    with Site(kafka, app_name, tmp_path) as site:
        assert site.log().partitions == 2  # which creates the topics
        yield site


@pytest.fixture
def faust_app(app_name, monkeypatch):
    monkeypatch.setattr(retries, "BACKOFF_SECONDS", (0.01,) * 4)
    return App(app_name).faust()
