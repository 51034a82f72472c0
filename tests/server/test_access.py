from base64 import b64encode
from contextlib import closing
from pathlib import Path

import grpc
import pytest
import trustme

from latentwatch.cli import run
from latentwatch.cli.connection import HttpOptions
from latentwatch.errors import InputError
from latentwatch.net.address import TcpAddress
from latentwatch.net.secrets import Secret, own_folder
from latentwatch.net.web import fetch_answer
from latentwatch.v1 import monitor_pb2 as pb
from latentwatch.wire.client import Credentials, MonitorClient
from tests.support.programs import wait_for
from tests.support.sidecar import serving
from tests.support.synthetic import traffic

TCP = {"listen": "127.0.0.1:0"}


def outcome(sidecar, credentials=None, call="Observe"):
    request = pb.ObserveRequest(wire_version=1) if call == "Observe" else getattr(pb, f"{call}Request")()
    with closing(MonitorClient(sidecar.target, credentials)) as client:
        try:
            getattr(client.stub, call)(request, timeout=10, metadata=client.metadata)
        except grpc.RpcError as error:
            return error.code().name
    return "OK"


@pytest.mark.parametrize(("setting", "mode"), [({}, 0o600), ({"socket_mode": "660"}, 0o660)])
def test_the_socket_is_private(short_dir, setting, mode):
    with serving(short_dir, **setting):
        assert (short_dir / "socket").stat().st_mode & 0o777 == mode


def test_a_live_socket_and_a_file_in_its_place_are_left_alone(short_dir):
    with serving(short_dir) as first:
        with pytest.raises(InputError, match="another process"), serving(short_dir):
            pass
        assert outcome(first) == "OK"
    (short_dir / "notes").write_text("mine")
    with pytest.raises(InputError, match="not a socket"), serving(short_dir, listen=f"unix://{short_dir}/notes"):
        pass
    assert (short_dir / "notes").read_text() == "mine"


def test_beyond_loopback_it_needs_credentials_or_a_flag(short_dir):
    with pytest.raises(InputError, match="--allow-unauthenticated"), serving(short_dir, listen="0.0.0.0:0"):
        pass


def made(name, folder=None):
    return ((folder or own_folder()) / name).read_text().strip()


@pytest.mark.parametrize("listen", [{}, TCP])
def test_each_token_makes_only_its_own_calls(short_dir, listen):
    with serving(short_dir, token="sesame", credentials=Credentials("sesame"), **listen) as sidecar:
        sidecar.send(traffic(1))
        tokens = ("", "sesam", made("read-token"), "sesame", made("operator-token"))
        for call in (one.name for one in pb.DESCRIPTOR.services_by_name["MonitorService"].methods):
            *strangers, tap, operator = (outcome(sidecar, Credentials(token), call) for token in tokens)
            assert set(strangers) == {"UNAUTHENTICATED"} and operator in ("OK", "FAILED_PRECONDITION")
            assert tap == ("OK" if call == "Observe" else "PERMISSION_DENIED")


@pytest.mark.parametrize(
    ("listen", "expected"), [({}, "OK"), (TCP, "PERMISSION_DENIED"), ({"socket_mode": "666"}, "PERMISSION_DENIED")]
)
def test_without_a_token_only_the_users_own_socket_may_change_a_baseline(short_dir, listen, expected):
    with serving(short_dir, **listen) as sidecar:
        sidecar.send(traffic(1))
        assert outcome(sidecar, call="Relearn") == expected
        assert run(["baseline", "relearn", "--target", sidecar.target]) == 0, "the command finds the operator's token"


def test_beyond_loopback_the_page_needs_a_token_that_reads(short_dir, capsys):
    def status(authorization):
        return fetch_answer(f"http://{http}/", 30, headers={"Authorization": authorization}).status

    def basic(password):
        return f"Basic {b64encode(f'anyone:{password}'.encode()).decode()}"

    with serving(short_dir, http=":0", token="sesame", secrets_dir=short_dir / "secrets") as sidecar:
        http = str(sidecar.server.http.address.dialled)
        reader, operator = (made(f"{name}-token", short_dir / "secrets") for name in ("read", "operator"))
        assert {path.stat().st_mode & 0o777 for path in (short_dir / "secrets").iterdir()} == {0o600}
        assert {status(one) for one in (basic(reader), f"Bearer {reader}", basic(operator))} == {200}
        assert {status(one) for one in ("", "Bearer", "Bearer sesame", "Basic ?", basic(""), reader)} == {401}
        assert run(["status", "--http", http, "--secrets-dir", str(short_dir / "secrets")]) == 0
        assert run(["status", "--http", http, "--read-token", "wrong"]) == 2
        assert "LATENTWATCH_READ_TOKEN" in capsys.readouterr().err
        (short_dir / "secrets/read-token").write_text("renewed")
        wait_for(lambda: status("Bearer renewed") == 200)
        assert status(f"Bearer {reader}") == 401


@pytest.mark.parametrize(
    ("settings", "status"), [({}, 200), ({"read_token": "r"}, 401), ({"http": ":0", "public_page": True}, 200)]
)
def test_the_operator_may_say_otherwise(short_dir, settings, status):
    with serving(short_dir, **settings) as sidecar:
        assert fetch_answer(f"http://{sidecar.server.http.address.dialled}/", 30).status == status


def test_loopback_without_a_token_takes_only_the_monitors_user(short_dir, monkeypatch):
    """The kernel's own list of sockets, with their owner changed."""
    read = Path.read_text

    def as_another_users(path, *arguments):
        rows = [line.split() for line in read(path, *arguments).splitlines()]
        return "\n".join(" ".join([*row[:7], "54321", *row[8:]]) for row in rows)

    with serving(short_dir, **TCP) as sidecar:
        assert outcome(sidecar) == "OK"
        monkeypatch.setattr(
            "latentwatch.net.peers.Path", type("Listed", (type(Path()),), {"read_text": as_another_users})
        )
        assert outcome(sidecar) == "UNAUTHENTICATED"


def test_one_text_cannot_be_two_tokens(short_dir):
    with pytest.raises(InputError, match="must all differ"), serving(short_dir, token="one", operator_token="one"):
        pass


def test_this_machines_tokens_go_to_no_other():
    own = Secret("operator-token", None).made().value
    found = [HttpOptions().secret("operator-token", TcpAddress(host, 1)) for host in ("localhost", "elsewhere")]
    assert found == [own, ""]


def test_where_no_secret_can_be_stored_the_page_stays_shut_and_it_says_why(short_dir, monkeypatch):
    (short_dir / "file").touch()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(short_dir / "file"))
    with serving(short_dir, http=":0") as sidecar:
        assert fetch_answer(f"http://{sidecar.server.http.address.dialled}/", 30).status == 401
        assert "--secrets-dir" in sidecar.server.status.credential_errors["state_key"]


def issue(folder, name, authority):
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(folder / f"{name}.crt")
    certificate.private_key_pem.write_to_path(folder / f"{name}.key")
    return folder / f"{name}.crt", folder / f"{name}.key"


def test_tls_and_mutual_tls(short_dir):
    authority, ca = trustme.CA(), short_dir / "ca.crt"
    authority.cert_pem.write_to_path(ca)
    tls = dict(zip(("tls_cert", "tls_key"), issue(short_dir, "monitor", authority), strict=True)) | TCP
    with serving(short_dir, **tls) as sidecar:
        assert (outcome(sidecar, Credentials(ca=ca)), outcome(sidecar)) == ("OK", "UNAVAILABLE")
    with serving(short_dir, tls_client_ca=ca, **tls) as sidecar:
        assert outcome(sidecar, Credentials("", ca, *issue(short_dir, "tap", authority))) == "OK"
        assert outcome(sidecar, Credentials("", ca, *issue(short_dir, "stranger", trustme.CA()))) == "UNAVAILABLE"
        assert outcome(sidecar, Credentials(ca=ca)) == "UNAVAILABLE"
    with pytest.raises(InputError, match="Cannot use the TLS files"), serving(short_dir, **tls | {"tls_key": ca}):
        pass
