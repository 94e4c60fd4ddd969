import pytest

from scripts.postgres import Postgres, find_binaries


@pytest.fixture(scope="session")
def postgres():
    """A server that the whole session shares. `postgres.database()` gives the URL of a new, empty database."""
    if not find_binaries():
        pytest.skip("needs PostgreSQL's initdb, on PATH or under /usr/lib/postgresql")
    with Postgres(fsync="off") as server:
        yield server
