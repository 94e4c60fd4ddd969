import pytest
from support.kafka import Site


@pytest.fixture
def site(kafka, app_name, tmp_path):
    with Site(kafka, app_name, tmp_path) as site:
        yield site
