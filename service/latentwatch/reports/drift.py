"""The pages of `replay` and `baseline diff`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from latentwatch.baseline.comparison import Comparison
from latentwatch.monitor.readings import Event
from latentwatch.reports import moment
from latentwatch.reports.page import COLOURS, Page
from latentwatch.reports.tables import Table, baseline_table, words

MAX_POINTS = 2000
MAX_EVENTS = 500
_MARKS = {"notice": COLOURS[3], "alert": COLOURS[1], "quiet": COLOURS[-1]}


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


def write_replay(
    trail: ScoreTrail,
    events: Sequence[Event],
    notes: Sequence[str],
    path: Path,
    app_name: Callable[[Event], str] = lambda event: event.app,
) -> None:
    shown = events[:MAX_EVENTS]
    page = Page("Replay", [*notes, *[f"The first {MAX_EVENTS} events are shown."] * (len(events) > MAX_EVENTS)])
    names = list(dict.fromkeys(name for _, scores in trail.points for name in scores))
    with page.plots("Drift scores along the replay, with the incidents marked") as (axes,):
        for name in names:
            values = [max(scores.get(name, np.nan), 0) for _, scores in trail.points]
            axes.plot([request for request, _ in trail.points], values, linewidth=1.2, label=words(name))
        axes.axhline(1, color="black", linewidth=0.8, linestyle="--", label="threshold")
        for level, colour in _MARKS.items():
            if places := [event.request_index for event in shown if event.level == level]:
                marks = {"transform": axes.get_xaxis_transform(), "color": colour, "clip_on": False}
                axes.plot(places, [1] * len(places), "v", label=level.replace("quiet", "recovery"), **marks)
                axes.vlines(places, 0, 1, linewidth=0.8, linestyle=":", **marks)
        axes.set_yscale("symlog", linthresh=1)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.set(xlabel="Request", ylabel="Score", ylim=(0, max(2, axes.get_ylim()[1] * 2)))
        axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1.05))
    header = ("time", "request", "incident", "app", "kind", "level", "explanation", "typical requests")
    rows = [
        (moment(one.time), one.request_index, one.incident, app_name(one), one.kind, one.level, *_explained(one))
        for one in shown
    ]
    if rows:
        page.tables([Table("Incidents", header, rows)])
    page.save(path)


def write_baseline_diff(found: Comparison, notes: Sequence[str], path: Path) -> None:
    page = Page("Baselines compared", notes)
    places = np.arange(len(found.layers))
    panels = {
        "Scores": {"canaries": lambda row: row.canary_score, "mean shift": lambda row: row.mean_shift_score},
        "Effective rank": {"old": lambda row: row.effective_rank[0], "new": lambda row: row.effective_rank[1]},
        "Participation ratio": {
            "old": lambda row: row.participation_ratio[0],
            "new": lambda row: row.participation_ratio[1],
        },
    }
    with page.plots("Each layer's scores against their limit, and its ranks in both baselines", 3) as row:
        for axes, (title, sides) in zip(row, panels.items(), strict=True):
            for offset, (name, read) in zip((-0.2, 0.2), sides.items(), strict=True):
                axes.bar(places + offset, [read(layer) or 0.0 for layer in found.layers], 0.4, label=name)
            axes.set(title=title, xlabel="Layer", xticks=places, xticklabels=[layer.layer for layer in found.layers])
            axes.margins(y=0.3)
            axes.legend(ncols=2, loc="upper left")
        row[0].axhline(1, color="black", linewidth=0.8, linestyle="--")
    page.tables([baseline_table(found)])
    page.save(path)


def _peaks(first: dict[str, float], second: dict[str, float]) -> dict[str, float]:
    return first | {name: max(score, first.get(name, score)) for name, score in second.items()}


def _explained(event: Event) -> tuple[str, str]:
    if not (found := event.explanation):
        return f"It has ended: {words(event.end_reason)}.", ""
    return f"{event.label}: " * bool(event.label) + found.summary, ", ".join(found.request_ids[:3])
