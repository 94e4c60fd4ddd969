"""What PostgreSQL and PgBouncer refuse for good, and loading through a pooler."""

import secrets
import threading

import pytest
from psycopg.conninfo import conninfo_to_dict
from support.pgbouncer import pgbouncer
from support.warehouses import ITEMS, Site, delete, put

from sagastream.schemas.errors import Unavailable, UsageError
from sagastream.topics.memory import MemoryLog


def refusal(url):
    """What stops a running sink. One that took it for an outage would go on until the timer."""
    stop = threading.Event()
    (timer := threading.Timer(30, stop.set)).start()
    try:
        with Site(MemoryLog(), url).sink(ITEMS) as sink, pytest.raises(UsageError) as raised:
            sink.run(stop)
    finally:
        timer.cancel()
    return str(raised.value)


def url_of_role(postgres, rights, revoked="TEMPORARY"):
    owner, role = Site(None, postgres.database()), f"role_{secrets.token_hex(4)}"
    database = conninfo_to_dict(owner.url)["dbname"]
    owner.sql(f"CREATE ROLE {role} {rights} PASSWORD 'secret'; REVOKE {revoked} ON DATABASE {database} FROM PUBLIC")
    return f"postgresql://{role}:secret@127.0.0.1:{postgres.port}/{database}"


@pytest.mark.parametrize(
    ("rights", "revoked", "cause"),
    [
        ("NOLOGIN", "TEMPORARY", "not permitted to log in"),
        ("LOGIN", "CONNECT", "permission denied for database"),
        ("LOGIN", "TEMPORARY", "permission denied for schema"),
    ],
)
def test_a_role_without_its_rights_is_for_a_person_to_mend(postgres, rights, revoked, cause):
    assert cause in refusal(url_of_role(postgres, rights, revoked))


@pytest.mark.parametrize(
    ("parameter", "cause"),
    [
        ("options=-cnonsense%3D1", "unrecognized configuration parameter"),
        ("options=-cjit%3Dperhaps", "requires a Boolean"),
        ("options=-cwork_mem%3D1", "outside the valid range"),
        ("options=-cjit", "requires a value"),
        ("options=junk", "invalid command-line argument"),
        ("sslmode=require", "does not support SSL"),
        ("channel_binding=require", "channel binding"),
    ],
)
def test_so_is_a_parameter_that_the_server_refuses(postgres, parameter, cause):
    assert cause in refusal(f"{postgres.url()}?{parameter}")


def test_a_full_server_is_an_outage(postgres):
    with pytest.raises(Unavailable, match="too many connections"):
        Site(MemoryLog(), url_of_role(postgres, "LOGIN CONNECTION LIMIT 0")).load(ITEMS)


def test_what_pgbouncer_refuses_is_for_a_person_to_mend(postgres):
    with pgbouncer(postgres.database()) as url:
        assert "no such database" in refusal(url + "s")
        assert "does not exist" in refusal(url.replace("/shop", "/gone"))
        assert "authentication failed" in refusal(url.replace("//postgres:", "//nobody:"))
        assert "not allowed" in refusal(url.replace("/shop", "/pgbouncer"))
        assert "only settings" in refusal(url + "?options=junk")
        assert "work_mem" in refusal(url + "?options=-cwork_mem%3Dlots")
        assert "nonsense" in refusal(url + "?options=-cnonsense%3D1")
    with pgbouncer(postgres.database(), pool_mode="statement") as url:
        assert "statement pooling" in refusal(url)


@pytest.mark.parametrize("ignored", ["", "options"], ids=["options refused", "options dropped"])
def test_apps_that_share_one_pooled_connection_keep_to_their_own_schemas(postgres, ignored):
    direct = Site(None, postgres.database())
    direct.sql('CREATE SCHEMA shop; CREATE SCHEMA "the bank"')
    options = {"shop": "-csearch_path%3Dshop", "bank": "--jit%3Doff%20-c%20search_path%3D%22the%5C%20bank%22"}
    with pgbouncer(direct.url, default_pool_size=1, ignore_startup_parameters=ignored) as url:
        sites = [Site(MemoryLog(), f"{url}?options={each}", app) for app, each in options.items()]
        for site in sites:
            site.load(ITEMS, [put(ITEMS, id=site.app), put(ITEMS, id="old"), put(ITEMS, id="bad", note="\0")])
            site.load(ITEMS, delete(ITEMS, id="old"))

        assert [site.rows(ITEMS, "id") for site in sites] == [[("shop",)], [("bank",)]]
        assert Site(None, url).sql("SELECT current_schema()") == [("public",)]
    assert direct.sql('SELECT a.id, b.id FROM shop.items a, "the bank".items b') == [("shop", "bank")]
