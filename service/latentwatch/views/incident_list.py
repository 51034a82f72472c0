"""Chooses the incidents and actions that the routes under /api/v1/incidents give."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from datetime import UTC, datetime

from latentwatch.errors import InputError
from latentwatch.incidents.incident import Incident
from latentwatch.monitor.readings import Reading

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([smhdw])")


def parse_since(text: str, now: float) -> float:
    """Reads a duration before `now`, an ISO date or time (UTC unless it has a zone), or Unix seconds. "" is ever."""
    if not text:
        return -math.inf
    if not _PART.sub("", text):
        return now - sum(float(count) * _UNITS[unit] for count, unit in _PART.findall(text))
    if re.fullmatch(r"[0-9]{10}(\.[0-9]+)?", text):
        return float(text)
    try:
        date = datetime.fromisoformat(text.removesuffix(" UTC"))
    except ValueError:
        raise InputError(
            f"{text[:40]!r} is neither a duration, such as 90m, 2h or 7d, nor a date, such as 2026-03-01T14:00."
        ) from None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()


def incidents_since(reading: Reading, since: float = -math.inf) -> list[Incident]:
    """Lists those that were open at any time since then: open alerts, open notices, and then the last to end first."""
    names = {(stream.stream, app.id): app.name for stream in reading.streams for app in stream.apps}
    chosen = [
        replace(one, app_name=names.get((one.stream, one.app), one.app_name))  # it may have been renamed since
        for one in reading.incidents
        if one.ended is None or one.ended >= since
    ]
    return sorted(chosen, key=lambda one: (one.ended is not None, one.level != "alert", -(one.ended or one.since)))
