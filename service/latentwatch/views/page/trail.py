"""Keeps the scores along a replay, and lays out their chart."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from latentwatch.monitor.readings import Event
from latentwatch.views.page.charts import Tick, across, path

MAX_POINTS = 2000
MAX_EVENTS = 500
MAX_SCORE = 1e4  # a higher one is drawn at the top


class ScoreTrail:
    """Scores along a replay of any length: when it is full, neighbours merge and keep their peaks."""

    def __init__(self) -> None:
        self.points: list[tuple[int, dict[str, float]]] = []
        self._stride = 1
        self._added = 0

    def add(self, request: int, scores: dict[str, float]) -> None:
        if self._added % self._stride:
            scores = _peaks(self.points.pop()[1], scores)
        self.points.append((request, scores))
        self._added += 1
        if len(self.points) == MAX_POINTS and not self._added % self._stride:
            pairs = zip(self.points[::2], self.points[1::2], strict=True)
            self.points = [(second[0], _peaks(first[1], second[1])) for first, second in pairs]
            self._stride *= 2


@dataclass(frozen=True)
class TrailChart:
    lines: dict[str, str]  # each score's path
    levels: list[Tick]
    requests: list[Tick]
    threshold: float
    marks: list[tuple[float, Event]]


def trail_chart(trail: ScoreTrail, events: Sequence[Event]) -> TrailChart:
    """Draws each score, linear up to its threshold of 1 and logarithmic above, and marks the events."""
    heights = [(request, {name: _height(one) for name, one in scores.items()}) for request, scores in trail.points]
    top = math.ceil(max([2.0, *(height for _, found in heights for height in found.values())]))
    last = max(heights[-1][0] if heights else 0, 1)
    return TrailChart(
        lines={
            name: path((across(x, 0, last), across(ys[name], top, 0)) if name in ys else None for x, ys in heights)
            for name in dict.fromkeys(name for _, found in heights for name in found)
        },
        levels=[Tick(100, "0"), *(Tick(across(power + 1, top, 0), f"{10**power:,}") for power in range(top))],
        requests=[Tick(0, "request 0"), Tick(50, f"{last // 2:,}"), Tick(100, f"{last:,}")],
        threshold=across(1, top, 0),
        marks=[(across(event.request_index, 0, last), event) for event in events[:MAX_EVENTS]],
    )


def _height(score: float) -> float:
    return 1 + math.log10(min(score, MAX_SCORE)) if score > 1 else score if score > 0 else 0.0


def _peaks(first: dict[str, float], second: dict[str, float]) -> dict[str, float]:
    return first | {name: max(score, first.get(name, score)) for name, score in second.items()}
