"""Fills the templates. Whatever they print is cut to a length, has its control characters spelt out, and is escaped."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from importlib.resources import files
from typing import NamedTuple
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from latentwatch import __version__
from latentwatch.incidents.incident import Incident
from latentwatch.incidents.requests import FIRST_KEPT, KeptRequests
from latentwatch.monitor.coverage import Cell, coverage
from latentwatch.monitor.readings import Event, Reading
from latentwatch.util.formats import counted, duration, moment, percent, words
from latentwatch.util.text import plain
from latentwatch.views import incident_words as told
from latentwatch.views.app_picture import ALL_TRAFFIC, CAVEAT, CHANGES, AppPicture
from latentwatch.views.page import advice, overview
from latentwatch.views.page.app_charts import app_charts
from latentwatch.views.page.charts import share_chart
from latentwatch.views.page.gaps import Gap, gaps_in
from latentwatch.views.page.trail import ScoreTrail, trail_chart
from latentwatch.views.request_list import link_to

MAX_TEXT = 600  # characters; more than any valid id has, so that what is copied is whole
LIMITS = {  # of each list, in entries; the page says how many it leaves out
    "cards": 12,
    "rows": 50,
    "replayed": 500,
    "gaps": 12,
    "cells": 100,
    "streams": 32,
    "apps": 16,
    "moved": 12,
    "pods": 12,
    "ids": 20,
    "history": 16,
    "latest": 5,
    "notes": 5,
}

_STYLE, _SCRIPT = (
    files(__package__).joinpath("templates", name).read_text("utf-8") for name in ("page.css", "page.js")
)


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


POLICY = (
    f"default-src 'none'; style-src {_digest(_STYLE)}; script-src {_digest(_SCRIPT)}; img-src data:; "
    "base-uri 'none'; form-action 'self'"
)


class Site(NamedTuple):
    """What an incident's page needs to know of its monitor."""

    learner: str = ""  # the host that takes the decisions, if that is another
    flags: tuple[str, ...] = ()  # that lead a command to it
    request_url: str = ""


def overview_page(reading: Reading, incidents: Sequence[Incident], cells: Sequence[Cell] = ()) -> bytes:
    """Shows the models and lists the incidents, in the order given. The coverage is by default the reading's own."""
    cells = cells or coverage(reading)
    return _render("overview.html", reading, cells=cells, **_summary(reading, incidents, gaps_in(map(asdict, cells))))


def incident_page(
    reading: Reading, incident: Incident, kept: KeptRequests | None = None, site: Site | None = None, refusal: str = ""
) -> bytes:
    """`refusal` says why the decision that was just asked for was not carried out."""
    kept, (learner, flags, request_url) = kept or KeptRequests(), site or Site()
    return _render(
        "incident.html",
        reading,
        incident=incident,
        steps=advice.next_steps(incident, learner, flags),
        show_step=advice.show_step(incident, flags),
        kept=kept,
        rows=[(one, escape(link_to(one.id, request_url))) for one in reversed(kept.requests)],  # a link is not cut
        has_callers=any(one.caller for one in kept.requests),
        refusal=refusal,
        decision=next((one for one in reversed(reading.actions) if one.incident == incident.id), None),
    )


def app_page(reading: Reading, apps: Sequence[AppPicture], incidents: Sequence[Incident]) -> bytes:
    """Shows an app on each model that has it."""
    found = [
        (app, [one for one in incidents if (one.stream.family, one.app or ALL_TRAFFIC) == (app.stream, app.id)])
        for app in apps
    ]
    return _render("app.html", reading, apps=found, caveat=CAVEAT, changes=CHANGES)


def lost_page(reading: Reading, path: str, hint: str) -> bytes:
    return _render("lost.html", reading, root="../" * (path.count("/") - 1) or "./", hint=hint)


def missing_page(reading: Reading, wanted: str, incidents: Sequence[Incident]) -> bytes:
    present = [one for one in incidents if one.ended is None]
    return _render("missing.html", reading, wanted=wanted, present=present)


def text_page(title: str, body: Markup) -> bytes:
    """Shows a manual."""
    return _TEMPLATES.get_template("text.html").render(title=title, body=body).encode()


def replay_page(
    reading: Reading,
    incidents: Sequence[Incident],
    gaps: Sequence[Gap],
    trail: ScoreTrail,
    events: Sequence[Event],
    notes: Sequence[str],
    is_judged: bool = True,
) -> bytes:
    """Shows the last reading of a replay, the scores along it, and each incident in full."""
    return _render(
        "replay.html",
        reading,
        **_summary(reading, incidents, gaps),
        trail=trail_chart(trail, events),
        events=len(events),
        total=len({event.incident for event in events}),
        places={(event.incident, event.end_reason or event.level): event.request_index for event in events},
        notes=notes,
        is_judged=is_judged,
    )


def _summary(reading: Reading, incidents: Sequence[Incident], gaps: Sequence[Gap]) -> dict[str, object]:
    present, past = [one for one in incidents if one.ended is None], [one for one in incidents if one.ended is not None]
    streams = overview.gravest_streams(reading.streams)
    verdict = overview.verdict(reading, present, gaps)
    return {
        "present": present,
        "past": past,
        "gaps": gaps,
        "streams": streams,
        "verdict": verdict,
        "outages": reading.outages,
    }


def _render(template: str, reading: Reading, **values: object) -> bytes:
    return _TEMPLATES.get_template(template).render(now=reading.time, **values).encode()


def app_link(app: str) -> str:
    return f"app?{urlencode({'id': app or ALL_TRAFFIC})}"


def _as_text(value: object) -> str:
    if isinstance(value, Markup):
        return value
    text = str(value)
    return plain(text if len(text) <= MAX_TEXT else f"{text[:MAX_TEXT]}…")


_TEMPLATES = Environment(
    loader=PackageLoader("latentwatch.views.page"),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {
    "version": __version__,
    "limits": LIMITS,
    "policy": POLICY,
    "first_kept": FIRST_KEPT,
    "style": Markup(_STYLE),
    "script": Markup(_SCRIPT),
}
_TEMPLATES.filters |= {
    function.__name__: function
    for function in (
        *(counted, duration, moment, percent, words, share_chart),
        *(told.heading, told.known_label, told.whole, told.meaning, told.who, told.is_new_app),
        *(told.going_on, told.how_much, told.ending, told.runbook, app_charts, app_link),
        *(overview.gravest_apps, overview.tone),
    )
}
