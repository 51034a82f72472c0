"""The commands that list incidents, show one, and decide about it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote, urlencode

import typer
from pydantic import Field, TypeAdapter

from latentwatch.cli.apps import check_text
from latentwatch.cli.connection import ConnectionOptions, HttpOptions, connect, fetch_route, fetch_status
from latentwatch.cli.options import JsonOptions
from latentwatch.cli.status import show_explanation
from latentwatch.cli.terminal import complain, moment, print_json, say, table
from latentwatch.errors import InputError
from latentwatch.net.address import DEFAULT_HTTP
from latentwatch.views.reports import duration, percent
from latentwatch.views.reports.console import console

if TYPE_CHECKING:
    from latentwatch.incidents.incident import Incident

PAST_SHOWN = 20  # ended incidents, and actions, without --since; more would push the open ones off the screen
KEYWORDS_TIMEOUT = 5.0  # seconds; the rest is shown without them
Id = Annotated[str, typer.Argument(metavar="ID", help="The incident's id.", show_default=False)]


class ShowOptions(ConnectionOptions, JsonOptions):
    pass


class RequestsOptions(HttpOptions, JsonOptions):
    pass


class IncidentsOptions(HttpOptions, JsonOptions):
    since: str = Field("", description="Only what was open or done since: a duration such as 2h, or a date in UTC.")
    app: str = Field("", description="Only this app's, by its id or its name.")


class RejectOptions(ConnectionOptions):
    name: str = Field("", description="The label by which later requests like the incident's are reported.")


def incidents(options: IncidentsOptions) -> None:
    check_text(options.since)
    _, found = _fetch(options, f"?{urlencode({'since': options.since})}")
    if options.app:
        found["incidents"] = [one for one in found["incidents"] if options.app in (one["app"], one["app_name"])]
        ids = {one["id"] for one in found["incidents"]}
        found["actions"] = [action for action in found["actions"] if action["incident"] in ids]
    if options.json:
        print_json(found)
        return
    present = [one for one in found["incidents"] if one["ended"] is None]
    past, actions, limit = found["incidents"][len(present) :], found["actions"], None if options.since else PAST_SHOWN
    several_streams = len({_stream(one) for one in (*found["incidents"], *actions)}) > 1
    if not present:
        say("No incident is open. `latentwatch status` says whether all is being watched.")
    for title, chosen in (("Open", present), ("Ended", past[:limit])):
        if chosen:
            say(title)
            _show_table(chosen, found["time"], several_streams)
    if actions:
        say("Actions")
        columns = 4 if several_streams else 3
        rows = ((moment(one["time"]), one["what"], one["detail"], _stream(one))[:columns] for one in actions[:limit])
        console().print(table(("time", "action", "outcome", "stream")[:columns], rows))
    if outages := found.get("outages", []):
        say("The monitor was down, and saw nothing")
        spans = ((moment(one["began"]), moment(one["ended"]), duration(one["ended"] - one["began"])) for one in outages)
        console().print(table(("from", "to", "for"), islice(spans, limit)))
    if limit and max(len(past), len(actions), len(outages)) > limit:
        say(f"These are the latest {limit}; --since or --json gives more.")


def show(options: ShowOptions, incident: Id) -> None:
    from latentwatch.incidents.incident import Incident
    from latentwatch.views import incident_words as told

    check_text(incident)
    status, found = _fetch(options, f"/{quote(incident, safe='')}")
    keywords, why_none = _read_keywords(options, incident)
    if options.json:
        print_json(found | {"keywords": keywords, "why_no_keywords": why_none})
        return
    app = found["app"] if found["app_name"] in ("", found["app"]) else f"{found['app_name']} ({found['app']})"
    lasted = duration((found["ended"] or status["time"]) - found["explanation"]["onset"])
    read = TypeAdapter(Incident).validate_python(found)
    facts = {
        "kind": found["kind"],
        "app": app or "the whole stream",
        "label": found["label"],
        "who": "; ".join(told.who(read)),
        "going on": found["ended"] is None and told.going_on(read, status["time"]),
        "how much": "; ".join(told.how_much(read)),
        "cause": found.get("caused_by") and f"the model incident {found['caused_by']}",
        "level": (found["level"] if found["ended"] is None else "ended") + ", rejected" * found["rejected"],
        "peak": found["peak_level"] + (f", {percent(found['peak_share'])}" if found["peak_share"] else ""),
        "duration": f"{lasted} from its onset" + ", so far" * (found["ended"] is None),
        "ended": found["ended"] and f"{moment(found['ended'])}: {found['end_reason'].replace('_', ' ')}",
    }
    say(f"Incident {found['id']} of {_stream(found)}")
    for name, value in facts.items():
        if value:
            say(f"    {name:<9} {value}")
    show_explanation(found["explanation"])
    words = ", ".join(f"{one['word']} ({one['share']:.0%})" for one in keywords)
    say(f"    keywords  {words or why_none}")
    say("History")
    rows = ((moment(step["time"]), step["what"].replace("_", " "), percent(step["share"])) for step in found["history"])
    console().print(table(("time", "what", "share"), rows))
    _show_next_steps(read, status["learner"], options.http)


def requests(options: RequestsOptions, incident: Id) -> None:
    from latentwatch.views.request_list import as_csv

    check_text(incident)
    _, found = _fetch(options, f"/{quote(incident, safe='')}/requests")
    if options.json:
        print_json(found)
    else:
        print(as_csv(found["requests"]), end="")
    if len(found["requests"]) < found["total"]:
        complain(f"It had {found['total']} sampled requests; the first and the latest are kept.")
    elif not found["total"]:
        complain("No requests are kept of it: it concerns none in particular, or ended too long ago.")


def accept(options: ConnectionOptions, incident: Id) -> None:
    _decide(options, incident, "VERDICT_ACCEPT")


def reject(options: RejectOptions, incident: Id) -> None:
    _decide(options, incident, "VERDICT_REJECT", options.name)


def undo(options: ConnectionOptions, incident: Id) -> None:
    _decide(options, incident, "VERDICT_UNDO")


def _decide(options: ConnectionOptions, incident: str, verdict: str, name: str = "") -> None:
    from latentwatch.v1.monitor_pb2 import DecideRequest

    check_text(incident, name)
    with connect(options) as client:
        request = DecideRequest(incident=incident, verdict=verdict, name=name)
        say(client.stub.Decide(request, timeout=60.0, metadata=client.metadata).outcome)


def _read_keywords(options: ConnectionOptions, incident: str) -> tuple[list[dict[str, Any]], str]:
    """Gives the keywords, or none and a line on why. HTTP does not have them: they are for operators alone."""
    from latentwatch.v1.monitor_pb2 import ReadKeywordsRequest

    try:
        with connect(options) as client:
            request = ReadKeywordsRequest(incident=incident)
            answer = client.stub.ReadKeywords(request, timeout=KEYWORDS_TIMEOUT, metadata=client.metadata)
    except InputError as error:
        return [], f"They need the monitor's socket, or --target. {error}"
    names = ("word", "conversations", "share", "usual_share")
    return [{name: getattr(one, name) for name in names} for one in answer.keywords], answer.why_none


def _fetch(options: HttpOptions, tail: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Gives the status, which proves that a monitor answers, and the route's answer."""
    from latentwatch.net.web import HttpError

    status = fetch_status(options)
    try:
        return status, fetch_route(options, f"/api/v1/incidents{tail}")
    except HttpError as error:
        if error.status in (400, 404):
            raise InputError(error.detail.strip()) from error
        raise


def _stream(found: dict[str, Any]) -> str:
    from latentwatch.observation import Stream

    return str(Stream(**found["stream"]))


def _show_table(chosen: Sequence[dict[str, Any]], now: float, several_streams: bool) -> None:
    def row(one: dict[str, Any]) -> dict[str, str]:
        onset, is_open = one["explanation"]["onset"], one["ended"] is None
        share = one["explanation"]["share"] if is_open else one["peak_share"]
        return {
            "id": one["id"],
            "level" if is_open else "peak": one["level" if is_open else "peak_level"] + ", rejected" * one["rejected"],
            "kind": one["kind"],
            "app": one["app_name"] or "-",
            "label": one["label"] or "-",
            "share": percent(share),
            "onset": moment(onset),
            "for": duration((one["ended"] or now) - onset),
            **({} if is_open else {"why it ended": one["end_reason"].replace("_", " ")}),
            **({"stream": _stream(one)} if several_streams else {}),
        }

    rows = [row(one) for one in chosen]
    console().print(table(list(rows[0]), (list(cells.values()) for cells in rows)))


def _show_next_steps(incident: Incident, learner: str, http: str) -> None:
    from latentwatch.views.page.advice import next_steps

    for step in next_steps(incident, learner, ("--http", http) * (http != DEFAULT_HTTP)):
        say(step.text)
        if step.command:
            say(f"    {step.command}")
