"""Works out what the page says first: the verdict, what is not watched, and which models and apps matter most."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from latentwatch.incidents.incident import Incident
from latentwatch.monitor.readings import AppReading, Reading, State, StreamReading
from latentwatch.util.formats import counted, words
from latentwatch.views.page.gaps import Gap

_BLIND = (State.BLIND, State.MISMATCH)
_TONES = {
    "alert": ("alert", "drifting"),
    "notice": ("notice", "new", "edited", "unwatched", *_BLIND),
    "good": ("watching", "watched"),
}


class Verdict(NamedTuple):
    tone: str
    headline: str
    detail: str = ""


def verdict(reading: Reading, present: Sequence[Incident], gaps: Sequence[Gap]) -> Verdict:
    """Sums up a reading. It is good only while traffic is being judged and nothing goes unwatched."""
    levels, states = Counter(one.level for one in present), Counter(one.state for one in reading.streams)
    if present:
        counts = [counted(levels[level], level) for level in ("alert", "notice") if levels[level]]
        detail = "Not everything is watched, so there may be more." * bool(gaps)
        return Verdict("alert" if levels["alert"] else "notice", " and ".join(counts), detail)
    if any(not gap.passes for gap in gaps):
        return Verdict("notice", "Not everything is watched", "No incident is open, but one could go unseen.")
    if not states:
        return Verdict("plain", "No samples yet", "If vLLM is serving requests, “latentwatch doctor” finds out why.")
    if not gaps and states[State.WATCHING] and states.keys() <= {State.WATCHING, State.IDLE}:
        return Verdict("good", "All quiet", "No incident is open, and the traffic looks like the baseline.")
    if states[State.LEARNING] and not states[State.WATCHING]:
        return Verdict("plain", "Still learning", "Until it has a baseline, most changes would go unseen.")
    listed = ", ".join(f"{count} {words(state)}" for state, count in states.items())
    return Verdict("plain", "No open incidents", f"Models: {listed}.")


def tone(state: str) -> str:
    """Names the colour of a level, or of a stream's or an app's state."""
    return next((name for name, states in _TONES.items() if state in states), "plain")


def gravest_streams(streams: Sequence[StreamReading]) -> list[StreamReading]:
    return sorted(streams, key=lambda found: (_is_calm(found.state), not found.unwatched, -found.requests))


def gravest_apps(apps: Sequence[AppReading]) -> list[AppReading]:
    """Puts those that have changed first, and leaves out one that neither has nor had requests."""
    used = (app for app in apps if app.share or app.baseline_share or not _is_calm(app.state))
    return sorted(used, key=lambda app: (_is_calm(app.state), -app.share))


def _is_calm(state: str) -> bool:
    return tone(state) in ("good", "plain")
