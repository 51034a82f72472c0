"""Points the incidents that broken serving caused to the `model` incident, so that they do not blame the requests."""

from __future__ import annotations

from collections.abc import Collection

from latentwatch.baseline.canaries import ServingPath
from latentwatch.incidents.incident import Kind
from latentwatch.incidents.tracker import Entry, Ledger

SAME_ONSET = 600.0  # seconds either way; traffic's onset is an estimate, and a rollout takes a while
_READ_STATES = (Kind.TRAFFIC, Kind.PROFILE, Kind.MIX, Kind.POD, Kind.DEEP)  # an attack is never explained away
_CHANGE_PROMPTS = (ServingPath.TEMPLATE, ServingPath.WEIGHTS, ServingPath.EITHER)  # a new model may bring a template


def attribute(ledger: Ledger, cause: Entry, pods: Collection[str], unseen_for: float) -> None:
    """Finds the open incidents that began with this one, and mostly on its pods.

    The fault may be older than the round that found it by `unseen_for` seconds.
    """
    onset = cause.incident.explanation.onset
    for entry in ledger.open:
        incident, found = entry.incident, entry.incident.explanation
        # A new or edited app is told by its tokens, which only a template can change.
        explains = cause.subject in _CHANGE_PROMPTS if entry.pattern.app else incident.kind in _READ_STATES
        in_time = -unseen_for - SAME_ONSET <= found.onset - onset <= SAME_ONSET
        elsewhere = sum(share for pod, share in found.pods.items() if pod not in pods)
        earlier = ledger.find(incident.caused_by) if incident.caused_by else None
        is_free = not (entry.outlasted_cause or incident.rejected or (earlier and earlier.is_open))
        if explains and in_time and is_free and pods and elsewhere <= 0.5:
            ledger.attribute(entry, cause)
