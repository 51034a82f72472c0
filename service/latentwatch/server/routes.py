"""The monitor's HTTP routes, all of them read-only. A new one is a method and a line in `HttpServer.routes`."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from urllib.parse import unquote

import structlog
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from latentwatch import __version__
from latentwatch.address import TcpAddress
from latentwatch.errors import InputError
from latentwatch.http_server import GetServer, Request, Response
from latentwatch.page.overview import Gap
from latentwatch.page.render import POLICY, incident_page, missing_page, overview_page
from latentwatch.server.incidents import incidents_since, parse_since
from latentwatch.server.ingest import Ingest
from latentwatch.server.metrics import ServerCollector
from latentwatch.server.status import ServerStatus

log = structlog.get_logger()

_PAGE_HEADERS = (
    ("Content-Security-Policy", f"{POLICY}; frame-ancestors 'none'"),
    ("Cache-Control", "no-store"),
    ("Referrer-Policy", "no-referrer"),
)


class HttpServer(GetServer):
    def __init__(self, address: TcpAddress, ingest: Ingest, status: ServerStatus) -> None:
        self.ingest = ingest
        self.status = status
        self.registry = CollectorRegistry()
        self.registry.register(ServerCollector(ingest, status))
        ProcessCollector(registry=self.registry)
        self.routes: dict[str, Callable[[Request], Response]] = {
            "/": self._overview_page,
            "/incidents/ID": self._incident_page,
            "/metrics": self._metrics,
            "/healthz": self._health,
            "/readyz": self._readiness,
            "/api/v1/status": self._status,
            "/api/v1/incidents": self._incidents,
            "/api/v1/incidents/ID": self._incident,
        }
        super().__init__(address, self._dispatch, lambda error: log.error("route_failed", exc_info=error))

    def _dispatch(self, request: Request) -> Response:
        with_id = f"{request.path.rpartition('/')[0]}/ID"
        return (self.routes.get(request.path) or self.routes.get(with_id, self._not_found))(request)

    def _overview_page(self, request: Request) -> Response:
        reading = self.ingest.reading
        return _html(200, overview_page(reading, incidents_since(reading), _gaps(self.status)))

    def _incident_page(self, request: Request) -> Response:
        reading, wanted = self.ingest.reading, _id_in(request)
        incidents = incidents_since(reading)
        for incident in incidents:
            if incident.id == wanted:
                return _html(200, incident_page(reading, incident, self.status.learner))
        return _html(404, missing_page(reading, wanted, incidents))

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
        return _json(status)

    def _incidents(self, request: Request) -> Response:
        reading = self.ingest.reading
        try:
            since = parse_since(request.query.get("since", ""), reading.time)
        except InputError as error:
            return Response(400, f"{error}\n".encode())
        incidents = [asdict(incident) for incident in incidents_since(reading, since)]
        actions = [asdict(action) for action in reversed(reading.actions) if action.time >= since]
        return _json({"time": reading.time, "incidents": incidents, "actions": actions})

    def _incident(self, request: Request) -> Response:
        wanted = _id_in(request)
        for incident in incidents_since(self.ingest.reading):
            if incident.id == wanted:
                return _json(asdict(incident))
        hint = "Each monitor has its own ids, and `latentwatch incidents` lists them."
        return Response(404, f"There is no incident {wanted[:40]!r}. {hint}\n".encode())

    def _not_found(self, request: Request) -> Response:
        return Response(404, f"try {', '.join(self.routes)}\n".encode())


def _gaps(status: ServerStatus) -> list[Gap]:
    """Lists what goes unwatched for a reason that only the server knows."""
    build, builder = status.signature_build, status.signature_builder
    progress = f"Those of {build.model} are being built: {build.done} of {build.examples} examples." if build else ""
    gaps = (
        Gap("Baselines", status.baseline_error),
        Gap("Canaries", status.canary_error),
        Gap("Signatures", status.signature_file_error),
        Gap("Signatures", status.signature_build_error or progress),
        Gap("Signatures", builder and f"The monitor on {builder} is building them."),
    )
    return [gap for gap in gaps if gap.detail]


def _id_in(request: Request) -> str:
    return unquote(request.path.rpartition("/")[2])


def _html(status: int, page: bytes) -> Response:
    return Response(status, page, "text/html; charset=utf-8", _PAGE_HEADERS)


def _json(value: object) -> Response:
    return Response(200, json.dumps(value).encode(), "application/json")
