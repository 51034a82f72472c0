"""Lays out an app's charts. Each period is equally wide, so the last hours take as much room as the last weeks."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from latentwatch.apps.history import SOUND
from latentwatch.util.formats import moment
from latentwatch.views.app_picture import CHANGES, AppPicture, Figures
from latentwatch.views.page.charts import Tick, across, path, round_up

MAX_LINES = 8
ENOUGH, FEWEST = 200, 20  # requests or answers behind a step, where there are many and where there are few
Values = Mapping[str, Sequence[float | None]]


@dataclass(frozen=True)
class Chart:
    title: str
    lines: dict[str, str]  # each one's path
    levels: list[Tick]
    dates: list[Tick]
    marks: list[Tick]


def app_charts(app: AppPicture) -> list[Chart]:
    periods = app.periods
    kinds = _largest([one.kinds for one in periods])
    faults = [name for name in _largest([one.outcomes for one in periods]) if name != SOUND]
    requests, answers = [one.requests for one in periods], [one.answers for one in periods]
    by_kind = {name: [one.kinds.get(name, 0.0) for one in periods] for name in kinds}
    by_fault = {name: [one.outcomes.get(name, 0.0) for one in periods] for name in faults}
    charts = (
        _chart(app, "Kinds of request", by_kind, requests, "%"),
        _chart(app, "Answers with a symptom", by_fault or {"any": [0.0] * len(periods)}, answers, "%"),
        _chart(app, "Mean length of an answer, in tokens", {"mean": [one.tokens for one in periods]}, answers),
        _chart(app, "Entropy: how unsure the model is, in nats", {"mean": [one.entropy for one in periods]}, answers),
    )
    return [chart for chart in charts if chart]


def _largest(shares: Sequence[Mapping[str, float]]) -> list[str]:
    """Chooses by the latest period as much as by all the others, so that what is new is drawn."""
    sums: Counter[str] = Counter()
    for place, found in enumerate(shares, 1):
        sums.update({name: share * (len(shares) if place == len(shares) else 1) for name, share in found.items()})
    return [name for name, _ in sums.most_common(MAX_LINES)]


def _chart(app: AppPicture, title: str, values: Values, counts: Sequence[int], unit: str = "") -> Chart | None:
    if not (values and any(counts)):
        return None
    periods, starts = app.periods, [one.start for one in app.periods]
    cuts = [bisect_left(starts, one.time) for one in app.changes]
    steps = {name: _steps(found, counts, cuts) for name, found in values.items()}
    top = round_up(max(value for found in steps.values() for _, _, value in found))
    top, scale = (min(top, 1.0) if top > 1e-4 else 0.01, 100) if unit else (top, 1)
    return Chart(
        title,
        lines={
            name: path((across(x, 0, len(periods)), across(value, top, 0)) for *ends, value in found for x in ends)
            for name, found in steps.items()
        },
        levels=[Tick(across(level, top, 0), f"{level * scale:g}{unit}") for level in (0, top / 2, top)],
        dates=_dates(periods),
        marks=[
            Tick(across(cut, 0, len(periods)), CHANGES[one.what]) for cut, one in zip(cuts, app.changes, strict=True)
        ],
    )


def _steps(values: Sequence[float | None], counts: Sequence[int], cuts: Sequence[int]) -> list[tuple[int, int, float]]:
    """Gives the mean of each run of periods that has enough behind it, with the run's two ends. None spans a change."""
    steps, first, weighted, count = [], 0, 0.0, 0
    enough = min(max(sum(counts) // 16, FEWEST), ENOUGH)
    for end, (value, more) in enumerate(zip(values, counts, strict=True), 1):
        weighted, count = weighted + (value or 0.0) * more, count + more
        if count >= enough or (count and (end in cuts or end == len(values))):
            steps.append((first, end, weighted / count))
            first, weighted, count = end, 0.0, 0
    return steps


def _dates(periods: Sequence[Figures]) -> list[Tick]:
    middle, form = len(periods) // 2, "%b %d" if periods[-1].end - periods[0].start > 86_400 else "%H:%M"
    then = moment(start := periods[middle].start, form if periods[-1].end - start > 86_400 else "%H:%M")
    between = [Tick(across(middle, 0, len(periods)), then)] * (len(periods) > 3)
    return [Tick(0, moment(periods[0].start, form)), *between, Tick(100, moment(periods[-1].end, "%H:%M"))]
