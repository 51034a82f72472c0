"""Answers a stranger's questions about an incident, in the same words for the page, the terminal and the webhook."""

from __future__ import annotations

from collections.abc import Callable

from latentwatch.baseline.canaries import ServingPath
from latentwatch.baseline.canaries.script import LIVE_PATHS
from latentwatch.incidents.incident import BROKEN_SERVING, UNKNOWN, EndReason, Incident, Kind
from latentwatch.incidents.tracker import NOT_FOUND
from latentwatch.util.formats import duration, moment, percent, words

LULL = 600.0  # seconds without a request of it, after which it is not said to go on
_HEADINGS = {
    Kind.TRAFFIC: "New traffic",
    Kind.PROFILE: "Shifted profile",
    Kind.MIX: "Changed mix",
    Kind.FLOOD: "Repeated requests",
    Kind.MODEL: "Changed model",
    Kind.POD: "A pod differs",
    Kind.DEEP: "Shifted deep signals",
    Kind.PROMPT: "Edited prompt",
    Kind.ANSWERS: "Changed answers",
}
_MEANINGS = {
    Kind.TRAFFIC: "Requests are arriving that are unlike the usual ones.",
    Kind.ATTACK: "More requests than usual look like an attack. Nothing was blocked, and they may have worked.",
    Kind.PROFILE: "The model's states have become more alike, or more varied, than they usually are.",
    Kind.MIX: "The requests are of familiar kinds, but in other proportions than usual.",
    Kind.FLOOD: "The same few prompts are being sent over and over.",
    Kind.MODEL: "The server answers fixed test prompts differently than it did.",
    Kind.POD: "One pod behaves differently from the others that serve this model.",
    Kind.DEEP: "A research signal has left its usual range.",
    Kind.PROMPT: "The app's system prompt, template or tool list is no longer what it was.",
    Kind.ANSWERS: "More answers than usual are broken, or are sampled with other settings.",
}
_RUNBOOKS = {
    Kind.TRAFFIC: "TrafficDrift",
    Kind.ATTACK: "Attack",
    Kind.ANSWERS: "Answers",
    Kind.PROFILE: "ProfileOutOfBand",
    Kind.FLOOD: "Flood",
    Kind.MODEL: "ModelChanged",
    Kind.POD: "PodDiffers",
}
_ENDINGS: dict[str, str] = {
    EndReason.RECOVERED: "recovered",
    EndReason.ACCEPTED: "accepted as normal",
    EndReason.SUPERSEDED: "replaced by another incident that explains it better",
    EndReason.RELEARNED: "a new baseline is being learned",
    EndReason.ROLLED_BACK: "the baseline was rolled back",
    EndReason.BASELINE_REPLACED: "another baseline came into use",
    EndReason.APP_GONE: "its app sends no more requests",
    EndReason.STREAM_GONE: "its model is no longer served",
    EndReason.NOT_WATCHED: "it is no longer watched",
}
_SERVING_FAULTS = (ServingPath.LONG_CONTEXT, ServingPath.DECODE, ServingPath.CACHE, *LIVE_PATHS)
_WHOLES = {Kind.MODEL: "engines", Kind.POD: "pods"}


def heading(incident: Incident) -> str:
    if incident.caused_by:
        return "Moved by broken serving"
    if incident.kind == Kind.MODEL and incident.label in _SERVING_FAULTS:
        return "Broken serving"
    return _HEADINGS.get(incident.kind) or words(incident.kind).capitalize()


def known_label(incident: Incident) -> str:
    return "" if incident.label in (UNKNOWN, BROKEN_SERVING, "prompt edited") else incident.label


def is_new_app(incident: Incident) -> bool:
    return incident.label == "new app" and bool(incident.app)


def meaning(incident: Incident) -> str:
    if incident.caused_by:
        return "The requests only look different because the model's serving has changed."
    if is_new_app(incident):
        return "Requests are arriving with a system prompt or an app's name that the baseline does not know."
    return _MEANINGS.get(incident.kind, "")


def whole(incident: Incident) -> str:
    """Names what its share is a share of."""
    return f"of all {_WHOLES.get(incident.kind, 'requests')} {'of' if incident.kind in _WHOLES else 'to'} this model"


def who(incident: Incident, quoted: Callable[[str], str] = str) -> list[str]:
    """Gives a phrase for each caller who has half of it, or twice their usual share. The others are bystanders."""
    where = "this app" if incident.app and not is_new_app(incident) else "this model's requests"

    def usually(share: float | None) -> str:
        if share is None:
            return ""
        return f", which is usually {percent(share) if share else 'next to none'} of {where}"

    main = [one for one in incident.callers if one.share >= min(2 * (one.usual_share or 0), 0.5)]
    if incident.callers and not main:
        return ["Many callers, none much more than usual"]
    return [f"{percent(one.share)} from {quoted(one.caller)}{usually(one.usual_share)}" for one in main]


def going_on(incident: Incident, now: float) -> str:
    found = incident.explanation
    if incident.ended is not None:
        is_over = incident.end_reason in (EndReason.RECOVERED, EndReason.APP_GONE, EndReason.STREAM_GONE)
        when = f"at {moment(incident.ended)}: {ending(incident.end_reason)}."
        return f"No. It ended {when}" if is_over else f"It may be, but this incident was closed {when}"
    latest = "" if found.last_seen is None else f" Its latest request came {duration(now - found.last_seen)} ago."
    if found.share == 0 or found.summary.startswith(NOT_FOUND):
        return f"It seems to have stopped, and stays open until that is sure.{latest}"
    if found.last_seen is not None and now - found.last_seen > LULL:
        return f"Too few requests have come since to tell.{latest}"
    return f"Yes.{latest}" if latest else "Yes, as of the last check."


def how_much(incident: Incident) -> list[str]:
    """Gives a phrase for its share of its app, and one for that of its model."""
    is_open = incident.ended is None
    share, when = (incident.explanation.share, "") if is_open else (incident.peak_share, ", at its peak")
    phrases = [] if share is None else [f"{percent(share)} {whole(incident)}{when}"]
    if incident.app_share is None or is_new_app(incident):
        return phrases
    lasted = "" if is_open and share else ", while it lasted"
    return [f"{percent(incident.app_share)} of this app's requests{lasted}", *phrases]


def ending(reason: str) -> str:
    return _ENDINGS.get(reason) or words(reason)


def runbook(incident: Incident) -> str:
    """Gives the path of its runbook, under the monitor's page."""
    name = _RUNBOOKS.get(Kind.MODEL if incident.caused_by else incident.kind)
    return f"runbooks#latentwatch{name.lower()}" if name else "runbooks"
