"""The monitor's HTTP routes. A new one is a method and a line in `HttpServer.routes`."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from urllib.parse import quote, unquote, urlencode

import structlog
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from latentwatch import __version__
from latentwatch.errors import InputError
from latentwatch.incidents.incident import Incident
from latentwatch.monitor import Monitor
from latentwatch.net.address import DEFAULT_HTTP, TcpAddress
from latentwatch.net.http_server import GetServer, HttpRequest, Response
from latentwatch.net.web import HttpError, fetch_answer
from latentwatch.server.access import Access
from latentwatch.server.availability_metrics import AvailabilityCollector
from latentwatch.server.coverage import server_coverage
from latentwatch.server.ingest import Ingest
from latentwatch.server.metrics import ServerCollector
from latentwatch.server.status import ServerStatus
from latentwatch.settings import ServerSettings
from latentwatch.views import request_list
from latentwatch.views.app_picture import CAVEAT, AppPicture, pictures
from latentwatch.views.incident_list import incidents_since, parse_since
from latentwatch.views.page.render import POLICY, Site, app_page, incident_page, lost_page, missing_page, overview_page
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
_ID = re.compile(r"(?<=/incidents/)[^/]+")


class HttpServer(GetServer):
    """Without an ingest it is a standby's, and `leader` says where the page is."""

    takes_forms = True

    def __init__(
        self, address: TcpAddress, ingest: Ingest | None, status: ServerStatus, access: Access, settings: ServerSettings
    ) -> None:
        self._request_url = settings.request_url
        self.status = status
        self.access = access
        self.leader: TcpAddress | None = None
        self.leading = bool(ingest)
        self._ingest = ingest  # it stays while a leader steps down, so that one which is stuck fails its probe
        self.routes: dict[str, Callable[[HttpRequest], Response]] = {
            "/": self._overview_page,
            "/incidents/ID": self._incident_page,
            "/app": self._app_page,
            "/runbooks": self._runbooks,
            "/metrics": self._metrics,
            "/healthz": self._health,
            "/readyz": self._readiness,
            "/api/v1/status": self._status,
            "/api/v1/incidents": self._incidents,
            "/api/v1/incidents/ID": self._incident,
            "/api/v1/incidents/ID/requests": self._requests,
            "/api/v1/incidents/ID/requests.csv": self._requests,
            "/api/v1/app": self._app,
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
        if request.path != "/" and request.path.endswith("/"):
            query = f"?{urlencode(request.query)}" * bool(request.query)
            return _see(f"../{quote(request.path[:-1].rpartition('/')[2], safe='%')}{query}")
        if request.form is not None and request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
            return Response(403, b"A form from another site is refused.\n")
        if not (self.leading or request.path in OWN_ROUTES):
            return self._relay(request)  # with its token, which is the leader's affair
        if not (request.path in OWN_ROUTES or self.access.may_read(request.headers.get("authorization", ""))):
            return _SIGN_IN
        route = _ID.sub("ID", request.path, 1)
        if request.form is not None and route != "/incidents/ID":
            return Response(405, b"only an incident's page takes a form\n", headers=(("Allow", "GET"),))
        return self.routes.get(route, self._not_found)(request)

    def _relay(self, request: HttpRequest) -> Response:
        trouble = self.status.lease_error or "No monitor leads at the moment."
        if (leader := self.leader) and "relayed" not in request.query:  # or two standbys could pass it to and fro
            query = urlencode(request.query | {"relayed": "1"})
            url = f"http://{leader}{quote(request.path, safe='/%')}?{query}"
            token = {name: value for name, value in request.headers.items() if name == "authorization"}
            form = None if request.form is None else urlencode(request.form).encode()
            try:
                answer = fetch_answer(url, RELAY_SECONDS, headers=token, body=form)
            except HttpError as error:
                trouble = str(error)
            else:
                relayed = Response(answer.status, answer.content, answer.content_type, _PAGE_HEADERS)
                return {_SIGN_IN.status: _SIGN_IN, 303: _back_to_the_form(request)}.get(answer.status, relayed)
        return Response(503, f"This monitor is a standby. {trouble}\n".encode())

    def _runbooks(self, request: HttpRequest) -> Response:
        return _html(200, runbooks_page())

    def _overview_page(self, request: HttpRequest) -> Response:
        reading = self.ingest.reading
        return _html(200, overview_page(reading, incidents_since(reading), server_coverage(reading, self.status)))

    def _incident_page(self, request: HttpRequest) -> Response:
        status, refusal = 200, ""
        if not self._find(request):
            reading = self.ingest.reading
            return _html(404, missing_page(reading, _id_in(request), incidents_since(reading)))
        if request.form is not None:
            status, refusal = self._decide(_id_in(request), request.form)
            if not refusal:
                return _back_to_the_form(request)
        incident, http = self._find(request), str(self.address.dialled)
        assert incident
        site = Site(self.status.learner, ("--http", http) * (http != DEFAULT_HTTP), self._request_url)
        return _html(
            status, incident_page(self.ingest.reading, incident, self.ingest.requests(incident), site, refusal)
        )

    def _decide(self, incident: str, form: Mapping[str, str]) -> tuple[int, str]:
        """Takes the token from the form alone. A browser sends a header's by itself, even if another site asks."""
        choices: dict[str, Callable[[Monitor], str]] = {
            "accept": lambda monitor: monitor.accept(incident),
            "reject": lambda monitor: monitor.reject_incident(incident, form.get("name", "").strip()),
            "undo": lambda monitor: monitor.undo(incident),
        }
        if not self.access.is_operator(f"Bearer {form.get('token', '').strip()}"):
            return 403, "Nothing was changed: that is not the operator's token."
        if form.get("choice") not in choices:
            return 400, "Nothing was changed: the choice must be accept, reject or undo."
        try:
            self.ingest.decide(choices[form["choice"]])
        except InputError as error:
            return 409, str(error)
        return 200, ""

    def _app_page(self, request: HttpRequest) -> Response:
        reading = self.ingest.reading
        try:
            found = self._pictures(request)
        except InputError as error:
            return _html(404, lost_page(reading, request.path, str(error)))
        return _html(200, app_page(reading, found, incidents_since(reading)))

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
        status["coverage"] = list(map(asdict, server_coverage(reading, self.status)))
        for shown, found in zip(status["streams"], reading.streams, strict=True):
            del shown["covers"]
            shown["unwatched"] = found.unwatched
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
        return _json(asdict(incident)) if (incident := self._find(request)) else _no_incident(request)

    def _requests(self, request: HttpRequest) -> Response:
        if not (incident := self._find(request)):
            return _no_incident(request)
        found = request_list.as_json(incident.id, self.ingest.requests(incident), self._request_url)
        if not request.path.endswith(".csv"):
            return _json(found)
        text = request_list.as_csv(found["requests"]).encode("utf-8-sig")  # or Excel takes it for another encoding
        return Response(200, text, "text/csv; charset=utf-8", _PAGE_HEADERS)

    def _app(self, request: HttpRequest) -> Response:
        try:
            return _json({"apps": list(map(asdict, self._pictures(request))), "note": CAVEAT})
        except InputError as error:
            return Response(404, f"{error}\n".encode())

    def _find(self, request: HttpRequest) -> Incident | None:
        reading, wanted = self.ingest.reading, _id_in(request)
        reading = replace(reading, incidents=[one for one in reading.incidents if one.id == wanted])
        return next(iter(incidents_since(reading)), None)

    def _pictures(self, request: HttpRequest) -> list[AppPicture]:
        reading, wanted = self.ingest.reading, request.query.get("id", "")
        since = parse_since(request.query.get("since", ""), reading.time)
        if found := pictures(self.ingest.app_histories(), reading, wanted, since):
            return found
        hint = "An app's history begins once there is a baseline; `latentwatch apps` lists them."
        raise InputError(f"No requests of an app {wanted[:64]!r} have been counted. {hint}")

    def _not_found(self, request: HttpRequest) -> Response:
        if request.path.startswith("/api/"):
            return Response(404, f"try {', '.join(self.routes)}\n".encode())
        return _html(404, lost_page(self.ingest.reading, request.path, f"It has {', '.join(self.routes)}."))


def _id_in(request: HttpRequest) -> str:
    return unquote(found[0]) if (found := _ID.search(request.path)) else ""


def _no_incident(request: HttpRequest) -> Response:
    hint = "Each monitor has its own ids, and `latentwatch incidents` lists them."
    return Response(404, f"There is no incident {_id_in(request)[:40]!r}. {hint}\n".encode())


def _back_to_the_form(request: HttpRequest) -> Response:
    return _see(f"./{quote(_id_in(request), safe='')}?decided#steps")


def _see(relative: str) -> Response:
    """Redirects by a relative address, which holds behind a proxy's prefix."""
    return Response(303, b"", headers=(("Location", relative),))


def _html(status: int, page: bytes) -> Response:
    return Response(status, page, "text/html; charset=utf-8", _PAGE_HEADERS)


def _json(value: object) -> Response:
    return Response(200, json.dumps(value).encode(), "application/json")
