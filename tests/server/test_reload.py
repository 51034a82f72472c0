"""Tokens and certificates follow their files, and the monitor listens on whatever addresses its host has."""

import socket
from contextlib import closing, suppress

import grpc
import pytest
import trustme

from latentwatch.cli import run
from latentwatch.net.address import TcpAddress
from latentwatch.net.credentials import token_file
from latentwatch.net.web import fetch
from latentwatch.observation import Source
from latentwatch.settings import ServerSettings
from latentwatch.tap.health import Health
from latentwatch.tap.sender import Sender
from latentwatch.tap.settings import TapSettings
from latentwatch.wire.client import Credentials, MonitorClient
from tests.support.links import Link
from tests.support.programs import samples, wait_for
from tests.support.sidecar import serving
from tests.support.synthetic import STREAM

TCP = {"listen": "127.0.0.1:0"}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    for name in ("server.access.READ_EVERY", "wire.client.READ_EVERY", "tap.sender.HEARTBEAT_SECONDS"):
        monkeypatch.setattr(f"latentwatch.{name}", 0.02)


def answers(client):
    with suppress(grpc.RpcError):
        return bool(client.observe([], timeout=10).canary_key)
    return False


def admitted(monitor, *credentials):
    with closing(MonitorClient(monitor.target, Credentials(*credentials))) as client:
        return answers(client)


def issue(folder, name, authority):
    """Writes the CA, a certificate from it and its key."""
    certificate, paths = authority.issue_cert("127.0.0.1"), [folder / f"{name}.{end}" for end in ("ca", "crt", "key")]
    for blob, path in zip(
        (authority.cert_pem, *certificate.cert_chain_pems, certificate.private_key_pem), paths, strict=True
    ):
        blob.write_to_path(path)
    return paths


def tls_of(paths):
    return dict(zip(("tls_client_ca", "tls_cert", "tls_key"), paths, strict=True))


@pytest.mark.parametrize("order", [("monitor", "tap"), ("tap", "monitor")])
def test_a_token_is_rotated_in_either_order_and_no_call_fails(short_dir, monkeypatch, order):
    monkeypatch.setattr("latentwatch.server.access.OLD_TOKEN_SECONDS", 600 if order[0] == "monitor" else 0)
    for name in order:
        (short_dir / name).write_text("old\n")
    tap = Credentials(token_file=short_dir / "tap")
    with serving(short_dir, token="unused", token_file=short_dir / "monitor", credentials=tap, **TCP) as monitor:
        assert not admitted(monitor, "unused")
        for name in order:
            (short_dir / name).write_text("new\n")
            with pytest.raises(AssertionError, match="still not"):
                wait_for(lambda: not answers(monitor.client), 0.5)
        wait_for(lambda: admitted(monitor, "new"))
        assert answers(monitor.client) and monitor.client.metadata == (("authorization", "Bearer new"),)
        assert admitted(monitor, "old") == (order[0] == "monitor")


@pytest.mark.parametrize("content", [b"", b"\n", b"two\nlines", "é".encode(), b"x" * 5000, None])
def test_a_bad_token_file_keeps_the_old_token_and_says_why(tmp_path, content):
    path = tmp_path / "token"
    path.write_bytes(b"\xef\xbb\xbfold\r\n")
    token = token_file(path)
    path.unlink() if content is None else path.write_bytes(content)
    assert not (token.refresh() or token.refresh()) and token.value == "old" and str(path) in token.error
    for partly, taken in (("n", False), ("new", False), ("new", True)):
        path.write_text(partly)
        assert token.refresh() == taken
    assert (token.value, token.error) == ("new", "")


def test_certificates_and_their_authority_are_renewed_on_both_sides(short_dir):
    old, new = trustme.CA(), trustme.CA()
    files, tap = issue(short_dir, "monitor", old), issue(short_dir, "tap", old)
    before, after = issue(short_dir, "before", old), issue(short_dir, "after", new)
    with serving(short_dir, credentials=Credentials("", *tap), **tls_of(files), **TCP) as monitor:
        assert answers(monitor.client) and not admitted(monitor, "", *after)
        files[1].write_bytes(after[1].read_bytes()[:300])
        wait_for(lambda: monitor.total("credentials_failed", file="tls"))
        assert (
            admitted(monitor, "", *before) and "Cannot use the TLS files" in fetch(f"http://{monitor.http}/").decode()
        )

        issue(short_dir, "tap", new)
        with pytest.raises(AssertionError, match="still not"):  # it keeps the connection that works
            wait_for(lambda: not answers(monitor.client), 0.3)
        issue(short_dir, "monitor", new)
        wait_for(lambda: admitted(monitor, "", *after))
        assert not admitted(monitor, "", after[0], *before[1:]) and not monitor.total("credentials_failed")
        with closing(MonitorClient(monitor.target, Credentials("", *before))) as late:
            assert not answers(late)
            issue(short_dir, "before", new)
            wait_for(lambda: answers(late))


def test_a_tap_waits_for_its_files_and_reports_one_that_goes_bad(short_dir):
    authority, token = trustme.CA(), short_dir / "token"
    with serving(short_dir, token="sesame", **tls_of(issue(short_dir, "monitor", authority)), **TCP) as monitor:
        files = {
            f"target_{name}": short_dir / f"tap.{end}" for name, end in (("ca", "ca"), ("cert", "crt"), ("key", "key"))
        }
        health = Health()
        with closing(
            Sender(TapSettings(target=monitor.target, token_file=token, **files), health, STREAM, Source("a"), None)
        ):
            with pytest.raises(AssertionError):
                wait_for(lambda: samples(monitor.http, "tap_info"), 0.5)
            issue(short_dir, "tap", authority)
            token.write_text("sesame")
            wait_for(lambda: samples(monitor.http, "tap_info", mode="full"))
            token.write_text("")
            wait_for(lambda: samples(monitor.http, "tap_info", mode="degraded", reason="credentials"))
        assert not health.faults


def test_a_client_leaves_a_connection_on_which_nothing_answers(short_dir):
    with serving(short_dir, **TCP) as monitor:
        address = TcpAddress.parse(monitor.target)
        with (
            Link(("127.0.0.1", 0), [(address.host, address.port)]) as dead,
            Link(("127.0.0.1", 0), [dead.address]) as service,
            closing(MonitorClient(f"127.0.0.1:{service.address[1]}")) as client,
        ):
            assert answers(client)
            dead.cut, service.backends = True, [(address.host, address.port)]
            for _ in range(2):
                with pytest.raises(grpc.RpcError):
                    client.observe([], timeout=0.1)
            assert answers(client)


@pytest.mark.parametrize("has_ipv6", [True, False])
def test_a_port_alone_means_every_family_that_the_host_has(short_dir, monkeypatch, has_ipv6):
    hosts = ["127.0.0.1", "[::1]"] if has_ipv6 and socket.has_dualstack_ipv6() else ["127.0.0.1"]
    if not has_ipv6:
        monkeypatch.setattr(socket, "has_dualstack_ipv6", lambda: False)
    with serving(short_dir, listen=":0", http=":0", token="sesame") as monitor:
        port, http_port = (TcpAddress.parse(text).port for text in (monitor.target, monitor.http))
        for host in hosts:
            with closing(MonitorClient(f"{host}:{port}", Credentials("sesame"))) as client:
                assert answers(client) and fetch(f"http://{host}:{http_port}/readyz")
        assert run(["status", "--http", f":{http_port}"]) == 0


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ("http://fd00::1:9471", "http://[fd00::1]:9471"),
        ("http://[::1]:1/a", "http://[::1]:1/a"),
        ("http://cafe:1", "http://cafe:1"),
    ],
)
def test_a_pods_ipv6_address_gets_its_brackets(given, url):
    assert ServerSettings(external_url=given).external_url == url
