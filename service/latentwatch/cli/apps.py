"""The commands that list and name apps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any
from urllib.parse import urlencode

import typer
from pydantic import Field

from latentwatch.cli.connection import ConnectionOptions, HttpOptions, connect, fetch_route, fetch_status
from latentwatch.cli.options import JsonOptions
from latentwatch.cli.terminal import moment, print_json, say, table
from latentwatch.errors import InputError
from latentwatch.views.reports import percent
from latentwatch.views.reports.console import console

PERIODS_SHOWN = 16  # evenly chosen; --json has all
App = Annotated[str, typer.Argument(metavar="ID", help="The app's id, or its present name.", show_default=False)]
Name = Annotated[str, typer.Argument(help="Its new name; an empty one takes the name away.", show_default=False)]


class AppsOptions(HttpOptions, JsonOptions):
    pass


class ShowOptions(AppsOptions):
    since: str = Field("", description="Count as now all since: a duration such as 7d, or a date in UTC.")


def apps(options: AppsOptions) -> None:
    from latentwatch.observation import Stream

    reading = fetch_status(options)
    if options.json:
        print_json({"apps": _all_apps(reading)})
        return
    if not reading["streams"]:
        say("No samples have arrived yet. `latentwatch doctor` finds out why.")
    for stream in reading["streams"]:
        say(f"{Stream(**stream['stream'])}: {stream['state'].replace('_', ' ')}")
        if stream["apps"]:
            show_apps(stream["apps"], incidents_of(stream, reading))
            _show_requests(stream["apps"])
        elif stream["baseline"]:
            say("  Its baseline knows no apps, so its traffic is judged as a whole.")
        else:
            say("  Its apps are found when it has a baseline.")


def show(options: ShowOptions, app: App) -> None:
    from latentwatch.net.web import HttpError

    check_text(app, options.since)
    fetch_status(options)  # which proves that a monitor answers
    try:
        found = fetch_route(options, f"/api/v1/app?{urlencode({'id': app, 'since': options.since})}")
    except HttpError as error:
        raise InputError(error.detail.strip()) if error.status == 404 else error from None
    if options.json:
        print_json(found)
        return
    for picture in found["apps"]:
        _show_picture(picture)
    say(found["note"])


def rename(options: ConnectionOptions, app: App, name: Name) -> None:
    from latentwatch.v1.monitor_pb2 import RenameAppRequest

    def call(identity: str) -> str:
        with connect(options) as client:
            request = RenameAppRequest(app=identity, name=name)
            return client.stub.RenameApp(request, timeout=60.0, metadata=client.metadata).outcome

    check_text(app, name)
    try:
        say(call(app))
    except InputError as error:
        if not (str(error).startswith("There is no app") and (found := _ids_named(app, options))):
            raise
        if len(found) > 1:
            raise InputError(f"{app!r} names the apps {', '.join(found)} of different streams; give an id.") from None
        say(call(found[0]))


def check_text(*arguments: str) -> None:
    """Refuses an argument that is not UTF-8, which no call can carry."""
    for argument in arguments:
        if argument != argument.encode(errors="replace").decode():
            raise InputError(f"{argument!r} is not valid UTF-8.")


def incidents_of(stream: dict[str, Any], reading: dict[str, Any]) -> list[dict[str, Any]]:
    """Lists a stream's open incidents in a status, alerts first."""
    found = (incident for incident in reading["incidents"] if incident["stream"] == stream["stream"])
    return sorted(found, key=lambda incident: incident["level"] != "alert")


def show_apps(found: Sequence[dict[str, Any]], incidents: Sequence[dict[str, Any]]) -> None:
    rows = (
        (
            app["name"],
            app["id"],
            app["state"],
            percent(app["share"]),
            percent(app["baseline_share"]),
            max(app["scores"].values(), default=None),
            " ".join(incident["id"] for incident in incidents if incident["app"] == app["id"]),
        )
        for app in sorted(found, key=lambda app: -app["share"])
    )
    console().print(table(("app", "id", "state", "share", "in baseline", "top score", "open incidents"), rows))


def _show_picture(app: dict[str, Any]) -> None:
    from latentwatch.observation import Stream
    from latentwatch.views.app_picture import CHANGES

    say(f"{app['name']} on {Stream(**app['stream'])}")
    if not (now := app["now"]):
        say("  It has had no requests in that time.")
        return
    say(f"Its traffic: {now['requests']} requests from {moment(now['start'])} to {moment(now['end'])}")
    kinds = ((one["name"], percent(one["share"]), percent(one["baseline_share"])) for one in app["kinds"])
    console().print(table(("kind", "now", "in baseline"), kinds))
    if now["answers"]:
        say(f"Its answers: {now['answers']} whole ones")
        shares, usual = now["outcomes"], app["baseline_outcomes"]
        rows = (
            (name, percent(shares.get(name, 0)), percent(usual.get(name, 0) if usual else None))
            for name in shares | usual
        )
        console().print(table(("outcome", "now", "in baseline"), rows))
    columns = ("requests", "largest kind", "with a symptom", "tokens", "entropy")
    say("Over time, in some of the periods that --json gives")
    periods = app["periods"][::-1][:: len(app["periods"]) // PERIODS_SHOWN + 1][::-1]
    console().print(table(("from", *columns), ((moment(one["start"]), *_cells(one)) for one in periods)))
    for change in app["changes"]:
        say(f"{CHANGES[change['what']].capitalize()} at {moment(change['time'])} ({change['id']})")
        sides = ((side, *_cells(change[side])) for side in ("before", "after") if change[side])
        console().print(table(("", *columns), sides))


def _cells(figures: dict[str, Any]) -> tuple[object, ...]:
    largest = next((f"{name} ({percent(share)})" for name, share in figures["kinds"].items()), "-")
    faulty = 1 - figures["outcomes"].get("sound", 0) if figures["answers"] else None
    return figures["requests"], largest, percent(faulty), figures["tokens"], figures["entropy"]


def _show_requests(found: Sequence[dict[str, Any]]) -> None:
    """Lists request ids of the apps that have no name, since an id such as `app-19e9b8` says nothing of whose it is."""
    if unnamed := [app for app in found if app["name"].startswith("app-") and app["request_ids"]]:
        say("  To tell whose an app is, look up its latest requests in your logs. `apps rename ID NAME` then names it.")
        console().print(table(("id", "requests"), ((app["id"], " ".join(app["request_ids"])) for app in unnamed)))


def _all_apps(reading: dict[str, Any]) -> list[dict[str, Any]]:
    return [app | {"stream": stream["stream"]} for stream in reading["streams"] for app in stream["apps"]]


def _ids_named(name: str, options: HttpOptions) -> list[str]:
    try:
        return sorted({app["id"] for app in _all_apps(fetch_status(options)) if app["name"] == name != app["id"]})
    except InputError:
        return []
