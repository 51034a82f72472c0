"""Fills the templates. Whatever they print is cut to a length, has its control characters spelt out, and is escaped."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from latentwatch import __version__
from latentwatch.incidents.incident import Incident
from latentwatch.monitor.readings import Event, Reading
from latentwatch.util.formats import counted, duration, moment, percent, words
from latentwatch.util.text import plain
from latentwatch.views.page import advice, overview
from latentwatch.views.page.charts import share_chart
from latentwatch.views.page.gaps import Gap
from latentwatch.views.page.trail import ScoreTrail, trail_chart

MAX_TEXT = 600  # characters; more than any valid id has, so that what is copied is whole
LIMITS = {  # of each list, in entries; the page says how many it leaves out
    "cards": 12,
    "rows": 50,
    "replayed": 500,
    "gaps": 12,
    "streams": 32,
    "apps": 16,
    "moved": 12,
    "pods": 12,
    "ids": 20,
    "history": 16,
}

_STYLE, _SCRIPT = (
    files(__package__).joinpath("templates", name).read_text("utf-8") for name in ("page.css", "copy.js")
)


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


POLICY = (
    f"default-src 'none'; style-src {_digest(_STYLE)}; script-src {_digest(_SCRIPT)}; img-src data:; "
    "base-uri 'none'; form-action 'none'"
)


def overview_page(reading: Reading, incidents: Sequence[Incident], gaps: Sequence[Gap] = ()) -> bytes:
    """Shows the models and lists the incidents, in the order given. `gaps` are those that the reading lacks."""
    return _render("overview.html", reading, **_summary(reading, incidents, [*overview.find_gaps(reading), *gaps]))


def incident_page(reading: Reading, incident: Incident, learner: str = "") -> bytes:
    steps = [*advice.next_steps(incident, learner), advice.show_step(incident)]
    return _render("incident.html", reading, incident=incident, steps=steps)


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
    )


def _summary(reading: Reading, incidents: Sequence[Incident], gaps: Sequence[Gap]) -> dict[str, object]:
    present, past = [one for one in incidents if one.ended is None], [one for one in incidents if one.ended is not None]
    streams = overview.gravest_streams(reading.streams)
    verdict = overview.verdict(reading, present, gaps)
    return {"present": present, "past": past, "gaps": gaps, "streams": streams, "verdict": verdict}


def _render(template: str, reading: Reading, **values: object) -> bytes:
    return _TEMPLATES.get_template(template).render(now=reading.time, **values).encode()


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
    "style": Markup(_STYLE),
    "script": Markup(_SCRIPT),
}
_TEMPLATES.filters |= {
    function.__name__: function
    for function in (
        *(counted, duration, moment, percent, words, share_chart),
        *(advice.heading, advice.known_label, advice.whole),
        *(overview.gravest_apps, overview.tone),
    )
}
