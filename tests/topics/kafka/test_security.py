"""TLS, SASL and the ACLs that docs/kafka.md lists, against a broker that has them on."""

import contextlib
import logging
import subprocess

import pytest
from confluent_kafka.admin import AclBinding, AclOperation, AclPermissionType, ResourcePatternType, ResourceType
from support.agents import event, serving
from support.kafka import Pod, Site, kafka_log, keys_of, put, to
from support.logs import everything, gather, share, until, values

from sagastream import App
from sagastream.schemas.errors import Halted, Unavailable, UsageError
from sagastream.topics.names import EVENTS, INTENTS, REPLIES
from scripts.kafka import Cluster, free_ports

PASSWORD = "correct-horse"


@pytest.fixture(scope="module")
def secured(java, tmp_path_factory):
    """The plain listener's address (for the administrator), the secured one's, and its certificate."""
    folder, [port] = tmp_path_factory.mktemp("secured"), free_ports(1)
    keystore = ["-keystore", folder / "broker.p12", "-storepass", "changeit", "-alias", "broker"]
    subject = ["-dname", "CN=broker", "-ext", "san=ip:127.0.0.1"]
    subprocess.run(["keytool", "-genkeypair", "-keyalg", "EC", *subject, *keystore], check=True)
    subprocess.run(["keytool", "-exportcert", "-rfc", "-file", folder / "ca.pem", *keystore], check=True)
    login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_shop="{PASSWORD}";'
    settings = {
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
        "ssl.keystore.location": folder / "broker.p12",
        "ssl.keystore.password": "changeit",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    with Cluster(folder, settings=settings, listeners=[f"SASL_SSL://127.0.0.1:{port}"]) as cluster:
        yield cluster.address, f"127.0.0.1:{port}", folder / "ca.pem"


@pytest.fixture
def site(secured, app_name, tmp_path):
    with Site(secured[0], app_name, tmp_path) as site:
        yield site


@pytest.fixture
def signed_in(secured, site, monkeypatch):
    def log(call_timeout=30, **changes):
        properties = {
            "SECURITY_PROTOCOL": "SASL_SSL",
            "SSL_CA_LOCATION": str(secured[2]),
            "SASL_MECHANISM": "PLAIN",
            "SASL_USERNAME": "shop",
            "SASL_PASSWORD": PASSWORD,
        }
        for name, value in (properties | changes).items():
            monkeypatch.setenv(f"SAGASTREAM_KAFKA_{name}", value)
        made = kafka_log(secured[1], site.app, site.folder, call_timeout=call_timeout)
        return site.enter_context(contextlib.closing(made))

    return log


def allow(site, resource, *operations):
    pattern = resource, site.name(""), ResourcePatternType.PREFIXED
    acls = [AclBinding(*pattern, "User:shop", "*", it, AclPermissionType.ALLOW) for it in operations]
    for answer in site.admin.create_acls(acls).values():
        answer.result()


def admitted(log):
    """ACLs take a moment to reach the broker."""
    with contextlib.suppress(UsageError):
        return log.report()


def test_every_client_works_over_tls_and_sasl_without_the_right_to_create(site, signed_in, caplog):
    caplog.set_level(logging.DEBUG)
    site.pod().close()
    allow(site, ResourceType.TRANSACTIONAL_ID, AclOperation.WRITE)
    allow(site, ResourceType.GROUP, AclOperation.READ)
    allow(site, ResourceType.TOPIC, AclOperation.READ, AclOperation.WRITE, AclOperation.DESCRIBE_CONFIGS)
    log = signed_in(DEBUG="security,conf")
    until(lambda: admitted(log))
    replies = site.enter_context(contextlib.closing(log.follow(REPLIES, b"k")))
    log.append([to(INTENTS, b"input")])
    pod = site.enter_context(contextlib.closing(Pod(log)))
    assert pod.take(1) == [b"input"]
    pod.lease.commit([to(EVENTS, b"event"), (REPLIES, -1, b"k", b"reply", None)], {0: put(b"ra")})

    assert values(gather(lambda: replies.read(0.05, 1), 1)) == [b"reply"]
    assert values(everything(log, EVENTS)) == [b"event"]
    assert [keys_of(store) for store in log.stores()] == [[b"ra"], []]
    member = log.join("listeners", [EVENTS])
    assert values(share(member, 1)[1]) == [b"event"]
    member.close({}, clean=True)
    with pytest.raises(UsageError, match=r"refused to create .*tasks\.new.*ACLs"):
        log.append([to("tasks.new", b"task")])
    assert "SASL" in caplog.text
    assert PASSWORD not in caplog.text


def test_a_pod_without_the_right_to_transact_stops_and_says_so(site, signed_in):
    allow(site, ResourceType.GROUP, AclOperation.READ)
    allow(site, ResourceType.TOPIC, AclOperation.ALL)
    log = signed_in()
    until(lambda: admitted(log))
    with pytest.raises(Halted, match=r"refused to start transactions.*ACLs"):
        site.enter_context(contextlib.closing(Pod(log))).ready()


def test_a_wrong_password_is_named_as_the_cause_and_not_repeated(signed_in):
    with pytest.raises(Unavailable, match="Invalid username or password") as raised:
        signed_in(SASL_PASSWORD="hunter2").append([to(INTENTS, b"x")])
    assert "hunter2" not in str(raised.value)


def test_an_untrusted_certificate_is_named_as_the_cause(signed_in):
    with pytest.raises(Unavailable, match="certificate"):
        signed_in(call_timeout=3, SSL_CA_LOCATION="probe").append([to(INTENTS, b"x")])


def test_faust_agents_sign_in_with_the_same_properties(secured, site, signed_in):
    allow(site, ResourceType.GROUP, AclOperation.READ)
    allow(site, ResourceType.TOPIC, AclOperation.ALL)
    log = signed_in()
    until(lambda: admitted(log))
    log.append([to(EVENTS, event("a"))])
    faust_app, seen = App(site.app).faust(), []

    @faust_app.agent(faust_app.events)
    async def agent(events):
        async for each in events:
            seen.append(each.id)

    with serving(site, faust_app, secured[1]):
        until(lambda: seen == ["a"])
