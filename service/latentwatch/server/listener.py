"""The gRPC server: where it listens, and whom it lets in."""

from __future__ import annotations

import os
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from latentwatch.address import TcpAddress, UnixAddress, parse_address
from latentwatch.errors import InputError
from latentwatch.server.service import MonitorService
from latentwatch.settings import ServerSettings
from latentwatch.v1 import monitor_pb2, monitor_pb2_grpc
from latentwatch.wire import MAX_MESSAGE_BYTES

SERVICE = monitor_pb2.DESCRIPTOR.services_by_name["MonitorService"].full_name
WORKERS = 8
MAX_CALLS = 512  # in progress or waiting; further ones are refused
_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),  # or a second monitor would silently share the port
)


class Listener:
    """Binds when made, so that a taken address is an error before anything else has started."""

    def __init__(self, settings: ServerSettings) -> None:
        self.address = parse_address(settings.listen)
        self._health = health.HealthServicer()
        self._server = grpc.server(ThreadPoolExecutor(WORKERS), options=_OPTIONS, maximum_concurrent_rpcs=MAX_CALLS)
        credentials = _tls(settings)
        token = settings.token.get_secret_value()
        if not (token.isascii() and token.isprintable()):
            raise InputError("The token must be printable ASCII.")
        if isinstance(self.address, UnixAddress):
            _clear_socket(self.address.path)
            umask = os.umask(0o777 ^ int(settings.socket_mode, 8))  # a chmod afterwards would leave a gap
            try:
                self._bind(credentials)
            finally:
                os.umask(umask)
            return
        if not (self.address.is_loopback or token or settings.tls_client_ca or settings.allow_unauthenticated):
            raise InputError(
                f"Anyone who reaches {self.address} could feed the monitor: "
                "set LATENTWATCH_TOKEN or --tls-client-ca, or pass --allow-unauthenticated."
            )
        _probe_port(self.address)
        self.address = TcpAddress(self.address.host, self._bind(credentials))

    def start(self, service: MonitorService) -> None:
        monitor_pb2_grpc.add_MonitorServiceServicer_to_server(service, self._server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        self._health.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
        reflection.enable_server_reflection((SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME), self._server)
        self._server.start()

    def close(self) -> None:
        self._health.enter_graceful_shutdown()
        self._server.stop(grace=2.0).wait()

    def _bind(self, credentials: grpc.ServerCredentials | None) -> int:
        try:
            if credentials:
                return self._server.add_secure_port(str(self.address), credentials)
            return self._server.add_insecure_port(str(self.address))
        except RuntimeError as error:
            raise InputError(f"Cannot listen on {self.address}.") from error


def _tls(settings: ServerSettings) -> grpc.ServerCredentials | None:
    cert, key, client_ca = settings.tls_cert, settings.tls_key, settings.tls_client_ca
    if not (cert or key or client_ca):
        return None
    if not (cert and key):
        raise InputError("TLS needs both --tls-cert and --tls-key.")
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)  # gRPC would only say that it cannot bind
        context.load_cert_chain(cert, key, password="")
        if client_ca:
            context.load_verify_locations(client_ca)
        roots = client_ca.read_bytes() if client_ca else None
        return grpc.ssl_server_credentials([(key.read_bytes(), cert.read_bytes())], roots, bool(client_ca))
    except OSError as error:
        files = ", ".join(str(path) for path in (cert, key, client_ca) if path)
        raise InputError(f"Cannot use the TLS files {files}: {error.strerror}.") from error


def _clear_socket(path: Path) -> None:
    """gRPC would unlink a socket even while another monitor listens on it."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path.exists() and not path.is_socket():
            raise InputError(f"Cannot listen on {path}: it exists and is not a socket.")
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                probe.connect(str(path))
            except (FileNotFoundError, ConnectionRefusedError):
                path.unlink(missing_ok=True)
                return
    except OSError as error:
        raise InputError(f"Cannot listen on {path}: {error.strerror}.") from error
    raise InputError(f"Cannot listen on {path}: another process already does.")


def _probe_port(address: TcpAddress) -> None:
    """gRPC's own error does not name the cause."""
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        socket.create_server((address.host, address.port), family=family).close()
    except OSError as error:
        raise InputError(f"Cannot listen on {address}: {str(error.strerror).partition(' (')[0]}.") from error
