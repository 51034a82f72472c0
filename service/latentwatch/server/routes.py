"""The monitor's HTTP routes, all of them read-only. A new one is a method and a line in `HttpServer.routes`."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from urllib.parse import quote, unquote, urlencode

import structlog
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from latentwatch import __version__
from latentwatch.errors import InputError
from latentwatch.net.address import TcpAddress
from latentwatch.net.http_server import GetServer, HttpRequest, Response
from latentwatch.net.web import HttpError, fetch_answer
from latentwatch.server.access import Access
from latentwatch.server.availability_metrics import AvailabilityCollector
from latentwatch.server.ingest import Ingest
from latentwatch.server.metrics import ServerCollector
from latentwatch.server.status import ServerStatus
from latentwatch.views.incident_list import incidents_since, parse_since
from latentwatch.views.page.gaps import Gap
from latentwatch.views.page.render import POLICY, incident_page, missing_page, overview_page
from latentwatch.views.page.runbooks import runbooks_page

log = structlog.get_logger()

_PAGE_HEADERS = (
    ("Content-Security-Policy", f"{POLICY}; frame-ancestors 'none'"),
    ("Cache-Control", "no-store"),
    ("Referrer-Policy", "no-referrer"),
)
OWN_ROUTES = ("/metrics", "/healthz", "/readyz", "/runbooks")  # the others need a token, and a standby relays them
_SIGN_IN = Response(
    401,
    b"This needs the monitor's read token: as the password, with any user name; or in LATENTWATCH_READ_TOKEN.\n"
    b"It is the file read-token in its --secrets-dir, or in ~/.config/latentwatch. With Helm, see `helm get notes`.\n",
    headers=(("WWW-Authenticate", 'Basic realm="latentwatch"'),),
)
RELAY_SECONDS = 3.0


class HttpServer(GetServer):
    """Without an ingest it is a standby's, and `leader` says where the page is."""

    def __init__(self, address: TcpAddress, ingest: Ingest | None, status: ServerStatus, access: Access) -> None:
        self.status = status
        self.access = access
        self.leader: TcpAddress | None = None
        self.leading = bool(ingest)
        self._ingest = ingest  # it stays while a leader steps down, so that one which is stuck fails its probe
        self.routes: dict[str, Callable[[HttpRequest], Response]] = {
            "/": self._overview_page,
            "/incidents/ID": self._incident_page,
            "/runbooks": self._runbooks,
            "/metrics": self._metrics,
            "/healthz": self._health,
            "/readyz": self._readiness,
            "/api/v1/status": self._status,
            "/api/v1/incidents": self._incidents,
            "/api/v1/incidents/ID": self._incident,
        }
        super().__init__(address, self._dispatch, lambda error: log.error("route_failed", exc_info=error))

    @property
    def ingest(self) -> Ingest:
        if not (ingest := self._ingest):
            raise InputError("This monitor is not leading.")
        return ingest

    def show(self, ingest: Ingest | None) -> None:
        self._ingest, self.leading = ingest, bool(ingest)

    def _dispatch(self, request: HttpRequest) -> Response:
        if not (self.leading or request.path in OWN_ROUTES):
            return self._relay(request)  # with its token, which is the leader's affair
        if not (request.path in OWN_ROUTES or self.access.may_read(request.headers.get("authorization", ""))):
            return _SIGN_IN
        with_id = f"{request.path.rpartition('/')[0]}/ID"
        return (self.routes.get(request.path) or self.routes.get(with_id, self._not_found))(request)

    def _relay(self, request: HttpRequest) -> Response:
        trouble = self.status.lease_error or "No monitor leads at the moment."
        if (leader := self.leader) and "relayed" not in request.query:  # or two standbys could pass it to and fro
            query = urlencode(request.query | {"relayed": "1"})
            url = f"http://{leader}{quote(request.path, safe='/%')}?{query}"
            token = {name: value for name, value in request.headers.items() if name == "authorization"}
            try:
                answer = fetch_answer(url, RELAY_SECONDS, headers=token)
            except HttpError as error:
                trouble = str(error)
            else:
                relayed = Response(answer.status, answer.content, answer.content_type, _PAGE_HEADERS)
                return _SIGN_IN if answer.status == _SIGN_IN.status else relayed
        return Response(503, f"This monitor is a standby. {trouble}\n".encode())

    def _runbooks(self, request: HttpRequest) -> Response:
        return _html(200, runbooks_page())

    def _overview_page(self, request: HttpRequest) -> Response:
        reading = self.ingest.reading
        return _html(200, overview_page(reading, incidents_since(reading), _gaps(self.status)))

    def _incident_page(self, request: HttpRequest) -> Response:
        reading, wanted = self.ingest.reading, _id_in(request)
        incidents = incidents_since(reading)
        for incident in incidents:
            if incident.id == wanted:
                return _html(200, incident_page(reading, incident, self.status.learner))
        return _html(404, missing_page(reading, wanted, incidents))

    def _metrics(self, request: HttpRequest) -> Response:
        registry, ingest = CollectorRegistry(auto_describe=False), self._ingest if self.leading else None
        if ingest:
            registry.register(ServerCollector(ingest, self.status))
        registry.register(AvailabilityCollector(self.status, leading=bool(ingest)))
        ProcessCollector(registry=registry)
        return Response(200, generate_latest(registry), "text/plain; version=0.0.4; charset=utf-8")

    def _health(self, request: HttpRequest) -> Response:
        ingest = self._ingest
        return Response(503, b"ingest is stuck\n") if ingest and ingest.is_stuck else Response(200, b"ok\n")

    def _readiness(self, request: HttpRequest) -> Response:
        if not self.leading and (error := self.status.lease_error):
            return Response(503, f"{error}\n".encode())
        return self._health(request) if self.status.listen else Response(503, b"not listening for taps\n")

    def _status(self, request: HttpRequest) -> Response:
        reading = self.ingest.reading
        still_open = [one for one in reading.incidents if one.ended is None]
        present = replace(reading, incidents=still_open, actions=[], outages=[])
        status = {"version": __version__, **asdict(present), **asdict(self.status)}
        del status["actions"], status["outages"]
        return _json(status)

    def _incidents(self, request: HttpRequest) -> Response:
        reading = self.ingest.reading
        try:
            since = parse_since(request.query.get("since", ""), reading.time)
        except InputError as error:
            return Response(400, f"{error}\n".encode())
        incidents = [asdict(incident) for incident in incidents_since(reading, since)]
        actions = [asdict(action) for action in reversed(reading.actions) if action.time >= since]
        outages = [asdict(outage) for outage in reversed(reading.outages) if outage.ended >= since]
        return _json({"time": reading.time, "incidents": incidents, "actions": actions, "outages": outages})

    def _incident(self, request: HttpRequest) -> Response:
        wanted = _id_in(request)
        for incident in incidents_since(self.ingest.reading):
            if incident.id == wanted:
                return _json(asdict(incident))
        hint = "Each monitor has its own ids, and `latentwatch incidents` lists them."
        return Response(404, f"There is no incident {wanted[:40]!r}. {hint}\n".encode())

    def _not_found(self, request: HttpRequest) -> Response:
        return Response(404, f"try {', '.join(self.routes)}\n".encode())


def _gaps(status: ServerStatus) -> list[Gap]:
    """Lists what goes unwatched for a reason that only the server knows."""
    build, builder = status.signature_build, status.signature_builder
    progress = f"Those of {build.model} are being built: {build.done} of {build.examples} examples." if build else ""
    gaps = (
        Gap("Lease", status.lease_error),
        *(Gap("Credentials", error) for error in status.credential_errors.values()),
        Gap("Baselines", status.baseline_error),
        Gap("Canaries", status.canary_error),
        Gap("Signatures", status.signature_file_error),
        Gap("Signatures", status.signature_build_error or progress),
        Gap("Signatures", builder and f"The monitor on {builder} is building them."),
    )
    return [gap for gap in gaps if gap.detail]


def _id_in(request: HttpRequest) -> str:
    return unquote(request.path.rpartition("/")[2])


def _html(status: int, page: bytes) -> Response:
    return Response(status, page, "text/html; charset=utf-8", _PAGE_HEADERS)


def _json(value: object) -> Response:
    return Response(200, json.dumps(value).encode(), "application/json")
