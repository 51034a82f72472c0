"""The monitor's HTTP routes, all of them read-only. A new one is a method and a line in `HttpServer.routes`."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict, replace

import structlog
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from latentwatch import __version__
from latentwatch.address import TcpAddress
from latentwatch.http_server import GetServer, Request, Response
from latentwatch.server.ingest import Ingest
from latentwatch.server.metrics import ServerCollector
from latentwatch.server.status import ServerStatus

log = structlog.get_logger()


class HttpServer(GetServer):
    def __init__(self, address: TcpAddress, ingest: Ingest, status: ServerStatus) -> None:
        self.ingest = ingest
        self.status = status
        self.registry = CollectorRegistry()
        self.registry.register(ServerCollector(ingest, status))
        ProcessCollector(registry=self.registry)
        self.routes: dict[str, Callable[[Request], Response]] = {
            "/metrics": self._metrics,
            "/healthz": self._health,
            "/readyz": self._readiness,
            "/api/v1/status": self._status,
        }
        super().__init__(address, self._dispatch, lambda error: log.error("route_failed", exc_info=error))

    def _dispatch(self, request: Request) -> Response:
        return self.routes.get(request.path, self._not_found)(request)

    def _metrics(self, request: Request) -> Response:
        return Response(200, generate_latest(self.registry), "text/plain; version=0.0.4; charset=utf-8")

    def _health(self, request: Request) -> Response:
        return Response(503, b"ingest is stuck\n") if self.ingest.is_stuck else Response(200, b"ok\n")

    def _readiness(self, request: Request) -> Response:
        return self._health(request) if self.status.listen else Response(503, b"not listening for taps\n")

    def _status(self, request: Request) -> Response:
        reading = self.ingest.reading
        present = replace(reading, incidents=[one for one in reading.incidents if one.ended is None], actions=[])
        status = {"version": __version__, **asdict(present), **asdict(self.status)}
        del status["actions"]
        return Response(200, json.dumps(status).encode(), "application/json")

    def _not_found(self, request: Request) -> Response:
        return Response(404, f"try {', '.join(self.routes)}\n".encode())
