import socket
from contextlib import ExitStack, closing

import pytest

from latentwatch.net import http_server
from latentwatch.net.address import TcpAddress
from latentwatch.net.http_server import MAX_CONNECTIONS, MAX_REQUEST_BYTES, GetServer, Response
from latentwatch.net.web import fetch

LARGE = bytes(2**23)  # more than a socket's buffers hold


def route(request):
    return Response(200, LARGE if request.path == "/large" else request.query["say"].encode())


@pytest.fixture
def server():
    with closing(GetServer(TcpAddress("127.0.0.1", 0), route, print)) as running:
        yield running


def ask(server, request):
    client = socket.create_connection(("127.0.0.1", server.address.port), timeout=30)
    client.sendall(request)
    return client


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"GET /?say=a HTTP/1.0\n\n", b"200"),
        (b"nonsense\r\n\r\n", b"400"),
        (b"DELETE / HTTP/1.1\r\n\r\n", b"501"),
        (b"GET /raises HTTP/1.1\r\n\r\n", b"500"),
    ],
)
def test_every_whole_request_gets_a_status(server, request_bytes, status):
    with ask(server, request_bytes) as client:
        assert client.recv(100).split()[1] == status


def test_a_large_answer_arrives_whole(server):
    assert fetch(f"http://{server.address}/large") == LARGE


def test_clients_that_do_not_read_give_way_to_one_that_does(server):
    with ExitStack() as stack:
        stalled = []
        for _ in range(MAX_CONNECTIONS + 1):
            stalled.append(stack.enter_context(ask(server, b"GET /large HTTP/1.1\r\n\r\n")))
            assert stalled[-1].recv(4) == b"HTTP"
        assert fetch(f"http://{server.address}/?say=a%20b") == b"a b"
        assert len(stalled[0].makefile("rb").read()) < len(LARGE) < len(stalled[-1].makefile("rb").read())


def test_a_request_that_is_too_long_is_dropped(server):
    with ask(server, b"GET /?say=a HTTP/1.1\r\n" + b"A: b\r\n" * (MAX_REQUEST_BYTES // 6) + b"\r\n") as client:
        assert client.recv(100) == b""


def test_a_request_that_never_ends_is_dropped(server, monkeypatch):
    monkeypatch.setattr(http_server, "CLIENT_SECONDS", 0.1)
    with ask(server, b"GET /") as client:
        assert client.recv(100) == b""
