"""HTTP, all of it read-only: `/metrics`, `/healthz`, `/readyz` and `/api/v1/status`."""

from __future__ import annotations

import json
import socket
import threading
import time
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from latentwatch import __version__
from latentwatch.address import TcpAddress
from latentwatch.errors import InputError
from latentwatch.server.ingest import Ingest
from latentwatch.server.metrics import ServerCollector
from latentwatch.server.status import ServerStatus

MAX_CONNECTIONS = 64
STUCK_AFTER = 60.0  # seconds without a round of ingest


class HttpServer(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, address: TcpAddress, ingest: Ingest, status: ServerStatus) -> None:
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        try:
            super().__init__((address.host, address.port), _Handler)
        except OSError as error:
            raise InputError(f"Cannot serve HTTP on {address}: {error.strerror}.") from error
        self.address = TcpAddress(address.host, self.server_address[1])
        self.ingest = ingest
        self.status = status
        self.registry = CollectorRegistry()
        self.registry.register(ServerCollector(ingest, status))
        ProcessCollector(registry=self.registry)
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        threading.Thread(target=self.serve_forever, args=(0.1,), name="http", daemon=True).start()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._slots.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except OSError:
            pass  # the client went away
        finally:
            self._slots.release()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: HttpServer
    timeout = 5.0

    def do_GET(self) -> None:
        reading = self.server.ingest.reading
        match self.path.partition("?")[0]:
            case "/metrics":
                self._reply(200, generate_latest(self.server.registry), "text/plain; version=0.0.4; charset=utf-8")
            case "/api/v1/status":
                status = {"version": __version__, **asdict(reading), **asdict(self.server.status)}
                self._reply(200, json.dumps(status).encode(), "application/json")
            case "/healthz" | "/readyz" if time.time() - reading.time > STUCK_AFTER:
                self._reply(503, b"ingest is stuck\n")
            case "/readyz" if not self.server.status.listen:
                self._reply(503, b"not listening for taps\n")
            case "/healthz" | "/readyz":
                self._reply(200, b"ok\n")
            case _:
                self._reply(404, b"try /metrics, /healthz, /readyz or /api/v1/status\n")

    def _reply(self, status: int, body: bytes, content_type: str = "text/plain; charset=utf-8") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
