from contextlib import closing

import grpc
import pytest
import trustme

from latentwatch.errors import InputError
from latentwatch.v1 import monitor_pb2 as pb
from latentwatch.wire.client import Credentials, MonitorClient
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


def test_with_a_token_every_call_needs_it(short_dir):
    with serving(short_dir, token="sesame", credentials=Credentials("sesame"), **TCP) as sidecar:
        sidecar.send(traffic(1))
        for call in ("Observe", "Relearn", "Rollback", "Decide", "RenameApp"):
            assert outcome(sidecar, None, call) == outcome(sidecar, Credentials("sesam"), call) == "UNAUTHENTICATED"
        assert outcome(sidecar, Credentials("sesame"), "Relearn") == "OK"
        for call in ("Decide", "RenameApp"):  # they get as far as being told that they name nothing
            assert outcome(sidecar, Credentials("sesame"), call) == "FAILED_PRECONDITION"


@pytest.mark.parametrize(("listen", "expected"), [({}, "OK"), (TCP, "PERMISSION_DENIED")])
def test_without_a_token_only_the_socket_may_change_a_baseline(short_dir, listen, expected):
    with serving(short_dir, **listen) as sidecar:
        sidecar.send(traffic(1))
        assert outcome(sidecar, call="Relearn") == expected
        for call in ("Decide", "RenameApp"):
            assert outcome(sidecar, call=call) == ("FAILED_PRECONDITION" if expected == "OK" else expected)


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
