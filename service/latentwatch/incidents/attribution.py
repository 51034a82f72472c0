"""Tells which incidents broken serving has caused, so that they do not blame the requests."""

from __future__ import annotations

from latentwatch.baseline.patterns import AppVersion
from latentwatch.incidents.findings import Cause
from latentwatch.incidents.incident import UNKNOWN, Incident
from latentwatch.incidents.policies import policy
from latentwatch.incidents.tracked import Tracked

SAME_ONSET = 600.0  # seconds either way; traffic's onset is an estimate, and a rollout takes a while


def explains(cause: Cause, onset: float, tracked: Tracked) -> bool:
    """Tells whether an incident began with the cause, and mostly on its pods."""
    incident, found = tracked.incident, tracked.incident.explanation
    # A new or edited app is told by its tokens, which only a template can change.
    could = cause.changes_prompts if isinstance(tracked.pattern, AppVersion) else policy(incident.kind).follows_model
    in_time = -cause.unseen_for - SAME_ONSET <= found.onset - onset <= SAME_ONSET
    elsewhere = sum(share for pod, share in found.pods.items() if pod not in cause.pods)
    return could and in_time and elsewhere <= 0.5 and not (tracked.has_own_cause or incident.rejected)


def pointer(identity: str, cause: Incident | None) -> str:
    """Gives the summary of an incident that has this cause."""
    label = f" ({cause.label})" if cause and cause.label != UNKNOWN else ""
    return f"It began when serving changed, so the requests may be as usual. See the model incident {identity}{label}."
