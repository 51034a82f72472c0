"""Writes what the webhook posts: an incident's news, with a text in Slack's markup."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any
from urllib.parse import quote

from latentwatch.incidents.incident import Incident
from latentwatch.util.formats import moment
from latentwatch.util.text import plain
from latentwatch.views import incident_words as told

MAX_NAME = 130  # characters; Slack folds a long message away
CALLERS_TOLD = 3
EVENTS = {"notice": "notice", "alert": "alert", "quiet": "end"}
_OPENINGS = {
    "notice": ":large_yellow_circle: *Notice:",
    "alert": ":red_circle: *Alert:",
    "end": ":white_circle: *Ended:",
}


def message(incident: Incident, level: str, time: float, page: str) -> dict[str, Any]:
    """Its `id` is the same in every attempt to deliver it."""
    event, url = EVENTS[level], f"{page}/incidents/{quote(incident.id, safe='')}"
    facts = {name: getattr(incident, name) for name in ("kind", "app", "app_name", "label", "app_share", "end_reason")}
    return {
        "text": "\n".join(filter(None, _lines(incident, event, url, page))),
        "id": f"{incident.id}-{event}",
        "event": event,
        "time": time,
        "incident": incident.id,
        "url": url,
        **asdict(incident.stream),
        **facts,
        "share": incident.explanation.share,
        "onset": incident.explanation.onset,
        "callers": [asdict(one) for one in incident.callers],
    }


def _lines(incident: Incident, event: str, url: str, page: str) -> list[str]:
    label, app, is_new_app = told.known_label(incident), incident.app_name or incident.app, told.is_new_app(incident)
    what = "New app*" if is_new_app else f"{told.heading(incident)}*" + f" {_quoted(label)}" * bool(label)
    where = f" {'' if is_new_app else 'in '}{_quoted(app)}" * bool(app) + f" on {_quoted(incident.stream.model)}"
    where += f" with {_quoted(incident.stream.adapter)}" * bool(incident.stream.adapter)
    who, size = "; ".join(told.who(incident, _quoted)[:CALLERS_TOLD]), "; ".join(told.how_much(incident))
    return [
        f"{_OPENINGS[event]} {what}{where}",
        f"{told.ending(incident.end_reason).capitalize()}." if event == "end" else told.meaning(incident),
        who and f"*Who:* {who}",
        f"*Since:* {moment(incident.explanation.onset)}",
        size and f"*How much:* {size}",
        f"*Details:* {url}",
        f"*Runbook:* {page}/{told.runbook(incident)}" * (event == "alert"),
    ]


def _quoted(text: str) -> str:
    """Shows other people's text as code, in which it can be no mention, link or markup."""
    text = plain(text).replace("`", "'").replace("://", ":\u200b//")
    text = text if len(text) <= MAX_NAME else f"{text[:MAX_NAME]}…"
    return "`" + text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;") + "`"
