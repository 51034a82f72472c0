"""Weighs counts of answers: for a new incident, and for or against an open one."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from latentwatch.apps.app import WHOLE_STREAM
from latentwatch.baseline.answers import ALL, EMBEDDED, Counts, symptom
from latentwatch.drift.answers.rates import SHARES, Numbers, Rates, Windows, log_ratios
from latentwatch.drift.answers.usual import UsualAnswers

LEAST_HITS = 3  # beyond the usual; with fewer, one user's bad luck would be an incident
LEAST_SIGN = 0.5  # nats, for an app to count as showing a rise
HEAVIEST = 3.0  # nats for one answer, while an incident is followed


class Rise(NamedTuple):
    evidence: float  # a log-likelihood ratio
    name: str  # of the symptom
    app: str
    window: int


class Excess(NamedTuple):
    evidence: float
    name: str
    share: float  # of each app's answers, beyond what is usual


def risen(windows: Windows, usual: UsualAnswers, names: Sequence[str]) -> list[str]:
    """Picks the symptoms that are worth a test, which at most times is none."""
    rates = np.array([usual.rates(name, windows.apps) for name in names])
    swings = np.array([_mild_swing(name) for name in names])[:, None]
    allowed = np.where(rates[:, 1] > 0, swings * rates[:, 0] / np.maximum(rates[:, 1], 1), 1.0)
    expected = windows.of([ALL]) * allowed[:, None]
    beyond = np.maximum(windows.of(names) - expected - np.sqrt(expected), 0).sum(axis=2).max(axis=1)
    return [name for name, count in zip(names, beyond.tolist(), strict=True) if count >= LEAST_HITS / 2]


def find(windows: Windows, usual: UsualAnswers, name: str, since: int, taken: Collection[str]) -> Rise | None:
    """Finds the window and the app, or all apps, in which a symptom has risen most surely.

    The apps in `taken` have an incident for it. All apps are blamed only if that explains theirs about as well.
    """
    hits, answers = windows.of([name, ALL])
    ratios = log_ratios(Rates(hits, answers), usual.rates(name, windows.apps), _mild_swing(name))
    is_free = np.array([app not in taken for app in windows.apps])
    is_recent = np.array(windows.starts) >= since
    # Picking one app of many is a choice, and costs evidence.
    alone = np.maximum(ratios.max(axis=0) - math.log(len(windows.apps)), 0)
    one = np.where(is_free & (hits >= LEAST_HITS) & is_recent[:, None], alone, 0)
    every = ratios.sum(axis=2).max(axis=0) - alone[:, ~is_free].sum(axis=1)
    every *= is_recent & (hits[:, is_free].sum(axis=1) >= LEAST_HITS) & (np.count_nonzero(hits, axis=1) > 1)
    if every.max() > one.max():
        best = int(every.argmax())
        # An app that often has the symptom cannot refute a small share, which is no reason to blame it.
        shown = np.flatnonzero(ratios[:, best].max(axis=0) >= LEAST_SIGN)
        is_alone = len(shown) == 1 and is_free[shown[0]]
        return Rise(float(every.max()), name, windows.apps[shown[0]] if is_alone else WHOLE_STREAM, best)
    window, app = np.unravel_index(one.argmax(), one.shape)
    return Rise(float(one.max()), name, windows.apps[app], int(window)) if one.any() else None


def excess(counts: Mapping[str, Counts], usual: UsualAnswers, strictly: bool = False) -> Excess | None:
    """Finds the symptom that has risen most surely in an incident's counts. `strictly` allows the whole swing."""
    found = []
    for name in sorted({name for one in counts.values() for name in one} - {ALL, EMBEDDED}):
        swing = symptom(name).swing if strictly else _mild_swing(name)
        ratios = log_ratios(rates_in(counts, name), usual.rates(name, list(counts)), swing).sum(axis=1)
        found.append(Excess(float(ratios.max()), name, float(SHARES[ratios.argmax()])))
    return max((one for one in found if one.evidence > 0), default=None)


def weigh(block: Mapping[str, Counts], usual: UsualAnswers, found: Excess) -> tuple[float, float]:
    """Gives the nats for and against an excess going on in new answers."""
    hits, answers = rates_in(block, found.name)
    known = usual.rates(found.name, list(block))
    healthy = _mild_swing(found.name) * (known.hits + 0.5) / np.maximum(known.answers, 1)
    weights = np.minimum(np.log1p(found.share / healthy), HEAVIEST)
    return float(hits @ weights), float(answers @ (known.answers > 0) * found.share)


def rates_in(counts: Mapping[str, Counts], name: str) -> Rates:
    columns: Numbers = np.array([(one.get(name, 0), one[ALL]) for one in counts.values()], float)
    return Rates(*columns.T)


def _mild_swing(name: str) -> float:
    """Returns the healthy swing for a notice. A notice allows for less of a healthy swing than an alert does."""
    return math.sqrt(symptom(name).swing)
