import pytest
from support.entities import bench  # noqa: F401
from support.warehouses import Site

from sagastream.topics.memory import MemoryLog


@pytest.fixture(params=["duckdb", "postgresql"])
def url(request, tmp_path):
    if request.param == "duckdb":
        return f"duckdb:///{tmp_path}/warehouse.duckdb"
    return request.getfixturevalue("postgres").database()


@pytest.fixture
def site(url):
    return Site(MemoryLog(3), url)
