"""Lays out charts in percent of their box, so that they stretch to any width while their text keeps its size."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from latentwatch.incidents.incident import Incident
from latentwatch.util.formats import moment, percent

DAY = 86_400


class Tick(NamedTuple):
    at: float  # from the left, or from the top
    text: str


class Point(NamedTuple):
    x: float
    y: float
    text: str


@dataclass(frozen=True)
class ShareChart:
    points: list[Point]
    levels: list[Tick]
    dates: list[Tick]
    alert: float | None  # where it became one

    @property
    def line(self) -> str:
        return path((point.x, point.y) for point in self.points)


def share_chart(incident: Incident, now: float) -> ShareChart | None:
    """Draws the share from the onset until now, or until the end. Some kinds have no share, and so no chart."""
    shares = [(date, share) for date, share in incident.shares if math.isfinite(share)]
    if not shares:
        return None
    start = min(incident.explanation.onset, shares[0][0])
    end = max(now if incident.ended is None else incident.ended, shares[-1][0])
    top = round_up(max(share for _, share in shares))
    form = "%b %d %H:%M" if end - start >= DAY / 2 else "%H:%M" if end - start >= 600 else "%H:%M:%S"
    alerts = [across(step.time, start, end) for step in incident.history if step.what == "alert"]
    return ShareChart(
        points=[
            Point(across(date, start, end), across(share, top, 0), f"{percent(share)} at {moment(date)}")
            for date, share in shares
        ],
        levels=[Tick(across(share, top, 0), f"{share * 100:g}%") for share in (0, top / 2, top)],
        dates=[Tick(0, f"onset {moment(start, form)}"), Tick(100, f"{moment(end, form)} UTC")],
        alert=alerts[0] if alerts else None,
    )


def across(value: float, start: float, end: float) -> float:
    """Says how far a value lies from `start` to `end`, from 0 to 100."""
    return 100.0 if start == end else round(100 * min(max(0.0, (value - start) / (end - start)), 1.0), 2)


def path(points: Iterable[tuple[float, float] | None]) -> str:
    """Joins points into an SVG path. None leaves a gap."""
    steps, drawing = [], False
    for point in points:
        if point:
            steps.append(f"{'L' if drawing else 'M'}{point[0]:g} {point[1]:g}")
        drawing = point is not None
    return "".join(steps)


def round_up(share: float) -> float:
    share = max(share, 1e-5)
    power = 10.0 ** math.floor(math.log10(share))
    return next(step * power for step in (1, 2, 3, 4, 6, 8, 10) if step * power >= share * (1 - 1e-9))
