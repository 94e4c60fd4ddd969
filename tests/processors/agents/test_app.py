"""`app.faust()` before it is served, and what it makes of the Kafka properties."""

import asyncio
import ssl
import subprocess
import sys

import pytest

from sagastream import App, UsageError
from sagastream.processors.downstream.agents.credentials import credentials

SASL = {"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN", "sasl.username": "u", "sasl.password": "s3cret"}


def test_it_is_one_app_with_no_web_server_and_has_agents_once_one_is_added(monkeypatch):
    monkeypatch.setenv("APP_WEB_ENABLED", "true")
    app = App("shop")
    assert not app.has_agents
    faust_app = app.faust()
    assert app.faust() is faust_app
    assert not app.has_agents
    assert (faust_app.conf.web_enabled, faust_app.conf.web_bind) == (False, "127.0.0.1")

    @faust_app.agent(faust_app.projection("runs"))
    async def agent(rows):
        pass

    assert app.has_agents
    with pytest.raises(UsageError, match=r"no projection table 'run'.*runs"):
        faust_app.projection("run")


def test_it_neither_starts_nor_has_a_client_outside_serve(faust_app):
    with pytest.raises(UsageError, match="sagastream serve"):
        _ = faust_app.client
    with pytest.raises(UsageError, match="sagastream serve"):
        asyncio.run(faust_app.on_first_start())


def test_faust_and_the_registry_client_are_imported_only_when_used():
    code = "import sys, sagastream.serve as s; assert not s.App('a').has_agents; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"faust", "aiokafka", "confluent_kafka.schema_registry"}.isdisjoint(modules)


@pytest.mark.parametrize("protocol", ["SSL", "sasl_ssl"])
def test_tls_checks_the_certificate_and_the_host_name(protocol):
    made = credentials(SASL | {"security.protocol": protocol, "linger.ms": "5"})
    context = made.context if protocol == "SSL" else made.ssl_context
    assert made.protocol.value == protocol.upper()
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("security.protocol", "tls"),
        ("sasl.mechanism", "GSSAPI"),
        ("sasl.oauthbearer.client.secret", "s3cret"),
        ("ssl.crl.location", "revoked.pem"),
        ("ssl.key.pem", "s3cret"),
        ("ssl.ca.location", "missing.pem"),
        ("ssl.certificate.location", "missing.pem"),
    ],
)
def test_a_security_property_that_cannot_be_kept_is_refused_by_name(name, value):
    with pytest.raises(UsageError, match="SAGASTREAM_KAFKA_" + name.upper().replace(".", "_")) as raised:
        credentials(SASL | {name: value})
    assert "s3cret" not in str(raised.value)
