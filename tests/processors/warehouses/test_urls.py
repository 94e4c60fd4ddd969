import traceback

import pytest
from support.warehouses import ITEMS, Site

from sagastream.schemas.errors import Unavailable, UsageError
from sagastream.topics.memory import MemoryLog


@pytest.mark.parametrize(
    ("url", "file"),
    [
        ("duckdb:///w.duckdb", "here/w.duckdb"),
        ("duckdb://w.duckdb", "here/w.duckdb"),
        ("duckdb:///sagastream-out/w.duckdb", "here/sagastream-out/w.duckdb"),
        ("duckdb:///./tmp/w.duckdb", "here/tmp/w.duckdb"),
        ("duckdb:///../w.duckdb", "w.duckdb"),
        ("duckdb:///{root}/new/it's a #1?.duckdb", "new/it's a #1?.duckdb"),
        ("duckdb://{root}/new/w.duckdb", "new/w.duckdb"),
    ],
)
def test_a_duckdb_url_names_the_file_that_people_mean(url, file, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    Site(MemoryLog(), url.format(root=tmp_path)).load(ITEMS)
    assert list(tmp_path.rglob("*.duckdb")) == [tmp_path / file]


def test_an_empty_file_becomes_a_database_and_any_other_is_left_alone(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "notes").write_text("mine")
    assert Site(MemoryLog(), f"duckdb:///{tmp_path}/empty").load(ITEMS) == 0
    with pytest.raises(UsageError, match="can't be opened"):
        Site(MemoryLog(), f"duckdb:///{tmp_path}/notes").load(ITEMS)
    assert (tmp_path / "notes").read_text() == "mine"


def refusal(url, kind):
    with pytest.raises(kind) as caught:
        Site(MemoryLog(), url).load(ITEMS)
    assert "hunter" not in "".join(traceback.format_exception(caught.value, limit=0))
    return str(caught.value)


@pytest.mark.parametrize("url", ["mysql://me:hunter2@127.0.0.1/db", "file.duckdb", "duckdb://", "duckdb:///:memory:"])
def test_an_unknown_url_is_refused_with_the_forms_that_work(url):
    assert "duckdb:///relative.duckdb" in refusal(url, UsageError)


@pytest.mark.parametrize("password", ["a@hunter2", "hunter/2", "hunter%zz"])
def test_a_password_that_needs_encoding_is_not_shown(postgres, password):
    assert "Percent-encode" in refusal(f"postgresql://me:{password}@127.0.0.1:{postgres.port}/db", UsageError)


def test_a_wrong_password_or_database_is_for_a_person_to_mend(postgres):
    assert "authentication" in refusal(f"postgresql://postgres:hunter2@127.0.0.1:{postgres.port}/postgres", UsageError)
    assert "does not exist" in refusal(postgres.url("nowhere"), UsageError)


def test_a_server_that_is_down_is_unavailable(postgres):
    postgres.stop()
    try:
        assert "127.0.0.1" in refusal(f"postgresql://postgres:hunter2@127.0.0.1:{postgres.port}/postgres", Unavailable)
    finally:
        postgres.start()


def test_two_apps_share_a_postgresql_database_by_schema(postgres):
    url = postgres.database()
    for app in ("shop", "bank"):
        Site(None, url).sql(f"CREATE SCHEMA {app}")
        site = Site(MemoryLog(), f"{url}?options=-csearch_path%3D{app}", app)
        site.load(ITEMS)
        assert site.sql(f"SELECT count(*) FROM {app}.items") == [(0,)]
