"""What every HTTP call guarantees, against servers on this host. Its deadlines are in faults/test_edges.py."""

import gzip
import logging
import socket
import ssl
import threading
import traceback
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme

from latentwatch.net import web

OK = b"HTTP/1.1 200 OK\r\n\r\n"


@contextmanager
def answering(reply, tls=None):
    """Yields the URL of a server that sends these bytes to everyone, and the requests that it has had."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers, self.rfile.read(int(self.headers.get("Content-Length", 0)))))
            with suppress(OSError):
                self.wfile.write(reply)

        do_PUT = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def refusal(*arguments, **options):
    with pytest.raises(web.HttpError) as raised:
        web.fetch(*arguments, **options)
    return raised.value


def test_neither_a_proxy_nor_a_redirect_is_followed(monkeypatch):
    with (
        answering(OK) as (other, diverted),
        answering(f"HTTP/1.1 307 Elsewhere\r\nLocation: {other}\r\n\r\n".encode()) as (url, _),
    ):
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, other)
        monkeypatch.setenv("no_proxy", "")
        assert refusal(url).status == 307 and not diverted


def test_an_answer_has_a_limit_and_is_never_decompressed():
    packed = gzip.compress(bytes(2**20))
    with answering(b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + packed) as (url, requests):
        assert web.fetch(url, limit=len(packed)) == packed and requests[0][1]["Accept-Encoding"] == "identity"
        assert "more than the limit" in str(refusal(url, limit=len(packed) - 1))


@pytest.mark.parametrize("size", [10, 10**6])
def test_a_refusal_keeps_its_status_and_its_start_though_it_breaks_off(size):
    with answering(b"HTTP/1.1 400 Bad\r\nContent-Length: 9999999\r\n\r\n" + b"x" * size) as (url, _):
        error = refusal(url)
    assert (error.status, error.detail) == (400, "x" * min(size, web.MAX_DETAIL_BYTES)) and "xx" not in str(error)


@pytest.mark.parametrize("reply", [b"", b"SSH-2.0\r\n\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"])
def test_what_is_no_whole_answer_is_an_error(reply):
    with answering(reply) as (url, _):
        assert str(refusal(url)).startswith(f"Cannot reach {url}: ")


@pytest.mark.parametrize(
    ("form", "key"),
    [
        ("http://{}/?signature=SECRET", "SECRET"),
        ("http://{}/?signature=SECRET\x00", ""),
        ("http://user:SECRET@{}/", ""),
        ("http://{}SECRET/", ""),
        ("http://{}/", "SECRET\nX: y"),
        ("http://{}/", "SECRET\u2603"),
    ],
)
def test_no_secret_is_in_an_error_or_a_log(caplog, form, key):
    caplog.set_level(logging.INFO)
    with answering(b"HTTP/1.1 403 Forbidden\r\n\r\n") as (url, _):
        error = refusal(form.format(url.removeprefix("http://")), headers={"Authorization": key})
    assert "SECRET" not in "".join(traceback.format_exception(error)) + caplog.text


def test_an_upload_states_its_length_and_keeps_its_signature():
    data, target = bytes(range(251)) * 10_000, "/a%2Fb?X-Signature=a%2Bb%3D&path=/c"
    with answering(OK) as (url, requests):
        web.upload(url + target, data)
    ((path, headers, body),) = requests
    assert path == target and body == data and "Transfer-Encoding" not in headers


def test_an_etag_goes_back_as_it_came():
    with answering(b'HTTP/1.1 200 OK\r\nETag: "\xe2\x98\x83"\r\n\r\n') as (url, requests):
        web.fetch_if_changed(url, web.fetch_if_changed(url, "", 9)[1], 9)
    assert requests[1][1]["If-None-Match"] == '"\xe2\x98\x83"'


def test_tls_trusts_the_systems_authorities(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with answering(OK + b"hello", tls) as (url, _):
        assert "CERTIFICATE_VERIFY_FAILED" in str(refusal(url))
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert web.fetch(url) == b"hello"


def test_a_slow_look_up_meets_the_deadline_and_nothing_is_sent_after_it(monkeypatch):
    given_up, look_up = threading.Event(), socket.getaddrinfo
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments: given_up.wait(30) and look_up(*arguments))
        error = refusal(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=0.2)
        given_up.set()
        assert "timed out" in str(error) and isinstance(error.__cause__, TimeoutError)
        with listener.accept()[0] as late:
            assert late.recv(1) == b""
