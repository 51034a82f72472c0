"""The gRPC server: where it listens, and how it keeps its connections."""

from __future__ import annotations

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from latentwatch.errors import InputError
from latentwatch.net.address import TcpAddress, UnixAddress, parse_address
from latentwatch.server.service import MonitorService
from latentwatch.settings import ServerSettings
from latentwatch.v1 import monitor_pb2, monitor_pb2_grpc
from latentwatch.wire import MAX_MESSAGE_BYTES
from latentwatch.wire.client import KEEPALIVE

SERVICE = monitor_pb2.DESCRIPTOR.services_by_name["MonitorService"].full_name
WORKERS = 8
MAX_CALLS = 512  # in progress or waiting; further ones are refused
_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),  # or a second monitor would silently share the port
    *KEEPALIVE,  # so that the connections of a dead node's taps do not pile up
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),  # by default it hangs up on taps that ping
)


class Listener:
    """Binds when made, so that a taken address is an error before anything else has started."""

    def __init__(self, settings: ServerSettings, credentials: grpc.ServerCredentials | None = None) -> None:
        self.address = parse_address(settings.listen)
        self._health = health.HealthServicer()
        self._server = grpc.server(ThreadPoolExecutor(WORKERS), options=_OPTIONS, maximum_concurrent_rpcs=MAX_CALLS)
        if isinstance(self.address, UnixAddress):
            _clear_socket(self.address.path)
            umask = os.umask(0o777 ^ int(settings.socket_mode, 8))  # a chmod afterwards would leave a gap
            try:
                self._bind(credentials)
            finally:
                os.umask(umask)
            return
        self.address.listen("listen").close()  # gRPC's own error does not name the cause
        self.address = TcpAddress(self.address.host, self._bind(credentials))

    def start(self, service: MonitorService) -> None:
        monitor_pb2_grpc.add_MonitorServiceServicer_to_server(service, self._server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        self._health.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
        reflection.enable_server_reflection((SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME), self._server)
        self._server.start()

    def close(self) -> None:
        self._health.enter_graceful_shutdown()
        with suppress(ValueError):  # one that has never been started would keep its port
            self._server.start()
        self._server.stop(grace=2.0).wait()

    def _bind(self, credentials: grpc.ServerCredentials | None) -> int:
        try:
            if credentials:
                return self._server.add_secure_port(str(self.address), credentials)
            return self._server.add_insecure_port(str(self.address))
        except RuntimeError as error:
            raise InputError(f"Cannot listen on {self.address}.") from error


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
