import logging
import socket

import pytest

from sagastream.gateway.server import bind_gateway
from sagastream.schemas.errors import UsageError
from sagastream.schemas.settings import Settings

TOKEN = "correct-horse-battery"
POST = b"POST /api/runs HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"


def first_answer(gateway, request):
    with socket.create_connection(gateway.address, timeout=30) as connection:
        connection.sendall(request)
        return connection.recv(4_096)


@pytest.fixture
def binds(monkeypatch):
    """The addresses that would have been bound."""
    asked = []
    monkeypatch.setattr(socket, "create_server", lambda address, **options: asked.append(address))
    return asked


@pytest.mark.parametrize("address", ["0.0.0.0:8470", "[::]:8470", "192.0.2.1:80", "localhost.example.com:80"])
@pytest.mark.parametrize("token", [None, " \n"])
def test_an_address_off_loopback_needs_a_token(binds, address, token):
    with pytest.raises(UsageError, match="SAGASTREAM_TOKEN"):
        bind_gateway(Settings(gateway=address, token=token))
    assert binds == []
    bind_gateway(Settings(gateway=address, token=TOKEN))
    assert len(binds) == 1


@pytest.mark.parametrize("address", ["8470", ":8470", "localhost", "localhost:99999", "http://localhost:1", "::1:80"])
def test_a_malformed_address_is_refused(binds, address):
    with pytest.raises(UsageError, match="a host and a port"):
        bind_gateway(Settings(gateway=address))


def test_a_token_that_no_header_can_carry_is_refused_without_being_shown(binds):
    with pytest.raises(UsageError, match="ASCII") as refused:
        bind_gateway(Settings(token="sésame"))
    assert "sésame" not in str(refused.value)


def test_a_taken_port_is_an_os_error(gateway):
    with pytest.raises(OSError, match="in use"):
        bind_gateway(Settings(gateway=f"127.0.0.1:{gateway.address[1]}"))


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost:9000", "LOCALHOST", "127.0.0.1:1", "[::1]:8470")),
        *((host, 403) for host in ("example.com", "localhost.example.com", "127.0.0.1.example.com", "a@localhost", "")),
    ],
)
def test_only_loopback_names_are_answered(gateway, host, status):
    for url in ("/app", gateway.origin):
        assert gateway.http.get(url, headers={"host": host}).status_code == status


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://example.com"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"content-type": "text/plain"}, 415),
        ({"content-type": "application/x-www-form-urlencoded"}, 415),
    ],
)
def test_another_sites_request_changes_nothing(gateway, headers, status):
    run = gateway.waiting("guarded")
    response = gateway.http.post("/runs/guarded/cancel", json={}, headers=headers)
    assert response.status_code == status
    assert "access-control-allow-origin" not in response.headers
    assert run.info().status == "waiting"


def test_every_answer_forbids_framing_and_foreign_scripts(gateway):
    for url in (gateway.origin, "/app", "/nothing"):
        policy = gateway.http.get(url).headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_a_token_guards_every_call_and_stays_out_of_logs(own_gateway, caplog):
    caplog.set_level(logging.DEBUG)
    gateway = own_gateway(token=f"{TOKEN}\n")
    bearer = {"authorization": f"Bearer {TOKEN}"}
    paths = gateway.http.get("/openapi.json", headers=bearer).json()["paths"]
    for path, methods in paths.items():
        for method in methods:
            assert gateway.http.request(method, gateway.origin + path).status_code == 401
    for wrong in (TOKEN, f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", "Bearer é".encode()):
        assert gateway.http.get("/app", headers={"authorization": wrong}).status_code == 401
    assert gateway.http.get(f"{gateway.origin}/%61pi/app").status_code == 404
    proxied = {"host": "sagas.example.com", "origin": "https://sagas.example.com"}
    assert gateway.http.get("/app", headers=bearer | proxied).status_code == 200
    assert gateway.http.get("/app", headers=bearer | {"origin": "https://example.com"}).status_code == 403
    assert TOKEN not in caplog.text


def test_an_oversized_body_is_refused_before_its_end(own_gateway):
    gateway = own_gateway(max_request_bytes=1_000)
    assert first_answer(gateway, POST + b"Content-Length: 9000000000\r\n\r\n").startswith(b"HTTP/1.1 413")
    unfinished = POST + b"Transfer-Encoding: chunked\r\n\r\nfffff\r\n" + b" " * 2_000
    assert first_answer(gateway, unfinished).startswith(b"HTTP/1.1 413")
    assert "SAGASTREAM_MAX_REQUEST_BYTES" in gateway.post_text("/runs", " " * 2_000).text


def test_headers_that_never_end_are_cut_off(gateway):
    with socket.create_connection(gateway.address, timeout=30) as connection, pytest.raises(ConnectionError):
        connection.sendall(POST + b"Long: ")
        for _ in range(500):
            connection.sendall(b"x" * 65_536)
