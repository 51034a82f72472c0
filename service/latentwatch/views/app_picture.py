"""Works out the picture of an app from its history, for its page, `apps show` and its metrics."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from latentwatch.apps.history import REST, AppHistory, Mark, Period, total
from latentwatch.monitor.readings import Reading
from latentwatch.observation import Stream
from latentwatch.util.clock import DAY

ALL_TRAFFIC = "(all)"  # stands for the app of a model whose baseline knows none
NOW_REQUESTS = 500  # `now` reaches back until it has so many
AROUND = DAY  # seconds on each side of a change
CAVEAT = "These are counts of a sample of the requests. latentwatch does not judge whether answers are right."
CHANGES = {
    "prompt": "prompt edited",
    "reverted": "edit taken back",
    "rollout": "rollout",
    "model": "model changed",
    "baseline": "new baseline",
}
Histories = Mapping[Stream, Mapping[str, AppHistory]]


@dataclass(frozen=True)
class Figures:
    start: float
    end: float
    requests: int
    kinds: dict[str, float]  # shares of the requests, the largest first
    answers: int
    outcomes: dict[str, float]  # shares of the answers: `sound`, or by what was wrong
    tokens: float | None  # an answer's, on average
    entropy: float | None  # in nats, over its first tokens


@dataclass(frozen=True)
class Change:
    time: float
    what: str  # prompt, reverted, rollout, model or baseline
    id: str  # of the incident, the revision or the baseline
    before: Figures | None
    after: Figures | None


@dataclass(frozen=True)
class KindShare:
    name: str
    share: float
    baseline_share: float | None  # unknown where the baseline has no kinds for the app


@dataclass(frozen=True)
class AppPicture:
    id: str
    name: str
    stream: Stream  # without a revision
    now: Figures | None
    kinds: list[KindShare]
    baseline_outcomes: dict[str, float]
    periods: list[Figures]
    changes: list[Change]


def pictures(histories: Histories, reading: Reading, wanted: str, since: float = -math.inf) -> list[AppPicture]:
    """Finds the apps with this id or name. With `since`, all that came since then counts as now."""
    names = app_names(reading)
    return [
        picture(family, app, name, history, since)
        for family, apps in histories.items()
        for app, history in apps.items()
        if wanted in (app or ALL_TRAFFIC, name := names.get((family, app), app or ALL_TRAFFIC))
    ]


def app_names(reading: Reading) -> dict[tuple[Stream, str], str]:
    return {(found.stream.family, app.id): app.name for found in reading.streams for app in found.apps}


def picture(family: Stream, app: str, name: str, history: AppHistory, since: float = -math.inf) -> AppPicture:
    periods = [one for one in history.periods if one.end >= since]
    now = figures(history, periods if since > -math.inf else latest(periods))
    each = [found for one in periods if (found := figures(history, [one]))]
    changes = [_change(history, mark) for mark in history.marks if mark.time >= since]
    kinds = kind_shares(history, now)
    return AppPicture(app or ALL_TRAFFIC, name, family, now, kinds, history.baseline_answers, each, changes)


def latest(periods: Sequence[Period]) -> Sequence[Period]:
    counts = enumerate(accumulate(one.requests for one in reversed(periods)), 1)
    return periods[-next((taken for taken, count in counts if count >= NOW_REQUESTS), 0) :]


def figures(history: AppHistory, periods: Sequence[Period]) -> Figures | None:
    if not periods:
        return None
    found = total(periods)
    requests, answers = found.requests, sum(found.answers.values())
    kinds = _by_name(history, {key: count / requests for key, count in found.kinds.items()})
    outcomes = {name: count / answers for name, count in found.answers.items()}
    means = (found.tokens / answers, found.entropy / answers) if answers else (None, None)
    return Figures(found.start, found.end, requests, kinds, answers, outcomes, *means)


def kind_shares(history: AppHistory, now: Figures | None) -> list[KindShare]:
    shares, usual = now.kinds if now else {}, _by_name(history, history.baseline_kinds)
    return [KindShare(name, shares.get(name, 0.0), usual.get(name, 0.0) if usual else None) for name in shares | usual]


def _by_name(history: AppHistory, shares: Mapping[str, float]) -> dict[str, float]:
    """Kinds that are nearest to one topic count as one. Those of earlier baselines that had no name are `other`."""
    named: dict[str, float] = defaultdict(float)
    for key, share in shares.items():
        unnamed = f"unnamed {key.rpartition('-')[2]}" if key in history.baseline_kinds else REST
        named[history.names.get(key, unnamed)] += share
    return dict(sorted(named.items(), key=lambda found: -found[1]))


def _change(history: AppHistory, mark: Mark) -> Change:
    """Compares the day before it with the day after, each as far as the next change."""
    times = [one.time for one in history.marks]
    first = max((time for time in times if time < mark.time), default=-math.inf)
    last = min((time for time in times if time > mark.time), default=math.inf)
    before = [one for one in history.periods if first <= one.start < mark.time]
    after = [one for one in history.periods if mark.time <= one.start < last]
    before = [one for one in before if one.end > before[-1].end - AROUND]
    after = [one for one in after if one.start < after[0].start + AROUND]
    return Change(*mark, figures(history, before), figures(history, after))
